//! A pool's `externalAddresses`: the public side of a 1:1 NAT in front of the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::field::Field;
use crate::format::Format;
use crate::values;

const MAX_ENTRIES: usize = 1024;

/// From an address of a pool to the one that clients dial.
pub type ExternalAddresses = BTreeMap<IpAddr, IpAddr>;

pub(super) fn format() -> Format<ExternalAddresses> {
    values::public_address_format()
        .described("The address that clients dial.")
        .by_key()
        .with("maxProperties", MAX_ENTRIES)
        .and_then(check)
        .map(
            |map| {
                let entry = |(own, public): (String, _)| Some((own.trim().parse().ok()?, public));
                map.into_iter().filter_map(entry).collect()
            },
            |map: &ExternalAddresses| map.iter().map(|(k, v)| (k.to_string(), *v)).collect(),
        )
}

fn check(mut map: BTreeMap<String, IpAddr>, field: &Field) -> Option<BTreeMap<String, IpAddr>> {
    if map.len() > MAX_ENTRIES {
        let count = map.len();
        field.reject(format!(
            "has {count} entries and the limit is {MAX_ENTRIES}; split the pool"
        ));
        return None;
    }
    let mut seen = BTreeSet::new();
    map.retain(|key, public| {
        let complaint = match values::address(key.trim()) {
            Err(error) => format!("the key {error}"),
            Ok(own) if own.is_ipv4() != public.is_ipv4() => {
                format!("{public} is of another family; give an address of the key's family")
            }
            Ok(_) if !seen.insert(*public) => {
                format!("{public} is given twice; give each address a public one of its own")
            }
            Ok(_) => return true,
        };
        field.get(key).reject(complaint);
        false
    });
    Some(map)
}

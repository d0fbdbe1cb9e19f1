//! The node's own addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures::TryStreamExt;
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressHeaderFlags as Flags, AddressMessage,
};
use rtnetlink::{Error, Handle};

use super::links::{Kind, Link};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub ip: IpAddr,
    pub ifindex: u32,
    /// The host's own connections leave from it.
    pub primary: bool,
}

pub async fn list(netlink: &Handle, links: &BTreeMap<u32, Link>) -> Result<Vec<Address>, Error> {
    let messages: Vec<_> = netlink.address().get().execute().try_collect().await?;
    let mut addresses = Vec::new();
    // By interface and family: the candidate source addresses, as (position, prefix length).
    let mut sources: BTreeMap<(u32, bool), Vec<(usize, u8)>> = BTreeMap::new();
    for message in &messages {
        let header = &message.header;
        let usable = !header.flags.intersects(Flags::Tentative | Flags::Dadfailed);
        let Some(ip) = ip(message).filter(|ip| usable && is_routable(*ip)) else {
            continue;
        };
        let on_loopback = links
            .get(&header.index)
            .is_some_and(|link| link.kind == Kind::Loopback);
        let spare = if ip.is_ipv4() {
            Flags::Secondary
        } else {
            Flags::Deprecated
        };
        if !on_loopback && !header.flags.contains(spare) {
            let candidates = sources.entry((header.index, ip.is_ipv4())).or_default();
            candidates.push((addresses.len(), header.prefix_len));
        }
        addresses.push(Address {
            ip,
            ifindex: header.index,
            primary: false,
        });
    }
    for ((_, is_ipv4), candidates) in sources {
        for (position, &(index, prefix)) in candidates.iter().enumerate() {
            // IPv4 sends from the first address of each subnet. IPv6 sends from the newest address,
            // which is listed first. The oldest counts too, as the one that peers know the host by.
            let also = if is_ipv4 {
                prefix < 32
            } else {
                position + 1 == candidates.len()
            };
            addresses[index].primary = position == 0 || also;
        }
    }
    Ok(addresses)
}

/// On a point-to-point link, `Address` is the peer's.
fn ip(message: &AddressMessage) -> Option<IpAddr> {
    let mut found = None;
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(ip) => return Some(*ip),
            AddressAttribute::Address(ip) => found = Some(*ip),
            _ => {}
        }
    }
    found
}

fn is_routable(ip: IpAddr) -> bool {
    let link_local = matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    !(link_local || ip.is_loopback() || ip.is_multicast())
}

//! The Go SmartNat's status fields, and the columns of `kubectl get`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;

use crate::api::mapping::{Mapping, Spec};
use crate::api::status::{ConfiguredAddress, Overview, Summary};
use crate::compile::Outcome;
use crate::compile::plan::Sources;

/// Over all addresses of an object, whose status must fit in etcd.
const MAX_POD_IPS: usize = 8192;

pub fn overview(
    mapping: &Mapping,
    outcome: &Outcome,
    is_served: impl Fn(IpAddr) -> bool,
) -> Overview {
    let refusal = outcome.problem.as_ref();
    let refusal = refusal.filter(|problem| problem.reason.refuses_spec());
    let mut overview = Overview {
        invalid: refusal.map_or("no", |it| &it.message).into(),
        service_vip: (outcome.service_vip.map(|it| it.to_string())).unwrap_or_default(),
        ports: outcome.ports().collect(),
        ..Overview::default()
    };
    let Ok(spec) = &mapping.spec else {
        return overview;
    };

    let mut pods = BTreeMap::<IpAddr, BTreeSet<IpAddr>>::new();
    for grant in &outcome.grants {
        let active = grant.backends.active.iter().map(|socket| socket.ip());
        pods.entry(grant.port.address).or_default().extend(active);
    }
    for (address, ips) in pods.iter().filter(|(address, _)| is_served(**address)) {
        let shown = ips.iter().take(MAX_POD_IPS / pods.len());
        let pod_ips = shown.map(ToString::to_string).collect();
        (overview.configured_addresses).insert(address.to_string(), ConfiguredAddress { pod_ips });
    }
    // A dual-stack pod has an address in each family, so a union would count it twice.
    let backends = pods.values().map(BTreeSet::len).max();
    overview.summary = summary(spec, backends.unwrap_or_default());
    overview
}

/// Such as `a,b+3`.
pub fn list_briefly(items: impl ExactSizeIterator<Item = impl Display>, shown: usize) -> String {
    let more = items.len().saturating_sub(shown);
    let texts: Vec<_> = items.take(shown).map(|item| item.to_string()).collect();
    match more {
        0 => texts.join(","),
        _ => format!("{}+{more}", texts.join(",")),
    }
}

fn summary(spec: &Spec, backends: usize) -> Summary {
    let ports = spec.ports.iter();
    let sources = match &spec.sources {
        Sources::Only(prefixes) => {
            let is_open = spec.addresses.iter().any(|address| {
                let mut prefixes = prefixes.iter();
                prefixes.any(|prefix| prefix.prefix_len() == 0 && prefix.contains(address))
            });
            (!is_open).then(|| list_briefly(prefixes.iter(), 1))
        }
        Sources::Everyone | Sources::Rules(_) => None,
    };
    Summary {
        addresses: list_briefly(spec.addresses.iter(), 1),
        ports: list_briefly(ports.map(|it| format!("{}/{}", it.port, it.protocol)), 2),
        backends,
        sources: sources.unwrap_or_else(|| "OPEN".into()),
    }
}

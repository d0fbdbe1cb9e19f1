//! Plans the pools' edge ports: who the kernel lets in, and which ports this node's edge serves.

use std::net::SocketAddr;

use super::Hosts;
use super::pools::EdgePools;
use crate::compile::Snapshot;
use crate::compile::cache::Cache;
use crate::compile::frontends::{Plans, Site};
use crate::edge::Port;
use crate::plan::{Frontend, Protocol, Sources};

/// Adds the frontends of the pools to `plans`, and returns the ports that this node serves.
pub fn plan<'a>(
    snapshot: &Snapshot,
    pools: &EdgePools<'a>,
    hosts: &Hosts,
    site: &Site,
    plans: &mut Plans<'a>,
    cache: &mut Cache,
) -> Vec<(Protocol, Port)> {
    let mut ports = Vec::new();
    for pool in &pools.all {
        let (name, https_port) = (&pool.site.pool, pool.site.https_port);
        let (mut union, takes_connectors) = (None, snapshot.takes_connectors(name));
        let all = pool.ports.iter().copied();
        for (port, is_suspended) in all.filter(|(it, _)| site.addresses.contains(&it.address)) {
            let is_tls = port.port == https_port;
            let frontend = if is_suspended {
                Frontend::Withdrawn
            } else if takes_connectors || snapshot.challenged_pools.contains(name) && !is_tls {
                // Connectors, and the ACME servers that they order from, come from anywhere.
                let sources = Sources::Everyone;
                Frontend::Edge { sources }
            } else {
                let sources = union.get_or_insert_with(|| {
                    let own = hosts.values().filter(|it| it.pools.contains(name));
                    let lists = own.flat_map(|it| &it.routes).map(|it| &it.sources);
                    cache.unions.union(name, lists)
                });
                let sources = sources.clone();
                Frontend::Edge { sources }
            };
            let served = (!is_suspended).then(|| Port {
                address: SocketAddr::new(port.address, port.port),
                is_tls,
                pool: name.clone(),
                https_port,
                takes_connectors: takes_connectors && is_tls,
                is_floating: pool.announces(),
                relay: None,
            });
            ports.extend(served.map(|it| (port.protocol, it)));
            let plan = plans.entry(pool.id).or_default();
            plan.frontends.insert(port.listener(), frontend);
        }
    }
    (cache.unions).retain(|name| ports.iter().any(|(_, it)| &*it.pool == name));
    ports
}

//! Counts the addresses and ports of each AddressPool, for its status.

use std::collections::BTreeMap;

use smartnat_api::kind::Kind;
use smartnat_api::pool::PoolDetails;

use super::Facts;
use super::intent::Intent;
use super::port_allocator::PortAllocator;

pub fn count<'a>(intents: &mut [Intent<'a>], allocator: &PortAllocator<'a>) {
    for intent in (intents.iter_mut()).filter(|it| it.id.kind == Kind::AddressPool) {
        let Some(spec) = allocator.snapshot.granting_pool(intent.id) else {
            continue;
        };
        let namespaces: BTreeMap<_, _> = (allocator.usage_of(&intent.id.key.name))
            .map(|(namespace, used)| (namespace.to_owned(), used))
            .collect();
        let on_nodes = || allocator.pools.addresses_on_nodes(spec);
        let exempt = on_nodes().filter(|(is_primary, _)| *is_primary && spec.is_dedicated);
        intent.outcome.facts = Facts::Pool {
            exempt: exempt.map(|(_, address)| address).collect(),
            details: Box::new(PoolDetails {
                addresses: on_nodes().map(|(_, address)| address).collect(),
                ports: format!("{}-{}", spec.ports.start(), spec.ports.end()),
                used_ports: namespaces.values().sum(),
                namespaces,
                ..PoolDetails::default()
            }),
        };
    }
}

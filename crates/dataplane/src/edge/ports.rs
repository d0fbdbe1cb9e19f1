//! What follows from the edge's ports in a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_core::floating::Method;
use smartnat_core::plan::{Frontend, ObjectPlan, ObjectRef, Plan};
use smartnat_core::report::Programmed;

/// The addresses that have a port of the edge.
pub fn addresses(plan: &Plan) -> BTreeSet<IpAddr> {
    let frontends = plan.objects.values().flat_map(|it| &it.frontends);
    let ports = frontends.filter(|(_, frontend)| is_edge(frontend));
    ports.map(|(listener, _)| listener.address).collect()
}

/// Closes the edge's ports, and names their objects. Without the `sk_lookup` program, their packets
/// would reach whatever else listens on the host.
pub fn withdraw(plan: &Plan) -> (Arc<Plan>, Vec<ObjectRef>) {
    let (mut plan, mut names) = (plan.clone(), Vec::new());
    for (name, object) in &mut plan.objects {
        if object.frontends.values().any(is_edge) {
            let frontends = Arc::<ObjectPlan>::make_mut(object).frontends.iter_mut();
            for (_, frontend) in frontends.filter(|(_, it)| is_edge(it)) {
                *frontend = Frontend::Withdrawn;
            }
            names.push(name.clone());
        }
    }
    (Arc::new(plan), names)
}

/// Amends `Programmed::missing_pods` for the edge's `addresses`. A move ends the edge's connections,
/// so pods do not draw such an address, and only a missing listener sends it away. It does not if
/// that would end another object's connections, for want of a floating source address.
pub fn prefer_listeners(
    missing: &mut BTreeMap<IpAddr, u16>,
    plan: &Plan,
    addresses: &BTreeSet<IpAddr>,
    listening: [bool; 2],
) {
    for &address in addresses {
        missing.remove(&address);
        let pool = plan.floating.pool_of(address);
        let Some(pool) = pool.filter(|_| !listening[usize::from(address.is_ipv6())]) else {
            continue;
        };
        // A hook moves all of its pool.
        let moves = |other: IpAddr| {
            other == address || pool.method == Method::Hook && pool.addresses.contains(&other)
        };
        let has_source = |of: IpAddr| (pool.sources.iter()).any(|it| it.is_ipv4() == of.is_ipv4());
        let mut frontends = plan.objects.values().flat_map(|it| &it.frontends);
        if !frontends.any(|(at, it)| moves(at.address) && !is_edge(it) && !has_source(at.address)) {
            missing.insert(address, Programmed::NO_EDGE);
        }
    }
}

fn is_edge(frontend: &Frontend) -> bool {
    matches!(frontend, Frontend::Edge { .. })
}

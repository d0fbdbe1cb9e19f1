//! Tells the election how well this node suits each floating address.

use std::collections::BTreeMap;
use std::net::IpAddr;

use smartnat_core::floating::FloatingPool;
use smartnat_core::plan::{Frontend, Listener, ObjectPlan, Plan};

use crate::host::BackendRoutes;

/// `Programmed::missing_pods` for a settled plan. An address is left out if its move would end
/// another object's connections, for want of a floating source address.
pub fn missing_pods(plan: &Plan, routes: &BackendRoutes) -> BTreeMap<IpAddr, u16> {
    let mut missing = BTreeMap::<_, u16>::new();
    let objects = plan
        .objects
        .values()
        .filter(|_| !plan.floating.pools.is_empty());
    let (wanting, others): (Vec<_>, Vec<_>) = objects.partition(|it| it.wants_client_ip());
    for object in wanting {
        let mut has_pod = BTreeMap::<_, bool>::new();
        for (listener, frontend) in &object.frontends {
            let known = has_pod.entry(listener.address).or_default();
            *known = *known || has_local_pod(object, listener, frontend, routes);
        }
        for (address, _) in has_pod.into_iter().filter(|(_, has_pod)| !has_pod) {
            let count = missing.entry(address).or_default();
            *count = count.saturating_add(1);
        }
    }
    for address in (others.iter().flat_map(|it| it.frontends.keys())).map(|it| it.address) {
        let has_source =
            |pool: &FloatingPool| (pool.sources.iter()).any(|it| it.is_ipv4() == address.is_ipv4());
        if missing.contains_key(&address) && !plan.floating.pool_of(address).is_some_and(has_source)
        {
            missing.remove(&address);
        }
    }
    missing
}

/// Whether a pod of this node takes the frontend's new flows, and sees their clients.
fn has_local_pod(
    object: &ObjectPlan,
    listener: &Listener,
    frontend: &Frontend,
    routes: &BackendRoutes,
) -> bool {
    let Some(backends) = frontend
        .backends()
        .filter(|_| frontend.preserves_client_ip())
    else {
        return false;
    };
    let traffic = routes.traffic(listener, true);
    let routed = (object.local_pods.iter()).filter(|pod| routes.get(**pod).is_some());
    (routed.flat_map(|pod| backends.active_of(*pod)))
        .any(|pod| !routes.refusals.contains_key(&(pod, traffic)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use smartnat_core::floating::{Floating, Method};
    use smartnat_core::plan::{ObjectRef, Protocol};

    use super::*;

    #[test]
    fn a_shared_address_follows_pods_only_if_its_other_objects_keep_their_connections() {
        let address = IpAddr::from([203, 0, 113, 10]);
        let object = |port: u16, prefers_client_ip| {
            let listener = Listener {
                address,
                protocol: Protocol::Tcp,
                port,
                last_port: port,
            };
            let name = ObjectRef {
                kind: "Service".into(),
                namespace: "a".into(),
                name: port.to_string().into(),
            };
            let frontends = [(listener, Frontend::guard())].into_iter().collect();
            (
                name,
                Arc::new(ObjectPlan {
                    frontends,
                    prefers_client_ip,
                    ..ObjectPlan::default()
                }),
            )
        };
        let missing = |wishes: &[bool], sources: &[IpAddr]| {
            let pool = FloatingPool {
                method: Method::Layer2,
                addresses: [address].into(),
                sources: sources.iter().copied().collect(),
                interfaces: None,
                bgp: Default::default(),
            };
            let plan = Plan {
                objects: (1..)
                    .zip(wishes)
                    .map(|(port, wish)| object(port, *wish))
                    .collect(),
                floating: Arc::new(Floating {
                    pools: [("p".into(), pool)].into(),
                    ..Floating::default()
                }),
                ..Plan::default()
            };
            missing_pods(&plan, &BackendRoutes::default())
                .get(&address)
                .copied()
        };
        assert_eq!(missing(&[true, true], &[]), Some(2));
        assert_eq!(missing(&[true, false], &[]), None);
        assert_eq!(missing(&[true, false], &[[10, 0, 0, 240].into()]), Some(1));
    }
}

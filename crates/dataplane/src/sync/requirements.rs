//! What a plan needs of the node, apart from map entries.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_common::node::Settings;
use smartnat_core::plan::{Frontend, Plan};

use super::lower::backends_of;

/// The pods that the node needs a route to.
pub fn backend_addresses(plan: &Plan) -> HashSet<IpAddr> {
    let frontends = plan
        .objects
        .values()
        .flat_map(|object| object.frontends.values());
    let mut seen = HashSet::new();
    let sets = frontends
        .filter_map(backends_of)
        .filter(|set| seen.insert(Arc::as_ptr(set)));
    let pods = sets
        .flat_map(|set| set.active.iter().chain(&set.draining))
        .map(|pod| pod.ip());
    pods.chain(
        plan.objects
            .values()
            .flat_map(|object| object.egress.keys().copied()),
    )
    .collect()
}

/// The bits of `Settings::features` that this plan needs, with source NAT from `sources`.
pub fn features(plan: &Plan, sources: &BTreeSet<IpAddr>) -> u32 {
    let mut features = if plan.dedicated.is_empty() {
        0
    } else {
        Settings::RANGES
    };
    for object in plan.objects.values() {
        if !object.egress.is_empty() {
            features |= Settings::RANGES | Settings::EGRESS | Settings::TRANSIT;
        }
        for (listener, frontend) in &object.frontends {
            if sources.contains(&listener.address) {
                features |= Settings::MAPPED_SOURCES;
            }
            if listener.last_port != listener.port {
                features |= Settings::RANGES;
            }
            if matches!(
                frontend,
                Frontend::Serve {
                    preserve_client_ip: true,
                    ..
                }
            ) {
                features |= Settings::TRANSIT;
            }
        }
    }
    features
}

//! What a plan needs of the node, apart from map entries.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use smartnat_common::node::Settings;
use smartnat_core::plan::{Frontend, Plan};

use crate::host::{BackendRoutes, FastSet, Traffic};

/// Each pod, with each kind of traffic that it gets. A list that frontends share is read once.
pub fn backend_traffic(plan: &Plan, routes: &BackendRoutes) -> FastSet<(SocketAddr, Traffic)> {
    let (mut seen, mut all) = (FastSet::default(), FastSet::default());
    for (listener, frontend) in plan.objects.values().flat_map(|it| &it.frontends) {
        let Frontend::Serve {
            backends,
            preserve_client_ip,
            ..
        } = frontend
        else {
            continue;
        };
        let traffic = routes.traffic(listener, *preserve_client_ip);
        if seen.insert((Arc::as_ptr(backends), traffic)) {
            let pods = backends.active.iter().chain(&backends.draining);
            all.extend(pods.map(|pod| (*pod, traffic)));
        }
    }
    all
}

/// The pods that the node needs a route to. `traffic` is [`backend_traffic`].
pub fn backend_addresses(plan: &Plan, traffic: &FastSet<(SocketAddr, Traffic)>) -> FastSet<IpAddr> {
    let senders = plan.objects.values().flat_map(|it| it.egress.keys());
    let pods = traffic.iter().map(|(pod, _)| pod.ip());
    pods.chain(senders.copied()).collect()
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
        // Its flows may outlast the time in which its frontends preserve the client's address.
        if object.prefers_client_ip {
            features |= Settings::TRANSIT;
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

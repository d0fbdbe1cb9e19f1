//! Lowers `egress`: frontends that match a pod as a packet's source.
//!
//! Such a frontend reuses the fields of an ordinary one. Its only backend is the public address to
//! send from, its only member is the pod, and its source set lists the destinations that are exempt.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_common::policy::Backend;
use smartnat_core::plan::{Frontend, ObjectPlan};

use super::builder::ObjectBuilder;
use super::interner::Interner;
use crate::sync::block::Side;
use crate::sync::desired::DesiredFrontend;
use crate::sync::tables::BackendSet;

/// Gives each pod a frontend for all of its ports, and a more specific one for each port that is
/// published, so that flows from that port leave from its public port.
pub fn add(
    planned: &ObjectPlan,
    internal: &Arc<BTreeSet<IpNet>>,
    sets: &mut Interner,
    object: &mut ObjectBuilder,
) {
    if planned.egress.is_empty() {
        return;
    }
    for (&pod, &public) in &planned.egress {
        if let Some(frontend) = frontend(pod, (public, 0).into(), internal, sets) {
            object.add_all_ports(Side::Source, pod, frontend);
        }
    }
    for (listener, published) in &planned.frontends {
        let Frontend::Serve { backends, .. } = published else {
            continue;
        };
        let public = (listener.address, listener.port).into();
        let pods = backends.active.iter().chain(&backends.draining);
        for pod in pods.filter(|pod| planned.egress.get(&pod.ip()) == Some(&listener.address)) {
            let last = pod
                .port()
                .saturating_add(listener.last_port - listener.port);
            if let Some(frontend) = frontend(pod.ip(), public, internal, sets) {
                object.add(
                    Side::Source,
                    pod.ip(),
                    listener.protocol,
                    pod.port()..=last,
                    frontend,
                );
            }
        }
    }
}

/// `None` if the pod is refused or has no route. With port zero, source NAT picks the port.
fn frontend(
    pod: IpAddr,
    public: SocketAddr,
    internal: &Arc<BTreeSet<IpNet>>,
    sets: &mut Interner,
) -> Option<DesiredFrontend> {
    let route = sets.routes.get(pod);
    let ifindex = route.filter(|_| !sets.refused.contains(&pod))?.ifindex;
    // What the node would encrypt is left to the node.
    let encrypted = sets.routes.ipsec.destinations_of([pod, public.ip()]);
    let backend = Backend {
        address: public.ip().into(),
        source: public.ip().into(),
        port: public.port(),
        reserved: 0,
    };
    let set = BackendSet {
        active: [(0, backend)].into_iter().collect(),
        members: [((pod.into(), 0), ifindex)].into_iter().collect(),
        ..BackendSet::default()
    };
    Some(DesiredFrontend {
        sources: sets.prefix_set(internal, pod, &encrypted),
        backends: Some(sets.backends.insert_full(set).0),
        ..DesiredFrontend::default()
    })
}

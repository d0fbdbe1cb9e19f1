//! The plan of a TailnetEgress's pod: each target is a frontend with one backend.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_api::tailnet::egress::Target;

use super::forward::to_host;
use crate::plan::{ObjectRef, Plan, Sources};

/// A target that the controller has given a port of the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Served {
    pub target: Target,
    pub listen_port: u16,
    /// None while its name is unresolved.
    pub addresses: Vec<IpAddr>,
}

/// `identity` rises whenever the pod's tailnet addresses change. It is part of each object's name,
/// so a change removes the old objects, and with them the flows that use an old source address.
pub fn plan(
    targets: &[Served],
    pod: &[IpAddr],
    consumers: &BTreeSet<IpAddr>,
    identity: u32,
) -> Plan {
    let consumers = consumers.iter().copied().map(IpNet::from);
    let sources = Sources::Only(Arc::new(consumers.collect()));
    let object = |served: &Served| {
        let (target, addresses) = (&served.target, served.addresses.iter());
        let host: Vec<_> = addresses
            .map(|&it| SocketAddr::new(it, target.port))
            .collect();
        let plan = to_host(pod, (target.protocol, served.listen_port), &sources, &host);
        (object_ref(&target.name, identity), plan)
    };
    Plan {
        objects: targets.iter().map(object).collect(),
        ..Plan::default()
    }
}

pub fn object_ref(target: &str, identity: u32) -> ObjectRef {
    ObjectRef {
        kind: "Target".into(),
        namespace: identity.to_string().into(),
        name: target.into(),
    }
}

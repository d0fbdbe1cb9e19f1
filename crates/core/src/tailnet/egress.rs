//! The plan of a TailnetEgress's pod: each target is a frontend with one backend.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_api::tailnet::egress::Target;

use crate::plan::{Backends, Frontend, Listener, ObjectPlan, ObjectRef, Plan, Sources};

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
    let consumers = Arc::new(consumers.iter().copied().map(IpNet::from).collect());
    let object = |served: &Served| {
        let frontends = pod.iter().map(|&address| {
            let listener = Listener {
                address,
                protocol: served.target.protocol,
                port: served.listen_port,
                last_port: served.listen_port,
            };
            let host = (served.addresses.iter()).find(|it| it.is_ipv4() == address.is_ipv4());
            let backend = host.map(|&host| SocketAddr::new(host, served.target.port));
            let frontend = Frontend::Serve {
                sources: Sources::Only(Arc::clone(&consumers)),
                backends: Arc::new(Backends::new(
                    backend.into_iter().collect(),
                    BTreeSet::new(),
                )),
                affinity: false,
                preserve_client_ip: false,
            };
            (listener, frontend)
        });
        let plan = ObjectPlan {
            frontends: frontends.collect(),
            ..ObjectPlan::default()
        };
        (object_ref(&served.target.name, identity), Arc::new(plan))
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

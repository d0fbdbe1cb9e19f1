//! The plan of a TailnetGateway's pod: each forward is a frontend with one backend.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::peers;
use crate::plan::{Backends, Frontend, Listener, ObjectPlan, ObjectRef, Plan, Protocol};

/// What the controller tells the pod. It outlives a retained gateway.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub uid: String,
    pub tailnet: String,
    pub tags: Vec<String>,
    pub state_secret: String,
    pub routes: BTreeSet<IpNet>,
    /// The load balancer's. The pod has it too, so that peers need no detour.
    pub address: IpAddr,
    pub zone: String,
    pub serial: u32,
    pub forwards: Vec<Forward>,
    /// The names that the zone has of its own.
    pub records: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub target: SocketAddr,
}

/// `identity` holds the node's tailnet addresses.
pub fn plan(config: &Config, identity: &[IpAddr]) -> Plan {
    let object = |forward: &Forward| {
        let frontends = identity.iter().chain([&config.address]).map(|&address| {
            let listener = Listener {
                address,
                protocol: forward.protocol,
                port: forward.port,
                last_port: forward.port,
            };
            let target = Some(forward.target).filter(|it| it.is_ipv4() == address.is_ipv4());
            let frontend = Frontend::Serve {
                sources: peers::sources(),
                backends: Arc::new(Backends::new(target.into_iter().collect(), BTreeSet::new())),
                affinity: false,
                preserve_client_ip: false,
            };
            (listener, frontend)
        });
        let plan = ObjectPlan {
            frontends: frontends.collect(),
            ..ObjectPlan::default()
        };
        (object_ref(&forward.name), Arc::new(plan))
    };
    Plan {
        objects: config.forwards.iter().map(object).collect(),
        ..Plan::default()
    }
}

pub fn object_ref(forward: &str) -> ObjectRef {
    ObjectRef {
        kind: "Forward".into(),
        namespace: Arc::default(),
        name: forward.into(),
    }
}

//! The plan of a TailnetGateway's pod: each forward is a frontend with one backend.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::forward::to_host;
use super::peers;
use crate::plan::{ObjectRef, Plan, Protocol};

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
    let sources = peers::sources();
    let object = |forward: &Forward| {
        let addresses = identity.iter().chain([&config.address]);
        let port = (forward.protocol, forward.port);
        let plan = to_host(addresses, port, &sources, &[forward.target]);
        (object_ref(&forward.name), plan)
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

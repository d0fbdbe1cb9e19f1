//! What the dataplane tells the rest of the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::Timestamp;

use crate::floating::{Obstacle, Placement};
use crate::plan::{ObjectRef, Plan};

/// The node as it is now. A new value is published only when it differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeState {
    /// The addresses on interfaces that match `--interfaces`: those that this node can serve.
    pub addresses: BTreeMap<IpAddr, LocalAddress>,
    /// Addresses that were just removed from the node. A plan keeps their frontends, in case they come back.
    pub address_grace: BTreeSet<IpAddr>,
    /// Where the host's own connections take their source ports from.
    pub ephemeral_ports: RangeInclusive<u16>,
    /// The interfaces that smartnat is attached to, by name.
    pub interfaces: Vec<Interface>,
    /// For each public and source address in the floating pools of the programmed plan.
    pub placements: BTreeMap<IpAddr, Result<Placement, Obstacle>>,
    /// By pool: why flows to one of its pods get no floating source address, with the remedy.
    pub unkept: BTreeMap<String, String>,
    /// The nodes with pods that are to see their clients. It is empty without a key for the return path.
    pub workers: BTreeMap<IpAddr, WorkerState>,
    /// `None` until the first plan is in the maps.
    pub programmed: Option<Programmed>,
    /// Why the node is not ready: the newest plan is not in the maps, a hook cannot be attached, or
    /// pins cannot be restored. The dataplane keeps trying.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalAddress {
    pub interface: String,
    /// The host's own connections leave from this address.
    pub primary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub hook: Hook,
    /// Why XDP does not run here; empty when it does.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Xdp,
    Tc,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Programmed {
    /// The same `Arc` that was published, so consumers can compare it by pointer.
    pub plan: Arc<Plan>,
    /// The objects of that plan which carry no traffic on this node.
    pub faults: BTreeMap<ObjectRef, Fault>,
    /// Those that prefer their clients' addresses, and have a pod that cannot see them from this node.
    pub hidden_clients: BTreeMap<ObjectRef, HiddenClients>,
    /// For each floating address: how many of its objects want their clients' addresses, and have no
    /// pod on this node that can see them. An address that has none is left out.
    /// An address of the edge has [`Programmed::NO_EDGE`] instead, while no edge listens for it.
    pub missing_pods: BTreeMap<IpAddr, u16>,
}

impl Programmed {
    /// It outweighs any usual number of pods, and several still add up to a `u16`.
    pub const NO_EDGE: u16 = 1 << 12;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HiddenClients {
    /// If not, the pods that can see their clients take all new flows.
    pub uses_source_nat: bool,
    /// The cause and the remedy, for one such pod.
    pub why: String,
}

/// How the return path reaches a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerState {
    Direct,
    Tunnel,
    /// It does not answer, or says that it cannot return replies.
    Closed,
}

/// Each holds a message that names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    CapacityExceeded(String),
    /// The object has backends, and this node can reach none of them.
    NoRoute(String),
    /// The node is set up in a way that keeps it from serving the object.
    Unservable(String),
}

/// One object's totals on this node. "In" is from clients to pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub packets_in: u64,
    pub packets_out: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub flows_active: u64,
    pub flows_total: u64,
    /// Forwarded packets of both directions, by the hook that forwarded them.
    pub packets_xdp: u64,
    pub packets_tc: u64,
    /// Only the reasons that have occurred.
    pub dropped: BTreeMap<&'static str, u64>,
    /// The latest first.
    pub recent: Vec<RecentDrop>,
}

/// The last drop of one source's packets to one destination, for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecentDrop {
    pub tick: u32,
    /// Whole seconds, so that reading the same drop again causes no status write.
    pub time: Timestamp,
    pub source: IpAddr,
    pub destination: SocketAddr,
    pub protocol: u8,
    pub reason: &'static str,
}

impl WorkerState {
    pub const ALL: [Self; 3] = [Self::Direct, Self::Tunnel, Self::Closed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Tunnel => "tunnel",
            Self::Closed => "closed",
        }
    }
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Xdp => "xdp",
            Self::Tc => "tc",
        }
    }
}

/// The name of an IP protocol number.
pub fn protocol_name(number: u8) -> String {
    match number {
        6 => "tcp".to_owned(),
        17 => "udp".to_owned(),
        other => format!("ip{other}"),
    }
}

/// Stands for the node where drops belong to no object, such as those on a dedicated address.
pub fn node_object() -> ObjectRef {
    ObjectRef {
        kind: "Node".into(),
        namespace: Arc::default(),
        name: Arc::default(),
    }
}

#[cfg(test)]
impl NodeState {
    /// No address, no plan and no fault.
    pub fn empty() -> Self {
        Self {
            addresses: BTreeMap::new(),
            address_grace: BTreeSet::new(),
            ephemeral_ports: 32_768..=60_999,
            interfaces: Vec::new(),
            placements: BTreeMap::new(),
            unkept: BTreeMap::new(),
            workers: BTreeMap::new(),
            programmed: None,
            error: None,
        }
    }
}

//! What a node knows about its peers, and about who announces each floating address.
//!
//! Statuses, metrics and the commands `peers` and `addresses` are all made from it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::floating::{Method, Obstacle};

/// A new value is published only when it differs. Counts that rise with traffic are not in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ownership {
    /// Where this node's peers reach it. `None` without a peer key, or while no pool announces.
    pub listen: Option<SocketAddr>,
    /// Why this node cannot talk to its peers, with the remedy.
    pub error: Option<String>,
    pub local: Member,
    pub peers: Vec<Peer>,
    /// The public addresses in use, and the source addresses that a node has or has had.
    pub addresses: BTreeMap<IpAddr, Address>,
    /// By the BGPPeer's name.
    pub bgp: BTreeMap<String, BgpSession>,
}

/// What a node says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    /// It has the flows of every peer that announces anything.
    pub synced: bool,
    /// It was asked to give up its addresses. It keeps those that no other node can take.
    pub drain: Option<Drain>,
    /// The floating source addresses that its new flows leave from.
    pub source_addresses: BTreeSet<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Drain {
    /// By `smartnat drain`.
    Command,
    /// By a cordon, or the label that excludes a Node from load balancers.
    Cordon,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub address: SocketAddr,
    pub state: PeerState,
    /// Its last report. `None` if its agent has never been heard.
    pub member: Option<Member>,
    /// Its agent's release.
    pub version: Option<String>,
    /// Why the last connection to it failed or was refused, with the remedy.
    pub last_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerState {
    /// Its agent and its programs answer.
    Up,
    /// Only its programs answer. It keeps its addresses until `--takeover-after` has passed.
    Restarting,
    /// Its programs answer, and its agent has been silent for longer than that.
    NoAgent,
    /// Its programs do not answer.
    Down,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    /// Empty while a restarted agent has no plan.
    pub pool: String,
    pub method: Method,
    pub is_source: bool,
    /// Where this node announces it, or would.
    pub interface: Option<String>,
    /// The nodes that announce it: one, or under BGP any number. This node may be among them.
    pub owners: Vec<Owner>,
    /// The other nodes that could announce it now. This node may be among them.
    pub standbys: BTreeSet<String>,
    /// What keeps this node from announcing it, or makes its announcement fail.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub node: String,
    /// Rises with each move. Of two nodes that announce an address, the higher term keeps it.
    pub term: u32,
    /// In whole seconds.
    pub since: Timestamp,
    pub reason: Cause,
    /// Its hook has not succeeded since it took the address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pending: bool,
    /// Its link is down, so its announcement reaches nobody.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_link: bool,
}

impl Address {
    /// Whether some owner has a link to announce it on.
    pub fn is_announced(&self) -> bool {
        self.owners.iter().any(|it| !it.has_no_link)
    }

    /// Whether its traffic arrives at some owner.
    pub fn is_reachable(&self) -> bool {
        (self.owners.iter()).any(|it| !it.has_no_link && !it.is_pending)
    }
}

/// Why a node began to announce an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The last owner's programs stopped answering.
    PeerDown,
    /// The last owner's agent was silent for `--takeover-after`.
    AgentDown,
    /// The last owner was drained or cordoned.
    Drained,
    /// The last owner lost its link, or stopped being eligible.
    Released,
    /// The last owner had no pod of an object that wants its clients' addresses, and this one has.
    HasPod,
    /// No node announced it. A cause that only a later release knows reads as this one.
    #[default]
    #[serde(other)]
    Elected,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BgpSession {
    /// RFC 4271's name of the state, such as `Established`.
    pub session: String,
    /// RFC 5880's name of the state, such as `Up`. `None` without BFD.
    pub bfd: Option<String>,
    /// How many prefixes the router has been sent.
    pub prefixes: u32,
    /// The session has ended in a way that makes the router drop this node's routes at once.
    #[serde(skip)]
    pub is_withdrawn: bool,
    pub last_error: Option<String>,
}

impl BgpSession {
    pub const ESTABLISHED: &str = "Established";
}

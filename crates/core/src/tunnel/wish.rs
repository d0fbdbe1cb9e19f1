//! What a connector asks for, and what it gets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smartnat_api::forwarding::Protocol;
use smartnat_api::route::Mode;
use smartnat_api::status::Reason;

use crate::sources::Sources;

/// By the key of a wish, which is also that of its host in the connector's table.
pub type ByWish<T> = BTreeMap<Arc<str>, T>;
/// For the wishes of one key. A gateway ends a session that sends more.
pub const MAX_WISHES: usize = 10_000;
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// By reason.
pub type Drops = BTreeMap<String, u64>;

/// All that one key is to have. What is missing from it is released.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wishes {
    pub items: ByWish<Wish>,
    pub memories: ByWish<Memory>,
    /// The objects that have a mistake, and so no wish. What they have stays theirs, closed.
    pub in_doubt: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wish {
    pub claim: Claim,
    pub pool: Option<String>,
    /// It needs the scope `reserve`.
    pub hold: Option<Hold>,
    /// It needs the scope `connect`.
    pub serve: Option<Serve>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claim {
    Host(String),
    /// A TCP port that all sites of the account know by this name.
    Alias {
        alias: String,
        port: Option<u16>,
    },
    /// A port of the serving object's own.
    Port(Protocol),
    /// The UDP port of this number, which is one for all sites of the account.
    UdpPort(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// As `Kind namespace/name`.
    pub object: String,
    pub retains: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serve {
    pub object: String,
    /// What the gateway is to do with TLS.
    pub mode: Mode,
    pub sources: Sources,
}

/// What the last answer said, so that a binding which the gateway has lost is made as it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub port: Option<u16>,
    pub is_adopted: bool,
}

/// A wish that is still being worked on has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    /// As clients dial it.
    pub port: Option<SocketAddr>,
    pub is_held: bool,
    pub is_adopted: bool,
    /// The name of its TunnelBinding, while this node sends its clients to the session.
    pub served_as: Option<Arc<str>>,
    /// Why it is not held or not served. Without one, another node of the gateway has its address.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// The name of a [`Reason`]. A later release may know more.
    pub reason: String,
    pub message: String,
}

impl Claim {
    pub fn protocol(&self) -> Option<Protocol> {
        match self {
            Self::Host(_) => None,
            Self::Alias { .. } => Some(Protocol::Tcp),
            Self::Port(protocol) => Some(*protocol),
            Self::UdpPort(_) => Some(Protocol::Udp),
        }
    }

    pub fn chosen_port(&self) -> Option<u16> {
        match *self {
            Self::Alias { port, .. } => port,
            Self::UdpPort(port) => Some(port),
            Self::Host(_) | Self::Port(_) => None,
        }
    }
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason: reason.to_string(),
            message: message.into(),
        }
    }
}

/// What stands for a chosen UDP port among the aliases, none of which has a space.
pub fn udp_alias(port: u16) -> String {
    format!("port {port}")
}

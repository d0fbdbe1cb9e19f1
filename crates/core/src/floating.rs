//! The part of a plan about floating addresses: those that smartnat announces itself, and that are
//! on no interface.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most source addresses of one family in a pool.
pub const MAX_SOURCES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Floating {
    /// The pools with `announce` that this node is eligible for, by name. No address is in the
    /// `addresses` of two. Pools may share source addresses.
    pub pools: BTreeMap<String, FloatingPool>,
    /// The BGPPeers that select this node, by name.
    pub bgp_peers: BTreeMap<String, BgpPeer>,
    /// The Node is cordoned, or labelled as excluded from load balancers.
    pub is_cordoned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatingPool {
    pub method: Method,
    /// The addresses that objects use. The pool's others are not announced.
    pub addresses: BTreeSet<IpAddr>,
    /// Every address of `sourceAddresses`, of both families.
    pub sources: BTreeSet<IpAddr>,
    /// A valid regular expression for the names of the interfaces to announce on.
    pub interfaces: Option<String>,
    pub bgp: BgpAttributes,
}

/// How the network learns which node has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Method {
    Layer2,
    #[serde(rename = "BGP")]
    Bgp,
    Hook,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BgpAttributes {
    /// The names of the BGPPeers to announce to. Empty means all.
    pub peers: BTreeSet<String>,
    pub communities: BTreeSet<u32>,
    pub local_pref: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BgpPeer {
    pub my_asn: u32,
    pub peer_asn: u32,
    pub address: IpAddr,
    pub port: u16,
    pub source_address: Option<IpAddr>,
    pub hold_time: Duration,
    pub is_multihop: bool,
    /// The name of a Secret, which is a valid Kubernetes name.
    pub password_secret: Option<String>,
    pub has_graceful_restart: bool,
    pub bfd: Option<Bfd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bfd {
    pub interval: Duration,
    pub multiplier: u8,
}

/// Where this node would announce a floating address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub ifindex: u32,
    pub interface: String,
    pub has_carrier: bool,
    /// The address is on a subnet of the interface, so its neighbours ask for it by ARP or NDP.
    pub is_on_link: bool,
}

/// Why a node cannot announce an address. Each message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason", content = "message")]
pub enum Obstacle {
    AddressInUse(String),
    NoInterface(String),
    HookFailed(String),
}

impl Floating {
    /// The pool that announces this public address.
    pub fn pool_of(&self, address: IpAddr) -> Option<&FloatingPool> {
        (self.pools.values()).find(|pool| pool.addresses.contains(&address))
    }
}

impl Obstacle {
    pub fn message(&self) -> &str {
        let (Self::AddressInUse(message) | Self::NoInterface(message) | Self::HookFailed(message)) =
            self;
        message
    }
}

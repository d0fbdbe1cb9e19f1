//! The nodes' entries in the statuses of pools and BGPPeers, and what follows from them.

mod state;
mod view;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_api::bgp_peer::PeerNode;
use smartnat_api::pool::PoolNode;

pub use self::state::State;
pub use self::view::{Availability, PoolView, reason_of};
use crate::ownership::Ownership;

#[derive(Default)]
pub struct Entries {
    /// What this node's own entries are made from.
    pub ownership: Option<Arc<Ownership>>,
    /// Without an API server no other node writes an entry, so this one speaks for its peers.
    pub speaks_for_peers: bool,
    /// As the API server has them, by the object's name.
    pub stored_pools: BTreeMap<Arc<str>, Vec<PoolNode>>,
    pub stored_peers: BTreeMap<Arc<str>, Vec<PeerNode>>,
    /// What follows is out of date.
    pub is_stale: bool,
    pub pools: BTreeMap<String, PoolView>,
    /// For each floating address in use.
    pub addresses: BTreeMap<IpAddr, Availability>,
}

impl Entries {
    /// `None` for an address that no pool announces.
    pub fn availability(&self, address: IpAddr) -> Option<&Availability> {
        self.addresses.get(&address)
    }
}

//! What the commands and the metrics conclude from an [`Ownership`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use smartnat_api::field::escape;
use smartnat_core::floating::Obstacle;
use smartnat_core::ownership::{Address, Member, Ownership, Peer, PeerState};

use crate::text::show_some;

/// The agent's answer about its peers and addresses.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct View {
    pub ownership: Ownership,
    pub refused: Vec<Refused>,
    pub refused_bgp: Vec<Refused>,
    /// Each pool's `sourceAddresses`.
    pub sources: BTreeMap<String, BTreeSet<IpAddr>>,
    /// By pool: why flows to one of its pods get no floating source address, with the remedy.
    pub unkept: BTreeMap<String, String>,
}

/// How many of one sender's messages the agent has refused for one reason, since it started.
#[derive(Serialize, Deserialize)]
pub struct Refused {
    pub peer: String,
    pub reason: String,
    pub count: u64,
}

impl View {
    /// The JSON of the commands: the ownership's fields, and the counts beside them.
    pub fn flat(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Flat<'a> {
            #[serde(flatten)]
            ownership: &'a Ownership,
            refused: &'a [Refused],
            refused_bgp: &'a [Refused],
        }
        Flat {
            ownership: &self.ownership,
            refused: &self.refused,
            refused_bgp: &self.refused_bgp,
        }
    }

    /// The source addresses that flows to a public address may have.
    pub fn sources_for(&self, ip: IpAddr, address: &Address) -> impl Iterator<Item = &IpAddr> {
        let sources = self.sources.get(&address.pool).into_iter().flatten();
        sources.filter(move |source| source.is_ipv4() == ip.is_ipv4())
    }

    /// The source address of a node's new flows to a public address, if it is a floating one.
    pub fn home(&self, node: &str, ip: IpAddr, address: &Address) -> Option<IpAddr> {
        let member = members(&self.ownership).find(|it| it.name == node)?;
        let is_home = |source: &IpAddr| {
            let known = self.ownership.addresses.get(source);
            member.source_addresses.contains(source) && known.is_some_and(|it| is_owner(it, node))
        };
        self.sources_for(ip, address).copied().find(is_home)
    }
}

impl Refused {
    /// A peer is counted under its address until its name is known.
    pub fn is_from(&self, peer: &Peer) -> bool {
        self.peer == peer.address.ip().to_string()
            || (peer.member.as_ref()).is_some_and(|it| it.name == self.peer)
    }
}

/// This node, and each peer that has been heard.
pub fn members(ownership: &Ownership) -> impl Iterator<Item = &Member> {
    let peers = ownership.peers.iter().filter_map(|it| it.member.as_ref());
    peers.chain([&ownership.local])
}

pub fn is_owner(address: &Address, node: &str) -> bool {
    address.owners.iter().any(|owner| owner.node == node)
}

/// The nodes that announce it, or could at once.
pub fn candidates(address: &Address) -> BTreeSet<&str> {
    let owners = address.owners.iter().map(|owner| &owner.node);
    (owners.chain(&address.standbys))
        .map(String::as_str)
        .collect()
}

/// Why the nodes that do not announce an address cannot take it.
pub fn why_no_standby(ownership: &Ownership, address: &Address) -> String {
    let about_peer = |peer: &Peer| {
        let member = peer.member.as_ref();
        let why = match peer.state {
            _ if member.is_some_and(|it| is_owner(address, &it.name)) => return None,
            PeerState::Down => "is down",
            PeerState::Restarting | PeerState::NoAgent => "has no agent that answers",
            PeerState::Up if member.is_some_and(|it| it.drain.is_some()) => "is drained",
            PeerState::Up if member.is_none_or(|it| !it.synced) => "is still copying flows",
            PeerState::Up => "is not eligible, or has no link for it",
        };
        Some(format!("{} {why}", peer_name(peer)))
    };
    let local = &ownership.local;
    let about_this = match &address.obstacle {
        _ if is_owner(address, &local.name) => None,
        Some(obstacle) => Some(format!("this node has {}", obstacle_name(obstacle))),
        None if local.drain.is_some() => Some("this node is drained".into()),
        None if !local.synced => Some("this node is still copying flows".into()),
        None => Some("this node cannot announce it".into()),
    };
    let peers = ownership.peers.iter().filter_map(about_peer);
    match show_some(about_this.into_iter().chain(peers)) {
        reasons if reasons.is_empty() => "this node has no peer".into(),
        reasons => reasons,
    }
}

pub fn has_standby(address: &Address) -> bool {
    !address.owners.is_empty() && candidates(address).len() > 1
}

/// Its node's name, or its address until that is known. A peer chooses its name, so it is escaped.
pub fn peer_name(peer: &Peer) -> String {
    match &peer.member {
        Some(member) => escape(&member.name).into(),
        None => peer.address.ip().to_string(),
    }
}

pub fn show_nodes(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    show_some((names.into_iter()).map(|name| escape(name.as_ref()).into_owned()))
}

pub fn show_owners(address: &Address) -> String {
    show_nodes(address.owners.iter().map(|owner| &owner.node))
}

pub fn obstacle_name(obstacle: &Obstacle) -> &'static str {
    match obstacle {
        Obstacle::AddressInUse(_) => "AddressInUse",
        Obstacle::NoInterface(_) => "NoInterface",
        Obstacle::HookFailed(_) => "HookFailed",
    }
}

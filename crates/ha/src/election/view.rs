//! What the peers' reports add up to.

use std::cmp::Reverse;
use std::net::IpAddr;

use jiff::Timestamp;
use smartnat_core::ownership::{Cause, PeerState};

use crate::liveness::Liveness;
use crate::report::{Claim, Fitness, Report};

pub struct View<'a> {
    peers: &'a [&'a Liveness],
    /// The reports whose claims count: those of the peers that are alive, here or to another peer.
    standing: Vec<&'a Report>,
    /// The reports of the peers whose agents can act now.
    up: Vec<&'a Report>,
    /// A node is alive, here or to a peer, and has not said what it announces.
    pub has_unknown_peer: bool,
    /// A node is alive and cannot be talked to, so what it announces is unknown for good.
    pub has_refused_peer: bool,
}

/// Of two claims on one address, the greater stays.
pub type Rank<'a> = (u32, Reverse<Timestamp>, u64, &'a str);

impl<'a> View<'a> {
    /// `name` is this node's.
    pub fn new(name: &str, peers: &'a [&'a Liveness]) -> Self {
        let reports = |is_wanted: &dyn Fn(&Liveness, &Report) -> bool| {
            let known = peers
                .iter()
                .filter_map(|it| Some((*it, it.report.as_deref()?)));
            let chosen = known.filter(|(peer, report)| is_wanted(peer, report));
            chosen.map(|(_, report)| report).collect::<Vec<_>>()
        };
        let up = reports(&|peer, _| peer.state() == PeerState::Up);
        let is_vouched_for = |name| up.iter().any(|it| it.sees.contains(&name));
        let standing =
            reports(&|peer, report| peer.is_alive() || is_vouched_for(report.member.name.clone()));
        let is_known =
            |seen: &String| seen == name || standing.iter().any(|it| it.member.name == *seen);
        let alive = || peers.iter().filter(|it| it.is_alive());
        Self {
            has_unknown_peer: alive().any(|it| it.report.is_none() && !it.is_refused)
                || !up.iter().flat_map(|it| &it.sees).all(is_known),
            has_refused_peer: alive().any(|it| it.is_refused),
            peers,
            standing,
            up,
        }
    }

    pub fn has_peer_up(&self) -> bool {
        !self.up.is_empty()
    }

    /// A peer is down, and no other is up to take this node's addresses.
    pub fn is_cut_off(&self) -> bool {
        !self.has_peer_up() && self.peers.iter().any(|it| it.state() == PeerState::Down)
    }

    /// This node has the flows of every peer that may announce anything, and is not refused.
    pub fn is_synced(&self) -> bool {
        !self.lacking().any(|it| it.is_alive() && !it.is_refused)
    }

    /// It has those of every such peer that can send them now.
    pub fn is_synced_with_up_peers(&self) -> bool {
        !self.lacking().any(|it| it.state() == PeerState::Up)
    }

    fn lacking(&self) -> impl Iterator<Item = &&Liveness> {
        let peers = self.peers.iter().filter(|it| !it.is_copied);
        peers.filter(|it| it.report.as_deref().is_none_or(Report::announces_anything))
    }

    pub fn highest_term(&self, address: IpAddr) -> u32 {
        let terms = self.standing.iter().map(|it| it.advert(address).term);
        terms.max().unwrap_or(0)
    }

    pub fn claims(&self, address: IpAddr) -> impl Iterator<Item = (&'a Report, Claim)> {
        (self.standing.iter()).filter_map(move |it| Some((*it, it.advert(address).claim?)))
    }

    /// The peers that could announce the address now.
    pub fn candidates(
        &self,
        address: IpAddr,
        fitness: Fitness,
    ) -> impl Iterator<Item = &'a Report> {
        (self.up.iter().copied()).filter(move |it| it.advert(address).fitness == fitness)
    }

    /// The peers that open their flows from this source address.
    pub fn homed_at(&self, source: IpAddr) -> impl Iterator<Item = &'a Report> {
        let standing = self.standing.iter().copied();
        standing.filter(move |it| it.member.source_addresses.contains(&source))
    }

    /// Whether any peer, dead or alive, last opened its flows from this source address.
    pub fn was_home(&self, source: IpAddr) -> bool {
        let mut reports = self.peers.iter().filter_map(|it| it.report.as_ref());
        reports.any(|it| it.member.source_addresses.contains(&source))
    }

    pub fn is_up(&self, name: &str) -> bool {
        self.up.iter().any(|it| it.member.name == name)
    }

    /// Why an address is taken from this peer.
    pub fn cause(&self, name: &str) -> Cause {
        let known = self
            .peers
            .iter()
            .filter_map(|it| Some((it, it.report.as_ref()?)));
        let mut named = known.filter(|(_, report)| report.member.name == name);
        match named
            .next()
            .map(|(peer, it)| (peer.state(), it.member.drain))
        {
            None | Some((PeerState::Down, _)) => Cause::PeerDown,
            Some((PeerState::NoAgent, _)) => Cause::AgentDown,
            Some((_, Some(_))) => Cause::Drained,
            Some((_, None)) => Cause::Released,
        }
    }
}

pub fn rank(address: IpAddr, node: &str, claim: Claim) -> Rank<'_> {
    (
        claim.term,
        Reverse(claim.since),
        weight(address, node),
        node,
    )
}

/// The weight of a node for an address in rendezvous hashing. Every release must compute the same.
pub fn weight(address: IpAddr, node: &str) -> u64 {
    let octets = smartnat_common::address::Ip6::from(address).octets;
    // FNV-1a, then the finalizer of SplitMix64, since names and addresses differ in few bits.
    let bytes = octets.iter().chain(node.as_bytes());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    });
    let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
}

//! What the entries of a pool's nodes say together.
//!
//! They are written one after another, and a dead node's stays until its Lease expires.

use std::cmp::Reverse;
use std::net::IpAddr;

use smartnat_api::pool::{AddressOwners, Claim, NodeObstacle, PoolNode};
use smartnat_api::status::Reason;

use super::state::State;
use crate::compile::AnnouncedPool;
use crate::floating::Method;

const MAX_OWNERS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Availability {
    /// With its owners, if it is one of the listed addresses.
    Announced(Vec<String>),
    /// The nodes have yet to say.
    Pending,
    /// The message has the cause and the remedy.
    Blocked(Reason, String),
}

pub struct PoolView {
    /// Sorted by name.
    pub entries: Vec<PoolNode>,
    /// For each entry, whether the others' word outweighs it.
    is_doubted: Vec<bool>,
    is_shared: bool,
}

impl PoolView {
    /// A node is doubted if fewer nodes miss one of its accusers than miss it. So a dead node is, and
    /// so is the smaller side of a partition. Of two nodes that miss each other, neither is.
    pub fn new(pool: &AnnouncedPool, entries: Vec<PoolNode>) -> Self {
        let accusers = |entry: &PoolNode| -> Vec<_> {
            let all = entries.iter().enumerate();
            // A node without a link misses everyone.
            let all = all.filter(|(_, it)| !State::Unavailable.is_of(it));
            let all = all.filter(|(_, it)| it.peers_down.contains(&entry.name));
            all.map(|(index, _)| index).collect()
        };
        let accusers: Vec<_> = entries.iter().map(accusers).collect();
        let is_doubted = accusers.iter().zip(&entries).map(|(own, entry)| {
            State::Down.is_of(entry) || own.iter().any(|it| accusers[*it].len() < own.len())
        });
        Self {
            is_doubted: is_doubted.collect(),
            is_shared: pool.method == Method::Bgp,
            entries,
        }
    }

    pub fn trusted(&self) -> impl Iterator<Item = &PoolNode> {
        let all = self.entries.iter().zip(&self.is_doubted);
        all.filter(|(_, is_doubted)| !**is_doubted).map(|it| it.0)
    }

    /// Any entry may vouch for an address, even a doubted one. Otherwise the first write after a
    /// failure would change the status of every object, and the second would change it back.
    pub fn availability(&self, pool: &AnnouncedPool, address: IpAddr) -> Availability {
        if let Some(why) = pool.refused.get(&address) {
            return Availability::Blocked(Reason::AddressInUse, why.clone());
        }
        if let Some(why) = &pool.why_no_node {
            return Availability::Blocked(Reason::NoEligibleNode, why.clone());
        }
        let blocked = |(entry, obstacle): (&PoolNode, &NodeObstacle)| {
            let (node, why) = (&entry.name, &obstacle.message);
            let message = format!("{address} is not announced: on {node}, {why}");
            Availability::Blocked(reason_of(obstacle), message)
        };
        let mut trusted = self.trusted().filter_map(|it| obstacle(it, address));
        if let Some(failure) = trusted.find(|(_, obstacle)| obstacle.owned) {
            return blocked(failure);
        }
        if self.entries.iter().any(|it| it.reachable.contains(address)) {
            let owners = self.claims(address).into_iter();
            return Availability::Announced(owners.map(|it| it.0.name.clone()).collect());
        }
        let obstacles = || self.entries.iter().filter_map(|it| obstacle(it, address));
        let are_all_blocked = obstacles().count() >= pool.nodes.len();
        match obstacles().min_by_key(|(_, obstacle)| reason_of(obstacle)) {
            Some(worst) if are_all_blocked || reason_of(worst.1) == Reason::AddressInUse => {
                blocked(worst)
            }
            _ => Availability::Pending,
        }
    }

    pub fn owners(&self, address: IpAddr, external: Option<IpAddr>) -> Option<AddressOwners> {
        let claims = self.claims(address);
        let (_, latest) = claims.iter().max_by_key(|(_, claim)| &claim.since)?;
        let nodes = claims.iter().take(MAX_OWNERS);
        Some(AddressOwners {
            address,
            external_address: external,
            nodes: nodes.map(|(entry, _)| entry.name.clone()).collect(),
            since: latest.since.clone(),
            reason: latest.reason.clone(),
        })
    }

    fn claims(&self, address: IpAddr) -> Vec<(&PoolNode, &Claim)> {
        let claims = self.trusted().filter_map(|entry| {
            let claim = entry
                .claims
                .iter()
                .find(|it| it.addresses.contains(address));
            Some((entry, claim?))
        });
        match self.is_shared {
            true => claims.collect(),
            false => Vec::from_iter(claims.min_by_key(|(_, claim)| Reverse(claim.term))),
        }
    }
}

fn obstacle(entry: &PoolNode, address: IpAddr) -> Option<(&PoolNode, &NodeObstacle)> {
    let mut obstacles = entry.obstacles.iter();
    Some((entry, obstacles.find(|it| it.addresses.contains(address))?))
}

/// A later release may know more reasons.
pub fn reason_of(obstacle: &NodeObstacle) -> Reason {
    let named = Reason::named(&obstacle.reason).filter(|_| !Reason::is_ready(&obstacle.reason));
    named.unwrap_or(Reason::NotAnnounced)
}

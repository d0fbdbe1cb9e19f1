//! Turns the election's state into what statuses and commands show, and logs what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use prometheus::{IntCounterVec, Opts, Registry};
use smartnat_core::floating::Obstacle;
use smartnat_core::ownership::{Address, Owner, Ownership};
use tracing::{info, warn};

use crate::election::{Election, Input, View};
use crate::report::{Claim, Fitness, Report};

/// When many addresses move at once, the log names so many.
const LOGGED: usize = 8;

pub fn addresses(election: &Election, input: &Input, own: &Report) -> BTreeMap<IpAddr, Address> {
    let view = View::new(&own.member.name, input.peers);
    let mut addresses = BTreeMap::new();
    for (&address, target) in input.targets {
        let Some(candidacy) = election.candidacies().get(&address) else {
            continue;
        };
        let failure = input.hooks.get(&address).filter(|_| candidacy.is_held());
        let failure = failure.and_then(|it| it.clone().err());
        let obstacle = candidacy
            .obstacle(target)
            .or(failure.map(Obstacle::HookFailed));
        // An unused source address matters only as the reason why this node has none.
        let is_needed = election.home_for(target).is_none_or(|home| home == address);
        if target.is_source && !candidacy.is_served() && !(is_needed && obstacle.is_some()) {
            continue;
        }
        let claims = view
            .claims(address)
            .chain(candidacy.advert.claim.map(|it| (own, it)));
        let mut owners: Vec<_> = claims.map(|(node, it)| owner(node, it)).collect();
        owners.sort_by(|a, b| a.node.cmp(&b.node));
        let is_fit = candidacy.advert.fitness == Fitness::Fit;
        let peers = view.candidates(address, Fitness::Fit);
        let fit = (peers.map(|it| &*it.member.name)).chain(is_fit.then_some(&*own.member.name));
        let standbys = fit.filter(|node| owners.iter().all(|it| it.node != *node));
        let described = Address {
            pool: target.pool.to_string(),
            method: target.method,
            is_source: target.is_source,
            interface: candidacy.placement.as_ref().map(|it| it.interface.clone()),
            standbys: standbys.map(str::to_owned).collect(),
            owners,
            obstacle,
        };
        addresses.insert(address, described);
    }
    addresses
}

fn owner(node: &Report, claim: Claim) -> Owner {
    Owner {
        node: node.member.name.clone(),
        term: claim.term,
        since: claim.since,
        reason: claim.cause,
        is_pending: claim.is_pending,
        has_no_link: claim.has_no_link,
    }
}

/// Counts and logs the addresses that this node takes and gives up.
pub struct Journal {
    moves: IntCounterVec,
    held: BTreeSet<IpAddr>,
    obstacles: BTreeMap<IpAddr, Obstacle>,
}

impl Journal {
    /// `held` is what the last agent left announced, which is no move.
    pub fn new(metrics: &Registry, held: BTreeSet<IpAddr>) -> Result<Self> {
        let help = "Floating addresses that this node began to announce.";
        let moves =
            IntCounterVec::new(Opts::new("smartnat_address_moves_total", help), &["reason"])?;
        metrics.register(Box::new(moves.clone()))?;
        let obstacles = BTreeMap::new();
        Ok(Self {
            moves,
            held,
            obstacles,
        })
    }

    pub fn record(&mut self, ownership: &Ownership) {
        let (mut held, mut obstacles) = (BTreeSet::new(), BTreeMap::new());
        let mut taken: BTreeMap<String, Vec<IpAddr>> = BTreeMap::new();
        for (&address, state) in &ownership.addresses {
            obstacles.extend(state.obstacle.clone().map(|it| (address, it)));
            if let Some(own) = state
                .owners
                .iter()
                .find(|it| it.node == ownership.local.name)
            {
                held.insert(address);
                if !self.held.contains(&address) {
                    taken
                        .entry(format!("{:?}", own.reason))
                        .or_default()
                        .push(address);
                }
            }
        }
        for (reason, addresses) in taken {
            self.moves
                .with_label_values(&[&reason])
                .inc_by(addresses.len() as u64);
            info!(reason, "announcing {}", listed(&addresses));
        }
        let released: Vec<_> = self.held.difference(&held).copied().collect();
        if !released.is_empty() {
            info!("no longer announcing {}", listed(&released));
        }
        let new = obstacles
            .iter()
            .filter(|(address, it)| self.obstacles.get(address) != Some(it));
        for (address, obstacle) in new.take(LOGGED) {
            warn!(%address, "{}", obstacle.message());
        }
        (self.held, self.obstacles) = (held, obstacles);
    }
}

fn listed(addresses: &[IpAddr]) -> String {
    let shown: Vec<_> = addresses
        .iter()
        .take(LOGGED)
        .map(IpAddr::to_string)
        .collect();
    match addresses.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

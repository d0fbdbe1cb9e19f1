//! Decides which addresses this node announces. It does no I/O, and takes time as an argument.
//!
//! Each node decides for itself, from its peers' latest reports. An owner keeps its address. A vacant
//! one goes to the fit node with the highest rendezvous hash. But a node with the pods that want
//! their clients' addresses comes before one without. There is no quorum, so a partition may
//! give an address two owners, and when it heals the higher term stays.

mod candidacy;
mod claims;
mod entries;
mod homes;
mod preference;
mod probe;
pub mod targets;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use smartnat_core::floating::Method;
use smartnat_core::ownership::{Drain, Member, PeerState};

pub use self::candidacy::{Candidacy, Frame};
use self::claims::Round;
pub use self::entries::{Entries, targets_of};
pub use self::probe::Mac;
use self::targets::{Target, Targets};
pub use self::view::View;
use crate::liveness::{Liveness, Timers};
use crate::report::{Advert, Fitness, Report};

/// A drained node keeps its source address for so long after its last public one, since routers may
/// still send it new flows.
const SOURCE_LINGER: Duration = Duration::from_secs(1);

/// The last outcome of each address whose hook has been called.
pub type HookOutcomes = BTreeMap<IpAddr, Result<(), String>>;

pub struct Election {
    name: String,
    timers: Timers,
    candidacies: BTreeMap<IpAddr, Candidacy>,
    homes: BTreeSet<IpAddr>,
    /// When this node last announced a public address whose flows leave from each home.
    in_use: BTreeMap<IpAddr, Instant>,
    /// Nothing is claimed or announced before this.
    settled_at: Instant,
    /// The peers that were not down at the last step.
    in_reach: usize,
    busy_until: Instant,
}

pub struct Input<'a> {
    pub now: Instant,
    /// In whole seconds.
    pub wall: Timestamp,
    pub targets: &'a Targets,
    pub peers: &'a [&'a Liveness],
    pub drain: Option<Drain>,
    /// The peers have all flows from before the drain.
    pub is_flushed: bool,
    pub hooks: &'a HookOutcomes,
    /// `Programmed::missing_pods`, once there is a plan.
    pub missing_pods: Option<&'a BTreeMap<IpAddr, u16>>,
}

impl Election {
    pub fn new(name: String, timers: Timers, now: Instant) -> Self {
        Self {
            name,
            timers,
            candidacies: BTreeMap::new(),
            homes: BTreeSet::new(),
            in_use: BTreeMap::new(),
            settled_at: now + timers.settling(),
            in_reach: 0,
            busy_until: now + timers.settling(),
        }
    }

    /// For when what this node knows about its peers may be out of date.
    pub fn unsettle(&mut self, now: Instant) {
        self.settled_at = now + self.timers.settling();
        self.busy_until = self.busy_until.max(self.settled_at);
    }

    pub fn candidacies(&self) -> &BTreeMap<IpAddr, Candidacy> {
        &self.candidacies
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.candidacies
            .get(&address)
            .is_some_and(Candidacy::is_held)
    }

    /// This node announces it, has listened to its peers, and knows of no stronger claim.
    pub fn is_undisputed(&self, address: IpAddr, now: Instant) -> bool {
        let advert = self
            .candidacies
            .get(&address)
            .map(|it| it.advert)
            .unwrap_or_default();
        self.settled_at <= now && advert.claim.is_some_and(|it| it.term == advert.term)
    }

    /// Whether a timer runs, so that a step at the next tick may differ although no input does.
    pub fn is_busy(&self, now: Instant) -> bool {
        now <= self.busy_until + 2 * self.timers.tick()
            || self.candidacies.values().any(Candidacy::is_busy)
    }

    pub fn note_rival(&mut self, address: IpAddr, mac: Mac, now: Instant) {
        if let Some(candidacy) = self.candidacies.get_mut(&address) {
            candidacy.note_rival(mac, now);
        }
    }

    /// The programs have stopped answering for the address, as they do for a rival while the agent is
    /// away.
    pub fn note_yielded(&mut self, address: IpAddr) {
        if let Some(candidacy) = self.candidacies.get_mut(&address) {
            candidacy.release();
        }
    }

    /// Returns the frames to send once the new [`entries`](Self::entries) are written.
    pub fn step(&mut self, input: &Input) -> BTreeMap<IpAddr, Frame> {
        let (now, view, settling) = (
            input.now,
            View::new(&self.name, input.peers),
            self.timers.settling(),
        );
        self.candidacies
            .retain(|address, _| input.targets.contains_key(address));
        for (address, target) in input.targets {
            let candidacy = self.candidacies.entry(*address).or_default();
            candidacy.follow_link(target, now, settling);
            if let Some(since) = candidacy.linked_since {
                self.busy_until = self.busy_until.max(since + settling);
            }
        }
        self.note_missing_pods(input);
        self.follow_reach(input, &view);
        self.choose_homes(input.targets, &view, self.settled_at <= now);
        self.note_homes_in_use(input.targets, now);

        // Sources go first, so that a public address never draws flows whose replies go elsewhere.
        let mut in_order: Vec<_> = input.targets.iter().collect();
        in_order.sort_by_key(|it| !it.1.is_source);
        let (mut frames, hook_pools) = (BTreeMap::new(), self.hook_pools(&in_order, &view));
        let sync = (view.is_synced(), view.is_synced_with_up_peers());
        let is_cut_off = self.settled_at <= now && view.is_cut_off();
        let is_serving = in_order
            .iter()
            .any(|it| !it.1.is_source && self.holds(*it.0));
        for (&address, target) in in_order {
            let hook_pool = hook_pools
                .get(&target.pool_id)
                .filter(|_| target.method == Method::Hook);
            let (key, preferred) =
                (hook_pool.cloned()).unwrap_or_else(|| (address, self.home_node(address, &view)));
            let is_drained = input.drain.is_some() && !self.in_use.contains_key(&address);
            let fitness = self.fitness(address, target, (now, is_drained), sync);
            let Some(candidacy) = self.candidacies.get_mut(&address) else {
                continue;
            };
            let round = Round {
                name: &self.name,
                address,
                key,
                target,
                view: &view,
                now,
                wall: input.wall,
                fitness,
                is_synced: sync.0,
                is_newcomer: !is_serving && !view.has_peer_up(),
                is_cut_off,
                awaits_hook: hook_pool.is_some() && input.hooks.get(&address) != Some(&Ok(())),
                is_draining: is_drained && input.is_flushed,
                preferred: preferred.as_deref(),
            };
            let mut frame = round.decide(candidacy);
            if frame.is_none() && candidacy.is_held() && self.settled_at <= now {
                frame = candidacy.owners_frame(now).filter(|_| target.is_on_link());
                // A home that was a peer's is left to that peer's reminders.
                let is_home = self.homes.contains(&address)
                    && target.can_be_probed()
                    && !view.was_home(address);
                if frame.is_none() && is_home && self.in_reach < input.peers.len() {
                    frame = candidacy.reminder(now);
                }
            }
            let is_sound = |it: &Frame| *it == Frame::Announcement || target.can_be_probed();
            frames.extend(frame.filter(is_sound).map(|it| (address, it)));
        }
        frames
    }

    pub fn report(&self, input: &Input) -> Report {
        let names = |is_wanted: fn(&Liveness) -> bool| {
            let peers = input.peers.iter().filter(|it| is_wanted(it));
            (peers.filter_map(|it| Some(it.report.as_ref()?.member.name.clone()))).collect()
        };
        let adverts = self
            .candidacies
            .iter()
            .map(|(address, candidacy)| (*address, candidacy.advert));
        Report {
            member: Member {
                name: self.name.clone(),
                synced: self.settled_at <= input.now
                    && View::new(&self.name, input.peers).is_synced(),
                drain: input.drain,
                source_addresses: self.homes.clone(),
            },
            addresses: adverts.filter(|(_, it)| *it != Advert::default()).collect(),
            sees: names(Liveness::is_alive),
            has_copied: names(|it| it.is_copied),
        }
    }

    fn follow_reach(&mut self, input: &Input, view: &View) {
        let in_reach = input
            .peers
            .iter()
            .filter(|it| it.state() != PeerState::Down)
            .count();
        if in_reach < self.in_reach {
            self.defend(view);
        } else if in_reach > self.in_reach {
            // The peer may have announced this node's addresses meanwhile, or may still answer.
            let at = input.now + self.timers.settling();
            self.candidacies
                .values_mut()
                .for_each(|it| it.announce_at(at));
        }
        self.in_reach = in_reach;
    }

    /// Raises the terms of this node's claims, since a peer that is out of reach may take them too.
    ///
    /// The steps say who wins when the partition heals. An owner's is 3 if it still has a peer, and
    /// else 1. A takeover's is 4 or 2. So the side with more nodes wins, and then the newer claim.
    fn defend(&mut self, view: &View) {
        for (address, candidacy) in &mut self.candidacies {
            if let Some(claim) = &mut candidacy.advert.claim
                && view.claims(*address).count() == 0
            {
                let step = if view.has_peer_up() { 3 } else { 1 };
                claim.term = candidacy.advert.term.saturating_add(step);
                candidacy.advert.term = claim.term;
            }
        }
    }

    fn fitness(
        &self,
        address: IpAddr,
        target: &Target,
        (now, is_drained): (Instant, bool),
        (is_synced, is_synced_with_up_peers): (bool, bool),
    ) -> Fitness {
        let linked_since = self
            .candidacies
            .get(&address)
            .and_then(|it| it.linked_since);
        let is_settled = self.settled_at <= now
            && linked_since.is_some_and(|it| it + self.timers.settling() <= now);
        let home = self
            .home_for(target)
            .filter(|_| !target.is_source && target.method != Method::Hook);
        let awaits_home = home
            .and_then(|it| self.candidacies.get(&it))
            .is_some_and(|home| {
                let can_have = !home.is_contested || is_synced && !is_drained;
                !home.is_held() && home.advert.fitness != Fitness::Unfit && can_have
            });
        if !is_settled || !is_synced_with_up_peers || awaits_home {
            Fitness::Unfit
        } else if is_drained {
            Fitness::LastResort
        } else {
            Fitness::Fit
        }
    }

    /// A Hook pool's source moves with its public addresses, and so never lingers.
    fn note_homes_in_use(&mut self, targets: &Targets, now: Instant) {
        for (&address, target) in targets {
            if !target.is_source && target.method != Method::Hook && self.holds(address) {
                self.in_use
                    .extend(self.home_for(target).map(|home| (home, now)));
            }
        }
        self.in_use.retain(|_, at| now < *at + SOURCE_LINGER);
        if self.in_use.values().any(|at| *at < now) {
            self.busy_until = self.busy_until.max(now);
        }
    }
}

//! Decides which addresses this node announces. It does no I/O, and takes time as an argument.
//!
//! Each node decides for itself, from its peers' latest reports. An owner keeps its address. A vacant
//! one goes to the fit node with the highest rendezvous hash. There is no quorum, so a partition may
//! give an address two owners, and when it heals the higher term stays.

mod claims;
mod entries;
mod homes;
mod probe;
mod seat;
#[cfg(test)]
mod tests;
mod view;
pub mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use smartnat_core::floating::Method;
use smartnat_core::ownership::{Drain, Member, PeerState};

use self::claims::Contest;
pub use self::entries::{Entries, wanted_by};
pub use self::probe::Mac;
pub use self::seat::{Frame, Seat};
pub use self::view::View;
use self::view::rank;
use self::wanted::{Want, Wanted};
use crate::liveness::{Liveness, Timers};
use crate::report::{Fitness, Report, Stance};

/// A drained node keeps its source address for so long after its last public one, since routers may
/// still send it new flows.
const SOURCE_LINGER: Duration = Duration::from_secs(1);

pub struct Election {
    name: String,
    timers: Timers,
    seats: BTreeMap<IpAddr, Seat>,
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
    pub wanted: &'a Wanted,
    pub peers: &'a [&'a Liveness],
    pub drain: Option<Drain>,
    /// The peers have all flows from before the drain.
    pub is_flushed: bool,
}

impl Election {
    pub fn new(name: String, timers: Timers, now: Instant) -> Self {
        Self {
            name,
            timers,
            seats: BTreeMap::new(),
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

    pub fn seats(&self) -> &BTreeMap<IpAddr, Seat> {
        &self.seats
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.seats.get(&address).is_some_and(Seat::is_held)
    }

    /// This node announces it, has listened to its peers, and knows of no stronger claim.
    pub fn is_undisputed(&self, address: IpAddr, now: Instant) -> bool {
        let stance = self
            .seats
            .get(&address)
            .map(|it| it.stance)
            .unwrap_or_default();
        self.settled_at <= now && stance.claim.is_some_and(|it| it.term == stance.term)
    }

    /// Whether a timer runs, so that a step at the next tick may differ although no input does.
    pub fn is_busy(&self, now: Instant) -> bool {
        now <= self.busy_until + 2 * self.timers.tick() || self.seats.values().any(Seat::is_busy)
    }

    pub fn note_rival(&mut self, address: IpAddr, mac: Mac, now: Instant) {
        if let Some(seat) = self.seats.get_mut(&address) {
            seat.note_rival(mac, now);
        }
    }

    /// The programs have stopped answering for the address, as they do for a rival while the agent is
    /// away.
    pub fn note_yielded(&mut self, address: IpAddr) {
        if let Some(seat) = self.seats.get_mut(&address) {
            seat.release();
        }
    }

    /// Returns the frames to send once the new [`entries`](Self::entries) are written.
    pub fn step(&mut self, input: &Input) -> Vec<(IpAddr, Frame)> {
        let (now, view, settling) = (input.now, View::new(input.peers), self.timers.settling());
        self.seats
            .retain(|address, _| input.wanted.contains_key(address));
        for (address, want) in input.wanted {
            let seat = self.seats.entry(*address).or_default();
            seat.follow_link(want, now, settling);
            if let Some(since) = seat.linked_since {
                self.busy_until = self.busy_until.max(since + settling);
            }
        }
        self.follow_reach(input, &view);
        self.choose_homes(input.wanted, &view, self.settled_at <= now);
        self.note_homes_in_use(input.wanted, now);

        // Sources go first, so that a public address never draws flows whose replies go elsewhere.
        let (sources, public): (Vec<_>, Vec<_>) =
            input.wanted.iter().partition(|it| it.1.is_source);
        let (mut frames, mut firsts) = (Vec::new(), BTreeMap::new());
        let sync = (view.is_synced(), view.has_all_on_offer());
        for (&address, want) in sources.into_iter().chain(public) {
            // A Hook pool's addresses all go where its first one does.
            let (key, rightful) = match want.method {
                Method::Hook => {
                    let first = *firsts.entry(&want.pool).or_insert(address);
                    (first, self.owner(first, &view).filter(|_| first != address))
                }
                _ => (address, self.resident(address, &view)),
            };
            let is_drained = input.drain.is_some() && !self.in_use.contains_key(&address);
            let fitness = self.fitness(address, want, (now, is_drained), sync);
            let Some(seat) = self.seats.get_mut(&address) else {
                continue;
            };
            let contest = Contest {
                name: &self.name,
                address,
                key,
                want,
                view: &view,
                now,
                wall: input.wall,
                fitness,
                is_synced: sync.0,
                is_draining: is_drained && input.is_flushed,
                rightful: rightful.as_deref(),
            };
            let mut frame = contest.decide(seat);
            if frame.is_none() && seat.is_held() && self.settled_at <= now {
                frame = seat.owners_frame(now).filter(|_| want.is_on_link());
            }
            let is_sound = |it: &Frame| *it == Frame::Announcement || want.can_be_probed();
            frames.extend(frame.filter(is_sound).map(|it| (address, it)));
        }
        frames
    }

    pub fn report(&self, input: &Input) -> Report {
        let names = |is_wanted: fn(&Liveness) -> bool| {
            let peers = input.peers.iter().filter(|it| is_wanted(it));
            (peers.filter_map(|it| Some(it.report.as_ref()?.member.name.clone()))).collect()
        };
        let stances = self
            .seats
            .iter()
            .map(|(address, seat)| (*address, seat.stance));
        Report {
            member: Member {
                name: self.name.clone(),
                synced: self.settled_at <= input.now && View::new(input.peers).is_synced(),
                drain: input.drain,
                source_addresses: self.homes.clone(),
            },
            addresses: stances.filter(|(_, it)| *it != Stance::default()).collect(),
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
            self.seats.values_mut().for_each(|it| it.announce_at(at));
        }
        self.in_reach = in_reach;
    }

    /// Raises the terms of this node's claims, since a peer that is out of reach may take them too.
    ///
    /// The steps say who wins when the partition heals. An owner's is 3 if it still has a peer, and
    /// else 1. A takeover's is 4 or 2. So the side with more nodes wins, and then the newer claim.
    fn defend(&mut self, view: &View) {
        for (address, seat) in &mut self.seats {
            if let Some(claim) = &mut seat.stance.claim
                && view.claims(*address).count() == 0
            {
                let step = if view.has_company() { 3 } else { 1 };
                claim.term = seat.stance.term.saturating_add(step);
                seat.stance.term = claim.term;
            }
        }
    }

    fn fitness(
        &self,
        address: IpAddr,
        want: &Want,
        (now, is_drained): (Instant, bool),
        (is_synced, has_all_on_offer): (bool, bool),
    ) -> Fitness {
        let linked_since = self.seats.get(&address).and_then(|it| it.linked_since);
        let is_settled = self.settled_at <= now
            && linked_since.is_some_and(|it| it + self.timers.settling() <= now);
        let home = self
            .home_for(want)
            .filter(|_| !want.is_source && want.method != Method::Hook);
        let awaits_home = home.and_then(|it| self.seats.get(&it)).is_some_and(|home| {
            let can_have = !home.is_contested || is_synced && !is_drained;
            !home.is_held() && home.stance.fitness != Fitness::Unfit && can_have
        });
        if !is_settled || !has_all_on_offer || awaits_home {
            Fitness::Unfit
        } else if is_drained {
            Fitness::LastResort
        } else {
            Fitness::Fit
        }
    }

    /// A Hook pool's source moves with its public addresses, and so never lingers.
    fn note_homes_in_use(&mut self, wanted: &Wanted, now: Instant) {
        for (&address, want) in wanted {
            if !want.is_source && want.method != Method::Hook && self.holds(address) {
                self.in_use
                    .extend(self.home_for(want).map(|home| (home, now)));
            }
        }
        self.in_use.retain(|_, at| now < *at + SOURCE_LINGER);
        if self.in_use.values().any(|at| *at < now) {
            self.busy_until = self.busy_until.max(now);
        }
    }

    /// The node whose home this is. While two think so, neither has a right to it.
    fn resident(&self, address: IpAddr, view: &View) -> Option<String> {
        let peers = view.residents(address).map(|it| &it.member.name);
        let mut all = peers.chain(self.homes.contains(&address).then_some(&self.name));
        all.next().filter(|_| all.next().is_none()).cloned()
    }

    /// The node with the strongest claim, unless it is leaving.
    fn owner(&self, address: IpAddr, view: &View) -> Option<String> {
        let own = self.seats.get(&address).and_then(|it| it.stance.claim);
        let claims = view
            .claims(address)
            .map(|(peer, claim)| (&peer.member.name, claim));
        let all = claims.chain(own.map(|claim| (&self.name, claim)));
        let (node, claim) = all.max_by_key(|(node, claim)| rank(address, node, *claim))?;
        (!claim.is_leaving).then(|| node.clone())
    }
}

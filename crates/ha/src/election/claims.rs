//! The rules by which this node takes, keeps and gives up one address.

use std::net::IpAddr;
use std::time::Instant;

use jiff::Timestamp;
use smartnat_core::floating::Method;
use smartnat_core::ownership::Cause;

use super::probe::{Probe, Step};
use super::seat::{Frame, Seat};
use super::view::{View, rank, weight};
use super::wanted::{Link, Want};
use crate::report::{Claim, Fitness};

/// All that the rules read, besides the seat.
pub struct Contest<'a> {
    pub name: &'a str,
    pub address: IpAddr,
    /// What the rendezvous hash takes in place of the address.
    pub key: IpAddr,
    pub want: &'a Want,
    pub view: &'a View<'a>,
    pub now: Instant,
    pub wall: Timestamp,
    /// How fit the node is, apart from what the seat itself knows.
    pub fitness: Fitness,
    pub is_synced: bool,
    /// A drain asks for this address to move.
    pub is_draining: bool,
    /// The node that has a right to the address, whoever announces it now.
    pub rightful: Option<&'a str>,
}

impl Contest<'_> {
    /// Returns a frame that must be sent at once.
    pub fn decide(&self, seat: &mut Seat) -> Option<Frame> {
        let (view, address) = (self.view, self.address);
        if seat.placement.is_none() {
            return None;
        }
        seat.stance.term = seat.stance.term.max(view.highest_term(address));
        let strongest = (view.claims(address))
            .max_by_key(|(peer, claim)| rank(address, &peer.member.name, *claim));
        if let Some((peer, _)) = strongest {
            seat.last_owner = Some(peer.member.name.clone());
        }
        if seat.is_served() && !seat.is_held() {
            seat.probe = Probe::default();
        }
        // A peer that has said nothing yet may be the owner, and only a probe can rule that out.
        let may_be_taken = view.has_stranger() && !seat.is_held() && seat.last_owner.is_none();
        let is_blocked = may_be_taken && (seat.is_served() || !self.want.can_be_probed());
        let is_in_use = !seat.is_held() && seat.probe.rival.is_some();
        seat.stance.fitness = match is_blocked || is_in_use {
            true => Fitness::Unfit,
            false => self.fitness,
        };
        if self.want.is_shared() {
            self.share(seat);
            return None;
        }
        let is_beaten = |own: Claim| strongest.is_some_and(|(_, it)| it.term < own.term);
        // A beaten peer with no agent gives way only when its programs hear an announcement.
        let is_contested = strongest.is_some_and(|(peer, _)| {
            view.is_up(&peer.member.name) || !seat.stance.claim.is_some_and(is_beaten)
        });
        if seat.is_contested && !is_contested {
            seat.announce_at(self.now);
        }
        let was_contested = std::mem::replace(&mut seat.is_contested, is_contested);
        match seat.stance.claim {
            // The loser of a partition has called its hook since. A new term calls this node's again.
            Some(own)
                if self.want.method == Method::Hook
                    && is_contested
                    && !was_contested
                    && is_beaten(own) =>
            {
                self.take(seat)
            }
            Some(claim) => self.keep(seat, claim),
            None if is_in_use => {
                (seat.probe.advance(self.now) == Step::Send).then_some(Frame::Probe)
            }
            None => self.contend(seat),
        }
    }

    fn keep(&self, seat: &mut Seat, mut claim: Claim) -> Option<Frame> {
        // The peers may be on the lost link too, so no word of a successor can be awaited.
        if self.want.is_dead_end() {
            seat.release();
            return None;
        }
        let own = rank(self.address, self.name, claim);
        let mut stronger = (self.view.claims(self.address))
            .filter(|(peer, claim)| rank(self.address, &peer.member.name, *claim) > own)
            .peekable();
        claim.is_leaving = self.is_draining || self.want.link == Link::Down;
        seat.stance.claim = Some(claim);
        if stronger.peek().is_some() && self.may_preempt(seat) {
            return self.take(seat);
        }
        // After a partition, the winner first copies the flows that were opened here meanwhile.
        let is_ready = |name: &str, has_copied: bool| has_copied || !self.view.is_up(name);
        let is_own = self.rightful == Some(self.name) && !claim.is_leaving;
        if !is_own
            && stronger.any(|(it, _)| is_ready(&it.member.name, it.has_copied.contains(self.name)))
        {
            seat.release();
        }
        None
    }

    fn contend(&self, seat: &mut Seat) -> Option<Frame> {
        if !self.may_preempt(seat) && !self.wins_vacancy(seat) {
            seat.probe = Probe::default();
            return None;
        }
        if seat.is_served() || !self.want.can_be_probed() {
            return self.take(seat);
        }
        match seat.probe.advance(self.now) {
            Step::Send => Some(Frame::Probe),
            Step::Wait => None,
            Step::Clear => self.take(seat),
        }
    }

    fn may_preempt(&self, seat: &Seat) -> bool {
        self.rightful == Some(self.name) && seat.stance.fitness == Fitness::Fit && self.is_synced
    }

    fn wins_vacancy(&self, seat: &Seat) -> bool {
        let (view, address, fitness) = (self.view, self.address, seat.stance.fitness);
        let is_own = self.rightful == Some(self.name);
        if self.want.is_source && !seat.is_served() && self.want.method != Method::Hook {
            // Nothing was ever sent from it, so only the node that wants to has a use for it.
            return is_own && fitness != Fitness::Unfit;
        }
        let is_vacant = match fitness {
            Fitness::Fit => view.claims(address).all(|(_, claim)| claim.is_leaving),
            Fitness::LastResort => {
                view.claims(address).count() + view.candidates(address, Fitness::Fit).count() == 0
            }
            Fitness::Unfit => false,
        };
        let priority = |node| (self.rightful == Some(node), weight(self.key, node), node);
        let mut rivals = view.candidates(address, fitness);
        is_vacant && rivals.all(|peer| priority(peer) < priority(self.name))
    }

    /// Under ECMP there is no contest: a node announces whenever it can.
    fn share(&self, seat: &mut Seat) {
        let mut claims = self.view.claims(self.address);
        let is_covered =
            claims.any(|(it, claim)| !claim.is_leaving && self.view.is_up(&it.member.name));
        match &mut seat.stance.claim {
            Some(_) if self.want.link == Link::Down || self.is_draining && is_covered => {
                seat.release()
            }
            Some(claim) => claim.is_leaving = self.is_draining,
            None => {
                let is_needed = match seat.stance.fitness {
                    Fitness::Fit => true,
                    Fitness::LastResort => self.view.claims(self.address).count() == 0,
                    Fitness::Unfit => false,
                };
                if is_needed && self.is_synced {
                    seat.last_owner = None;
                    self.take(seat);
                }
            }
        }
    }

    fn take(&self, seat: &mut Seat) -> Option<Frame> {
        // See `Election::defend` for the size of the step.
        let step = match (seat.is_served(), self.view.has_company()) {
            (false, _) => 1,
            (true, false) => 2,
            (true, true) => 4,
        };
        let fresh = Claim {
            since: self.wall,
            cause: (seat.last_owner.as_deref()).map_or(Cause::Elected, |it| self.view.cause(it)),
            ..Claim::default()
        };
        let claim = Claim {
            term: seat.stance.term.saturating_add(step),
            is_leaving: self.is_draining,
            ..seat.stance.claim.unwrap_or(fresh)
        };
        seat.take(claim, self.now);
        self.want.is_on_link().then_some(Frame::Announcement)
    }
}

//! The rules by which this node takes, keeps and gives up one address.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use smartnat_core::floating::Method;
use smartnat_core::ownership::Cause;
use smartnat_core::report::Programmed;

use super::candidacy::{Candidacy, Frame};
use super::probe::{Probe, Step};
use super::targets::{Link, Target};
use super::view::{View, rank, weight};
use crate::report::{Advert, Claim, Fitness, Report};

/// A peer that announces a ceded address for longer than this has found no rival either.
const CEDING: Duration = Duration::from_secs(10);

/// All that the rules read, besides the candidacy.
pub struct Round<'a> {
    pub name: &'a str,
    pub address: IpAddr,
    /// What the rendezvous hash takes in place of the address.
    pub key: IpAddr,
    pub target: &'a Target,
    pub view: &'a View<'a>,
    pub now: Instant,
    pub wall: Timestamp,
    /// How fit the node is, apart from what the candidacy itself knows.
    pub fitness: Fitness,
    pub is_synced: bool,
    /// The node announces no public address, and has no peer to say that it belongs here.
    pub is_newcomer: bool,
    /// As [`View::is_cut_off`], once the peers have had time to answer.
    pub is_cut_off: bool,
    /// The address needs a hook, and its last call has not succeeded.
    pub awaits_hook: bool,
    /// A drain asks for this address to move.
    pub is_draining: bool,
    /// The node that has a right to the address, whoever announces it now.
    pub preferred: Option<&'a str>,
}

impl Round<'_> {
    /// Returns a frame that must be sent at once.
    pub fn decide(&self, candidacy: &mut Candidacy) -> Option<Frame> {
        let (view, address) = (self.view, self.address);
        candidacy.placement.as_ref()?;
        candidacy.advert.term = candidacy.advert.term.max(view.highest_term(address));
        let strongest = (view.claims(address))
            .max_by_key(|(peer, claim)| rank(address, &peer.member.name, *claim));
        if let Some((peer, _)) = strongest {
            candidacy.last_owner = Some(peer.member.name.clone());
        }
        candidacy.ceded = candidacy.ceded.and_then(|at| match strongest {
            _ if candidacy.probe.rival.is_none() => None,
            None => Some(self.now),
            Some((peer, _)) => {
                let is_back = self.preferred == Some(&peer.member.name);
                (!is_back && self.now < at + CEDING).then_some(at)
            }
        });
        // A peer that has not said what it announces may be the owner. Only a probe rules that out.
        let is_unaccounted = !candidacy.is_held() && candidacy.last_owner.is_none();
        let may_be_refused_peers = is_unaccounted && view.has_refused_peer;
        // Where no probe can be sent, its time lets the nodes hear of each other's fitness.
        let must_probe =
            !candidacy.is_served() || self.target.can_be_probed() && may_be_refused_peers;
        let is_blocked = match self.target.can_be_probed() {
            true => is_unaccounted && view.has_unknown_peer && candidacy.is_served(),
            false => {
                is_unaccounted && view.has_unknown_peer
                    || may_be_refused_peers && (candidacy.is_served() || self.is_newcomer)
            }
        };
        if !candidacy.is_held() && !must_probe && candidacy.ceded.is_none() {
            candidacy.probe = Probe::default();
        }
        let is_in_use = !candidacy.is_held() && candidacy.probe.rival.is_some();
        candidacy.advert.fitness = match is_blocked || is_in_use {
            true => Fitness::Unfit,
            false => self.fitness,
        };
        if self.target.is_shared() {
            self.share(candidacy);
            return None;
        }
        let is_beaten = |own: Claim| strongest.is_some_and(|(_, it)| it.term < own.term);
        // A beaten peer with no agent gives way only when its programs hear an announcement.
        let is_contested = strongest.is_some_and(|(peer, _)| {
            view.is_up(&peer.member.name) || !candidacy.advert.claim.is_some_and(is_beaten)
        });
        let was_contested = std::mem::replace(&mut candidacy.is_contested, is_contested);
        if was_contested && !is_contested {
            candidacy.announce_at(self.now);
        }
        // The loser of a partition has drawn the traffic since. A new term draws it back.
        let has_lost_traffic = |own: Claim| match strongest {
            Some(_) => {
                self.target.method == Method::Hook
                    && is_contested
                    && !was_contested
                    && is_beaten(own)
            }
            None => own.term < candidacy.advert.term && self.fitness != Fitness::Unfit,
        };
        match candidacy.advert.claim {
            Some(own) if has_lost_traffic(own) => self.take(candidacy),
            Some(claim) => self.keep(candidacy, claim),
            None if is_in_use => {
                (candidacy.probe.advance(self.now) == Step::Send).then_some(Frame::Probe)
            }
            None => self.contend(candidacy, must_probe),
        }
    }

    fn keep(&self, candidacy: &mut Candidacy, mut claim: Claim) -> Option<Frame> {
        // The peers may be on the lost link too, so no word of a successor can be awaited.
        let has_rival = candidacy.is_doubted || candidacy.probe.rival.is_some();
        // A peer that is out of reach leaves a source address alone for as long as it answers probes.
        let may_block_a_peer =
            self.target.is_source && self.target.can_be_probed() && self.is_cut_off;
        let must_give_way = self.target.link == Link::Down && (has_rival || may_block_a_peer);
        if self.target.is_dead_end() || must_give_way {
            candidacy.release();
            return None;
        }
        // Its node is cut off from its peers only, and needs the replies to its new flows.
        if self.is_adopted_on_link() && candidacy.probe.rival.is_some() {
            // Nodes that have ceded to each other must not come back for it at the same moment.
            let pause = Duration::from_millis(weight(self.address, self.name) % 1000);
            candidacy.cede(self.now, pause);
            return None;
        }
        let own = rank(self.address, self.name, claim);
        let mut stronger = (self.view.claims(self.address))
            .filter(|(peer, claim)| rank(self.address, &peer.member.name, *claim) > own)
            .peekable();
        claim.has_no_link = self.target.link == Link::Down;
        claim.is_leaving =
            self.is_draining || claim.has_no_link || self.should_follow_pods(candidacy);
        claim.is_pending &= self.awaits_hook;
        candidacy.advert.claim = Some(claim);
        if stronger.peek().is_some() && self.may_preempt(candidacy) {
            return self.take(candidacy);
        }
        // After a partition, the winner first copies the flows that were opened here meanwhile.
        let is_ready = |(peer, theirs): (&Report, Claim)| {
            (claim.is_pending || !theirs.is_pending)
                && (peer.has_copied.contains(self.name) || !self.view.is_up(&peer.member.name))
        };
        let is_own = self.preferred == Some(self.name) && !claim.is_leaving;
        if !is_own && stronger.any(is_ready) {
            candidacy.release();
        }
        None
    }

    fn contend(&self, candidacy: &mut Candidacy, must_probe: bool) -> Option<Frame> {
        if !self.may_preempt(candidacy) && !self.wins_vacancy(candidacy) {
            candidacy.probe = Probe::default();
            return None;
        }
        if !must_probe {
            return self.take(candidacy);
        }
        match candidacy.probe.advance(self.now) {
            Step::Send => Some(Frame::Probe),
            Step::Wait => None,
            Step::Clear => self.take(candidacy),
        }
    }

    /// It is another node's source address, and a probe shows whether that node still answers.
    fn is_adopted_on_link(&self) -> bool {
        self.target.is_source && self.preferred != Some(self.name) && self.target.can_be_probed()
    }

    fn may_preempt(&self, candidacy: &Candidacy) -> bool {
        self.preferred == Some(self.name)
            && candidacy.advert.fitness == Fitness::Fit
            && self.is_synced
    }

    fn wins_vacancy(&self, candidacy: &Candidacy) -> bool {
        let (view, address, fitness) = (self.view, self.address, candidacy.advert.fitness);
        let is_own = self.preferred == Some(self.name);
        if self.target.is_source && !candidacy.is_served() && self.target.method != Method::Hook {
            // Nothing was ever sent from it, so only the node that wants to has a use for it.
            return is_own && fitness != Fitness::Unfit;
        }
        let is_vacant = match fitness {
            Fitness::Fit => view.claims(address).all(|(_, claim)| claim.is_leaving),
            Fitness::LastResort => {
                view.claims(address).all(|(_, claim)| claim.has_no_link)
                    && view.candidates(address, Fitness::Fit).count() == 0
            }
            Fitness::Unfit => false,
        };
        let priority = |node, advert: Advert| {
            let has_pods = Reverse(advert.missing_pods.unwrap_or(u16::MAX));
            (
                self.preferred == Some(node),
                has_pods,
                weight(self.key, node),
                node,
            )
        };
        let own = priority(self.name, candidacy.advert);
        let mut rivals = view.candidates(address, fitness);
        is_vacant && rivals.all(|peer| priority(&peer.member.name, peer.advert(address)) < own)
    }

    /// Whether that advert has more of the address's pods than this one. An unknown number has not.
    fn has_more_pods(theirs: Advert, own: Advert) -> bool {
        (theirs.missing_pods.zip(own.missing_pods)).is_some_and(|(theirs, own)| theirs < own)
    }

    /// A cloud takes seconds to move an address, so a Hook pool follows only the edge, not its pods.
    fn should_follow_pods(&self, candidacy: &Candidacy) -> bool {
        let mut fit = self.view.candidates(self.address, Fitness::Fit);
        let weighed = |mut advert: Advert| {
            if self.target.method == Method::Hook {
                advert.missing_pods = advert.missing_pods.map(|it| it / Programmed::NO_EDGE);
            }
            advert
        };
        let own = weighed(candidacy.advert);
        fit.any(|peer| Self::has_more_pods(weighed(peer.advert(self.address)), own))
    }

    /// Under ECMP there is no contest: a node announces whenever it can, unless one with more of the
    /// pods does.
    fn share(&self, candidacy: &mut Candidacy) {
        let own = candidacy.advert;
        let staying = || {
            let claims = self.view.claims(self.address);
            claims.filter_map(|(peer, claim)| (!claim.is_leaving).then_some(peer))
        };
        let can_leave = staying().any(|peer| {
            let theirs = peer.advert(self.address);
            theirs.fitness == Fitness::Fit
                && self.view.is_up(&peer.member.name)
                && (self.is_draining || Self::has_more_pods(theirs, own))
        });
        // An agent that restarts does not know its pods yet, and that must change no route.
        let is_outdone = own.missing_pods != Some(0)
            && staying()
                .map(|peer| peer.advert(self.address))
                .any(|theirs| {
                    theirs.missing_pods.is_none() != own.missing_pods.is_none()
                        || Self::has_more_pods(theirs, own)
                });
        match &mut candidacy.advert.claim {
            Some(_) if self.target.link == Link::Down || can_leave => candidacy.release(),
            Some(claim) => claim.is_leaving = self.is_draining,
            None => {
                let is_needed = match candidacy.advert.fitness {
                    Fitness::Fit => !is_outdone,
                    Fitness::LastResort => self.view.claims(self.address).count() == 0,
                    Fitness::Unfit => false,
                };
                if is_needed && self.is_synced {
                    candidacy.last_owner = None;
                    self.take(candidacy);
                }
            }
        }
    }

    fn cause(&self, candidacy: &Candidacy) -> Cause {
        let Some(last) = candidacy.last_owner.as_deref() else {
            return Cause::Elected;
        };
        let lacked_pods = self.view.claims(self.address).any(|(peer, claim)| {
            !claim.has_no_link && Self::has_more_pods(candidacy.advert, peer.advert(self.address))
        });
        match self.view.cause(last) {
            Cause::Released if lacked_pods => Cause::HasPod,
            cause => cause,
        }
    }

    fn take(&self, candidacy: &mut Candidacy) -> Option<Frame> {
        // See `Election::defend` for the size of the step.
        let step = match (candidacy.is_served(), self.view.has_peer_up()) {
            (false, _) => 1,
            (true, false) => 2,
            (true, true) => 4,
        };
        let fresh = Claim {
            since: self.wall,
            cause: self.cause(candidacy),
            ..Claim::default()
        };
        let claim = Claim {
            term: candidacy.advert.term.saturating_add(step),
            is_leaving: self.is_draining,
            is_pending: self.awaits_hook,
            ..candidacy.advert.claim.unwrap_or(fresh)
        };
        candidacy.take(claim, self.now);
        candidacy.is_doubted = self.is_adopted_on_link();
        self.target.is_on_link().then_some(Frame::Announcement)
    }
}

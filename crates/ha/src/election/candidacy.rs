//! This node's state for one address, and when it tells the network about it.

use std::time::{Duration, Instant};

use smartnat_core::floating::{Obstacle, Placement};

use super::probe::{Mac, Probe, Step};
use super::targets::{Link, Target};
use crate::report::{Advert, Claim, Fitness};

/// The pauses between the announcements of one move. A lost one costs no more than the next pause.
const REPEATS: [Duration; 3] = [
    Duration::from_millis(20),
    Duration::from_millis(200),
    Duration::from_secs(1),
];

const REMINDER: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Candidacy {
    pub advert: Advert,
    /// The last good one. It outlasts a network manager's reload, which removes subnets for a moment.
    pub placement: Option<Placement>,
    /// The term with which this node took the address. Later ones only defend it.
    pub taken_in: u32,
    pub(super) linked_since: Option<Instant>,
    /// The peer that was last known to announce the address.
    pub(super) last_owner: Option<String>,
    /// A peer claims it too.
    pub(super) is_contested: bool,
    pub(super) probe: Probe,
    /// It gave way to a node that answers on the link and is out of reach. This is when no peer last
    /// claimed the address.
    pub(super) ceded: Option<Instant>,
    /// Another host may answer for the address while this node announces it. Probes will show.
    pub(super) is_doubted: bool,
    /// When the next announcement is due, and how many went before it.
    announcement: Option<(Instant, usize)>,
    reminded_at: Option<Instant>,
}

/// A frame to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Announcement,
    Probe,
}

impl Candidacy {
    /// Some node has claimed the address, so it is no other host's.
    pub fn is_served(&self) -> bool {
        self.advert.term != 0
    }

    pub fn is_held(&self) -> bool {
        self.advert.claim.is_some()
    }

    /// Whether answers from other hosts must be read now.
    pub fn is_probing(&self) -> bool {
        self.probe.is_listening()
    }

    pub fn obstacle(&self, target: &Target) -> Option<Obstacle> {
        let in_use = self.probe.rival.map(|mac| {
            let mac = mac.map(|byte| format!("{byte:02x}")).join(":");
            Obstacle::AddressInUse(format!(
                "the host with the MAC {mac} answers for it; take it off that host or out of the \
                 pool, or if that host is a NAT node, make it a peer with the same key"
            ))
        });
        target.placement.clone().err().or(in_use)
    }

    /// Whether a timer runs that needs a step at the next tick.
    pub(super) fn is_busy(&self) -> bool {
        self.is_probing() || self.is_doubted || self.announcement.is_some()
    }

    pub(super) fn follow_link(&mut self, target: &Target, now: Instant, settling: Duration) {
        let placement = match &target.placement {
            Ok(placement) => Some(placement),
            Err(Obstacle::NoInterface(_)) => self.placement.as_ref(),
            Err(_) => None,
        };
        let ifindex = |it: Option<&Placement>| it.map(|it| it.ifindex);
        let has_moved = ifindex(placement) != ifindex(self.placement.as_ref());
        self.placement = placement.cloned();
        if has_moved {
            self.announce_at(now);
        }
        if self.placement.is_none() {
            (self.advert, self.probe) = (Advert::default(), Probe::default());
        }
        if target.link != Link::Up {
            self.linked_since = None;
        } else if self.linked_since.is_none() {
            self.linked_since = Some(now);
            self.announce_at(now + settling);
        }
    }

    pub(super) fn take(&mut self, claim: Claim, now: Instant) {
        (self.advert.term, self.advert.claim) = (claim.term, Some(claim));
        self.taken_in = claim.term;
        (self.probe, self.last_owner) = (Probe::default(), None);
        self.announcement = Some((now + REPEATS[0], 1));
    }

    pub(super) fn release(&mut self) {
        (self.advert.claim, self.announcement) = (None, None);
        (self.probe, self.is_doubted) = (Probe::default(), false);
    }

    /// As [`release`](Self::release), and after the pause the probes go on until the rival has gone.
    pub(super) fn cede(&mut self, now: Instant, pause: Duration) {
        let probe = self.probe.postponed(pause);
        self.release();
        (self.probe, self.ceded, self.advert.fitness) = (probe, Some(now), Fitness::Unfit);
    }

    pub(super) fn announce_at(&mut self, at: Instant) {
        if self.is_held() {
            self.announcement = Some((at, 0));
        }
    }

    /// Another host has claimed the address by ARP or NDP.
    pub(super) fn note_rival(&mut self, mac: Mac, now: Instant) {
        if self.is_probing() {
            self.probe.answered(mac, now);
            self.is_doubted = false;
            if !self.is_held() {
                self.advert.fitness = Fitness::Unfit;
            }
        } else if self.is_held() && self.probe.rival.is_none() && !self.is_doubted {
            // A former owner without an agent stops at an announcement. The probes show any other.
            self.is_doubted = true;
            self.announce_at(now);
        }
    }

    /// For a home, while a peer is down. That peer may be alive and unheard, and have announced the
    /// address to the pods' nodes.
    pub(super) fn reminder(&mut self, now: Instant) -> Option<Frame> {
        let is_due = self.reminded_at.is_none_or(|at| at + REMINDER <= now);
        (is_due && !self.is_contested && self.linked_since.is_some()).then(|| {
            self.reminded_at = Some(now);
            Frame::Announcement
        })
    }

    /// What the owner sends now. While a peer claims the address too, the network is left as it is.
    pub(super) fn owners_frame(&mut self, now: Instant) -> Option<Frame> {
        if self.is_contested {
            (self.probe, self.is_doubted) = (Probe::default(), false);
            self.announcement = None;
        }
        if let Some((due, sent)) = self.announcement {
            if due <= now {
                self.announcement = REPEATS.get(sent).map(|pause| (now + *pause, sent + 1));
            }
            return (due <= now).then_some(Frame::Announcement);
        }
        if !self.is_doubted && self.probe.rival.is_none() {
            return None;
        }
        match self.probe.advance(now) {
            Step::Send => return Some(Frame::Probe),
            Step::Wait => return None,
            Step::Clear => self.is_doubted = false,
        }
        // The rival has gone, and the neighbours may have heard it last.
        self.announce_at(now);
        None
    }
}

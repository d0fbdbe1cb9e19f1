//! How a new flow searches for a source port: where it draws, and when it evicts or gives up.
//!
//! A *pool* is the ports toward one port of one pod. No count is kept of it. A search draws at
//! random, and learns from its collisions how full the pool is and who has filled it.

use super::evict::rank;
use super::lookup::Lookup;
use super::victim::Victim;
use crate::hash;
use crate::node::Settings;

/// With nine ports in ten taken, all of them fail for one flow in 10^11.
pub const DRAWS: u32 = 256;
/// These draws go to the reserve, if the object may use it.
const RESERVE_DRAWS: core::ops::Range<u32> = 16..32;
/// Another object loses a live flow only if it leads the sample by so many.
const CLEAR_LEAD: u32 = 8;
/// Before so many draws, a small lead may be chance. It must not cost an object a stream of its own
/// while another one floods the pool.
const SETTLED: u32 = 64;
/// After so many draws, any lead will do against an object with at least half as many flows.
const LAST_RESORT: u32 = 224;

/// What a long search has just found in a pool. The next ones trust it, and are short. That keeps
/// a flood cheap. Not an enum, since map memory may hold any bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pressure(u32);

impl Pressure {
    pub const UNKNOWN: Self = Self(0);
    /// It found no free port before it evicted a closed flow.
    pub const RECYCLING: Self = Self(1);
    /// It had to evict a live flow.
    pub const FULL: Self = Self(2);
    /// It found nothing to evict either.
    pub const EXHAUSTED: Self = Self(3);

    /// The lowest rank that may be evicted after so many collisions.
    #[inline(always)]
    pub const fn least_rank(self, collisions: u32) -> u32 {
        let (closed, unconfirmed, provisional) = match self {
            Self::RECYCLING => (2, 128, 192),
            Self::FULL => (1, 4, 16),
            _ => (16, 128, 192),
        };
        if collisions >= provisional {
            rank::PROVISIONAL
        } else if collisions >= unconfirmed {
            rank::UNCONFIRMED
        } else if collisions >= closed {
            rank::CLOSED
        } else {
            rank::EXPIRED
        }
    }

    #[inline(always)]
    pub fn gives_up(self, collisions: u32) -> bool {
        self == Self::EXHAUSTED && collisions >= 4
    }

    /// What is known after a flow of this rank had to be evicted.
    #[inline(always)]
    #[must_use]
    pub fn after_evicting(self, rank: u32) -> Self {
        match rank {
            rank::EXPIRED => self,
            rank::CLOSED if self != Self::FULL => Self::RECYCLING,
            _ => Self::FULL,
        }
    }
}

/// How many ports of each pool an object with so many flows may use. On a node with several
/// objects, the last 32nd is reserved for those that have fewer flows than a quarter of the ports.
#[inline(always)]
pub const fn usable(settings: &Settings, flows: u32) -> u32 {
    if flows < settings.snat_ports / 4 {
        settings.snat_ports
    } else {
        unreserved(settings)
    }
}

/// The index of the port to try in this draw.
#[inline(always)]
pub fn draw(settings: &Settings, flows: u32, draw: u32, random: u32) -> u32 {
    let start = if goes_to_reserve(settings, flows, draw) {
        unreserved(settings)
    } else {
        0
    };
    start + hash::scale(random, usable(settings, flows) - start)
}

/// Whether this draw is from the reserve alone. A flow that it collides with would skew the sample.
#[inline(always)]
pub fn goes_to_reserve(settings: &Settings, flows: u32, draw: u32) -> bool {
    RESERVE_DRAWS.contains(&draw) && unreserved(settings) < usable(settings, flows)
}

/// Whether the sample is clear enough to take the victim's port.
#[inline(always)]
pub fn is_outvoted<A>(maps: impl Lookup, victim: &Victim<A>, collisions: u32) -> bool {
    let newcomer = victim.newcomer.object;
    let flows = |object| maps.flows(object).unwrap_or(0);
    let is_close_vote = victim.rank == rank::PROVISIONAL && victim.is_contested;
    let may_be_chance = (is_close_vote || victim.lacks_rivals()) && collisions < SETTLED;
    victim.rank >= rank::CLOSED
        || victim.votes >= CLEAR_LEAD
        || (victim.votes > 0 && victim.object == newcomer && !may_be_chance)
        || (collisions >= LAST_RESORT && flows(victim.object) >= flows(newcomer) / 2)
}

#[inline(always)]
const fn unreserved(settings: &Settings) -> u32 {
    if settings.objects > 1 {
        settings.snat_ports - settings.snat_ports / 32
    } else {
        settings.snat_ports
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lowest and the highest index that a draw can give.
    fn span(objects: u32, flows: u32, number: u32) -> [u32; 2] {
        let settings = Settings {
            objects,
            snat_ports: 640,
            ..Settings::default()
        };
        [0, u32::MAX].map(|random| draw(&settings, flows, number, random))
    }

    #[test]
    fn only_a_small_object_draws_from_the_reserve() {
        assert_eq!([span(2, 159, 0), span(2, 159, 16)], [[0, 639], [620, 639]]);
        assert_eq!([span(2, 160, 0), span(2, 160, 16)], [[0, 619]; 2]);
        assert_eq!([span(1, 0, 16), span(1, 1000, 16)], [[0, 639]; 2]);
    }

    #[test]
    fn only_a_search_that_found_the_pool_full_shortens_the_next_ones() {
        let after = |rank| Pressure::UNKNOWN.after_evicting(rank).least_rank(4);
        assert_eq!(after(rank::EXPIRED), rank::EXPIRED);
        assert_eq!(after(rank::CLOSED), rank::CLOSED);
        assert_eq!(after(rank::UNCONFIRMED), rank::UNCONFIRMED);
        assert_eq!(after(rank::PROVISIONAL), rank::UNCONFIRMED);
        assert!(Pressure::EXHAUSTED.gives_up(4) && !Pressure::FULL.gives_up(DRAWS));
    }
}

//! Picks the flow to evict from a sample of flows.

use super::evict::{Newcomer, rank};
use crate::clock;
use crate::flow::Tuple;

/// The best candidate for eviction that a search has seen.
///
/// A closed or expired flow costs nobody anything. Among live ones, the object with the most
/// evictable flows in the sample must give one up. The Boyer-Moore majority vote finds it.
#[repr(C)]
pub struct Victim<A> {
    pub newcomer: Newcomer,
    pub key: Tuple<A>,
    pub tcp: u32,
    pub rank: u32,
    pub expires: u32,
    pub object: u16,
    /// By how many flows `object` leads the others.
    pub votes: u32,
    /// The sample has evictable flows of more than one object.
    pub is_contested: bool,
}

impl<A> Victim<A> {
    /// Whether this flow should go sooner. Of two flows with one rank, the one that expires first does.
    #[inline(always)]
    const fn is_beaten_by(&self, rank: u32, expires: u32) -> bool {
        rank > self.rank || (rank == self.rank && clock::remaining(expires, self.expires) < 0)
    }

    /// Whether this flow is a rival of the victim: it should go sooner, or its vote breaks a tie.
    #[inline(always)]
    pub const fn is_challenged_by(&self, rank: u32, object: u16, expires: u32) -> bool {
        self.is_beaten_by(rank, expires) || (self.votes == 0 && object != self.object)
    }

    /// Whether the victim is provisional, and was compared with too few of its object's flows to be
    /// called idle. It may be a running stream.
    #[inline(always)]
    pub const fn lacks_rivals(&self) -> bool {
        const FEWEST_COMPARED: u32 = 3;
        self.rank == rank::PROVISIONAL && self.votes < FEWEST_COMPARED
    }

    /// Counts a sampled flow. Returns true if it is now the victim, and the caller must set its key.
    #[inline(always)]
    pub fn offer(&mut self, rank: u32, object: u16, expires: u32) -> bool {
        if rank == rank::PROTECTED {
            return false;
        }
        let mut is_taken = self.is_beaten_by(rank, expires);
        if self.rank == rank::PROTECTED || self.rank.max(rank) >= rank::CLOSED {
            (self.votes, self.is_contested) = (1, false);
        } else if object == self.object {
            self.votes += 1;
        } else {
            is_taken = self.votes == 0;
            (self.votes, self.is_contested) = (self.votes.abs_diff(1), true);
        }
        if is_taken {
            (self.rank, self.object, self.expires) = (rank, object, expires);
        }
        is_taken
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::address::Ip4;
    use crate::decision::evict::Shortage;
    use crate::decision::evict::rank::{CLOSED, PROTECTED, PROVISIONAL, UNCONFIRMED};

    /// Takes each flow's rank, object and deadline, and returns the victim's.
    fn chosen(sample: &[(u32, u16, u32)]) -> (u32, u16, u32) {
        let mut victim = Victim::<Ip4> {
            newcomer: Newcomer {
                object: 0,
                shortage: Shortage::PORTS,
            },
            key: Tuple::zeroed(),
            tcp: 0,
            rank: PROTECTED,
            expires: 0,
            object: 0,
            votes: 0,
            is_contested: false,
        };
        for &(rank, object, expires) in sample {
            victim.offer(rank, object, expires);
        }
        (victim.rank, victim.object, victim.expires)
    }

    #[test]
    fn the_majority_gives_up_its_oldest_flow_wherever_another_object_comes() {
        for place in 0..4 {
            let mut sample = [9, 8, 7, 5].map(|expires| (PROVISIONAL, 1, expires));
            sample[place] = (UNCONFIRMED, 2, 1);
            let oldest = if place == 3 { 7 } else { 5 };
            assert_eq!(chosen(&sample), (PROVISIONAL, 1, oldest));
        }
    }

    #[test]
    fn a_closed_flow_goes_before_any_live_one() {
        let (live, closed) = ((UNCONFIRMED, 1, 1), (CLOSED, 2, 9));
        assert_eq!(chosen(&[live, live, closed, live, live]), closed);
        assert_eq!(chosen(&[(PROTECTED, 1, 1)]).0, PROTECTED);
    }
}

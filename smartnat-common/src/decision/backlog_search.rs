//! Which flow of a [backlog](crate::backlog) makes room under `maxFlows`.
//!
//! The oldest flow goes if it is unconfirmed. If it is provisional, the flood may be one of blindly
//! confirmed UDP, and then it should go. Or it is a real client in a flood of single packets, and
//! then it should stay. A random sample tells the two apart: only the second kind of flood fills the
//! backlog with unconfirmed flows. A lone unconfirmed one is most likely a real client's handshake.

use super::evict::rank;
use crate::clock;

/// The size of the sample.
pub const SAMPLES: u32 = 16;
/// So many unconfirmed flows in the sample show a flood of them.
const MANY_UNCONFIRMED: u32 = 3;

/// Where the next flow to look at comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    Oldest,
    Random,
    /// The cell of the provisional flow that has been idle longest, among those seen.
    Idlest(u32),
}

#[repr(C)]
#[derive(Default)]
pub struct BacklogSearch {
    /// The cell that was last taken from the backlog.
    pub oldest: u32,
    /// How many cells were taken and put back.
    pub kept: u32,
    idlest: u32,
    idlest_expires: u32,
    /// How many flows were seen since `oldest` was taken, with itself. Zero once its fate is settled.
    seen: u32,
    unconfirmed: u32,
}

impl BacklogSearch {
    #[inline(always)]
    pub const fn reset(&mut self) {
        (self.kept, self.seen) = (0, 0);
    }

    #[inline(always)]
    pub const fn pick(&self) -> Pick {
        match self.seen {
            0 => Pick::Oldest,
            1..=SAMPLES => Pick::Random,
            _ => Pick::Idlest(self.idlest),
        }
    }

    /// The deadline of the idlest flow so far, while a sample is being drawn.
    #[inline(always)]
    pub const fn deadline_to_beat(&self) -> Option<u32> {
        match self.pick() {
            Pick::Random => Some(self.idlest_expires),
            _ => None,
        }
    }

    /// Takes the flow that [`Self::pick`] led to, and returns whether to evict it.
    #[inline(always)]
    pub const fn should_evict(&mut self, cell: u32, rank: u32, expires: u32) -> bool {
        let is_provisional = rank == rank::PROVISIONAL;
        let (is_evicted, is_idlest, goes_on) = match self.pick() {
            Pick::Oldest => {
                (self.oldest, self.unconfirmed) = (cell, 0);
                (rank > rank::PROVISIONAL, true, is_provisional)
            }
            Pick::Random => {
                self.unconfirmed += (rank == rank::UNCONFIRMED) as u32;
                let is_evicted = rank >= rank::CLOSED || self.unconfirmed == MANY_UNCONFIRMED;
                let is_idler = clock::remaining(expires, self.idlest_expires) < 0;
                (is_evicted, is_provisional && is_idler, !is_evicted)
            }
            Pick::Idlest(_) => (rank != rank::PROTECTED, false, false),
        };
        if is_idlest {
            (self.idlest, self.idlest_expires) = (cell, expires);
        }
        self.seen = if goes_on { self.seen + 1 } else { 0 };
        is_evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decision::evict::rank::{EXPIRED, PROTECTED, PROVISIONAL, UNCONFIRMED};

    /// Takes the rank and deadline of the oldest flow and then of the sampled ones, and returns the
    /// position of the evicted one. The rest of the sample is protected.
    fn evicted(flows: &[(u32, u32)]) -> Option<u32> {
        let mut search = BacklogSearch::default();
        for position in 0..SAMPLES + 2 {
            let cell = match search.pick() {
                Pick::Oldest if position > 0 => return None,
                Pick::Idlest(cell) => cell,
                _ => position,
            };
            let (rank, expires) = *flows.get(cell as usize).unwrap_or(&(PROTECTED, 0));
            if search.should_evict(cell, rank, expires) {
                assert_eq!((search.pick(), search.oldest), (Pick::Oldest, 0));
                return Some(cell);
            }
        }
        panic!("the search does not end");
    }

    #[test]
    fn the_oldest_flow_is_judged_alone_unless_it_is_provisional() {
        assert_eq!(evicted(&[(UNCONFIRMED, 9), (EXPIRED, 1)]), Some(0));
        assert_eq!(evicted(&[(PROTECTED, 9), (EXPIRED, 1)]), None);
        assert_eq!(evicted(&[(PROVISIONAL, 9), (EXPIRED, 1)]), Some(1));
    }

    #[test]
    fn a_few_handshakes_outlast_provisional_flows_and_a_flood_of_them_does_not() {
        let (handshake, busy, idle) = ((UNCONFIRMED, 1), (PROVISIONAL, 9), (PROVISIONAL, 5));
        assert_eq!(evicted(&[idle, handshake, busy, handshake]), Some(0));
        assert_eq!(evicted(&[busy, handshake, idle, handshake]), Some(2));
        assert_eq!(
            evicted(&[idle, handshake, handshake, busy, handshake]),
            Some(4)
        );
    }
}

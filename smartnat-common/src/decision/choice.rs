//! Consistent choice of a pod, by rendezvous hashing over the set's [slots](crate::slots).
//!
//! A client's hash gives it a pseudo-random permutation of all slots, and it gets the pod whose slot
//! ranks first. Every pod is equally likely to. The ranks do not depend on the set, so a new pod only
//! takes clients, and a pod that leaves gives up only its own.
//!
//! A small set ranks each of its slots. A large one tries the slots in the order of their ranks, and
//! finds a pod after about `SLOTS / pods` tries. Both searches give the same slot.
//!
//! Nodes of different releases must agree, so the permutation must never change.

use core::borrow::Borrow;

use crate::hash;
use crate::slots::{MAX_LISTED, MAX_PAGES, PAGE_SLOTS, SLOT_BITS, SLOTS, SlotBitmap, SlotPage};

/// How many ranks one call of [`probe`] tries.
const BATCH: u32 = 64;

/// Reads the slots of one backend set.
///
/// The programs make the two searches global functions, so that the verifier checks each once.
pub trait SetSlots {
    fn page(&self, page: u32) -> Option<impl Borrow<SlotPage>>;
    fn bitmap(&self) -> Option<impl Borrow<SlotBitmap>>;

    #[inline(always)]
    fn best_in_page(&self, active: u32, page: u32, client: u32) -> u32 {
        best_in_page(self, active, page, client)
    }

    #[inline(always)]
    fn probe(bitmap: &SlotBitmap, inverse: Permutation, first_rank: u32) -> u32 {
        probe(bitmap, inverse, first_rank)
    }
}

/// The index of the pod for a client with this hash, in a set of `active` pods.
///
/// A set without slots is spread over by the hash alone. Earlier releases wrote such sets.
#[inline(always)]
pub fn pick(set: &impl SetSlots, active: u32, client: u32) -> u32 {
    let index = if active <= MAX_LISTED {
        first_listed(set, active, client)
    } else {
        first_marked(set, client).unwrap_or(active)
    };
    // The slots may also be another set's, if an earlier release has reused that set's id.
    if index < active {
        index
    } else {
        hash::scale(client, active)
    }
}

/// The lowest rank in a page in the high half, and its pod's index in the low one. All ones if the
/// page is missing.
#[inline(always)]
pub fn best_in_page(set: &(impl SetSlots + ?Sized), active: u32, page: u32, client: u32) -> u32 {
    let (ranks, mut best) = (Permutation::of(client), u32::MAX);
    let Some(listed) = set.page(page) else {
        return best;
    };
    let mut index = page.wrapping_mul(PAGE_SLOTS);
    for &slot in &listed.borrow().slots {
        best = best.min(ranks.rank(slot.into()) << 16 | index);
        index = index.wrapping_add(1);
        if index >= active {
            break;
        }
    }
    best
}

/// The first slot in the bitmap among the [`BATCH`] ranks from `first_rank` on, or [`SLOTS`].
#[inline(always)]
pub fn probe(bitmap: &SlotBitmap, inverse: Permutation, first_rank: u32) -> u32 {
    for step in 0..BATCH {
        let slot = inverse.slot(first_rank.wrapping_add(step));
        if bitmap.has(slot) {
            return slot;
        }
    }
    SLOTS
}

#[inline(always)]
fn first_listed(set: &impl SetSlots, active: u32, client: u32) -> u32 {
    let mut best = u32::MAX;
    for page in 0..MAX_PAGES {
        if page * PAGE_SLOTS < active {
            best = best.min(set.best_in_page(active, page, client));
        }
    }
    best & 0xffff
}

#[inline(always)]
fn first_marked<S: SetSlots>(set: &S, client: u32) -> Option<u32> {
    let inverse = Permutation::of(client).inverse();
    let bitmap = set.bitmap()?;
    for batch in 0..SLOTS / BATCH {
        let slot = S::probe(bitmap.borrow(), inverse, batch * BATCH);
        if slot < SLOTS {
            return Some(bitmap.borrow().index(slot));
        }
    }
    None
}

/// Multiply, add, xorshift and multiply, modulo [`SLOTS`]. The factors are odd, so each step can be
/// undone. Without the last two steps, one small set in a hundred is visibly uneven.
#[derive(Clone, Copy)]
pub struct Permutation {
    pub inner: u32,
    pub offset: u32,
    pub outer: u32,
}

impl Permutation {
    #[inline(always)]
    fn of(client: u32) -> Self {
        Self {
            inner: client | 1,
            offset: client >> SLOT_BITS,
            outer: (hash::mix(client.into()) >> 48) as u32 | 1,
        }
    }

    /// What [`Self::slot`] needs to undo [`Self::rank`].
    #[inline(always)]
    fn inverse(self) -> Self {
        Self {
            inner: reciprocal(self.inner),
            offset: self.offset,
            outer: reciprocal(self.outer),
        }
    }

    #[inline(always)]
    fn rank(self, slot: u32) -> u32 {
        let mixed = xorshift(slot.wrapping_mul(self.inner).wrapping_add(self.offset));
        mixed.wrapping_mul(self.outer) % SLOTS
    }

    #[inline(always)]
    fn slot(self, rank: u32) -> u32 {
        let mixed = xorshift(rank.wrapping_mul(self.outer));
        mixed.wrapping_sub(self.offset).wrapping_mul(self.inner) % SLOTS
    }
}

/// It is its own inverse, since it shifts by at least half the width.
#[inline(always)]
const fn xorshift(value: u32) -> u32 {
    let value = value % SLOTS;
    value ^ value >> SLOT_BITS.div_ceil(2)
}

/// The inverse of an odd number modulo [`SLOTS`], by Newton's method. The first guess has five
/// correct bits, and each step doubles that.
#[inline(always)]
const fn reciprocal(odd: u32) -> u32 {
    let guess = odd.wrapping_mul(3) ^ 2;
    let guess = guess.wrapping_mul(2u32.wrapping_sub(odd.wrapping_mul(guess)));
    guess.wrapping_mul(2u32.wrapping_sub(odd.wrapping_mul(guess)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permutation_is_undone_by_its_inverse() {
        for client in (0..200).map(|number| (hash::mix(number) >> 32) as u32) {
            let (ranks, inverse) = (Permutation::of(client), Permutation::of(client).inverse());
            assert!((0..SLOTS).all(|slot| inverse.slot(ranks.rank(slot)) == slot));
        }
    }
}

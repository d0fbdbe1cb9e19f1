//! The slots of a backend set, from which [`choice`](crate::decision::choice) picks a pod.
//!
//! Each pod that takes new flows has one of [`SLOTS`] slots to itself, and the pods' indexes in
//! `sn_backends` follow the order of their slots. A small set lists its slots in pages, and a large
//! one marks them in a bitmap. A set of one pod, or of more pods than slots, has neither.

use bytemuck::{Pod, Zeroable};

pub const SLOT_BITS: u32 = 13;
pub const SLOTS: u32 = 1 << SLOT_BITS;

/// So many fit in a line of the backend cache.
pub const PAGE_SLOTS: u32 = 26;
pub const MAX_PAGES: u32 = 3;
/// The largest set that has pages. Near this size, both kinds of search take equally long.
pub const MAX_LISTED: u32 = MAX_PAGES * PAGE_SLOTS;

const WORDS: usize = (SLOTS / u32::BITS) as usize;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct PageKey {
    pub set: u32,
    pub page: u32,
}

/// The slots of the pods from index `page * PAGE_SLOTS` on. The alignment lets the programs copy it in
/// words.
#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SlotPage {
    pub slots: [u16; PAGE_SLOTS as usize],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SlotBitmap {
    /// One bit for each slot.
    taken: [u32; WORDS],
    /// For each word, how many bits are set in the words before it.
    before: [u16; WORDS],
}

impl SlotPage {
    /// Takes at most [`PAGE_SLOTS`].
    pub fn new(slots: &[u16]) -> Self {
        let mut page = Self::zeroed();
        page.slots[..slots.len()].copy_from_slice(slots);
        page
    }
}

impl SlotBitmap {
    pub fn new(slots: &[u16]) -> Self {
        let mut bitmap = Self::zeroed();
        for &slot in slots {
            let (word, bit) = position(slot.into());
            bitmap.taken[word] |= 1 << bit;
        }
        for word in 1..WORDS {
            bitmap.before[word] =
                bitmap.before[word - 1] + bitmap.taken[word - 1].count_ones() as u16;
        }
        bitmap
    }

    #[inline(always)]
    pub fn has(&self, slot: u32) -> bool {
        let (word, bit) = position(slot);
        self.taken[word] >> bit & 1 != 0
    }

    /// The index of the pod in this slot.
    #[inline(always)]
    pub fn index(&self, slot: u32) -> u32 {
        let (word, bit) = position(slot);
        u32::from(self.before[word]) + (self.taken[word] & ((1 << bit) - 1)).count_ones()
    }
}

#[inline(always)]
const fn position(slot: u32) -> (usize, u32) {
    ((slot / u32::BITS) as usize % WORDS, slot % u32::BITS)
}

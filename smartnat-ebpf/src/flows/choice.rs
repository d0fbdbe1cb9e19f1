//! Runs the [consistent choice](smartnat_common::decision::choice) of a pod on the maps.

use core::borrow::Borrow;

use smartnat_common::decision::choice::{self, Permutation, SetSlots};
use smartnat_common::slots::{SlotBitmap, SlotPage};

use super::cache;
use crate::kernel::function::shared_global_fn;
use crate::kernel::maps;

shared_global_fn!(
    /// The index of the pod for a client with this hash.
    #[symbol(sn_pick)]
    pub fn pick(set: u32, active: u32, client: u32, now: u32) -> u32 {
        choice::pick(&Slots { set, active, now }, active, client)
    }
);

shared_global_fn!(
    #[symbol(sn_best_in_page)]
    fn best_in_page(set: u32, active: u32, page: u32, client: u32, now: u32) -> u32 {
        choice::best_in_page(&Slots { set, active, now }, active, page, client)
    }
);

shared_global_fn!(
    #[symbol(sn_probe_slots)]
    fn probe(bitmap: &SlotBitmap, inner: u32, offset: u32, outer: u32, first_rank: u32) -> u32 {
        let inverse = Permutation {
            inner,
            offset,
            outer,
        };
        choice::probe(bitmap, inverse, first_rank)
    }
);

struct Slots {
    set: u32,
    active: u32,
    now: u32,
}

impl SetSlots for Slots {
    #[inline(always)]
    fn page(&self, page: u32) -> Option<impl Borrow<SlotPage>> {
        cache::slot_page(self.set, self.active, page, self.now)
    }

    #[inline(always)]
    fn bitmap(&self) -> Option<impl Borrow<SlotBitmap>> {
        maps::slot_bitmap(self.set)
    }

    #[inline(always)]
    fn best_in_page(&self, active: u32, page: u32, client: u32) -> u32 {
        best_in_page(self.set, active, page, client, self.now)
    }

    #[inline(always)]
    fn probe(bitmap: &SlotBitmap, it: Permutation, first_rank: u32) -> u32 {
        probe(bitmap, it.inner, it.offset, it.outer, first_rank)
    }
}

//! A word of a map that other CPUs change.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_xadd};

#[derive(Clone, Copy)]
pub struct Shared<T>(*mut T);

impl<T: Copy> Shared<T> {
    /// # Safety
    ///
    /// `word` must be an aligned integer in a map value.
    #[inline(always)]
    pub const unsafe fn new(word: *mut T) -> Self {
        Self(word)
    }

    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: see `new`.
        unsafe { self.0.read_volatile() }
    }

    #[inline(always)]
    pub fn set(self, value: T) {
        // SAFETY: see `new`.
        unsafe { self.0.write_volatile(value) }
    }

    /// Returns the old value.
    #[inline(always)]
    pub fn add(self, amount: T) -> T {
        // SAFETY: see `new`. A weaker ordering would return the addend on this target.
        unsafe { atomic_xadd::<T, T, { SeqCst }>(self.0, amount) }
    }

    #[inline(always)]
    pub fn compare_exchange(self, old: T, new: T) -> bool {
        // SAFETY: see `new`.
        unsafe { atomic_cxchg::<T, { SeqCst }, { SeqCst }>(self.0, old, new).1 }
    }
}

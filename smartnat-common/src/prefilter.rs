//! A Bloom filter with one hash in front of long source lists. It denies most unlisted sources with
//! one array read instead of a trie lookup.
//!
//! Each admitting prefix is cut to the length of the shortest one, and sets one bit. A source whose
//! bit is clear is in none of them. If its bit is set, the trie decides.

use crate::address::{Address, Ip6};
use crate::hash::mix;

pub const PAGES: usize = 128;
pub const WORDS: usize = 512;
const BITS: u32 = (PAGES * WORDS * 64).ilog2();

pub type Page = [u64; WORDS];

/// One bit of `sn_sieve`.
pub struct Bit {
    pub page: u32,
    pub word: usize,
    pub mask: u64,
}

/// The bit of a set for the first `length` bits of an address, from 1 to 128.
#[inline(always)]
pub fn bit(set: u32, address: &Ip6, length: u16) -> Bit {
    let half = |i: usize| {
        u64::from(u32::from_be(address.word(i))) << 32
            | u64::from(u32::from_be(address.word(i + 1)))
    };
    let spare = 128_u32.wrapping_sub(length.into());
    let (high, low) = if spare < 64 {
        (half(0), half(2) >> spare)
    } else {
        (half(0) >> (spare % 64), 0)
    };
    let hash = [high, low]
        .iter()
        .fold(u64::from(set), |state, half| mix(mix(state) ^ half));
    let number = (mix(hash) >> (64 - BITS)) as usize;
    Bit {
        page: (number / 64 / WORDS) as u32,
        word: number / 64 % WORDS,
        mask: 1 << (number % 64),
    }
}

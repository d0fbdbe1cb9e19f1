//! What a source set says about a prefix, and what a program may conclude about other sources.

use bytemuck::{Pod, Zeroable};

use crate::address::Address;

/// The value of a prefix in `sn_sources`. The longest match decides.
#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Rule {
    /// One admits, and zero denies.
    pub admits: u8,
    /// One if nothing in the set denies, so that every address of this prefix is admitted.
    pub is_whole: u8,
    /// The prefix's length, counted as IPv6. It is repeated here since a lookup does not return its
    /// key.
    pub bits: u8,
    pub reserved: u8,
}

/// A prefix of at most 64 bits of which a set admits every address, so that it can be cached.
/// The default holds no address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Admitted {
    head: [u32; 2],
    bits: u32,
}

impl Admitted {
    /// From the rule that `source` has matched.
    #[inline(always)]
    pub fn around<A: Address>(source: &A, rule: Rule) -> Option<Self> {
        let bits = u32::from(rule.bits).saturating_sub(if A::V6 { 0 } else { 96 });
        (rule.admits != 0 && rule.is_whole != 0 && bits <= u64::BITS).then(|| Self {
            head: [source.word(0), source.word(1)],
            bits: bits.max(1),
        })
    }

    #[inline(always)]
    pub fn holds<A: Address>(&self, source: &A) -> bool {
        let differing = |word: usize| u64::from(u32::from_be(self.head[word] ^ source.word(word)));
        let ignored = u64::BITS.wrapping_sub(self.bits);
        ignored < u64::BITS && (differing(0) << 32 | differing(1)) >> ignored == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::{Ip4, Ip6};

    const ADDRESS: u128 = 0x2001_0db8_a5a5_5a5a_0123_4567_89ab_cdef;

    fn whole(bits: u8) -> Rule {
        Rule {
            admits: 1,
            is_whole: 1,
            bits,
            reserved: 0,
        }
    }

    fn v4(bits: u128) -> Ip4 {
        bytemuck::cast((bits as u32).to_be())
    }

    fn v6(bits: u128) -> Ip6 {
        bytemuck::cast(bits.to_be_bytes())
    }

    #[test]
    fn a_source_is_held_unless_it_differs_within_the_prefix() {
        for flipped in 0..128 {
            let other = ADDRESS ^ 1 << (127 - flipped);
            for bits in 1..=64 {
                let admitted = Admitted::around(&v6(ADDRESS), whole(bits)).unwrap();
                assert_eq!(admitted.holds(&v6(other)), flipped >= bits);
            }
            for bits in (97..=128).filter(|_| flipped >= 96) {
                let admitted = Admitted::around(&v4(ADDRESS), whole(bits)).unwrap();
                assert_eq!(admitted.holds(&v4(other)), flipped >= bits);
            }
        }
    }

    #[test]
    fn nothing_follows_from_a_prefix_that_is_long_or_may_have_holes() {
        let holed = Rule {
            is_whole: 0,
            ..whole(8)
        };
        for rule in [whole(65), whole(128), holed, Rule::default()] {
            assert!(Admitted::around(&v6(ADDRESS), rule).is_none());
        }
        assert!(!Admitted::default().holds(&v6(0)) && !Admitted::default().holds(&v4(0)));
    }
}

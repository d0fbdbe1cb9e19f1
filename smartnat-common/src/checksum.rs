//! The Internet checksum (RFC 1071) and its incremental update (RFC 1624).
//!
//! Words are added without swapping their bytes, since the sum does not depend on byte order.

/// Folds a sum of up to 2^16 words into 16 bits.
#[inline(always)]
pub fn fold(sum: u64) -> u16 {
    let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = sum + u32::from(carry);
    // The upper 16 bits become the sum of both halves, with its carry.
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}

/// The checksum field of data that adds up to `sum`.
#[inline(always)]
pub fn finish(sum: u64) -> u16 {
    !fold(sum)
}

/// What to add to a sum when words that add up to `old` are replaced by ones that add up to `new`.
#[inline(always)]
pub fn change(old: u64, new: u64) -> u64 {
    // A multiple of 0xffff is zero in this arithmetic, and keeps the difference positive.
    const ZERO: u64 = 0xffff << 24;
    ZERO + new - old
}

/// A checksum field after `change` was added to the sum of its data.
#[inline(always)]
pub fn update(field: u16, change: u64) -> u16 {
    finish(u64::from(!field) + change)
}

/// [`update`] for UDP, where zero means that the sender made no checksum (RFC 768).
#[inline(always)]
pub fn update_udp(field: u16, change: u64) -> u16 {
    if field == 0 {
        return 0;
    }
    nonzero(update(field, change))
}

/// UDP sends a computed checksum of zero as 0xffff.
#[inline(always)]
pub fn nonzero(field: u16) -> u16 {
    if field == 0 { 0xffff } else { field }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_the_book(words: &[u32]) -> u16 {
        let mut sum = 0_u32;
        for half in words.iter().flat_map(|word| [word & 0xffff, word >> 16]) {
            sum += half;
            if sum > 0xffff {
                sum -= 0xffff;
            }
        }
        !(sum as u16)
    }

    fn total(words: &[u32]) -> u64 {
        words.iter().copied().map(u64::from).sum()
    }

    #[test]
    fn an_update_equals_a_full_sum() {
        let mut seed = 1_u64;
        let mut word = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            [0, u32::MAX, 0xffff, (seed >> 24) as u32][(seed >> 62) as usize]
        };
        for _ in 0..200_000 {
            let mut before: [u32; 10] = core::array::from_fn(|_| word());
            before[9] |= 1;
            let mut after = before;
            after[..9].fill_with(&mut word);
            assert_eq!(finish(total(&before)), by_the_book(&before));
            let gained = change(total(&before[..9]), total(&after[..9]));
            assert_eq!(update(by_the_book(&before), gained), by_the_book(&after));
        }
    }

    #[test]
    fn udp_keeps_an_absent_checksum_and_never_makes_one_absent() {
        assert_eq!(update_udp(0, change(1, 2)), 0);
        assert_eq!(update(1, change(1, 2)), 0);
        assert_eq!(update_udp(1, change(1, 2)), 0xffff);
    }
}

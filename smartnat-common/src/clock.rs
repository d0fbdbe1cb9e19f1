//! The dataplane's coarse clock. A tick is 2^26 ns, about 67 ms, and the count wraps.

use core::time::Duration;

const SHIFT: u32 = 26;
pub const TICK_NANOS: i64 = 1 << SHIFT;

#[inline(always)]
pub const fn from_nanos(nanos: u64) -> u32 {
    (nanos >> SHIFT) as u32
}

/// Rounds up, so that nothing expires early.
pub const fn ticks(duration: Duration) -> u32 {
    (duration.as_nanos() >> SHIFT) as u32 + 1
}

/// Ticks from `now` to `deadline`; negative once it has passed.
#[inline(always)]
pub const fn remaining(deadline: u32, now: u32) -> i32 {
    deadline.wrapping_sub(now).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadlines_hold_across_the_wrap() {
        let now = u32::MAX - 3;
        let deadline = now.wrapping_add(ticks(Duration::from_secs(1)));
        assert_eq!(remaining(deadline, now), 15);
        assert_eq!(remaining(deadline, deadline + 1), -1);
    }
}

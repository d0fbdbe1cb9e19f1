//! Converts the programs' monotonic times to wall-clock times.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nix::time::{ClockId, clock_gettime};
use smartnat_common::clock::{self, TICK_NANOS};

/// One reading of both the wall clock and the monotonic clock.
#[derive(Clone, Copy)]
pub struct Now {
    wall: Timestamp,
    nanos: u64,
}

impl Now {
    pub fn read() -> Result<Self> {
        let nanos = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64;
        let wall = Timestamp::now();
        Ok(Self { wall, nanos })
    }

    /// On the monotonic clock.
    pub fn nanos(self) -> u64 {
        self.nanos
    }

    pub fn tick(self) -> u32 {
        clock::from_nanos(self.nanos)
    }

    /// Negative once the tick has passed.
    pub fn seconds_until(self, tick: u32) -> i64 {
        i64::from(clock::remaining(tick, self.tick())) * TICK_NANOS / 1_000_000_000
    }

    pub fn time_of_nanos(self, nanos: u64) -> Timestamp {
        let ahead = SignedDuration::from_nanos(nanos.wrapping_sub(self.nanos).cast_signed());
        self.wall.checked_add(ahead).unwrap_or(self.wall)
    }

    /// Returns the start of the tick, so that the result does not depend on when it is asked.
    pub fn time_of_tick(self, tick: u32) -> Timestamp {
        let start = self.nanos - self.nanos % TICK_NANOS.cast_unsigned();
        let ahead = i64::from(clock::remaining(tick, self.tick())) * TICK_NANOS;
        self.time_of_nanos(start.wrapping_add_signed(ahead))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_has_the_same_time_whenever_it_is_read() {
        let at = |nanos: u64| Now {
            wall: Timestamp::from_nanosecond(i128::from(nanos) + 1_700_000_000_000_000_000)
                .unwrap(),
            nanos,
        };
        let (then, tick) = (at(90_000_000_000), clock::from_nanos(90_000_000_000));
        let time = then.time_of_tick(tick);
        assert!((0..68).contains(&then.wall.duration_since(time).as_millis()));
        assert_eq!(at(3_690_123_456_789).time_of_tick(tick), time);
        assert_eq!(at(3_690_123_456_789).seconds_until(tick), -3600);
    }
}

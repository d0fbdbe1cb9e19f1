//! `rate-limit`, with a sliding window counter.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::RETRY_AFTER;
use jiff::SignedDuration;

use super::run::{Action, Body, Run};
use crate::compiler::Compiler;
use crate::expr::Expr;
use crate::field::{Checked, Field};
use crate::value::Eval;
use crate::verdict::{Answer, Verdict};

/// What a table of 65,536 slots holds, in 1.1 MB.
const MAX_BUCKETS: usize = 57_344;
const SHARED_BUCKETS: usize = 16_384;
const MAX_KEYS: usize = 10;
const MAX_PER_POLICY: usize = 32;

struct RateLimit {
    enforce: bool,
    keys: Vec<Expr>,
    /// Its key is random, so a client cannot aim at another's bucket.
    hasher: RandomState,
    limiter: Mutex<Limiter>,
}

/// No bucket is evicted while it counts, so a flood of keys resets nobody's. Keys that find the
/// table full share buckets, which can only make their limit stricter.
struct Limiter {
    capacity: u32,
    window: Duration,
    /// When the current window began.
    start: Option<Instant>,
    buckets: HashMap<u64, Bucket>,
    /// Empty unless the table has been full in this window or the last.
    shared: Vec<Bucket>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Bucket {
    previous: u32,
    current: u32,
}

pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = field.object(&[
        "name",
        "enforce",
        "algorithm",
        "capacity",
        "rate",
        "bucket_key",
    ])?;
    compiler.rate_limits += 1;
    if compiler.rate_limits > MAX_PER_POLICY {
        return Err(field.error(format!(
            "the policy has over {MAX_PER_POLICY} rate limits; merge some through bucket_key"
        )));
    }
    config.optional("name", Field::text)?;
    config.optional("algorithm", |field| {
        field.choice("algorithm", &[("sliding_window", ())])
    })?;
    let capacity = config
        .require("capacity", "how many requests may pass")?
        .integer(1..=2_000_000_000)?;
    let rate = config.require("rate", "the window, such as 60s")?;
    let window = rate
        .text()?
        .trim()
        .parse::<SignedDuration>()
        .ok()
        .and_then(|window| Duration::try_from(window).ok());
    let window = window
        .filter(|window| (Duration::from_secs(1)..=Duration::from_secs(24 * 3600)).contains(window))
        .ok_or_else(|| rate.error("is not a time from 1s to 24h; write one such as 60s"))?;
    let keys = config.require(
        "bucket_key",
        "a list of expressions, such as [conn.client_ip]",
    )?;
    Ok(Body::plain(RateLimit {
        enforce: config.flag("enforce", true)?,
        keys: keys.list(MAX_KEYS, |field| Expr::read(field, compiler))?,
        hasher: RandomState::new(),
        limiter: Mutex::new(Limiter::new(capacity, window)),
    }))
}

impl Action for RateLimit {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let key = self
            .keys
            .iter()
            .map(|key| key.text(&run.facts()))
            .collect::<Eval<Vec<_>>>()?;
        let mut wait = None;
        if run.state.trace.is_none() {
            let hash = self.hasher.hash_one(&key);
            wait = self
                .limiter
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take(hash, Instant::now())
                .err();
        }
        run.record("rate_limit.bucket_key", || {
            key.iter()
                .map(|part| part.as_str())
                .collect::<Vec<_>>()
                .join(",")
        });
        run.record("rate_limit.limited", || wait.is_some());
        run.record_error(
            "rate_limit",
            wait.map(|_| ("RateLimited", "the bucket's capacity is used up")),
        );
        Ok(match wait {
            Some(seconds) if self.enforce => {
                Answer::refusal(StatusCode::TOO_MANY_REQUESTS, "RateLimited")
                    .header(RETRY_AFTER, seconds.into())
                    .into()
            }
            _ => Verdict::Continue,
        })
    }
}

impl Limiter {
    fn new(capacity: u32, window: Duration) -> Self {
        Self {
            capacity,
            window,
            start: None,
            buckets: HashMap::new(),
            shared: Vec::new(),
        }
    }

    /// The error is the seconds until a request would pass.
    fn take(&mut self, key: u64, now: Instant) -> Result<(), u64> {
        let elapsed = self.advance(now).div_duration_f64(self.window);
        let (room, window) = (f64::from(self.capacity - 1), self.window.as_secs_f64());
        let bucket = self.bucket(key);
        let (previous, current) = (f64::from(bucket.previous), f64::from(bucket.current));
        if previous * (1.0 - elapsed) + current <= room {
            bucket.current += 1;
            return Ok(());
        }
        let passes_at = if current <= room {
            1.0 - (room - current) / previous
        } else {
            2.0 - room / current
        };
        Err(((passes_at - elapsed) * window) as u64 + 1)
    }

    /// Gives how far into its window `now` is.
    fn advance(&mut self, now: Instant) -> Duration {
        let start = *self.start.get_or_insert(now);
        let elapsed = now.saturating_duration_since(start);
        if elapsed >= 2 * self.window {
            *self = Self {
                start: Some(now),
                ..Self::new(self.capacity, self.window)
            };
            return Duration::ZERO;
        }
        if elapsed < self.window {
            return elapsed;
        }
        let shift = |bucket: &mut Bucket| {
            *bucket = Bucket {
                previous: bucket.current,
                current: 0,
            };
            bucket.previous > 0
        };
        self.buckets.retain(|_, bucket| shift(bucket));
        self.buckets.shrink_to_fit();
        if self
            .shared
            .iter_mut()
            .map(shift)
            .filter(|counts| *counts)
            .count()
            == 0
        {
            self.shared = Vec::new();
        }
        self.start = Some(start + self.window);
        elapsed - self.window
    }

    fn bucket(&mut self, key: u64) -> &mut Bucket {
        let slot = key as usize % SHARED_BUCKETS;
        if self.buckets.len() >= MAX_BUCKETS && !self.buckets.contains_key(&key) {
            self.shared.resize(SHARED_BUCKETS, Bucket::default());
            return &mut self.shared[slot];
        }
        // The key may have been counted in a shared bucket until now.
        self.buckets
            .entry(key)
            .or_insert(self.shared.get(slot).copied().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_client_passes_once_it_has_waited_as_told_and_never_exceeds_a_window() {
        let mut rng = fastrand::Rng::with_seed(1);
        for capacity in [1, 2, 7, 100] {
            let (mut limiter, mut now) = (Limiter::new(capacity, MINUTE), Instant::now());
            let (start, mut passed) = (now, 0);
            for _ in 0..2000 {
                now += Duration::from_millis(rng.u64(..200));
                if let Err(seconds) = limiter.take(1, now) {
                    assert!(passed >= capacity && seconds <= 121);
                    now += Duration::from_secs(seconds);
                    assert_eq!(limiter.take(1, now), Ok(()));
                }
                passed += 1;
                assert!(
                    u64::from(passed) <= u64::from(capacity) * ((now - start).as_secs() / 60 + 1)
                );
            }
        }
    }

    #[test]
    fn a_flood_of_keys_resets_no_bucket_and_its_memory_is_returned() {
        let (mut limiter, now) = (Limiter::new(2, MINUTE), Instant::now());
        let passes = |limiter: &mut Limiter, key, now| {
            (0..5).filter(|_| limiter.take(key, now).is_ok()).count()
        };
        assert_eq!(
            (passes(&mut limiter, 0, now), limiter.take(1, now)),
            (2, Ok(()))
        );
        for key in 2..60_000 {
            assert_eq!(limiter.take(key, now), Ok(()));
        }
        assert_eq!(limiter.buckets.len(), MAX_BUCKETS);
        assert_eq!(
            [0, 1, 70_000].map(|key| passes(&mut limiter, key, now)),
            [0, 1, 2]
        );
        assert_eq!(passes(&mut limiter, 70_000, now + MINUTE), 0);
        assert_eq!(passes(&mut limiter, 0, now + 3 * MINUTE), 2);
        assert_eq!((limiter.buckets.len(), limiter.shared.len()), (1, 0));
    }
}

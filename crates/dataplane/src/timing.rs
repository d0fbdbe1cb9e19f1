//! The sync metrics. Other threads can read them while the dataplane's thread is busy.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use prometheus::{Histogram, HistogramOpts, IntCounter};

const BUCKETS: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

pub struct Timing {
    pub durations: Histogram,
    pub errors: IntCounter,
    /// When the maps last matched the plan. Before the first plan, when the dataplane started.
    in_sync: Mutex<Instant>,
}

impl Timing {
    pub fn new() -> Result<Self> {
        let help = "Time to bring the maps to a new plan or to new routes.";
        let durations = HistogramOpts::new("sync_duration_seconds", help).buckets(BUCKETS.into());
        Ok(Self {
            durations: Histogram::with_opts(durations)?,
            errors: IntCounter::new("sync_errors_total", "Syncs that failed.")?,
            in_sync: Mutex::new(Instant::now()),
        })
    }

    pub fn mark_in_sync(&self) {
        *self.in_sync.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub fn age(&self) -> Duration {
        (self.in_sync.lock().unwrap_or_else(PoisonError::into_inner)).elapsed()
    }
}

//! Slows the probes of silent backends: those that have failed by timing out or being unreachable.
//!
//! Each probe of an unused address on one of the node's links takes an entry of the kernel's neighbour
//! table for some seconds. That table holds 1,024 by default, for the whole node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// The silent backends of a namespace share 100 probes a second.
const GAP: Duration = Duration::from_millis(10);

/// The number of silent backends, by namespace.
#[derive(Default)]
pub struct Backoff(HashMap<Arc<str>, u32>);

impl Backoff {
    pub fn add(&mut self, namespace: &Arc<str>) {
        *self.0.entry(namespace.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, namespace: &str) {
        if let Some(count) = self.0.get_mut(namespace) {
            *count -= 1;
        }
    }

    /// The least time between two probes of a silent backend.
    pub fn pause(&self, namespace: &str) -> Duration {
        GAP * self.0.get(namespace).copied().unwrap_or(0)
    }
}

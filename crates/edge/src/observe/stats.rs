//! What each object has served on each of its hosts.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;
use smartnat_core::edge::EdgeCounters;
use smartnat_core::plan::ObjectRef;

use crate::lock::lock;

/// The upper bounds of the latency histogram. One more bucket takes the rest.
pub const BUCKET_MILLISECONDS: [u64; 12] =
    [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000];

type HostAndObject = (Arc<str>, ObjectRef);

#[derive(Default)]
pub struct Stats {
    started: AtomicU64,
    ended: AtomicU64,
    responses: [AtomicU64; 5],
    bytes_in: AtomicU64,
    bytes_out: AtomicU64,
    pub(super) buckets: [AtomicU64; BUCKET_MILLISECONDS.len() + 1],
    pub(super) microseconds: AtomicU64,
    refused: Mutex<BTreeMap<&'static str, u64>>,
}

/// Counts a request or a relayed connection as active until it is dropped.
pub struct Active(Arc<Stats>);

#[derive(Default)]
pub struct Registry {
    /// Of what belongs to no route.
    pub unrouted: Arc<Stats>,
    pub retries: AtomicU64,
    routed: Mutex<BTreeMap<HostAndObject, Arc<Stats>>>,
}

impl Stats {
    pub fn start(self: &Arc<Self>) -> Active {
        self.started.fetch_add(1, Relaxed);
        Active(self.clone())
    }

    pub fn add_bytes(&self, bytes_in: u64, bytes_out: u64) {
        for (sum, more) in [(&self.bytes_in, bytes_in), (&self.bytes_out, bytes_out)] {
            if more > 0 {
                sum.fetch_add(more, Relaxed);
            }
        }
    }

    /// `took` is the time until the head of the response.
    pub fn add_response(&self, status: StatusCode, took: Duration) {
        let class = usize::from(status.as_u16() / 100).clamp(1, 5);
        self.responses[class - 1].fetch_add(1, Relaxed);
        let microseconds = took.as_micros() as u64;
        let bucket = BUCKET_MILLISECONDS.partition_point(|it| it * 1000 < microseconds);
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(microseconds, Relaxed);
    }

    pub fn add_refusal(&self, reason: &'static str) {
        *lock(&self.refused).entry(reason).or_default() += 1;
    }

    pub(super) fn add_to(&self, sum: &mut EdgeCounters) {
        let (ended, started) = (self.ended.load(Relaxed), self.started.load(Relaxed));
        sum.total += started;
        sum.active += started.saturating_sub(ended);
        sum.bytes_in += self.bytes_in.load(Relaxed);
        sum.bytes_out += self.bytes_out.load(Relaxed);
        for (sum, count) in sum.responses.iter_mut().zip(&self.responses) {
            *sum += count.load(Relaxed);
        }
        for (reason, count) in lock(&self.refused).iter() {
            *sum.refused.entry((*reason).to_owned()).or_default() += count;
        }
    }

    fn is_used(&self) -> bool {
        self.started.load(Relaxed) > 0 || !lock(&self.refused).is_empty()
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

impl Registry {
    pub fn of(&self, host: &Arc<str>, object: &ObjectRef) -> Arc<Stats> {
        let key = (host.clone(), object.clone());
        lock(&self.routed).entry(key).or_default().clone()
    }

    /// Forgets those that no route or request holds any more.
    pub fn prune(&self) {
        lock(&self.routed).retain(|_, stats| Arc::strong_count(stats) > 1);
    }

    pub fn by_object(&self) -> BTreeMap<ObjectRef, EdgeCounters> {
        let mut sums = BTreeMap::<_, EdgeCounters>::new();
        for ((_, object), stats) in lock(&self.routed).iter().filter(|it| it.1.is_used()) {
            stats.add_to(sums.entry(object.clone()).or_default());
        }
        sums
    }

    /// Those that have had traffic. What belongs to no route has the empty host.
    pub(super) fn by_host(&self) -> BTreeMap<Arc<str>, Vec<Arc<Stats>>> {
        let mut hosts = BTreeMap::from([(Arc::default(), vec![self.unrouted.clone()])]);
        for ((host, _), stats) in lock(&self.routed).iter().filter(|it| it.1.is_used()) {
            hosts.entry(host.clone()).or_default().push(stats.clone());
        }
        hosts
    }
}

//! Decides when each backend is probed, and when it has failed. It does no I/O and reads no clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smartnat_core::health::{Check, Failure, Failures, Targets};

use super::backoff::Backoff;
use super::queue::{FairQueue, Place};

/// How long a failure is remembered after its backend has left, in case it comes back.
const FAILURE_GRACE: Duration = Duration::from_secs(60);

pub struct Schedule {
    serials: HashMap<Check, HashMap<SocketAddr, Serial>>,
    targets: HashMap<Serial, Target>,
    next_serial: Serial,
    /// A target is here, in the queue, or running.
    timers: BinaryHeap<Reverse<(Instant, Serial)>>,
    queue: FairQueue<Lane>,
    backoff: Backoff,
    failures: Failures,
    /// The failures that have no target, each with when it is forgotten.
    orphans: HashMap<(Check, SocketAddr), Instant>,
    has_news: bool,
}

/// A probe that has a slot until it is passed to [`Schedule::finish`].
pub struct Job {
    pub check: Check,
    pub backend: SocketAddr,
    serial: Serial,
    place: Place<Lane>,
    started: Instant,
}

/// Names a target. One that leaves and comes back gets another, so a late result is ignored.
type Serial = u64;

struct Target {
    check: Check,
    backend: SocketAddr,
    standing: Standing,
    failures_in_a_row: u32,
    /// It counts in the [`Backoff`].
    is_silent: bool,
    /// The same for the backends of one list: the serial of the first.
    group: Serial,
}

/// How the last probe went.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Standing {
    New,
    Passing,
    Failing,
}

/// Probes queue by namespace and standing, so those that time out do not hold up the others.
type Lane = (Arc<str>, Standing);

impl Schedule {
    /// At most `slots` probes run at once. The `known` failures hold until a probe passes.
    pub fn new(known: Failures, slots: usize) -> Self {
        Self {
            serials: HashMap::new(),
            targets: HashMap::new(),
            next_serial: 0,
            timers: BinaryHeap::new(),
            queue: FairQueue::new(slots),
            backoff: Backoff::default(),
            failures: known,
            orphans: HashMap::new(),
            has_news: false,
        }
    }

    /// A new target is due at once, and the others keep their state.
    pub fn set_targets(&mut self, targets: &Targets, now: Instant) {
        let (old_serials, mut old) = (mem::take(&mut self.serials), mem::take(&mut self.targets));
        for (check, list) in targets {
            let known = old_serials.get(check);
            let serials = self.serials.entry(check.clone()).or_default();
            let mut group = None;
            for &backend in &list.active {
                serials.entry(backend).or_insert_with(|| {
                    let kept = known.and_then(|it| old.remove_entry(it.get(&backend)?));
                    let (serial, mut target) = kept.unwrap_or_else(|| {
                        self.next_serial += 1;
                        self.timers.push(Reverse((now, self.next_serial)));
                        (self.next_serial, Target::new(check, backend))
                    });
                    target.group = *group.get_or_insert(serial);
                    self.targets.insert(serial, target);
                    serial
                });
            }
        }
        self.backoff = Backoff::default();
        for target in self.targets.values().filter(|it| it.is_silent) {
            self.backoff.add(&target.check.namespace);
        }
        // Once silent backends have left, the others of their namespace wait no longer for them.
        let timers = mem::take(&mut self.timers).into_iter();
        let timers = timers.filter_map(|Reverse((due, serial))| {
            let Check { namespace, spec } = &self.targets.get(&serial)?.check;
            let latest = now + spec.interval.max(self.backoff.pause(namespace));
            Some(Reverse((due.min(latest), serial)))
        });
        self.timers = timers.collect();
        self.queue.retain(|it| self.targets.contains_key(it));

        let deadlines = mem::take(&mut self.orphans);
        for (check, failed) in &self.failures {
            let serials = self.serials.get(check);
            let gone = (failed.keys()).filter(|it| serials.is_none_or(|all| !all.contains_key(it)));
            for key in gone.map(|backend| (check.clone(), *backend)) {
                let deadline = deadlines.get(&key).copied();
                self.orphans
                    .insert(key, deadline.unwrap_or(now + FAILURE_GRACE));
            }
        }
    }

    /// Up to `limit` of the probes that are due.
    pub fn start(&mut self, now: Instant, limit: usize) -> Vec<Job> {
        self.advance(now);
        let jobs = self.queue.take(limit).into_iter().map(|(place, serial)| {
            let target = &self.targets[&serial];
            Job {
                check: target.check.clone(),
                backend: target.backend,
                serial,
                place,
                started: now,
            }
        });
        jobs.collect()
    }

    /// Without a `verdict`, this node could not make the probe, and the backend stays as it is.
    pub fn finish(&mut self, job: &Job, verdict: Option<Result<(), Failure>>) {
        self.queue.release(&job.place);
        let Some(target) = self.targets.get_mut(&job.serial) else {
            return;
        };
        let (spec, is_first) = (&job.check.spec, target.standing == Standing::New);
        // Backends that came together are spread over the interval, by Fibonacci hashing.
        let mut pause = match is_first && verdict.is_some() {
            true => (spec.interval).mul_f64((job.serial as f64 * 0.618_033_988_75).fract()),
            false => spec.interval,
        };
        let was_silent = target.is_silent;
        match verdict {
            Some(Ok(())) => {
                (target.standing, target.failures_in_a_row) = (Standing::Passing, 0);
                target.is_silent = false;
            }
            Some(Err(why)) => {
                target.standing = Standing::Failing;
                // The threshold forgives a backend that has worked, and this one never has.
                target.failures_in_a_row = match is_first {
                    true => spec.failure_threshold,
                    false => target.failures_in_a_row.saturating_add(1),
                };
                if target.failures_in_a_row >= spec.failure_threshold {
                    let failed = self.failures.entry(job.check.clone()).or_default();
                    self.has_news |= failed.insert(job.backend, why) != Some(why);
                    target.is_silent = matches!(why, Failure::TimedOut | Failure::Unreachable);
                }
            }
            None => {}
        }
        let namespace = &job.check.namespace;
        if was_silent {
            self.backoff.remove(namespace);
        }
        if target.is_silent {
            self.backoff.add(namespace);
            pause = pause.max(self.backoff.pause(namespace));
        }
        self.timers.push(Reverse((job.started + pause, job.serial)));
        if verdict == Some(Ok(())) {
            self.forget(&job.check, job.backend);
        }
    }

    /// When [`Self::start`] next has work, provided that no probe is running or waiting.
    pub fn next_due(&self) -> Option<Instant> {
        let timer = self.timers.peek().map(|it| it.0.0);
        self.orphans.values().copied().chain(timer).min()
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// All failures, if they have changed since the last call.
    pub fn take_news(&mut self) -> Option<&Failures> {
        mem::take(&mut self.has_news).then_some(&self.failures)
    }

    /// Queues the probes that are due, and forgets the failures whose grace has ended.
    fn advance(&mut self, now: Instant) {
        while let Some(&Reverse((_, serial))) = self.timers.peek().filter(|it| it.0.0 <= now) {
            self.timers.pop();
            let Some(target) = self.targets.get(&serial) else {
                continue;
            };
            let lane = (target.check.namespace.clone(), target.standing);
            let group = target.group;
            self.queue.push(Place { lane, group }, serial);
        }
        let expired = self.orphans.extract_if(|_, deadline| *deadline <= now);
        for ((check, backend), _) in Vec::from_iter(expired) {
            self.forget(&check, backend);
        }
    }

    fn forget(&mut self, check: &Check, backend: SocketAddr) {
        if let Some(failed) = self.failures.get_mut(check) {
            self.has_news |= failed.remove(&backend).is_some();
            if failed.is_empty() {
                self.failures.remove(check);
            }
        }
    }
}

impl Target {
    fn new(check: &Check, backend: SocketAddr) -> Self {
        Self {
            check: check.clone(),
            backend,
            standing: Standing::New,
            failures_in_a_row: 0,
            is_silent: false,
            group: 0,
        }
    }
}

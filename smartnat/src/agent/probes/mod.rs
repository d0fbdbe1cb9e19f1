//! Probes the backends of the Mappings that have a `healthCheck`.
//!
//! The probes have a thread of their own. A long compilation then makes none of them time out, and
//! many of them delay nothing else.

mod backoff;
mod http;
mod probe;
mod queue;
mod saved;
mod schedule;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit};
use prometheus::IntCounterVec;
use smartnat_core::health::{Failures, Targets};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use tracing::warn;

use self::probe::Outcome;
pub use self::saved::STATE_FILES;
use self::schedule::{Job, Schedule};
use crate::supervisor::Supervisor;

/// Probes start in batches, since waking up costs about as much as a probe.
const TICK: Duration = Duration::from_millis(50);
/// 5,000 a second. Beyond that, intervals stretch.
const MAX_STARTS_PER_TICK: usize = 250;
/// Each probe holds a socket. They also take at most a quarter of the process's descriptors.
const MAX_RUNNING: u64 = 4096;
/// Results that follow each other closely become one change of the maps.
const PUBLICATION_GAP: Duration = Duration::from_millis(250);
const WARNING_GAP: Duration = Duration::from_secs(60);

/// The main loop's end of the prober.
pub struct Probes {
    /// `None` until the first compilation.
    targets: watch::Sender<Option<Arc<Targets>>>,
    /// It starts with what the last agent knew.
    pub failures: watch::Receiver<Arc<Failures>>,
}

struct Prober {
    schedule: Schedule,
    running: JoinSet<(Job, Outcome)>,
    targets: watch::Receiver<Option<Arc<Targets>>>,
    failures: watch::Sender<Arc<Failures>>,
    snat_ports: Arc<[RangeInclusive<u16>]>,
    results: IntCounterVec,
    next_publication: Instant,
    next_warning: Instant,
}

impl Probes {
    /// `snat_ports` is `--snat-ports`. Its default has none of the host's own ports.
    pub fn start(
        supervisor: &Supervisor,
        state_dir: &Path,
        snat_ports: &[RangeInclusive<u16>],
        results: IntCounterVec,
    ) -> Result<Self> {
        let known = saved::load(state_dir);
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let slots = (descriptors / 4).min(MAX_RUNNING) as usize;
        let (targets, failures) = (
            watch::channel(None),
            watch::channel(Arc::new(known.clone())),
        );
        let prober = Prober {
            schedule: Schedule::new(known, slots),
            running: JoinSet::new(),
            targets: targets.1,
            failures: failures.0,
            snat_ports: snat_ports.into(),
            results,
            next_publication: Instant::now(),
            next_warning: Instant::now(),
        };
        supervisor.spawn_thread("probes", move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            match runtime.context("cannot start its runtime") {
                Ok(runtime) => runtime.block_on(prober.run()),
                Err(error) => error,
            }
        })?;
        let saving = saved::follow(state_dir.to_owned(), failures.1.clone());
        supervisor.spawn("saving of probe results", saving);
        Ok(Self {
            targets: targets.0,
            failures: failures.1,
        })
    }

    pub fn set_targets(&self, new: &Arc<Targets>) {
        self.targets.send_if_modified(|old| {
            let old = old.replace(new.clone());
            old.is_none_or(|old| !Arc::ptr_eq(&old, new))
        });
    }
}

impl Prober {
    async fn run(mut self) -> ! {
        loop {
            self.turn(Instant::now());
            sleep(TICK).await;
            if self.running.is_empty() && !self.schedule.has_news() {
                let due = self.schedule.next_due();
                tokio::select! {
                    Ok(()) = self.targets.changed() => self.targets.mark_changed(),
                    () = sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
                    // The process is stopping.
                    else => std::future::pending().await,
                }
            }
        }
    }

    fn turn(&mut self, now: Instant) {
        while let Some(done) = self.running.try_join_next() {
            // No probe is ever aborted, so an error is a panic.
            let (job, outcome) = done.unwrap_or_else(|error| resume_unwind(error.into_panic()));
            self.count(&job, &outcome, now);
            self.schedule.finish(&job, outcome.ok());
        }
        if self.targets.has_changed().unwrap_or(false) {
            let targets = self.targets.borrow_and_update().clone();
            self.schedule.set_targets(&targets.unwrap_or_default(), now);
        }
        for job in self.schedule.start(now, MAX_STARTS_PER_TICK) {
            let snat_ports = self.snat_ports.clone();
            self.running.spawn(async move {
                let outcome = probe::run(job.backend, &job.check.spec, &snat_ports).await;
                (job, outcome)
            });
        }
        if now >= self.next_publication
            && let Some(failures) = self.schedule.take_news()
        {
            self.failures.send_replace(Arc::new(failures.clone()));
            self.next_publication = now + PUBLICATION_GAP;
        }
    }

    fn count(&mut self, job: &Job, outcome: &Outcome, now: Instant) {
        let result = match outcome {
            Ok(Ok(())) => "passed",
            Ok(Err(_)) => "failed",
            Err(_) => "error",
        };
        self.results.with_label_values(&[result]).inc();
        if let Err(error) = outcome
            && now >= self.next_warning
        {
            self.next_warning = now + WARNING_GAP;
            let backend = job.backend;
            warn!("this node cannot probe {backend}, which keeps its last result: {error}");
        }
    }
}

//! The agent's loop when objects come from files.

use std::mem;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use smartnat_config::files::{Manifests, watch};
use smartnat_config::state::{Record, StateDir};
use smartnat_dataplane::inspect::Maps;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tracing::{error, info};

use super::file_status::FileStatus;
use super::held_ports::HeldPorts;
use super::options::Options;
use super::pipeline::{self, Pipeline};
use super::socket::Reply;
use crate::supervisor::Supervisor;

/// Each round of compiling and recording settles one step, such as a reservation, then the port of
/// the Tunnel that waits for it.
const MAX_ROUNDS: usize = 12;
const SAVE_RETRY: Duration = Duration::from_secs(1);

/// Keeps what an API server would: generations, conditions, granted ports and reservations.
struct Agent {
    pipeline: Pipeline,
    state_dir: StateDir,
    /// What the index holds.
    manifests: Manifests,
    status: FileStatus,
    /// The record has changed since it was last loaded or saved.
    is_record_unsaved: bool,
    /// When to save the record: at start, on a change, and again after a failure.
    next_save: Option<Instant>,
    save_failure: Option<String>,
}

pub async fn run(
    supervisor: &Supervisor,
    options: &Options,
    path: &Path,
    (pin_dir, state_dir): (&Path, &Path),
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    watch::check(path)?;
    let state_dir = StateDir::open(state_dir)?;
    let record = state_dir.load_record()?;
    let is_unused = record == Record::default() && Maps::open(pin_dir).is_err();
    let (config, copies) = (path.to_owned(), state_dir.copies(path, is_unused)?);
    let (mut manifests, follow) = tokio::select! {
        () = &mut stop => return Ok(()),
        opened = spawn_blocking(move || watch::open(&config, copies)) => opened??,
    };
    supervisor.spawn_thread("files", follow)?;
    let mut pipeline = Pipeline::start(supervisor, options, pin_dir, Some(&state_dir)).await?;
    pipeline.index.speak_for_peers();
    let serving =
        |it: &Manifests| it.serving(options.classes(), options.is_default_ingress_class());
    let mut agent = Agent {
        pipeline,
        state_dir,
        manifests: serving(&manifests.borrow_and_update()),
        status: FileStatus::default(),
        is_record_unsaved: false,
        next_save: Some(Instant::now()),
        save_failure: None,
    };
    agent.load(record, HeldPorts::read(pin_dir)?);

    let (mut reply, mut has_loaded): (Option<Reply>, _) = (None, true);
    loop {
        agent.reconcile();
        // It reads every file's objects, so it comes after the plan is published.
        if mem::take(&mut has_loaded) {
            (agent.status).update_warnings(&agent.manifests, &agent.pipeline.index);
        }
        agent.pipeline.health.update(&agent.pipeline.index);
        if let Some(reply) = reply.take() {
            let warnings = agent.save_failure.iter().chain(&agent.status.warnings);
            reply.send(&agent.pipeline.index, warnings.cloned().collect(), |id| {
                (&[], agent.status.conditions(id))
            });
        }
        let retry = agent.next_save;
        tokio::select! {
            () = &mut stop => {
                if retry.is_some() {
                    agent.save_record();
                }
                return Ok(());
            }
            () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
            asked = agent.pipeline.next_report() => reply = asked,
            Ok(()) = manifests.changed() => {
                info!("reloading {}", path.display());
                let latest = serving(&manifests.borrow_and_update());
                agent.reload(latest);
                has_loaded = true;
            }
        }
    }
}

impl Agent {
    fn reload(&mut self, manifests: Manifests) {
        let earlier = mem::replace(&mut self.manifests, manifests);
        match self.manifests.update(&earlier, &mut self.pipeline.index) {
            Some(true) => self.note_record_change(),
            Some(false) => {}
            None => {
                let record = Record::of(self.pipeline.index.snapshot());
                self.load(record, HeldPorts::default());
            }
        }
    }

    fn load(&mut self, record: Record, held: HeldPorts) {
        let old = self.pipeline.index.snapshot();
        let mut new = old.emptied();
        self.manifests.fill(&mut new);
        let is_record_current = record.restore(&mut new);
        held.restore(&mut new);
        for (id, object) in &mut new.objects {
            if let Some(old) = old.objects.get(id) {
                object.generation = old.generation + i64::from(old.spec != object.spec);
            }
        }
        self.pipeline.index.replace_objects(new);
        if !is_record_current {
            self.note_record_change();
        }
    }

    fn reconcile(&mut self) {
        let mut plan = None;
        for _ in 0..MAX_ROUNDS {
            let index = &mut self.pipeline.index;
            let was_stale = index.is_stale();
            if was_stale {
                pipeline::compile(index, |new| plan = Some(new));
            }
            index.broker(Timestamp::now());
            if !was_stale && !index.is_stale() && index.binding_changes().is_empty() {
                break;
            }
            if index.keep_record() {
                self.note_record_change();
            }
        }
        // Save the record before the plan is published, so that a crash cannot give a live port to
        // another object.
        if self.next_save.is_some_and(|at| at <= Instant::now()) {
            self.save_record();
        }
        if plan.is_some() {
            self.pipeline.plans.send_replace(plan);
        }
        (self.pipeline).export_readiness(|id| (&[], self.status.conditions(id)));
        self.status.update_conditions(&mut self.pipeline.index);
    }

    fn note_record_change(&mut self) {
        (self.is_record_unsaved, self.next_save) = (true, Some(Instant::now()));
    }

    /// A failure holds back no plan, since the plan may revoke something.
    fn save_record(&mut self) {
        let record = Record::of(self.pipeline.index.snapshot());
        let failure = self.state_dir.save_record(&record).err();
        let failure = failure.map(|it| format!("{it:#}"));
        match &failure {
            same if *same == self.save_failure => {}
            Some(failure) => error!("{failure}"),
            None => info!("the record of ports is written again"),
        }
        self.is_record_unsaved &= failure.is_some();
        self.next_save = failure.as_ref().map(|_| Instant::now() + SAVE_RETRY);
        let problem = failure.clone().filter(|_| self.is_record_unsaved);
        self.pipeline.health.problem.send_replace(problem);
        self.save_failure = failure;
    }
}

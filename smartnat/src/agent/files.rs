//! The agent's loop when objects come from files.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Context;
use tracing::{error, info, warn};

use super::Options;
use super::health::Health;
use super::local::Local;
use super::socket::Reply;
use smartnat_api::kind::Id;
use smartnat_api::status::Condition;
use smartnat_config::files::{Manifests, watch};
use smartnat_config::state::{Record, StateDir};
use smartnat_core::compile::Snapshot;
use smartnat_core::status::index::Index;
use smartnat_k8s::status::{is_news, log_transition};

/// Each round of compiling and recording settles one step, such as a reservation, then the port of
/// the Tunnel that waits for it.
const MAX_ROUNDS: usize = 8;

/// Keeps what an API server would: generations, conditions, granted ports and reservations.
struct Agent {
    index: Index,
    local: Local,
    conditions: HashMap<Id, Condition>,
    warnings: Vec<String>,
    is_record_unsaved: bool,
}

pub async fn run(
    options: &Options,
    path: &Path,
    pin_dir: &Path,
    state_dir: &Path,
    mut stop: impl Future<Output = ()> + Unpin,
) -> anyhow::Result<()> {
    let mut manifests = watch::start(path)?;
    let state_dir = StateDir::open(state_dir)?;
    let record = state_dir.load_record()?;
    let health = Health::serve(options.listen).await?;
    let snapshot = Snapshot::new(options.settings());
    let mut index = Index::new(options.node_name()?, snapshot);
    let local = Local::start(options, pin_dir, state_dir, &health, &mut index).await?;
    let mut agent = Agent {
        index,
        local,
        conditions: HashMap::new(),
        warnings: Vec::new(),
        is_record_unsaved: true,
    };
    let first = manifests.borrow_and_update().clone();
    agent.load(&first, record);
    drop(first);

    let mut reply: Option<Reply> = None;
    loop {
        agent.sync();
        health.update(&agent.index);
        if let Some(reply) = reply.take() {
            reply.send(&agent.index, agent.warnings.clone(), |id| {
                (&[], agent.conditions.get(id))
            });
        }
        tokio::select! {
            () = &mut stop => return Ok(()),
            news = agent.local.next(&mut agent.index) => reply = news?,
            changed = manifests.changed() => {
                changed.ok().context("the thread that watches the files has stopped")?;
                info!("reloading {}", path.display());
                let latest = manifests.borrow_and_update().clone();
                agent.load(&latest, Record::of(agent.index.snapshot()));
            }
        }
    }
}

impl Agent {
    fn load(&mut self, manifests: &Manifests, record: Record) {
        let old = self.index.snapshot();
        let mut new = old.emptied();
        let mut findings = manifests.fill(&mut new);
        findings.extend(manifests.cluster_only());
        self.is_record_unsaved |= !record.restore(&mut new);
        for (id, object) in &mut new.objects {
            if let Some(old) = old.objects.get(id) {
                object.generation = old.generation + i64::from(old.spec != object.spec);
            }
        }
        self.index.replace_objects(new);

        let failures = manifests.failures.iter();
        let failures = failures.map(|it| format!("{it} (its last good content stays in use)"));
        // The findings of most objects are in their status.
        let objects = self.index.snapshot().objects.iter();
        let invalid = objects.filter(|(_, object)| object.spec.is_err());
        let invalid: HashSet<_> = invalid.map(|(id, _)| Some(id.to_string())).collect();
        let findings = findings.iter().filter(|it| !invalid.contains(&it.object));
        let warnings: Vec<_> = failures.chain(findings.map(ToString::to_string)).collect();
        for warning in warnings.iter().filter(|it| !self.warnings.contains(it)) {
            warn!("{warning}");
        }
        self.warnings = warnings;
    }

    fn sync(&mut self) {
        let mut plan = None;
        for _ in 0..MAX_ROUNDS {
            if !self.index.is_stale() {
                break;
            }
            self.index.compile(|new| plan = Some(new));
            self.is_record_unsaved |= self.index.keep_record();
        }
        // On disk before it is live, so that a crash cannot give a live port to another object.
        if self.is_record_unsaved {
            match self
                .local
                .state_dir
                .save_record(&Record::of(self.index.snapshot()))
            {
                Ok(()) => self.is_record_unsaved = false,
                Err(failure) => error!("{failure:#}; a restart may decide conflicts afresh"),
            }
        }
        if let Some(plan) = plan {
            self.local.apply(plan);
        }
        for id in self.index.take_changed() {
            self.update_condition(id);
        }
    }

    fn update_condition(&mut self, id: Id) {
        let old = self.conditions.remove(&id);
        let Some(mut description) = self.index.describe(&id, &[], old.as_ref()) else {
            return;
        };
        if description.is_pending {
            self.index.await_dataplane(id.clone());
        }
        if let Some(new) = description.status.conditions.pop() {
            let is_new =
                old.is_none_or(|old| (&old.reason, &old.message) != (&new.reason, &new.message));
            if is_new && is_news(&id, &new) {
                log_transition(&id, &new);
            }
            self.conditions.insert(id, new);
        }
    }
}

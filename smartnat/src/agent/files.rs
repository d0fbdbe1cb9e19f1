//! The agent's loop when objects come from files.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Context;
use tracing::{error, info, warn};

use super::Options;
use super::health::Health;
use super::local::Local;
use super::socket::Reply;
use crate::api::mapping;
use crate::api::meta::Key;
use crate::api::status::{Condition, GrantedPort};
use crate::compile::Snapshot;
use crate::source::files::{Manifests, watch};
use crate::state::StateDir;
use crate::status::log_transition;
use crate::status::view::View;

/// Keeps what an API server would: generations, conditions and the record of granted ports.
struct Agent {
    view: View,
    local: Local,
    conditions: HashMap<Key, Condition>,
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
    let grants = state_dir.load_grants()?;
    let health = Health::serve(options.listen).await?;
    let snapshot = Snapshot::new(options.backend_cidrs.clone());
    let mut view = View::new(options.node_name()?, snapshot);
    let local = Local::start(options, pin_dir, state_dir, health.address, &mut view).await?;
    let mut agent = Agent {
        view,
        local,
        conditions: HashMap::new(),
        warnings: Vec::new(),
        is_record_unsaved: true,
    };
    let first = manifests.borrow_and_update().clone();
    agent.load(&first, grants);
    drop(first);

    let mut reply: Option<Reply> = None;
    loop {
        agent.sync();
        health.update(&agent.view);
        if let Some(reply) = reply.take() {
            reply.send(&agent.view, agent.warnings.clone(), |key| {
                (&[], agent.conditions.get(key))
            });
        }
        tokio::select! {
            () = &mut stop => return Ok(()),
            news = agent.local.next(&mut agent.view) => reply = news?,
            changed = manifests.changed() => {
                changed.ok().context("the thread that watches the files has stopped")?;
                info!("reloading {}", path.display());
                let latest = manifests.borrow_and_update().clone();
                agent.load(&latest, HashMap::new());
            }
        }
    }
}

impl Agent {
    /// `saved` holds the grants of objects that this process has not seen yet.
    fn load(&mut self, manifests: &Manifests, mut saved: HashMap<Key, Vec<GrantedPort>>) {
        let old = self.view.snapshot();
        let mut new = old.emptied();
        let findings = manifests.fill(&mut new);
        for (key, mapping) in &mut new.mappings {
            if let Some(old) = old.mappings.get(key) {
                mapping.generation = old.generation + i64::from(old.spec != mapping.spec);
                mapping.recorded.clone_from(&old.recorded);
            } else {
                mapping.recorded = saved.remove(key).unwrap_or_default();
            }
        }
        self.is_record_unsaved |= old.mappings.keys().any(|it| !new.mappings.contains_key(it));
        self.view.replace_objects(new);

        let failures = manifests.failures.iter();
        let failures = failures.map(|it| format!("{it} (its last good content stays in use)"));
        // A Mapping's own findings are in its status.
        let findings = findings.iter().filter(|finding| {
            !(finding.object.as_ref()).is_some_and(|object| object.starts_with(mapping::KIND))
        });
        let warnings: Vec<_> = failures.chain(findings.map(ToString::to_string)).collect();
        for warning in warnings.iter().filter(|it| !self.warnings.contains(it)) {
            warn!("{warning}");
        }
        self.warnings = warnings;
    }

    fn sync(&mut self) {
        let mut plan = None;
        self.view.compile(|new| plan = Some(new));
        // On disk before it is live, so that a crash cannot give a live port to another object.
        self.is_record_unsaved |= self.view.record_grants();
        if self.is_record_unsaved {
            let mappings = self.view.snapshot().mappings.iter();
            let grants = mappings.map(|(key, mapping)| (key, &mapping.recorded[..]));
            match self.local.state_dir.save_grants(grants) {
                Ok(()) => self.is_record_unsaved = false,
                Err(failure) => error!("{failure:#}; a restart may decide conflicts afresh"),
            }
        }
        if let Some(plan) = plan {
            self.local.apply(plan);
        }
        for key in self.view.take_changed() {
            self.update_condition(key);
        }
    }

    fn update_condition(&mut self, key: Key) {
        let old = self.conditions.remove(&key);
        let Some(mut description) = self.view.describe(&key, &[], old.as_ref()) else {
            return;
        };
        if description.is_pending {
            self.view.await_dataplane(key.clone());
        }
        if let Some(new) = description.status.conditions.pop() {
            if old.is_none_or(|old| (&old.reason, &old.message) != (&new.reason, &new.message)) {
                log_transition(&key, &new);
            }
            self.conditions.insert(key, new);
        }
    }
}

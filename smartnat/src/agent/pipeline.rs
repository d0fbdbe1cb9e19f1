//! What files and a cluster have in common: the index, the channel of plans, and its consumers.
//!
//! A new consumer is a task that [`Pipeline::start`] spawns with `plans.subscribe()`, and with
//! `dataplane.state()` if it needs to know what is programmed. Both are watch channels, so a slow
//! consumer skips to the latest value and delays no other.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use smartnat_api::kind::Id;
use smartnat_api::status::{Condition, NodeStatus};
use smartnat_config::state::StateDir;
use smartnat_core::compile::Snapshot;
use smartnat_core::index::Index;
use smartnat_core::plan::Plan;
use smartnat_core::status::condition;
use smartnat_dataplane::Dataplane;
use smartnat_ha::Setup;
use tokio::sync::watch;
use tracing::{debug, info};

use super::edge::Edges;
use super::health::Health;
use super::local::Local;
use super::options::Options;
use super::socket::Reply;
use crate::supervisor::Supervisor;

pub struct Pipeline {
    pub index: Index,
    /// `None` until the first compilation.
    pub plans: watch::Sender<Option<Arc<Plan>>>,
    pub health: Health,
    /// `None` in a controller.
    pub local: Option<Local>,
}

impl Pipeline {
    /// `state_dir` is `None` for `--role controller`, which starts no dataplane.
    pub async fn start(
        supervisor: &Supervisor,
        options: &Options,
        pin_dir: &Path,
        state_dir: Option<&StateDir>,
    ) -> Result<Self> {
        let health = Health::serve(supervisor, options.listen).await?;
        let mut index = Index::new(options.node_name()?, Snapshot::new(options.settings()));
        let plans = watch::Sender::new(None);
        let mut local = None;
        if let Some(state_dir) = state_dir {
            let ha = Setup::new(&options.ha, options.node_name()?, options.config.is_none())?;
            let dataplane =
                Dataplane::follow(options.dataplane.clone(), pin_dir, plans.subscribe());
            let dataplane = dataplane.await?;
            supervisor.spawn("dataplane", dataplane.stopped());
            let (ha, thread) = ha.start((pin_dir, state_dir.path()), dataplane.clone());
            supervisor.spawn_thread("failover", || thread.run())?;
            let edge = (options.edge_user.as_deref(), options.config.is_some());
            let edges = Edges::serve(supervisor, edge, state_dir, &dataplane, &plans)?;
            let (folders, parts) = ((pin_dir, state_dir), (dataplane, ha, edges));
            let started = Local::start(supervisor, options, folders, parts, &health)?;
            index.set_probe_failures(started.probes.failures.borrow().clone());
            local.insert(started).refresh(&mut index);
        }
        Ok(Self {
            index,
            plans,
            health,
            local,
        })
    }

    /// Compiles what has changed, and publishes the plan if that differs.
    pub fn compile_and_publish(&mut self) {
        // The first turn may change who serves a binding.
        for _ in 0..2 {
            compile(&mut self.index, |plan| {
                drop(self.plans.send_replace(Some(plan)))
            });
            if self.local.is_some() {
                self.index.broker(Timestamp::now());
            }
        }
    }

    /// Answers the connectors, updates the metrics of each changed object, and logs a new number of
    /// failed backends. Call it before [`Index::take_changed`].
    /// `earlier` gives the nodes' entries and the conditions that an object had so far.
    pub fn export_readiness<'a>(
        &mut self,
        earlier: impl Fn(&Id) -> (&'a [NodeStatus], &'a [Condition]),
    ) {
        self.local
            .iter()
            .for_each(|it| it.answer_sessions(&mut self.index));
        for id in self.index.changed().clone() {
            let (entries, conditions) = earlier(&id);
            let Some(outline) = self.index.outline(&id, entries) else {
                self.health.objects.remove(&id);
                continue;
            };
            if outline.is_pending {
                self.index.await_dataplane(id.clone());
            }
            if let Some(check) = &outline.health_check
                && check.failed != self.health.objects.failed_backends(&id)
            {
                info!("{id}: {}", check.message);
            }
            let ready = condition::ready(conditions);
            let reason = outline.reason.or_else(|| Some(ready?.reason.clone()));
            self.health.objects.set(
                id,
                reason,
                outline.addresses_on_no_node,
                outline.health_check,
            );
        }
    }

    /// Tells the prober its targets, and brings the next report of the dataplane or the prober into
    /// the index. Returns the reply if a command is asking for the status. Safe to cancel.
    pub async fn next_report(&mut self) -> Option<Reply> {
        match &mut self.local {
            Some(local) => {
                if self.index.has_compiled() {
                    local.probes.set_targets(self.index.probe_targets());
                }
                local.next_report(&mut self.index).await
            }
            None => pending().await,
        }
    }
}

/// [`Index::compile`], with its duration in the debug log.
pub fn compile(index: &mut Index, publish: impl FnOnce(Arc<Plan>)) {
    let started = Instant::now();
    let objects = index.compile(publish);
    if objects > 0 {
        debug!(objects, took = ?started.elapsed(), "compiled");
    }
}

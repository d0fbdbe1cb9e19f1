//! What every kind of pod works with.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use kube::Client;
use serde_json::Value;
use smartnat_api::tailnet::status::NodeReport;
use smartnat_core::index::CounterMap;
use smartnat_core::plan::Plan;
use smartnat_core::report::{Fault, NodeState, Programmed};
use smartnat_dataplane::Dataplane;
use smartnat_k8s::client;
use smartnat_k8s::status::writer::Subject;
use tokio::sync::{Notify, watch};
use tracing::warn;

use super::local_api::Node;
use super::options::Options;
use super::probes::{Probes, Target};
use crate::agent::edge::Edges;
use crate::pod_view::PodView;
use crate::supervisor::Supervisor;

/// What differs between an egress, an ingress and a gateway.
pub trait Role {
    /// Why what it knows of its object may be out of date.
    fn error(&self) -> Option<String>;

    /// `None` until the watches and the maps have caught up.
    async fn reconcile(&mut self, pod: &mut Pod<'_>, node: &Node) -> Result<Option<Outcome>>;

    async fn read_counters(&mut self, pod: &Pod<'_>);

    fn edges(&self) -> Option<&Edges> {
        None
    }
}

pub struct Outcome {
    /// The object that gets the report, and whether it has one.
    pub object: Option<(Subject, bool)>,
    pub report: Value,
    pub view: PodView,
}

pub struct Pod<'a> {
    pub supervisor: &'a Supervisor,
    pub options: &'a Options,
    pub client: Client,
    pub dataplane: Dataplane,
    pub plans: watch::Sender<Option<Arc<Plan>>>,
    /// Starts another turn of the main loop.
    pub changed: Arc<Notify>,
    pub probes: Probes,
}

impl<'a> Pod<'a> {
    pub async fn start(
        supervisor: &'a Supervisor,
        options: &'a Options,
        pin_dir: &Path,
    ) -> Result<Self> {
        let plans = watch::Sender::new(None);
        let dataplane = Dataplane::follow(options.dataplane.clone(), pin_dir, plans.subscribe());
        let dataplane = dataplane.await?;
        supervisor.spawn("dataplane", dataplane.stopped());
        Ok(Self {
            supervisor,
            options,
            client: client::new(None).await?,
            dataplane,
            plans,
            changed: Arc::default(),
            probes: Probes::default(),
        })
    }

    /// Publishes the plan if it is new. Returns it once it is in the maps, and the dataplane's error.
    pub fn program(&self, plan: Plan) -> (Option<Programmed>, Option<String>) {
        if self.plans.borrow().as_deref() != Some(&plan) {
            self.plans.send_replace(Some(Arc::new(plan)));
        }
        let state = NodeState::clone(&self.dataplane.state().borrow());
        let is_latest = |it: &Programmed| Some(&it.plan) == self.plans.borrow().as_ref();
        (state.programmed.filter(is_latest), state.error)
    }

    /// Dials these from now on, unless probes are off.
    pub fn probe(&mut self, targets: impl Iterator<Item = Target>) {
        let interval = self.options.probe_interval;
        let targets: BTreeSet<_> = targets.filter(|_| !interval.is_zero()).collect();
        (self.probes).set_targets(self.supervisor, targets, interval, &self.changed);
    }

    pub fn report(&self, node: &Node, error: Option<String>) -> NodeReport {
        NodeReport {
            name: self.options.pod_name.clone(),
            state: node.state.clone(),
            health: node.health.clone(),
            error: error.unwrap_or_default(),
            node_id: node.id.clone(),
            tailnet_ips: node.addresses.clone(),
        }
    }

    /// Empty if they cannot be read.
    pub async fn counters(&self) -> CounterMap {
        let counters = self.dataplane.counters().await;
        (counters.inspect_err(|error| warn!("cannot read the counters: {error:#}")))
            .unwrap_or_default()
    }
}

pub fn message(fault: &Fault) -> String {
    let (Fault::CapacityExceeded(why) | Fault::NoRoute(why) | Fault::Unservable(why)) = fault;
    why.clone()
}

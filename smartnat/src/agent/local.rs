//! This node's dataplane, as the agent's loop deals with it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{mpsc, watch};
use tracing::warn;

use super::Options;
use super::health::Health;
use super::socket::{self, Query, Reply};
use crate::metrics::NodeMetrics;
use smartnat_config::state::StateDir;
use smartnat_core::node::{Node, PortRange};
use smartnat_core::plan::{Plan, Protocol};
use smartnat_core::report::NodeState;
use smartnat_core::status::index::{CounterMap, Index};
use smartnat_dataplane::Dataplane;
use smartnat_dataplane::inspect::Maps;

pub struct Local {
    pub state_dir: StateDir,
    dataplane: Dataplane,
    state: watch::Receiver<Arc<NodeState>>,
    protected_ports: Vec<PortRange>,
    node: watch::Sender<Node>,
    counters: Option<mpsc::Receiver<CounterMap>>,
    queries: mpsc::Receiver<Query>,
}

impl Local {
    pub async fn start(
        options: &Options,
        pin_dir: &Path,
        state_dir: StateDir,
        health: &Health,
        index: &mut Index,
    ) -> anyhow::Result<Self> {
        let dataplane = Dataplane::start(options.dataplane.clone(), pin_dir).await?;
        let queries = socket::serve(&state_dir, dataplane.clone())?;
        let metrics = NodeMetrics::new(Maps::open(pin_dir)?, &dataplane)?;
        health.report(metrics.clone());
        (std::thread::Builder::new().name("ports".into())).spawn(move || metrics.follow_ports())?;
        let listening = health.address;
        let mut protected_ports = options.protected_ports.clone();
        if !listening.ip().is_loopback() {
            protected_ports.push(PortRange {
                ports: listening.port()..=listening.port(),
                protocol: Some(Protocol::Tcp),
            });
        }
        let state = dataplane.state();
        let node = watch::Sender::new(describe(&state.borrow(), &protected_ports));
        let mut local = Self {
            state_dir,
            dataplane,
            state,
            protected_ports,
            node,
            counters: None,
            queries,
        };
        local.refresh(index);
        Ok(local)
    }

    pub fn apply(&self, plan: Arc<Plan>) {
        self.dataplane.apply(plan);
    }

    pub fn node(&self) -> watch::Receiver<Node> {
        self.node.subscribe()
    }

    /// Reads the counters regularly, away from the loop, since a large table takes a while.
    pub fn poll_counters(&mut self, interval: Duration) {
        let (sender, receiver) = mpsc::channel(1);
        self.counters = Some(receiver);
        let dataplane = self.dataplane.clone();
        tokio::spawn(async move {
            while !sender.is_closed() {
                match dataplane.counters().await {
                    Ok(counters) => drop(sender.send(counters).await),
                    Err(error) => warn!("cannot read the counters: {error:#}"),
                }
                tokio::time::sleep(interval).await;
            }
        });
    }

    /// Brings the next piece of news into `index`, and returns the reply if someone asked for
    /// the status. Safe to cancel.
    pub async fn next(&mut self, index: &mut Index) -> anyhow::Result<Option<Reply>> {
        let counters = async { self.counters.as_mut()?.recv().await };
        tokio::select! {
            changed = self.state.changed() => {
                changed.ok().context("the dataplane has stopped")?;
                self.refresh(index);
            }
            Some(counters) = counters => index.set_counters(counters),
            Some(query) = self.queries.recv() => {
                index.set_counters(query.counters);
                return Ok(Some(query.reply));
            }
        }
        Ok(None)
    }

    fn refresh(&mut self, index: &mut Index) {
        let state = NodeState::clone(&self.state.borrow_and_update());
        let node = describe(&state, &self.protected_ports);
        if *self.node.borrow() != node {
            self.node.send_replace(node.clone());
        }
        index.set_local(state, node);
    }
}

fn describe(state: &NodeState, protected_ports: &[PortRange]) -> Node {
    let primary = state.addresses.iter().filter(|(_, local)| local.primary);
    Node {
        addresses: state.addresses.keys().copied().collect(),
        primary_addresses: primary.map(|(address, _)| *address).collect(),
        protected_ports: protected_ports.to_vec(),
        ephemeral_ports: state.ephemeral_ports.clone(),
    }
}

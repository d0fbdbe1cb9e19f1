//! Brings the state and the counters of this node's dataplane and edge, the results of its probes
//! and its view of the election into the index.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use smartnat_api::selector::Labels;
use smartnat_config::state::StateDir;
use smartnat_core::edge::EdgeState;
use smartnat_core::index::Index;
use smartnat_core::node::{Node, PortRange};
use smartnat_core::ownership::Ownership;
use smartnat_core::plan::Protocol;
use smartnat_core::report::NodeState;
use smartnat_dataplane::Dataplane;
use smartnat_dataplane::inspect::Maps;
use smartnat_ha::Ha;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tracing::warn;

use super::edge::{Edges, Sessions};
use super::health::Health;
use super::options::Options;
use super::probes::Probes;
use super::socket::{self, Counters, Query, Reply};
use crate::metrics::NodeMetrics;
use crate::supervisor::Supervisor;

/// How often the bindings of transient sites are renewed, or removed.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

pub struct Local {
    pub ha: Ha,
    pub probes: Probes,
    dataplane: Dataplane,
    state: watch::Receiver<Arc<NodeState>>,
    edges: Edges,
    edge: watch::Receiver<Option<Arc<EdgeState>>>,
    sessions: watch::Receiver<Sessions>,
    expiry: Interval,
    protected_ports: Vec<PortRange>,
    labels: Labels,
    ownership: watch::Receiver<Arc<Ownership>>,
    /// False until a cluster has listed its Nodes, so that peers are not sent to a wrong address first.
    knows_node: bool,
    node: watch::Sender<Node>,
    counters: (mpsc::Sender<Counters>, mpsc::Receiver<Counters>),
    queries: mpsc::Receiver<Query>,
}

impl Local {
    /// Also starts the status socket, the probes and the node's metrics.
    pub fn start(
        supervisor: &Supervisor,
        options: &Options,
        (pin_dir, state_dir): (&Path, &StateDir),
        (dataplane, ha, edges): (Dataplane, Ha, Edges),
        health: &Health,
    ) -> anyhow::Result<Self> {
        let queries = socket::serve(
            supervisor,
            state_dir,
            (dataplane.clone(), ha.clone(), edges.clone()),
            (health.objects.clone(), options.config.is_some()),
        )?;
        let metrics = NodeMetrics::new(
            Maps::open(pin_dir)?,
            &dataplane,
            Some(ha.clone()),
            Some(edges.gauge()),
        )?;
        health.set_metrics(metrics.clone());
        let (snat_ports, results) = (&options.dataplane.snat_ports, metrics.probes.clone());
        let probes = Probes::start(supervisor, state_dir.path(), snat_ports, results)?;
        supervisor.spawn_thread::<()>("ports", move || metrics.follow_ports())?;
        let listening = health.address;
        let mut protected_ports = options.protected_ports.clone();
        if !listening.ip().is_loopback() {
            protected_ports.push(PortRange {
                ports: listening.port()..=listening.port(),
                protocol: Some(Protocol::Tcp),
            });
        }
        let returns = &options.dataplane.returns;
        if returns.return_key_file.is_some() {
            protected_ports.push(PortRange {
                ports: returns.return_port..=returns.return_port,
                protocol: Some(Protocol::Udp),
            });
        }
        let state = dataplane.state();
        let labels = options.node_labels();
        let mut ownership = ha.ownership();
        ownership.mark_changed();
        let node = watch::Sender::new(describe(&state.borrow(), &protected_ports, &labels));
        let mut expiry = interval_at(Instant::now() + EXPIRY_INTERVAL, EXPIRY_INTERVAL);
        expiry.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            ownership,
            knows_node: options.config.is_some(),
            ha,
            probes,
            dataplane,
            state,
            edge: edges.state(),
            sessions: edges.tunnel.sessions.subscribe(),
            expiry,
            edges,
            protected_ports,
            labels,
            node,
            counters: mpsc::channel(1),
            queries,
        })
    }

    pub fn node(&self) -> watch::Receiver<Node> {
        self.node.subscribe()
    }

    /// A task that reads the counters periodically. A large table would hold up the main loop.
    pub fn poll_counters(&self, interval: Duration) -> impl Future<Output = ()> + use<> {
        let (dataplane, sender) = (self.dataplane.clone(), self.counters.0.clone());
        let edges = self.edges.clone();
        async move {
            loop {
                match Counters::read(&dataplane, &edges).await {
                    Ok(counters) => drop(sender.send(counters).await),
                    Err(error) => warn!("cannot read the counters: {error:#}"),
                }
                tokio::time::sleep(interval).await;
            }
        }
    }

    /// Safe to cancel. A closed channel is ignored, since the supervisor reports why it closed.
    pub async fn next_report(&mut self, index: &mut Index) -> Option<Reply> {
        tokio::select! {
            Ok(()) = self.state.changed() => self.refresh(index),
            Ok(()) = self.ownership.changed() => {
                index.set_ownership(self.ownership.borrow_and_update().clone());
                self.update_peer_address(index);
            }
            Ok(()) = self.probes.failures.changed() => {
                index.set_probe_failures(self.probes.failures.borrow_and_update().clone());
            }
            Ok(()) = self.edge.changed() => index.set_edge(self.edge.borrow_and_update().clone()),
            Ok(()) = self.sessions.changed() => index.set_sessions(&self.sessions.borrow_and_update()),
            _ = self.expiry.tick() => index.expire_bindings(Timestamp::now()),
            Some(counters) = self.counters.1.recv() => counters.apply(index),
            Some(query) = self.queries.recv() => {
                query.counters.apply(index);
                return Some(query.reply);
            }
        }
        None
    }

    /// Call before [`Index::take_changed`].
    pub fn answer_sessions(&self, index: &mut Index) {
        if !index.is_stale() && index.has_new_answers() {
            let (answers, latest) = (&self.edges.tunnel.answers, index.answers());
            if **answers.borrow() != latest {
                answers.send_replace(Arc::new(latest));
            }
        }
    }

    pub fn refresh(&mut self, index: &mut Index) {
        let state = NodeState::clone(&self.state.borrow_and_update());
        let mut node = describe(&state, &self.protected_ports, &self.labels);
        node.peer_address = self.peer_address(&node, index);
        if *self.node.borrow() != node {
            self.node.send_replace(node.clone());
        }
        index.set_local(state, node);
    }

    /// Call on each change once a cluster has listed its Nodes. `has_leases` says the same of those.
    pub fn follow_cluster(&mut self, index: &mut Index, has_leases: bool) {
        self.knows_node = true;
        self.update_peer_address(index);
        if has_leases {
            let others = index.snapshot().nodes.iter();
            let others = others.filter(|(name, _)| !index.is_local(name));
            (self.ha).set_cluster_peers(others.filter_map(|(_, it)| it.peer_address).collect());
        }
    }

    fn update_peer_address(&mut self, index: &mut Index) {
        let node = self.node.borrow().clone();
        if self.peer_address(&node, index) != node.peer_address {
            self.refresh(index);
        }
    }

    fn peer_address(&self, node: &Node, index: &Index) -> Option<SocketAddr> {
        let listen = self.ownership.borrow().listen;
        let listen = listen.filter(|it| self.knows_node || !it.ip().is_unspecified())?;
        let own = index.snapshot().cluster_nodes.get(&index.node_name);
        node.reachable_at(listen, own.map_or(&[], |it| &it.internal))
    }
}

fn describe(state: &NodeState, protected_ports: &[PortRange], labels: &Labels) -> Node {
    let primary = state.addresses.iter().filter(|(_, local)| local.primary);
    Node {
        addresses: state.addresses.keys().copied().collect(),
        primary_addresses: primary.map(|(address, _)| *address).collect(),
        protected_ports: protected_ports.to_vec(),
        ephemeral_ports: state.ephemeral_ports.clone(),
        can_announce: true,
        peer_address: None,
        labels: labels.clone(),
    }
}

//! What a cluster, files and a URL have in common: the index, the edge, and the links to the gateway.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use prometheus::Registry;
use smartnat_config::state::StateDir;
use smartnat_core::compile::Snapshot;
use smartnat_core::index::Index;
use smartnat_core::node::Node;
use smartnat_tunnel::connector::{Metrics, Settings};
use smartnat_tunnel::digest;
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior, interval};
use tracing::info;

use super::commands::{self, Query};
use super::keys::OwnKey;
use super::links::Links;
use super::options::Options;
use super::proxy::Proxy;
use crate::agent::socket::{ConnectorState, Reply, Tunnel};
use crate::edge::health::Health;
use crate::edge::secrets::{self, Source, Store};
use crate::supervisor::Supervisor;

const NOT_READY: &str = "the connector has no working session with its gateway yet; see the log\n";
/// Each round settles one step, such as a reservation, then the host that waits for it.
const MAX_ROUNDS: usize = 8;

pub struct Start<'a> {
    pub supervisor: &'a Supervisor,
    pub options: &'a Options,
    pub state_dir: &'a Path,
    pub key: OwnKey,
}

pub struct Connector<'a> {
    pub index: Index,
    pub links: Links,
    supervisor: &'a Supervisor,
    proxy: Proxy,
    health: Option<Health>,
    metrics: Metrics,
    /// For the keys of Tunnels. It starts with the first of them.
    key_source: Option<(Source, Store)>,
    queries: mpsc::Receiver<Query>,
    ticks: Interval,
    drain_timeout: Duration,
    drain_began: Option<Instant>,
    _state_dir: Option<StateDir>,
}

impl Start<'_> {
    pub fn name(&self) -> Result<String> {
        crate::agent::node_name(self.options.node_name.as_deref())
    }

    /// `--site`, or else one that is derived from `parts`, which the gateway does not learn.
    pub fn site(&self, parts: &[&str]) -> String {
        (self.options.site.clone()).unwrap_or_else(|| digest(&parts.join("\n"))[..16].into())
    }

    /// What tells this host from others.
    pub fn host_id(&self) -> Result<String> {
        let machine = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
        Ok(machine + &crate::agent::node_name(None)?)
    }
}

impl<'a> Connector<'a> {
    pub fn start(start: Start<'a>, site: &str, source: Source) -> Result<Self> {
        let name = start.name()?;
        let Start {
            supervisor,
            options,
            state_dir,
            key,
        } = start;
        let proxy = Proxy::start(supervisor, options, state_dir, &source)?;
        let registry = Registry::new();
        registry.register(proxy.edge.collector())?;
        let metrics = Metrics::new(&registry)?;
        let health = options
            .listen
            .map(|it| Health::serve(supervisor, (it, None), registry, NOT_READY));
        let mut carriers = options.carriers.clone();
        carriers.dedup();
        let settings = Settings {
            edge: proxy.edge.clone(),
            site: site.into(),
            name: name.as_str().into(),
            is_transient: options.url.is_some(),
            carriers,
            metrics: Some(metrics.clone()),
            instance: fastrand::u64(..),
        };
        let ((own_key, follow), (secrets, store)) = (key.follow(), secrets::lookup());
        supervisor.spawn("API key", follow);
        let (sender, queries) = mpsc::channel(4);
        let state_dir = Some(state_dir).filter(|_| options.url.is_none());
        let mut index = Index::new(name.clone(), Snapshot::new(options.settings()));
        index.set_node(&name, Some(Node::without_addresses()));
        let mut ticks = interval(options.status_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        if options.url.is_none() {
            info!(name, site, "starting");
        }
        Ok(Self {
            index,
            links: Links::new(settings, options.drain_timeout, own_key, secrets),
            supervisor,
            health: health.transpose()?,
            metrics,
            key_source: Some((source, store)),
            queries,
            ticks,
            drain_timeout: options.drain_timeout,
            drain_began: None,
            _state_dir: state_dir
                .and_then(|it| commands::serve(supervisor, it, proxy.edge.clone(), sender)),
            proxy,
        })
    }

    /// Call it only once all objects are in the index, since the gateway releases what is not wished for.
    /// With `keeps_reservations`, the index is the only store of DomainReservations.
    pub fn reconcile(&mut self, keeps_reservations: bool) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let mut plan = None;
            self.index.compile(|it| plan = Some(it));
            plan.iter().for_each(|it| self.proxy.load(&it.edge));
            if keeps_reservations {
                self.index.keep_domain_reservations();
            }
            // The gateway may send a client as soon as it has a wish.
            self.links
                .reconcile(&mut self.index, self.proxy.is_current());
            if !self.index.is_stale() {
                break;
            }
        }
        if let Some((source, store)) = self.key_source.take_if(|_| self.links.secrets.is_in_use()) {
            source.start(self.supervisor, store)?;
        }
        self.metrics
            .refused_bindings
            .set(self.links.refused() as i64);
        if let Some(health) = &self.health {
            health.set(self.links.is_ready());
        }
        Ok(())
    }

    /// Brings the next news into the index. Returns the reply if a command is asking for the status.
    /// Safe to cancel.
    pub async fn next_event(&mut self) -> Option<Reply> {
        tokio::select! {
            () = self.links.changed() => {}
            Some(state) = self.proxy.next_state() => self.index.set_edge(Some(Arc::new(state))),
            _ = self.ticks.tick() => self.index.set_edge_counters(self.proxy.edge.counters()),
            Some(query) = self.queries.recv() => match query {
                Query::Status(mut reply) => {
                    self.index.set_edge_counters(self.proxy.edge.counters());
                    reply.sessions = self.links.sessions();
                    return Some(reply);
                }
                Query::Sessions(reply) => drop(reply.send(Tunnel {
                    sessions: self.links.sessions(),
                    connector: ConnectorState::of(&self.index),
                })),
                Query::Host(protocol, port, reply) => {
                    drop(reply.send(self.index.host_of_port(protocol, port)));
                }
                Query::Explain(own, client, reply) => {
                    let sessions = self.links.sessions();
                    drop(reply.send(commands::explain(*own, client, &self.index, &sessions)));
                }
            },
        }
        None
    }

    /// Keep calling [`Self::reconcile`] until the links have stopped, so that an edit still revokes.
    pub fn begin_drain(&mut self, leaves: bool) {
        info!("stopping once the open connections have ended");
        self.drain_began = Some(Instant::now());
        self.links.stop(leaves);
    }

    /// If the links have drained, a slow upstream has the rest of the timeout to read what has arrived.
    pub async fn stop(self, cut_short: impl Future<Output = ()>) {
        let began = self.drain_began.filter(|_| self.links.has_stopped());
        let rest = began.map(|it| self.drain_timeout.saturating_sub(it.elapsed()));
        drop(self.links);
        self.proxy.stop(rest.unwrap_or_default(), cut_short).await;
    }
}

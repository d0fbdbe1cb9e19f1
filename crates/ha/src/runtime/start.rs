//! Builds the runtime from what the last agent left, and runs it beside the tasks that it drives.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use prometheus::Registry;
use smartnat_common::floating::Floating;
use smartnat_core::ownership::Ownership;
use smartnat_dataplane::Dataplane;
use smartnat_dataplane::floating::Reflectors;
use tokio::sync::{mpsc, watch};

use super::{Inputs, Outputs, Progress, Runtime};
use crate::announcer::Announcer;
use crate::describe::Journal;
use crate::election::targets::{Link, Targets};
use crate::election::{Election, targets_of};
use crate::liveness::Timers;
use crate::options::Options;
use crate::peers::{Context, Event, Peers};
use crate::replication::Replication;
use crate::report::{Greeting, Topic};
use crate::routers::{Routers, restart_seconds};
use crate::saved::Saved;
use crate::{bgp, hook};
use smartnat_dataplane::Key;

pub struct Parts {
    pub options: Options,
    pub key: Option<Key>,
    pub name: String,
    pub is_cluster: bool,
    pub pin_dir: PathBuf,
    pub saved: Saved,
    pub dataplane: Dataplane,
    pub metrics: Registry,
    /// `None` until the cluster's Leases are listed.
    pub cluster_peers: watch::Receiver<Option<BTreeSet<SocketAddr>>>,
    pub is_drained: watch::Receiver<bool>,
    pub ownership: watch::Sender<Arc<Ownership>>,
}

/// Returns only a failure.
pub async fn serve(parts: Parts, announcer: Announcer) -> Result<()> {
    let (options, metrics) = (&parts.options, &parts.metrics);
    let (sessions, outcomes) = (watch::Sender::default(), watch::Sender::default());
    let absence = announcer.absence()?;
    let mut routers = Routers::new(sessions.subscribe(), options.takeover_after, absence);
    let (election, targets) = parts.adopt(&announcer, &mut routers);
    let held = targets.keys().copied().filter(|it| election.holds(*it));
    let replication = Replication::new(&parts.pin_dir, metrics)?;
    let (report, (sender, events)) = (watch::Sender::default(), mpsc::unbounded_channel());
    let mut peers = parts.peers(report.subscribe(), replication.clone(), sender)?;
    let saved = parts.saved.peers();
    if let (Some(peers), Some(saved)) = (&mut peers, &saved) {
        peers.recall(saved)?;
    }

    let speaker = bgp::run(
        parts.pin_dir.clone(),
        (
            options.bgp_secrets_dir.clone(),
            restart_seconds(options.takeover_after),
        ),
        metrics.clone(),
        routers.desired.subscribe(),
        sessions.clone(),
    );
    let calls = watch::Sender::default();
    let hook = options.address_hook.clone();
    let hooks = hook::run(hook, metrics.clone(), calls.subscribe(), outcomes.clone());
    let saver = parts.saved.clone().follow(parts.ownership.subscribe());
    let runtime = Runtime {
        name: parts.name.clone(),
        listen: options.peer_listen,
        timers: parts.timers(),
        dataplane: parts.dataplane.clone(),
        journal: Journal::new(metrics, held.collect())?,
        election,
        announcer,
        peers,
        replication: replication.clone(),
        routers,
        targets,
        inputs: Inputs {
            state: parts.dataplane.state(),
            given_peers: options.peers().collect(),
            cached_peers: match parts.is_cluster {
                true => saved.map(|it| it.into_keys().collect()),
                false => Some(BTreeSet::new()),
            },
            cluster_peers: parts.cluster_peers.clone(),
            is_drained: parts.is_drained.clone(),
            events,
            hooks: outcomes.subscribe(),
        },
        outputs: Outputs {
            report,
            calls,
            ownership: parts.ownership.clone(),
        },
        progress: Progress::default(),
    };
    tokio::select! {
        biased;
        ended = runtime.run() => ended,
        error = replication.run() => Err(error.context("replication has failed")),
        error = speaker => Err(error.context("BGP has failed")),
        () = hooks => Ok(()),
        ended = saver => ended,
    }
}

impl Parts {
    fn timers(&self) -> Timers {
        Timers {
            heartbeat: self.options.heartbeat_interval,
            takeover_after: self.options.takeover_after,
        }
    }

    fn adopt(&self, announcer: &Announcer, routers: &mut Routers) -> (Election, Targets) {
        let mut entries = announcer.entries().clone();
        let targets = targets_of(&entries, routers.inherited_link());
        for (address, entry) in &mut entries {
            // The routers have dropped its route, and the flows that it would draw are missing.
            if targets.get(address).is_some_and(|it| it.link == Link::Down) {
                entry.flags &= !Floating::ANNOUNCED;
            }
        }
        let mut election = Election::new(self.name.clone(), self.timers(), Instant::now());
        election.adopt(&entries);
        routers.has_forwarded =
            (targets.iter()).any(|(address, it)| it.goes_by_bgp() && election.holds(*address));
        (election, targets)
    }

    /// `None` without a key.
    fn peers(
        &self,
        report: watch::Receiver<Arc<[u8]>>,
        replication: Replication,
        events: mpsc::UnboundedSender<Event>,
    ) -> Result<Option<Peers>> {
        let (listen, timers) = (self.options.peer_listen, self.timers());
        let mut reflectors = Reflectors::open(&self.pin_dir)?;
        let Some(key) = self.key.clone() else {
            reflectors.set_peers(listen.port(), &BTreeSet::new())?;
            return Ok(None);
        };
        let greeting = Greeting {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            instance: getrandom::u64()?,
            port: listen.port(),
            heartbeat_millis: timers.heartbeat.as_millis().try_into()?,
            topic: Topic::Unknown,
        };
        let context = Context {
            key,
            listen,
            timers,
            greeting,
            report,
            replication,
            events,
        };
        Peers::new(context, reflectors, &self.metrics).map(Some)
    }
}

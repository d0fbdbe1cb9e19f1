//! The event loop of the failover thread. It feeds the election, and acts on what that decides.

mod start;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::LocalBoxFuture;
use smartnat_core::ownership::{Drain, Ownership};
use smartnat_core::plan::Plan;
use smartnat_core::report::{NodeState, Programmed};
use smartnat_dataplane::Dataplane;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};
use tracing::error;

pub use self::start::{Parts, serve};
use crate::announcer::{Announcer, LEASE};
use crate::describe::Journal;
use crate::election::targets::{self, Targets};
use crate::election::{Election, HookOutcomes, targets_of};
use crate::hook::Call;
use crate::liveness::Timers;
use crate::peers::{Event, Peers};
use crate::replication::Replication;
use crate::report::Report;
use crate::routers::Routers;

const MAINTENANCE: Duration = Duration::from_millis(500);

struct Runtime {
    name: String,
    listen: SocketAddr,
    timers: Timers,
    dataplane: Dataplane,
    election: Election,
    announcer: Announcer,
    /// `None` without a key.
    peers: Option<Peers>,
    replication: Replication,
    routers: Routers,
    journal: Journal,
    targets: Targets,
    inputs: Inputs,
    outputs: Outputs,
    progress: Progress,
}

struct Inputs {
    state: watch::Receiver<Arc<NodeState>>,
    /// `--peers`.
    given_peers: BTreeSet<SocketAddr>,
    /// What stands in for the cluster's peers until it lists them. `None` if nothing does.
    cached_peers: Option<BTreeSet<SocketAddr>>,
    cluster_peers: watch::Receiver<Option<BTreeSet<SocketAddr>>>,
    is_drained: watch::Receiver<bool>,
    events: mpsc::UnboundedReceiver<Event>,
    hooks: watch::Receiver<HookOutcomes>,
}

struct Outputs {
    report: watch::Sender<Arc<[u8]>>,
    calls: watch::Sender<BTreeMap<IpAddr, Call>>,
    ownership: watch::Sender<Arc<Ownership>>,
}

#[derive(Default)]
struct Progress {
    /// The one that is in the maps.
    plan: Option<Arc<Plan>>,
    /// That plan's [`Programmed::missing_pods`].
    missing_pods: Option<BTreeMap<IpAddr, u16>>,
    knows_peers: bool,
    report: Report,
    drain: Option<Drain>,
    /// The flush that a drain waits for.
    flush: Option<LocalBoxFuture<'static, ()>>,
    failure: Option<String>,
}

impl Runtime {
    async fn run(mut self) -> Result<()> {
        let (mut ticks, mut maintenance) = (interval(self.timers.tick()), interval(MAINTENANCE));
        // A burst of ticks after a stall would leave no time for answers to the probes.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        maintenance.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.follow_state();
        self.follow_list()?;
        self.maintain()?;
        // No peer is served before this node has a report.
        self.step()?;
        let mut last_turn = Instant::now();
        loop {
            let Self {
                inputs,
                progress,
                routers,
                ..
            } = &mut self;
            let flush = async {
                match &mut progress.flush {
                    Some(flush) => flush.await,
                    None => pending().await,
                }
            };
            let wake = tokio::select! {
                biased;
                _ = ticks.tick() => Wake::Tick,
                _ = maintenance.tick() => Wake::Maintenance,
                Some(event) = inputs.events.recv() => Wake::Peer(event),
                Ok(()) = inputs.state.changed() => Wake::State,
                Ok(()) = routers.sessions.changed() => Wake::State,
                Ok(()) = inputs.cluster_peers.changed() => Wake::List,
                Ok(()) = inputs.is_drained.changed() => Wake::Other,
                Ok(()) = inputs.hooks.changed() => Wake::Other,
                () = flush => Wake::Flushed,
            };
            let now = Instant::now();
            if now - std::mem::replace(&mut last_turn, now) >= LEASE {
                // Peers may have taken over, and the programs may have yielded to them.
                self.election.unsettle(now);
                self.announcer.read_rivals(&mut self.election, true, now)?;
            }
            if self.handle(wake, now)? {
                let outcome = self.step().err().map(|it| format!("{it:#}"));
                if let Some(failure) = outcome
                    .as_ref()
                    .filter(|_| outcome != self.progress.failure)
                {
                    error!("{failure}");
                }
                self.progress.failure = outcome;
            }
        }
    }

    /// Returns whether the election needs a step.
    fn handle(&mut self, wake: Wake, now: Instant) -> Result<bool> {
        match wake {
            Wake::Tick => {
                let has_changed = self.peers.as_mut().is_some_and(Peers::tick);
                return Ok(has_changed || self.election.is_busy(now));
            }
            Wake::Peer(event) => {
                let Some(peers) = &mut self.peers else {
                    return Ok(false);
                };
                let mut is_news = peers.handle(event, now)?;
                while let Ok(event) = self.inputs.events.try_recv() {
                    is_news |= peers.handle(event, now)?;
                }
                return Ok(is_news);
            }
            Wake::Maintenance => self.maintain()?,
            Wake::State => self.follow_state(),
            Wake::List => self.follow_list()?,
            Wake::Flushed => self.progress.flush = None,
            Wake::Other => {}
        }
        Ok(true)
    }

    fn maintain(&mut self) -> Result<()> {
        let now = Instant::now();
        if let Some(peers) = &mut self.peers {
            peers.maintain(now)?;
        }
        if self.routers.review(now) {
            self.follow_state();
        }
        self.announcer.read_rivals(&mut self.election, true, now)
    }

    fn follow_list(&mut self) -> Result<()> {
        let listed = self.inputs.cluster_peers.borrow_and_update().clone();
        let listed = listed.or(self.inputs.cached_peers.clone());
        self.progress.knows_peers = listed.is_some();
        if let Some(peers) = &mut self.peers {
            peers.set_listed(&listed.unwrap_or_default() | &self.inputs.given_peers)?;
        }
        Ok(())
    }

    fn follow_state(&mut self) {
        self.routers.review(Instant::now());
        let state = self.inputs.state.borrow_and_update().clone();
        let Some(Programmed {
            plan, missing_pods, ..
        }) = &state.programmed
        else {
            self.targets = targets_of(self.announcer.entries(), self.routers.inherited_link());
            return;
        };
        let link = |pool: &_| self.routers.link(&plan.floating, pool);
        self.targets = targets::from_plan(&plan.floating, &state.placements, link);
        self.progress.plan = Some(plan.clone());
        self.progress.missing_pods = Some(missing_pods.clone());
        // A changed route can admit a replica too, so this does not wait for another plan.
        self.replication.policy_changed(Some(plan));
    }
}

enum Wake {
    Tick,
    Maintenance,
    Peer(Event),
    State,
    List,
    Flushed,
    Other,
}

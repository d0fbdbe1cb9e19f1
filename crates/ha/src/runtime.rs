//! The event loop of the failover thread. It feeds the election, and acts on what that decides.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use smartnat_common::floating::{Failover, Floating as Entry};
use smartnat_core::floating::{Floating, Method};
use smartnat_core::ownership::{Drain, Ownership};
use smartnat_core::plan::Plan;
use smartnat_core::report::NodeState;
use smartnat_dataplane::Dataplane;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tracing::error;

use crate::announcer::{Announcer, LEASE};
use crate::describe::{self, HookOutcomes, Journal};
use crate::election::wanted::{self, Wanted};
use crate::election::{Election, Input};
use crate::hook::Call;
use crate::liveness::Timers;
use crate::peers::{Event, Peers};
use crate::replication::Replication;
use crate::report::Report;
use crate::routers::Routers;

const MAINTENANCE: Duration = Duration::from_millis(500);
/// A drain goes ahead after this, although a peer has not confirmed that it has all flows.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Runtime {
    pub name: String,
    pub listen: SocketAddr,
    pub timers: Timers,
    pub dataplane: Dataplane,
    pub election: Election,
    pub announcer: Announcer,
    /// `None` without a key.
    pub peers: Option<Peers>,
    pub replication: Replication,
    pub routers: Routers,
    pub journal: Journal,
    pub wanted: Wanted,
    pub inputs: Inputs,
    pub outputs: Outputs,
    pub progress: Progress,
}

pub struct Inputs {
    pub state: watch::Receiver<Arc<NodeState>>,
    /// `None` until a cluster has listed them.
    pub listed: watch::Receiver<Option<BTreeSet<SocketAddr>>>,
    pub is_drained: watch::Receiver<bool>,
    pub events: mpsc::UnboundedReceiver<Event>,
    pub hooks: watch::Receiver<HookOutcomes>,
}

pub struct Outputs {
    pub report: watch::Sender<Arc<[u8]>>,
    pub calls: watch::Sender<BTreeMap<IpAddr, Call>>,
    pub ownership: watch::Sender<Arc<Ownership>>,
}

#[derive(Default)]
pub struct Progress {
    /// The one that is in the maps.
    plan: Option<Arc<Plan>>,
    report: Report,
    drain: Option<Drain>,
    /// The flush that a drain waits for.
    flush: Option<LocalBoxFuture<'static, ()>>,
    failure: Option<String>,
}

impl Runtime {
    pub async fn run(mut self) -> Result<()> {
        let (mut ticks, mut chores) = (interval(self.timers.tick()), interval(MAINTENANCE));
        // A burst of ticks after a stall would leave no time for answers to the probes.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        chores.set_missed_tick_behavior(MissedTickBehavior::Delay);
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
                _ = chores.tick() => Wake::Maintenance,
                Some(event) = inputs.events.recv() => Wake::Peer(event),
                Ok(()) = inputs.state.changed() => Wake::State,
                Ok(()) = routers.sessions.changed() => Wake::State,
                Ok(()) = inputs.listed.changed() => Wake::List,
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
        self.announcer.read_rivals(&mut self.election, true, now)
    }

    fn follow_list(&mut self) -> Result<()> {
        let listed = self.inputs.listed.borrow_and_update().clone();
        if let (Some(peers), Some(listed)) = (&mut self.peers, listed) {
            peers.set_listed(listed)?;
        }
        Ok(())
    }

    fn follow_state(&mut self) {
        self.routers.note_sessions();
        let state = self.inputs.state.borrow_and_update().clone();
        let Some(plan) = state.programmed.as_ref().map(|it| &it.plan) else {
            return;
        };
        let link = |pool: &_| self.routers.link(&plan.floating, pool);
        self.wanted = wanted::from_plan(&plan.floating, &state.placements, link);
        self.progress.plan = Some(plan.clone());
        // A changed route can admit a replica too, so this does not wait for another plan.
        self.replication.policy_changed(Some(plan));
    }

    fn follow_drain(&mut self, floating: Option<&Floating>) {
        let drain = match *self.inputs.is_drained.borrow_and_update() {
            true => Some(Drain::Command),
            false => floating
                .is_some_and(|it| it.is_cordoned)
                .then_some(Drain::Cordon),
        };
        if std::mem::replace(&mut self.progress.drain, drain).is_some() != drain.is_some() {
            let replication = self.replication.clone();
            let flush = async move { drop(timeout(FLUSH_TIMEOUT, replication.flush()).await) };
            self.progress.flush = drain.map(|_| flush.boxed_local());
        }
    }

    fn step(&mut self) -> Result<()> {
        let (now, plan) = (Instant::now(), self.progress.plan.clone());
        let floating = plan.as_ref().map(|it| &*it.floating);
        self.follow_drain(floating);
        if self.peers.is_some() && self.inputs.listed.borrow().is_none() {
            self.election.unsettle(now);
        }
        self.announcer.read_rivals(&mut self.election, false, now)?;

        let liveness = self.peers.as_ref().map(Peers::liveness).unwrap_or_default();
        let input = Input {
            now,
            wall: Timestamp::from_second(Timestamp::now().as_second())?,
            wanted: &self.wanted,
            peers: &liveness,
            drain: self.progress.drain,
            is_flushed: self.progress.flush.is_none(),
        };
        let frames = self.election.step(&input);
        let report = self.election.report(&input);
        let entries = self.election.entries(&self.wanted);
        let addresses =
            describe::addresses(&self.election, &input, &report, &self.inputs.hooks.borrow());

        let export = match (liveness.is_empty(), input.drain) {
            (true, _) => Failover::EXPORT_NONE,
            (false, Some(_)) if report.announces_anything() => Failover::EXPORT_ANSWERED,
            (false, _) => Failover::EXPORT_CONFIRMED,
        };
        let before = self.outputs.ownership.borrow().clone();
        let owners = |it: &BTreeMap<_, smartnat_core::ownership::Address>| {
            let owners = it.values().flat_map(|it| &it.owners);
            owners
                .map(|it| (it.node.clone(), it.since))
                .collect::<Vec<_>>()
        };
        let has_moved = !report.member.synced || owners(&before.addresses) != owners(&addresses);
        // Without a floating source no replica is on its way, and a client is better told at once.
        let keeps_flows = entries.values().any(|it| it.has(Entry::SOURCE));
        self.announcer.renew(export, has_moved && keeps_flows)?;
        let written = self.announcer.write(&entries);
        self.announcer.send(&frames);
        if !matches!(written, Ok(false)) {
            self.dataplane.floating_changed();
            self.replication.policy_changed(plan.as_deref());
        }

        if let Some(floating) = floating {
            self.routers.publish(floating, &self.wanted, &self.election);
        }
        publish(&self.outputs.calls, self.calls(now));
        let listens = self.peers.as_ref().is_some_and(|it| it.is_listening);
        let ownership = Ownership {
            listen: listens.then_some(self.listen),
            error: (self.peers.as_ref().and_then(|it| it.error.clone()))
                .or(self.progress.failure.clone()),
            local: report.member.clone(),
            peers: self
                .peers
                .as_ref()
                .map(|it| it.describe(now))
                .unwrap_or_default(),
            addresses,
            bgp: self.routers.sessions.borrow().clone(),
        };
        if ownership != *before {
            self.journal.record(&ownership);
            self.outputs.ownership.send_replace(Arc::new(ownership));
        }
        if report != self.progress.report {
            self.outputs
                .report
                .send_replace(serde_json::to_vec(&report)?.into());
            self.progress.report = report;
        }
        self.peers.iter().for_each(Peers::allow_imports);
        written.map(drop)
    }

    /// The hook is not called for an address that a peer has taken, or may have taken unheard.
    fn calls(&self, now: Instant) -> BTreeMap<IpAddr, Call> {
        let hooked = self
            .wanted
            .iter()
            .filter(|(_, it)| it.method == Method::Hook);
        let call = |(address, want): (&IpAddr, &wanted::Want)| {
            let seat = self.election.seats().get(address)?;
            let call = Call {
                node: self.name.clone(),
                interface: seat.placement.as_ref()?.interface.clone(),
                term: seat.stance.claim?.term,
                is_source: want.is_source,
            };
            self.election
                .is_undisputed(*address, now)
                .then_some((*address, call))
        };
        hooked.filter_map(call).collect()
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

fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}

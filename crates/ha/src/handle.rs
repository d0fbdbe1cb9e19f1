//! Starts the failover thread, and is the rest of the agent's way to it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Error, Result, anyhow, ensure};
use prometheus::Registry;
use smartnat_common::floating::Floating;
use smartnat_core::ownership::{Drain, Member, Ownership};
use smartnat_dataplane::Dataplane;
use smartnat_dataplane::floating::Reflectors;
use tokio::sync::{mpsc, watch};
use tokio::task::{LocalSet, spawn_blocking};

use crate::announcer::Announcer;
use crate::describe::Journal;
use crate::election::{Election, wanted_by};
use crate::key::Key;
use crate::liveness::Timers;
use crate::options::Options;
use crate::peers::{Context, MAX_PEERS, Peers};
use crate::replication::Replication;
use crate::report::{Greeting, Topic};
use crate::routers::Routers;
use crate::runtime::{Inputs, Outputs, Progress, Runtime};
use crate::saved::Saved;
use crate::{bgp, hook};

#[derive(Clone)]
pub struct Ha {
    ownership: watch::Receiver<Arc<Ownership>>,
    /// `None` until the cluster's Leases are listed.
    cluster_peers: watch::Sender<Option<BTreeSet<SocketAddr>>>,
    is_drained: watch::Sender<bool>,
    saved: Saved,
    metrics: Registry,
}

/// The flags, with the key read. It is made before the dataplane starts, so a mistake changes nothing.
pub struct Setup {
    options: Options,
    key: Option<Key>,
    name: String,
    is_cluster: bool,
}

/// The work of the failover thread.
pub struct Thread {
    setup: Setup,
    ha: Ha,
    pin_dir: PathBuf,
    dataplane: Dataplane,
    ownership: watch::Sender<Arc<Ownership>>,
}

impl Setup {
    pub fn new(options: &Options, name: String, is_cluster: bool) -> Result<Self> {
        let (key, peers) = (options.peer_key_file(), options.peers().count());
        ensure!(
            key.is_some() || peers == 0,
            "--peers needs --peer-key-file; make a key with `head -c 32 /dev/urandom | base64`"
        );
        ensure!(
            peers <= MAX_PEERS,
            "--peers has too many; use at most {MAX_PEERS}"
        );
        Ok(Self {
            options: options.clone(),
            key: key.map(Key::read).transpose()?,
            name,
            is_cluster,
        })
    }

    pub fn start(self, (pin_dir, state_dir): (&Path, &Path), dataplane: Dataplane) -> (Ha, Thread) {
        let saved = Saved(state_dir.to_owned());
        let is_drained = saved.is_drained();
        let ownership = watch::Sender::new(idle(&self.name, is_drained));
        let ha = Ha {
            ownership: ownership.subscribe(),
            cluster_peers: watch::Sender::new(None),
            is_drained: watch::Sender::new(is_drained),
            saved,
            metrics: Registry::new(),
        };
        let thread = Thread {
            setup: self,
            ha: ha.clone(),
            pin_dir: pin_dir.to_owned(),
            dataplane,
            ownership,
        };
        (ha, thread)
    }
}

impl Ha {
    pub fn ownership(&self) -> watch::Receiver<Arc<Ownership>> {
        self.ownership.clone()
    }

    /// The peers that the cluster lists. They add to `--peers`.
    pub fn set_cluster_peers(&self, peers: BTreeSet<SocketAddr>) {
        let peers = Some(peers);
        (self.cluster_peers).send_if_modified(|old| std::mem::replace(old, peers.clone()) != peers);
    }

    /// It lasts through restarts and reboots. Returns once [`ownership`](Self::ownership) shows it.
    pub async fn set_drained(&self, is_drained: bool) -> Result<()> {
        let saved = self.saved.clone();
        spawn_blocking(move || saved.set_drained(is_drained)).await??;
        self.is_drained.send_replace(is_drained);
        let shows = |it: &Arc<Ownership>| (it.local.drain == Some(Drain::Command)) == is_drained;
        let shown = self.ownership().wait_for(shows).await.map(drop);
        shown.ok().context("the agent is stopping")
    }

    pub fn metrics(&self) -> &Registry {
        &self.metrics
    }
}

impl Thread {
    /// Returns only on a failure. It has a runtime of its own, so that no other work delays a probe.
    pub fn run(self) -> Error {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let outcome = runtime.map(|it| LocalSet::new().block_on(&it, self.serve()));
        (outcome.unwrap_or_else(|error| Err(error.into())).err()).unwrap_or(anyhow!("it has ended"))
    }

    async fn serve(self) -> Result<()> {
        let announcer = Announcer::open(&self.pin_dir)?;
        if announcer.entries().is_empty() {
            self.wait_for_a_pool().await;
        }
        let (options, metrics) = (self.setup.options.clone(), self.ha.metrics.clone());
        let (pin_dir, listed) = (self.pin_dir.clone(), watch::Sender::new(None));
        let list = follow_list(
            self.ha.clone(),
            &options,
            self.setup.is_cluster,
            listed.clone(),
        );
        let (sessions, outcomes) = (watch::Sender::default(), watch::Sender::default());
        let runtime = self.assemble(announcer, &listed, &sessions, &outcomes)?;

        let (desired, calls) = (
            runtime.routers.desired.subscribe(),
            runtime.outputs.calls.subscribe(),
        );
        let speaker = bgp::run(
            pin_dir,
            options.bgp_secrets_dir.clone(),
            metrics.clone(),
            desired,
            sessions,
        );
        let hooks = hook::run(options.address_hook.clone(), metrics, calls, outcomes);
        let replication = runtime.replication.clone();
        tokio::select! {
            biased;
            ended = list => ended,
            ended = runtime.run() => ended,
            error = replication.run() => Err(error.context("replication has failed")),
            error = speaker => Err(error.context("BGP has failed")),
            () = hooks => Ok(()),
        }
    }

    /// Until then nothing listens, and nothing is sent.
    async fn wait_for_a_pool(&self) {
        let (mut state, mut is_drained) = (self.dataplane.state(), self.ha.is_drained.subscribe());
        let announces = |it: &Arc<smartnat_core::report::NodeState>| {
            let plan = it.programmed.as_ref().map(|it| &it.plan.floating);
            plan.is_some_and(|it| !it.pools.is_empty() || !it.bgp_peers.is_empty())
        };
        loop {
            let now = idle(&self.setup.name, *is_drained.borrow_and_update());
            self.ownership
                .send_if_modified(|old| std::mem::replace(old, now.clone()) != now);
            tokio::select! {
                Ok(_) = state.wait_for(announces) => return,
                _ = is_drained.changed() => {}
            }
        }
    }

    fn assemble(
        self,
        announcer: Announcer,
        listed: &watch::Sender<Option<BTreeSet<SocketAddr>>>,
        sessions: &watch::Sender<
            std::collections::BTreeMap<String, smartnat_core::ownership::BgpSession>,
        >,
        outcomes: &watch::Sender<crate::describe::HookOutcomes>,
    ) -> Result<Runtime> {
        let Setup {
            options, key, name, ..
        } = self.setup;
        let (metrics, listen) = (&self.ha.metrics, options.peer_listen);
        let timers = Timers {
            heartbeat: options.heartbeat_interval,
            takeover_after: options.takeover_after,
        };
        let mut entries = announcer.entries().clone();
        let wanted = wanted_by(&entries);
        let is_routed = |address: &_| wanted.get(address).is_some_and(|it| it.goes_by_bgp());
        if announcer.absence()? >= timers.takeover_after {
            // The routers have dropped these routes, and the flows that they would draw are missing.
            let routed = entries.iter_mut().filter(|(address, _)| is_routed(address));
            routed.for_each(|(_, it)| it.flags &= !Floating::ANNOUNCED);
        }
        let mut election = Election::new(name.clone(), timers, Instant::now());
        election.adopt(&entries);
        let held: BTreeSet<_> = entries
            .into_keys()
            .filter(|it| election.holds(*it))
            .collect();

        let replication = Replication::new(&self.pin_dir, metrics)?;
        let (report, (sender, events)) = (watch::Sender::default(), mpsc::unbounded_channel());
        let mut reflectors = Reflectors::open(&self.pin_dir)?;
        let peers = match key {
            Some(key) => {
                let context = Context {
                    key,
                    listen,
                    timers,
                    greeting: Greeting {
                        name: name.clone(),
                        version: env!("CARGO_PKG_VERSION").into(),
                        instance: getrandom::u64()?,
                        port: listen.port(),
                        topic: Topic::Unknown,
                    },
                    report: report.subscribe(),
                    replication: replication.clone(),
                    events: sender,
                };
                Some(Peers::new(context, reflectors, metrics)?)
            }
            None => reflectors
                .set_peers(listen.port(), &BTreeSet::new())
                .map(|()| None)?,
        };
        Ok(Runtime {
            routers: Routers {
                desired: watch::Sender::new(None),
                sessions: sessions.subscribe(),
                has_forwarded: held.iter().any(is_routed),
                established: BTreeSet::new(),
            },
            journal: Journal::new(metrics, held)?,
            inputs: Inputs {
                state: self.dataplane.state(),
                listed: listed.subscribe(),
                is_drained: self.ha.is_drained.subscribe(),
                events,
                hooks: outcomes.subscribe(),
            },
            outputs: Outputs {
                report,
                calls: watch::Sender::default(),
                ownership: self.ownership,
            },
            progress: Progress::default(),
            dataplane: self.dataplane,
            name,
            listen,
            timers,
            election,
            announcer,
            peers,
            replication,
            wanted,
        })
    }
}

/// Keeps `listed` at `--peers` and the cluster's peers, for which the cache stands in at first.
async fn follow_list(
    ha: Ha,
    options: &Options,
    is_cluster: bool,
    listed: watch::Sender<Option<BTreeSet<SocketAddr>>>,
) -> Result<()> {
    let mut cached = if is_cluster {
        ha.saved.peers()
    } else {
        Some(BTreeSet::new())
    };
    let mut from_cluster = ha.cluster_peers.subscribe();
    loop {
        let fresh = from_cluster.borrow_and_update().clone();
        let peers = fresh.clone().or(cached.clone());
        listed.send_replace(peers.map(|it| it.into_iter().chain(options.peers()).collect()));
        if let Some(peers) = fresh.filter(|it| cached.as_ref() != Some(it)) {
            cached = Some(peers.clone());
            let saved = ha.saved.clone();
            spawn_blocking(move || saved.set_peers(&peers)).await?;
        }
        from_cluster.changed().await?;
    }
}

/// What a node shows while no pool announces.
fn idle(name: &str, is_drained: bool) -> Arc<Ownership> {
    Arc::new(Ownership {
        local: Member {
            name: name.to_owned(),
            drain: is_drained.then_some(Drain::Command),
            ..Member::default()
        },
        ..Ownership::default()
    })
}

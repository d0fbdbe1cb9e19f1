//! Starts the failover thread, and is the rest of the agent's way to it.

use std::collections::BTreeSet;
use std::future::pending;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use prometheus::Registry;
use smartnat_core::ownership::{Drain, Member, Ownership};
use smartnat_core::report::NodeState;
use smartnat_dataplane::Dataplane;
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_blocking};

use crate::announcer::Announcer;
use crate::options::Options;
use crate::peers::MAX_PEERS;
use crate::runtime::{self, Parts};
use crate::saved::Saved;
use smartnat_dataplane::Key;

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
pub struct Thread(Parts);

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
            key: key.map(|it| Key::read("--peer-key-file", it)).transpose()?,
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
        let thread = Thread(Parts {
            options: self.options,
            key: self.key,
            name: self.name,
            is_cluster: self.is_cluster,
            pin_dir: pin_dir.to_owned(),
            saved: ha.saved.clone(),
            dataplane,
            metrics: ha.metrics.clone(),
            cluster_peers: ha.cluster_peers.subscribe(),
            is_drained: ha.is_drained.subscribe(),
            ownership,
        });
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

    async fn serve(mut self) -> Result<()> {
        let announcer = Announcer::open(&self.0.pin_dir)?;
        if announcer.entries().is_empty() {
            self.wait_for_a_pool().await;
        }
        runtime::serve(self.0, announcer).await
    }

    /// Until then nothing listens, and nothing is sent.
    async fn wait_for_a_pool(&mut self) {
        let (mut state, parts) = (self.0.dataplane.state(), &mut self.0);
        let announces = |it: &Arc<NodeState>| {
            let plan = it.programmed.as_ref().map(|it| &it.plan.floating);
            plan.is_some_and(|it| !it.pools.is_empty() || !it.bgp_peers.is_empty())
        };
        loop {
            let now = idle(&parts.name, *parts.is_drained.borrow_and_update());
            (parts.ownership).send_if_modified(|old| std::mem::replace(old, now.clone()) != now);
            tokio::select! {
                Ok(_) = state.wait_for(announces) => return,
                Ok(()) = parts.is_drained.changed() => {}
                else => pending().await,
            }
        }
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

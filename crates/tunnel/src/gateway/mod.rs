//! The gateway's end: it admits connectors, tells the agent what they ask for, and opens a stream for each
//! client.

mod access;
mod metrics;
mod open;
mod quic;
mod registry;
mod session;
mod sockets;
mod state;
mod talk;
mod udp;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use prometheus::core::Collector;
use smartnat_core::edge::Site;
use smartnat_core::tunnel::{Answers, Drops, Session, SessionStatus};
use smartnat_edge::Edge;
use smartnat_edge::lock::lock;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::access::Access;
use self::sockets::Sockets;
pub use self::state::OpenStore;
use self::state::{Phase, State};
use crate::key::Fingerprint;

/// For the packets that tell connectors that their sessions are over.
const FAREWELL: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Gateway {
    state: Arc<State>,
    sockets: Arc<Sockets>,
}

impl Gateway {
    /// `tag` tells this edge from the others of its node. The store is opened when it is first needed.
    pub fn start(edge: &Edge, tag: u64, store: OpenStore) -> Result<Self> {
        let state = Arc::new(State::new(edge.clone(), tag, store)?);
        edge.set_gateway(Arc::new(open::Hooks(state.clone())));
        let sockets = Arc::new(Sockets::new(state.clone()));
        Ok(Self { state, sockets })
    }

    pub async fn fingerprint(&self) -> Result<Fingerprint> {
        Ok(self.state.identity().await?.fingerprint)
    }

    /// Call it before the edge loads the table, so that no revocation waits for that.
    pub fn set_site(&self, site: &Site) {
        if self.state.access.borrow().accounts != site.accounts {
            self.state
                .access
                .send_replace(Arc::new(Access::new(&site.accounts)));
        }
        self.sockets.want(&site.udp_ports);
    }

    /// The agent steers new connections to the edge with this tag.
    pub fn set_current(&self, tag: u64) {
        let (state, is_own) = (&self.state, tag == self.state.tag);
        if state.current.swap(tag, Ordering::Relaxed) == tag {
            return;
        }
        if is_own {
            lock(&state.registry).started = Instant::now();
        }
        state.phase.send_modify(|it| it.is_replaced = !is_own);
        self.sockets.follow_phase();
    }

    /// Has connectors end their clients' connections once the requests are answered.
    pub fn drain(&self) {
        self.state.phase.send_modify(|it| it.is_draining = true);
    }

    pub async fn close(&self) {
        self.state.phase.send_modify(|it| {
            *it = Phase {
                is_closed: true,
                ..*it
            }
        });
        let _ = timeout(FAREWELL, self.sockets.close()).await;
    }

    /// Changes when there is more for [`Self::take_changes`] or [`Self::missing_sockets`].
    pub fn news(&self) -> watch::Receiver<()> {
        self.state.news.subscribe()
    }

    /// The sessions that have changed since the last call. `None` is one that has ended.
    pub fn take_changes(&self) -> Vec<(u64, Option<Arc<Session>>)> {
        lock(&self.state.registry).take_changes()
    }

    /// For a new agent, which knows of no session and no request for a socket.
    pub fn start_over(&self) {
        lock(&self.state.registry).touch_all();
        self.sockets.forget_requests();
    }

    pub fn set_answers(&self, session: u64, answers: Answers) {
        if let Some(member) = lock(&self.state.registry).member(session) {
            member.answers.send_replace(Some(Arc::new(answers)));
        }
    }

    /// The UDP ports that the agent is to bind now.
    pub fn missing_sockets(&self) -> Vec<SocketAddr> {
        self.sockets.take_missing()
    }

    pub fn add_socket(&self, address: SocketAddr, socket: Result<OwnedFd, String>) {
        self.sockets.add(address, socket);
    }

    /// `dropped` is what the kernel has counted, by binding. The edge's own refusals are added to it.
    pub fn set_drops(&self, mut dropped: BTreeMap<Arc<str>, Drops>) {
        let counters = self.state.edge.counters().into_iter();
        for (object, counters) in counters.filter(|it| it.0.kind == "TunnelBinding") {
            let sums = dropped.entry(object.name).or_default();
            for (reason, count) in counters.refused {
                *sums.entry(reason).or_default() += count;
            }
        }
        if **self.state.drops.borrow() != dropped {
            self.state.drops.send_replace(Arc::new(dropped));
        }
    }

    pub fn sessions(&self) -> Vec<SessionStatus> {
        lock(&self.state.registry)
            .members()
            .map(|it| it.status())
            .collect()
    }

    pub fn collector(&self) -> Box<dyn Collector> {
        Box::new(metrics::Metrics(self.state.clone()))
    }
}

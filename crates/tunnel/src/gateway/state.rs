//! What all sessions of one edge share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use prometheus::{IntCounterVec, Opts};
use smartnat_core::tunnel::Drops;
use smartnat_edge::Edge;
use smartnat_edge::acme::Store;
use smartnat_edge::lock::lock;
use tokio::sync::{OnceCell, watch};
use tokio::time::Instant;
use tracing::warn;

use super::access::Access;
use super::registry::Registry;
use crate::identity::Identity;

/// Anyone can connect, and must not be able to keep the store or the log busy.
const STORE_RETRY: Duration = Duration::from_secs(1);
const LOG_PAUSE: Duration = Duration::from_secs(1);

pub type OpenStore = Box<dyn Fn() -> Result<Arc<dyn Store>> + Send + Sync>;

pub struct State {
    pub edge: Edge,
    pub tag: u64,
    /// The tag of the edge that the agent steers to, or 0.
    pub current: Arc<AtomicU64>,
    pub access: watch::Sender<Arc<Access>>,
    pub phase: watch::Sender<Phase>,
    pub registry: Mutex<Registry>,
    /// For the agent.
    pub news: watch::Sender<()>,
    /// For the clients that wait for a session.
    pub servers_changed: watch::Sender<()>,
    /// By binding: whether its UDP port has a socket, or why not.
    pub udp: watch::Sender<BTreeMap<Arc<str>, Result<(), String>>>,
    pub drops: watch::Sender<Arc<BTreeMap<Arc<str>, Drops>>>,
    pub refused: IntCounterVec,
    store: OpenStore,
    identity: OnceCell<Identity>,
    last_failure: Mutex<Option<(Instant, String)>>,
    next_log: Mutex<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Phase {
    pub is_draining: bool,
    /// Another edge gets the new connections.
    pub is_replaced: bool,
    pub is_closed: bool,
}

impl State {
    pub fn new(edge: Edge, tag: u64, store: OpenStore) -> Result<Self> {
        let help = "Connectors that were refused, or whose session was ended.";
        Ok(Self {
            edge,
            tag,
            current: Arc::default(),
            access: watch::Sender::default(),
            phase: watch::Sender::default(),
            registry: Mutex::new(Registry::new()),
            news: watch::Sender::default(),
            servers_changed: watch::Sender::default(),
            udp: watch::Sender::default(),
            drops: watch::Sender::default(),
            refused: IntCounterVec::new(
                Opts::new("smartnat_tunnel_sessions_refused_total", help),
                &["reason"],
            )?,
            store,
            identity: OnceCell::new(),
            last_failure: Mutex::default(),
            next_log: Mutex::new(Instant::now()),
        })
    }

    pub async fn identity(&self) -> Result<&Identity> {
        self.identity
            .get_or_try_init(async || {
                if let Some((_, why)) = lock(&self.last_failure)
                    .clone()
                    .filter(|it| it.0.elapsed() < STORE_RETRY)
                {
                    anyhow::bail!(why);
                }
                let loaded = async { Identity::load(&*(self.store)()?).await }.await;
                loaded.inspect_err(|error| {
                    warn!("no connector can connect: {error:#}");
                    *lock(&self.last_failure) = Some((Instant::now(), format!("{error:#}")));
                })
            })
            .await
    }

    /// Changes the registry, and tells those who wait for that.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Registry) -> T) -> T {
        let result = edit(&mut lock(&self.registry));
        self.news.send_replace(());
        self.servers_changed.send_replace(());
        result
    }

    pub fn may_log(&self) -> bool {
        let (mut next, now) = (lock(&self.next_log), Instant::now());
        let is_due = *next <= now;
        if is_due {
            *next = now + LOG_PAUSE;
        }
        is_due
    }
}

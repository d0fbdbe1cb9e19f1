//! The pods of one Service's port, or the addresses of one external name, taken in turn.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::net::lookup_host;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::pod::Pod;
use crate::limits::CONNECT_TIMEOUT;

/// How long the addresses of an external name are kept, and how long a failure to find any.
const DNS_TTL: Duration = Duration::from_secs(10);
const DNS_RETRY: Duration = Duration::from_secs(1);

pub struct Service {
    /// `namespace/name:port`, or `host:port` for an external one.
    pub name: Arc<str>,
    pub pods: ArcSwap<Vec<Arc<Pod>>>,
    turn: AtomicUsize,
    /// For an external one: its host and port, and when to look them up again.
    external: Option<(Box<str>, u16, Mutex<Option<Instant>>)>,
    is_remote: bool,
}

impl Service {
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            pods: ArcSwap::default(),
            // Edges that start together should not all begin with the same pod.
            turn: AtomicUsize::new(fastrand::usize(..)),
            external: None,
            is_remote: false,
        }
    }

    pub fn external(host: &str, port: u16) -> Self {
        Self {
            external: Some((host.into(), port, Mutex::default())),
            ..Self::new(format!("{host}:{port}").into())
        }
    }

    /// All connectors of a binding count as one pod without an address, which has the idle streams.
    pub fn remote(binding: Arc<str>) -> Self {
        let pod = Arc::new(Pod::new((Ipv4Addr::UNSPECIFIED, 0).into()));
        Self {
            pods: ArcSwap::from_pointee(vec![pod]),
            is_remote: true,
            ..Self::new(binding)
        }
    }

    /// Whether the table has its pods.
    pub fn has_endpoints(&self) -> bool {
        !self.is_remote && !self.is_external()
    }

    pub fn is_external(&self) -> bool {
        self.external.is_some()
    }

    /// Looks up an external name if that is due. A failure keeps the addresses from before.
    pub async fn resolve(&self) {
        let Some((host, port, due)) = &self.external else {
            return;
        };
        // Only a request that has no address at all waits for another's lookup.
        let mut due = match due.try_lock() {
            Ok(due) => due,
            Err(_) if self.pods.load().is_empty() => due.lock().await,
            Err(_) => return,
        };
        if due.is_some_and(|due| Instant::now() < due) {
            return;
        }
        let found = timeout(CONNECT_TIMEOUT, lookup_host((&**host, *port))).await;
        let Ok(Ok(addresses)) = found else {
            *due = Some(Instant::now() + DNS_RETRY);
            return;
        };
        let old = self.pods.load();
        let pod = |address| {
            let known = old.iter().find(|it| it.address == address).cloned();
            known.unwrap_or_else(|| Arc::new(Pod::new(address)))
        };
        self.pods.store(Arc::new(addresses.map(pod).collect()));
        *due = Some(Instant::now() + DNS_TTL);
    }

    /// The pod with the `preferred` id, or else the next in turn. It is never one that was `tried`,
    /// and one that has just failed only if no other is left.
    pub fn pick(&self, preferred: Option<u64>, tried: &[SocketAddr]) -> Option<Arc<Pod>> {
        self.pick_from(self.turn.fetch_add(1, Ordering::Relaxed), preferred, tried)
    }

    /// What [`Self::pick`] would give a new request.
    pub fn peek(&self, preferred: Option<u64>) -> Option<Arc<Pod>> {
        self.pick_from(self.turn.load(Ordering::Relaxed), preferred, &[])
    }

    fn pick_from(
        &self,
        turn: usize,
        preferred: Option<u64>,
        tried: &[SocketAddr],
    ) -> Option<Arc<Pod>> {
        let pods = self.pods.load();
        let (before, after) = pods.split_at(turn.checked_rem(pods.len())?);
        let mut untried = (after.iter().chain(before)).filter(|it| !tried.contains(&it.address));
        let mut sound = untried.clone().filter(|it| !it.is_suspect());
        let tied = preferred.and_then(|id| sound.clone().find(|it| it.id == id));
        tied.or_else(|| sound.next())
            .or_else(|| untried.next())
            .cloned()
    }
}

//! The proxy as its process sees it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::thread::available_parallelism;
use std::time::Duration;

use arc_swap::ArcSwap;
use prometheus::core::Collector;
use smartnat_core::edge::{EdgeCounters, Explanation, Question};
use smartnat_core::plan::ObjectRef;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::inputs::Inputs;
use crate::limits::MAX_SIGNED_BODIES;
use crate::lock::lock;
use crate::observe::{AccessLog, Figures, Metrics, Registry};
use crate::options::Options;
use crate::remote::{Arrival, Gateway, GatewaySlot};
use crate::routing::{Loaded, Loader};
use crate::shared::Shared;
use crate::wait::Signal;
use crate::wire::datagram::{Datagrams, Framed};
use crate::wire::socket::{Socket, TunnelStream};
use crate::{proxy, server};

const GC_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after an accept has failed, mostly for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Finds the clients that have vanished from a silent WebSocket or relayed connection.
const KEEPALIVE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Edge {
    shared: Arc<Shared>,
    loader: Arc<Mutex<Loader>>,
}

impl Edge {
    /// Call it inside a tokio runtime.
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let stats = Arc::<Registry>::default();
        let gateway = GatewaySlot::default();
        let loader = Loader::new(stats.clone(), gateway.clone())?;
        let hash_threads = available_parallelism().map_or(1, |it| it.get().div_ceil(2));
        let shared = Arc::new(Shared {
            options: options.clone(),
            routing: ArcSwap::from_pointee(loader.routing()),
            admission: Default::default(),
            draining: Default::default(),
            gateway,
            stats,
            access_log: AccessLog::start(&options.access_log, options.is_log_brief)?,
            body_room: Arc::new(Semaphore::new(MAX_SIGNED_BODIES)),
            hash_threads: Arc::new(Semaphore::new(hash_threads)),
            origins: Mutex::default(),
        });
        let loader = Arc::new(Mutex::new(loader));
        tokio::spawn(collect_garbage(shared.clone(), Arc::downgrade(&loader)));
        Ok(Self { shared, loader })
    }

    /// Serves these from now on. It compiles what has changed, so call it off the runtime's threads.
    pub fn load(&self, inputs: &Inputs) -> Loaded {
        let publish = |routing| self.shared.routing.store(Arc::new(routing));
        lock(&self.loader).load(inputs, publish)
    }

    /// Serves each connection of the listener in a task of its own. It never returns, and dropping it
    /// loses no connection.
    pub async fn accept(&self, listener: &TcpListener) {
        // Accepted sockets inherit both, which saves each of them the system calls.
        let (socket, keepalive) = (
            SockRef::from(listener),
            TcpKeepalive::new().with_time(KEEPALIVE),
        );
        if let Err(error) = socket
            .set_tcp_nodelay(true)
            .and(socket.set_tcp_keepalive(&keepalive))
        {
            warn!("cannot set the options of a listener: {error}");
        }
        let mut is_failing = false;
        loop {
            match listener.accept().await {
                Ok((stream, client)) => {
                    is_failing = false;
                    let shared = self.shared.clone();
                    tokio::spawn(async move {
                        if let Ok(local) = stream.local_addr() {
                            server::serve(&shared, Socket::Tcp(stream), client, local).await;
                        }
                    });
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        warn!("cannot accept a connection, and will try again: {error}");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Makes this edge a gateway's. Only the first call counts.
    pub fn set_gateway(&self, gateway: Arc<dyn Gateway>) {
        let _ = self.shared.gateway.set(gateway);
    }

    /// Serves one stream from a gateway. Once `draining` is raised, it ends when its requests are answered.
    pub async fn serve_tunnelled(
        &self,
        stream: Box<dyn TunnelStream>,
        arrival: Arrival,
        draining: Arc<Signal>,
    ) {
        server::tunnelled::serve(&self.shared, Socket::Tunnelled(stream), arrival, draining).await;
    }

    /// Serves one flow that `client` has started to the published UDP port `local`.
    pub async fn serve_flow(
        &self,
        flow: impl Datagrams + 'static,
        client: SocketAddr,
        local: SocketAddr,
    ) {
        server::serve_flow(
            &self.shared,
            Socket::other(Framed::new(flow)),
            client,
            local,
        )
        .await;
    }

    /// Counts a datagram to a published UDP port as dropped.
    pub fn count_drop(&self, local: SocketAddr, reason: &'static str) {
        let routing = self.shared.routing.load();
        let host = routing
            .udp_ports
            .get(&local)
            .and_then(|it| routing.relay_of(it));
        let route = host.and_then(|it| it.routes.first());
        route
            .map_or(&self.shared.stats.unrouted, |it| &it.stats)
            .add_refusal(reason);
    }

    /// From now on, each connection ends once its requests are answered. Returns when those that were
    /// open at this call have ended, or after `patience`. It may be called again for later ones.
    pub async fn drain(&self, patience: Duration) {
        self.shared.draining.raise();
        // A connection that was just accepted is counted once its task has run.
        tokio::task::yield_now().await;
        let _ = timeout(patience, self.shared.admission.present_ones_end()).await;
    }

    pub async fn explain(&self, question: &Question) -> Explanation {
        proxy::explain(&self.shared, question, None).await
    }

    /// For a gateway, which may ask only about the host with this key.
    pub async fn explain_tunnelled(&self, host: Arc<str>, question: &Question) -> Explanation {
        proxy::explain(&self.shared, question, Some(host)).await
    }

    /// Of the objects that have had traffic.
    pub fn counters(&self) -> BTreeMap<ObjectRef, EdgeCounters> {
        self.shared.stats.by_object()
    }

    pub fn collector(&self) -> Box<dyn Collector> {
        let shared = self.shared.clone();
        Box::new(Metrics::new(shared.stats.clone(), move || {
            let routing = shared.routing.load();
            let expiries = (routing.hosts.values())
                .filter_map(|it| Some((it.key.clone(), it.certificate.as_ref()?.not_after)));
            Figures {
                connections: shared.admission.connections(),
                lost_log_lines: shared.access_log.as_ref().map_or(0, |it| it.lost_lines()),
                expiries: expiries.collect(),
            }
        }))
    }

    /// Writes out what the access log still holds.
    pub fn flush(&self) {
        if let Some(log) = &self.shared.access_log {
            log.flush();
        }
    }
}

/// Runs until the last [`Edge`] is dropped.
async fn collect_garbage(shared: Arc<Shared>, loader: Weak<Mutex<Loader>>) {
    loop {
        sleep(GC_INTERVAL).await;
        let (Some(loader), now) = (loader.upgrade(), Instant::now()) else {
            return;
        };
        // While a table is loaded, this turn is skipped and the runtime's thread does not wait.
        if let Ok(mut loader) = loader.try_lock() {
            loader.gc(now);
        }
        for backend in lock(&shared.origins).values() {
            backend
                .service
                .pods
                .load()
                .iter()
                .for_each(|pod| pod.gc(now));
        }
    }
}

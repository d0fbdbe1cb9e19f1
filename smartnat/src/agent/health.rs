//! The HTTP routes for probes and Prometheus.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use smartnat_api::field::escape;
use smartnat_core::index::Index;
use smartnat_dataplane::return_agent::View;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::clients::{Client, Clients};
use crate::metrics::{self, NodeMetrics, Readiness};
use crate::supervisor::Supervisor;

const NOT_SYNCED: &str = "the first sync is not programmed yet; see the log";
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 64 << 10;

pub struct Health {
    pub address: SocketAddr,
    /// What keeps the process from being ready even after its first sync, with the remedy.
    pub problem: watch::Sender<Option<String>>,
    pub objects: Readiness,
    facts: Arc<Facts>,
}

/// What the routes answer from.
struct Facts {
    problem: watch::Receiver<Option<String>>,
    /// When the loop last found the node programmed, or why it is not.
    last_sync: watch::Sender<Result<Timestamp, String>>,
    has_synced: AtomicBool,
    objects: Readiness,
    /// Empty until the dataplane has started, and always in a controller.
    node: OnceLock<Arc<NodeMetrics>>,
    worker: OnceLock<View>,
}

impl Health {
    pub async fn serve(supervisor: &Supervisor, address: SocketAddr) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
        let address = listener.local_addr()?;
        let problem = watch::Sender::new(None);
        let facts = Arc::new(Facts {
            problem: problem.subscribe(),
            last_sync: watch::Sender::new(Err(NOT_SYNCED.into())),
            has_synced: AtomicBool::new(false),
            objects: Readiness::default(),
            node: OnceLock::new(),
            worker: OnceLock::new(),
        });
        supervisor.spawn("HTTP server", accept(listener, facts.clone()));
        Ok(Self {
            address,
            problem,
            objects: facts.objects.clone(),
            facts,
        })
    }

    pub fn set_metrics(&self, metrics: Arc<NodeMetrics>) {
        self.facts.node.get_or_init(|| metrics);
    }

    pub fn set_worker(&self, view: Option<View>) {
        view.into_iter()
            .for_each(|it| drop(self.facts.worker.set(it)));
    }

    /// As [`update`](Self::update), for a process without objects.
    pub fn note_sync(&self, failure: Option<String>) {
        let sync = failure.map_or_else(|| Ok(Timestamp::now()), Err);
        self.facts.last_sync.send_modify(|it| *it = sync);
    }

    /// Call after each turn of the loop.
    pub fn update(&self, index: &Index) {
        let is_programmed = index.local().is_none_or(|it| it.programmed.is_some());
        let sync = match index.local().and_then(|it| it.error.clone()) {
            Some(error) => Err(error),
            None if index.has_compiled() && is_programmed => Ok(Timestamp::now()),
            None => Err(NOT_SYNCED.into()),
        };
        let is_first = sync.is_ok() && !self.facts.has_synced.swap(true, Ordering::Relaxed);
        self.facts.last_sync.send_modify(|it| *it = sync);
        if is_first {
            info!(objects = index.outcomes().len(), "the first sync is done");
        }
    }
}

impl Facts {
    fn readiness(&self) -> Result<Timestamp, String> {
        let problem = self.problem.borrow().clone();
        problem.map_or_else(|| self.last_sync.borrow().clone(), Err)
    }
}

async fn accept(listener: TcpListener, facts: Arc<Facts>) {
    let mut clients = Clients::new();
    loop {
        let vacancy = clients.vacancy().await;
        match listener.accept().await {
            Ok((stream, peer)) => {
                clients.spawn(vacancy, Some(peer.ip()), |client| {
                    timeout(CONNECTION_TIMEOUT, answer(stream, client, facts.clone()))
                });
            }
            Err(error) => {
                warn!("cannot accept a health check: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(stream: TcpStream, client: Client, facts: Arc<Facts>) -> hyper::Result<()> {
    let service = service_fn(move |request: Request<_>| {
        let (client, facts) = (client.clone(), facts.clone());
        async move {
            Ok::<_, Infallible>(match request.uri().path() {
                "/metrics" => {
                    client.note_request();
                    let page = scrape(facts).await;
                    client.note_answer(page.body().len());
                    page
                }
                path => route(path, &facts.readiness()),
            })
        }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    connection.await
}

/// One scrape is rendered at a time, so that concurrent ones need no more memory or threads.
async fn scrape(facts: Arc<Facts>) -> Response<String> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let page = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        metrics::render(
            facts.readiness().is_ok(),
            facts.node.get().map(Arc::as_ref),
            facts.worker.get(),
            &facts.objects,
        )
    });
    let (status, body) = match page.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(page) => (StatusCode::OK, page),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    (response.headers_mut()).insert(
        CONTENT_TYPE,
        HeaderValue::from_static(metrics::CONTENT_TYPE),
    );
    response
}

fn route(path: &str, readiness: &Result<Timestamp, String>) -> Response<String> {
    let (status, body) = match (path, readiness) {
        ("/healthz", _) | ("/readyz", Ok(_)) => (StatusCode::OK, "ok\n".into()),
        // The Go SmartNat's format.
        ("/healthcheck", Ok(time)) => (StatusCode::OK, format!("OK {time:.0}")),
        ("/readyz" | "/healthcheck", Err(why)) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{}\n", escape(why)),
        ),
        _ => (
            StatusCode::NOT_FOUND,
            "try /metrics, /healthz, /readyz or /healthcheck\n".into(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

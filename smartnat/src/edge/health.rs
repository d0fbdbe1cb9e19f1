//! The routes for probes and Prometheus, and the ready file.
//!
//! During an upgrade two edges share the port, and either may answer. So a pod's readiness probe uses
//! the file, and a draining edge leaves the port to the other.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus::{IntGauge, Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::agent::clients::{Client, Clients};
use crate::supervisor::{Supervisor, TaskGuard};

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// Dropping it closes the port and removes the file.
pub struct Health {
    ready: IntGauge,
    ready_file: Option<PathBuf>,
    _server: TaskGuard,
}

impl Health {
    /// `not_ready` is what `/readyz` says until then.
    pub fn serve(
        supervisor: &Supervisor,
        (address, ready_file): (SocketAddr, Option<PathBuf>),
        registry: Registry,
        not_ready: &'static str,
    ) -> Result<Self> {
        if let Some(path) = &ready_file {
            // This also finds a path that cannot be written before the edge has taken over.
            let draft = path.with_added_extension("new");
            (fs::write(&draft, "").and_then(|()| fs::remove_file(&draft)))
                .with_context(|| format!("cannot write --ready-file {}", path.display()))?;
            let _ = fs::remove_file(path);
        }
        let listener = listen(address)
            .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
        let ready = IntGauge::new("smartnat_edge_ready", "1 when /readyz answers 200.")?;
        registry.register(Box::new(ready.clone()))?;
        let server = accept(listener, registry, (ready.clone(), not_ready));
        Ok(Self {
            ready,
            ready_file,
            _server: supervisor.spawn_guarded("HTTP server", server),
        })
    }

    /// For a process without a ready file.
    pub fn set(&self, is_ready: bool) {
        self.ready.set(is_ready.into());
    }

    pub fn set_ready(&self) -> Result<()> {
        self.ready.set(1);
        if let Some(path) = &self.ready_file {
            fs::write(path, "").with_context(|| format!("cannot write {}", path.display()))?;
        }
        info!("the edge is ready");
        Ok(())
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        if let Some(path) = &self.ready_file {
            let _ = fs::remove_file(path);
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

async fn accept(listener: TcpListener, registry: Registry, ready: (IntGauge, &'static str)) {
    let mut clients = Clients::new();
    loop {
        let vacancy = clients.vacancy().await;
        match listener.accept().await {
            Ok((stream, peer)) => clients.spawn(vacancy, Some(peer.ip()), |client| {
                let answer = answer(stream, client, registry.clone(), ready.clone());
                timeout(CONNECTION_TIMEOUT, answer)
            }),
            Err(error) => {
                warn!("cannot accept a health check: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(
    stream: TcpStream,
    client: Client,
    registry: Registry,
    (ready, not_ready): (IntGauge, &'static str),
) {
    let service = service_fn(move |request: Request<_>| {
        let (client, registry, is_ready) = (client.clone(), registry.clone(), ready.get() == 1);
        async move {
            let (status, body) = match request.uri().path() {
                "/metrics" => {
                    client.note_request();
                    scrape(registry).await
                }
                "/readyz" if !is_ready => (StatusCode::SERVICE_UNAVAILABLE, not_ready.into()),
                "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
                _ => (
                    StatusCode::NOT_FOUND,
                    "try /metrics, /healthz or /readyz\n".into(),
                ),
            };
            client.note_answer(body.len());
            let mut response = Response::new(body);
            *response.status_mut() = status;
            (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
            Ok::<_, Infallible>(response)
        }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = connection.await;
}

/// One scrape is rendered at a time, and not on a thread that serves connections.
async fn scrape(registry: Registry) -> (StatusCode, String) {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let page = spawn_blocking(move || {
        let _turn = turn;
        anyhow::Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
    });
    match page.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(page) => (StatusCode::OK, page),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
    }
}

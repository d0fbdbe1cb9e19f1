//! The HTTP routes for probes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::status::view::View;

/// Idle clients must not use up the descriptors that the dataplane needs.
const MAX_CONNECTIONS: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Health {
    pub address: SocketAddr,
    /// What keeps the process from being ready even after its first sync, with the remedy.
    pub obstacle: watch::Sender<Option<String>>,
    /// `None` until the first sync is programmed.
    last_sync: watch::Sender<Option<Timestamp>>,
}

impl Health {
    pub async fn serve(address: SocketAddr) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
        let address = listener.local_addr()?;
        let (last_sync, receiver) = watch::channel(None);
        let obstacle = watch::Sender::new(None);
        tokio::spawn(accept(listener, receiver, obstacle.subscribe()));
        Ok(Self {
            address,
            obstacle,
            last_sync,
        })
    }

    /// Call after each turn of the loop.
    pub fn update(&self, view: &View) {
        let is_programmed = view.local().is_none_or(|it| it.programmed.is_some());
        if view.has_compiled()
            && is_programmed
            && (self.last_sync.send_replace(Some(Timestamp::now()))).is_none()
        {
            info!(objects = view.outcomes().len(), "the first sync is done");
        }
    }
}

async fn accept(
    listener: TcpListener,
    last_sync: watch::Receiver<Option<Timestamp>>,
    obstacle: watch::Receiver<Option<String>>,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => TokioIo::new(stream),
            Err(error) => {
                warn!("cannot accept a health check: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let last_sync = *last_sync.borrow();
        let readiness = match (obstacle.borrow().clone(), last_sync) {
            (Some(obstacle), _) => Err(obstacle),
            (None, None) => Err("the first sync is not programmed yet; see the log".into()),
            (None, Some(time)) => Ok(time),
        };
        let service = service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(route(request.uri().path(), &readiness)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(stream, service);
        tokio::spawn(async move {
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(slot);
        });
    }
}

fn route(path: &str, readiness: &Result<Timestamp, String>) -> Response<String> {
    let (status, body) = match (path, readiness) {
        ("/healthz", _) | ("/readyz", Ok(_)) => (StatusCode::OK, "ok\n".into()),
        // The Go SmartNat's format.
        ("/healthcheck", Ok(time)) => (StatusCode::OK, format!("OK {time:.0}")),
        ("/readyz" | "/healthcheck", Err(why)) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"))
        }
        _ => (
            StatusCode::NOT_FOUND,
            "try /healthz, /readyz or /healthcheck\n".into(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

//! The proxy's interface.
#![allow(unused_variables, dead_code, reason = "the bodies are not written yet")]

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use smartnat_core::edge::{EdgeCounters, EdgeFault, Explanation, Question};
use smartnat_core::plan::ObjectRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::Inputs;

/// The flags of the proxy itself.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {}

#[derive(Clone)]
pub struct Edge;

/// What the edge made of its inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub faults: BTreeMap<ObjectRef, EdgeFault>,
    /// When the certificate of each host expires, unless it is the self-signed one.
    pub expiries: BTreeMap<Arc<str>, Timestamp>,
}

impl Edge {
    /// Call it inside a tokio runtime.
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// Serves these from now on. It compiles what has changed, so call it off the runtime's threads.
    pub fn load(&self, inputs: &Inputs) -> Loaded {
        Loaded::default()
    }

    /// Serves each connection of the listener in a task of its own. It never returns, and dropping it
    /// loses no connection.
    pub async fn accept(&self, listener: &TcpListener) {
        std::future::pending().await
    }

    /// Serves one connection that `client` made to the published port `local`.
    pub async fn serve<S>(&self, stream: S, client: SocketAddr, local: SocketAddr)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
    }

    /// From now on, each connection ends once its requests are answered. Returns when those that were
    /// open at this call have ended, or after `timeout`. It may be called again for later ones.
    pub async fn drain(&self, timeout: Duration) {}

    pub async fn explain(&self, question: &Question) -> Explanation {
        Explanation::default()
    }

    /// Of the objects that have had traffic.
    pub fn counters(&self) -> BTreeMap<ObjectRef, EdgeCounters> {
        BTreeMap::new()
    }

    pub fn collector(&self) -> Box<dyn prometheus::core::Collector> {
        Box::new(prometheus::IntGauge::new("smartnat_edge_connections", "Open.").unwrap())
    }

    /// Writes out what the access log still holds.
    pub fn flush(&self) {}
}

//! Finds a pod that takes the connection, and decides whether a request may be tried again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fmt, io};

use smartnat_core::edge::RouteOptions;

use crate::limits::CONNECT_TIMEOUT;
use crate::observe::Registry;
use crate::reason::{Reason, Refusal};
use crate::routing::Backend;
use crate::upstream::Pod;

/// A refused connection costs little, so many pods are tried. A timeout is slow, and a request that
/// has reached pods may be what kills them.
const BUDGET: u32 = 32;
const COST_OF_REFUSAL: u32 = 1;
const COST_OF_STALE_CONNECTION: u32 = 4;
const COST_OF_FAILURE: u32 = 11;

pub struct Attempts<'a> {
    pub backend: &'a Backend,
    pub connect_timeout: Duration,
    /// The id in the client's affinity cookie.
    pub preferred: Option<u64>,
    /// A pooled connection has failed, so the others may be dead too.
    pub needs_new_connection: bool,
    stats: &'a Registry,
    failed: Vec<SocketAddr>,
    spent: u32,
    last_failure: Option<Refusal>,
}

impl<'a> Attempts<'a> {
    pub fn new(backend: &'a Backend, options: &RouteOptions, stats: &'a Registry) -> Self {
        Self {
            backend,
            connect_timeout: milliseconds_or(options.connect_timeout_ms, CONNECT_TIMEOUT),
            preferred: None,
            needs_new_connection: false,
            stats,
            failed: Vec::new(),
            spent: 0,
            last_failure: None,
        }
    }

    /// Each call sees the latest endpoints, so a pod that has just become ready is found.
    pub fn next_pod(&mut self) -> Result<Arc<Pod>, Refusal> {
        let service = &self.backend.service;
        let pod = (self.spent < BUDGET).then(|| service.pick(self.preferred, &self.failed));
        match (pod.flatten(), self.last_failure.take()) {
            (Some(pod), failure) => {
                if failure.is_some() {
                    self.stats.retries.fetch_add(1, Ordering::Relaxed);
                }
                Ok(pod)
            }
            (None, Some(failure)) => Err(failure),
            (None, None) => Err(no_pod(self.backend)),
        }
    }

    pub fn note_no_connection(&mut self, pod: &Pod, error: &io::Error) {
        if self.backend.dialer.remote.is_some() {
            (self.spent, self.last_failure) = (BUDGET, Some(no_connector(error)));
            return;
        }
        let (cost, reason) = match error.kind() {
            io::ErrorKind::ConnectionRefused => (COST_OF_REFUSAL, Reason::ConnectFailed),
            io::ErrorKind::TimedOut => (COST_OF_FAILURE, Reason::UpstreamTimeout),
            _ => (COST_OF_FAILURE, Reason::ConnectFailed),
        };
        pod.note_failure();
        self.failed.push(pod.address);
        self.note(
            cost,
            reason,
            format_args!("connecting to {}: {error}", pod.address),
        );
    }

    /// The pod gave no response, and the request may be sent again.
    pub fn note_no_response(&mut self, pod: &Pod, was_pooled: bool, error: &dyn fmt::Display) {
        let cost = match was_pooled {
            true => COST_OF_STALE_CONNECTION,
            false => COST_OF_FAILURE,
        };
        self.needs_new_connection |= was_pooled;
        self.failed.extend((!was_pooled).then_some(pod.address));
        self.note(cost, Reason::UpstreamFailed, format_args!("{pod}: {error}"));
    }

    fn note(&mut self, cost: u32, reason: Reason, detail: fmt::Arguments) {
        self.spent += cost;
        self.last_failure = Some(reason.because(detail.to_string()));
    }
}

/// For an error of a [`Gateway`](crate::remote::Gateway).
pub fn no_connector(error: &io::Error) -> Refusal {
    let reason = match error.kind() {
        io::ErrorKind::PermissionDenied => Reason::SourceDenied,
        io::ErrorKind::QuotaExceeded => Reason::TooManyConnections,
        _ => Reason::NoConnector,
    };
    reason.because(error.to_string())
}

pub fn no_pod(backend: &Backend) -> Refusal {
    let name = &backend.service.name;
    match backend.service.is_external() {
        true => Reason::ConnectFailed.because(format!("{name} resolves to no address")),
        false => Reason::NoReadyEndpoints.because(format!("Service {name} has no ready pod")),
    }
}

pub fn milliseconds_or(milliseconds: Option<u32>, default: Duration) -> Duration {
    milliseconds.map_or(default, |it| Duration::from_millis(it.into()))
}

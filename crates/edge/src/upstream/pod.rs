//! One address of an upstream, and the idle connections to it.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use h2::client::SendRequest;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

use crate::wire::http1::Connection;

const MAX_IDLE: usize = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(55);
/// For a connection that has named one client, and so serves no other.
const CLIENT_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long other pods are preferred after a connection to this one has failed.
const PENALTY: Duration = Duration::from_secs(3);
/// The most streams on one HTTP/2 connection, unless the upstream allows fewer.
pub const MAX_STREAMS: usize = 100;

pub struct Pod {
    pub address: SocketAddr,
    /// The value of an affinity cookie. It is the same at every edge.
    pub id: u64,
    is_suspect: AtomicBool,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub dialer: u64,
    /// The addresses that the upstream was told.
    pub client: Option<(SocketAddr, SocketAddr)>,
}

#[derive(Default)]
struct State {
    failed_at: Option<Instant>,
    /// Each with the time since which it is idle. The latest is last.
    http1: HashMap<PoolKey, Vec<(Box<Connection>, Instant)>>,
    http2: HashMap<PoolKey, Vec<(Session, Instant)>>,
}

/// An HTTP/2 connection. The pool and each stream hold a clone.
#[derive(Clone)]
pub struct Session {
    pub sender: SendRequest<Bytes>,
    pub is_retired: Arc<AtomicBool>,
}

impl Pod {
    pub fn new(address: SocketAddr) -> Self {
        let hash = digest(&SHA256, address.to_string().as_bytes());
        Self {
            address,
            id: u64::from_be_bytes(*hash.as_ref().first_chunk().unwrap_or(&[0; 8])),
            is_suspect: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    pub fn is_suspect(&self) -> bool {
        self.is_suspect.load(Ordering::Relaxed)
    }

    pub fn note_failure(&self) {
        self.state().failed_at = Some(Instant::now());
        self.is_suspect.store(true, Ordering::Relaxed);
    }

    /// The connection that was used last. If that was before `since`, it is closed to make way for a new one.
    pub(super) fn take(&self, key: &PoolKey, since: Option<Instant>) -> Option<Box<Connection>> {
        loop {
            let (mut connection, used) = self.state().http1.get_mut(key)?.pop()?;
            if since.is_some_and(|since| used < since) {
                return None;
            }
            if connection.is_quiet() {
                return Some(connection);
            }
        }
    }

    pub(super) fn put_back(&self, key: PoolKey, connection: Box<Connection>) {
        let mut state = self.state();
        let idle = state.http1.entry(key).or_default();
        if idle.len() < MAX_IDLE {
            idle.push((connection, Instant::now()));
        }
    }

    /// One that has room for another stream.
    pub(super) fn session(&self, key: &PoolKey, now: Instant) -> Option<Session> {
        let mut state = self.state();
        let sessions = state.http2.get_mut(key)?;
        sessions.retain_mut(|(session, _)| session.is_usable());
        let (session, used) = sessions
            .iter_mut()
            .find(|(it, _)| it.streams() < it.sender.current_max_send_streams().min(MAX_STREAMS))?;
        *used = now;
        Some(session.clone())
    }

    pub(super) fn add_session(&self, key: PoolKey, session: Session, now: Instant) {
        (self.state().http2.entry(key).or_default()).push((session, now));
    }

    /// Closes the connections that are dead or have long been idle, and ends a penalty.
    pub fn gc(&self, now: Instant) {
        let mut state = self.state();
        if state.failed_at.take_if(|at| now >= *at + PENALTY).is_some() {
            self.is_suspect.store(false, Ordering::Relaxed);
        }
        state.http1.retain(|key, idle| {
            idle.retain_mut(|(it, since)| now < *since + key.idle_timeout() && it.is_quiet());
            !idle.is_empty()
        });
        state.http2.retain(|key, sessions| {
            sessions.retain_mut(|(it, used)| {
                it.is_usable() && (it.streams() > 0 || now < *used + key.idle_timeout())
            });
            !sessions.is_empty()
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Display for Pod {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.address.port() {
            0 => f.write_str("the connector"),
            _ => self.address.fmt(f),
        }
    }
}

impl PoolKey {
    fn idle_timeout(&self) -> Duration {
        match self.client {
            Some(_) => CLIENT_IDLE_TIMEOUT,
            None => IDLE_TIMEOUT,
        }
    }
}

impl Session {
    fn streams(&self) -> usize {
        Arc::strong_count(&self.is_retired) - 1
    }

    fn is_usable(&mut self) -> bool {
        let readiness = (self.sender).poll_ready(&mut Context::from_waker(Waker::noop()));
        !self.is_retired.load(Ordering::Relaxed) && matches!(readiness, Poll::Ready(Ok(())))
    }
}

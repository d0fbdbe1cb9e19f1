//! What the agent does for a gateway's edge: it takes its sessions, answers them, and binds its UDP ports.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, ensure};
use smartnat_api::kind::Kind;
use smartnat_core::tunnel::{Answers, Drops, Session, SessionId};
use smartnat_dataplane::Dataplane;
use socket2::{Domain, Socket, Type};
use tokio::sync::watch;

const MAX_SESSIONS: usize = 100_000;

pub type Sessions = BTreeMap<SessionId, Arc<Session>>;
pub type AllAnswers = Arc<BTreeMap<SessionId, Answers>>;

#[derive(Clone)]
pub struct Tunnel {
    pub sessions: watch::Sender<Sessions>,
    pub answers: watch::Sender<AllAnswers>,
    /// When the edge that gets the new connections has started, or 0.
    pub current: watch::Sender<u64>,
    dataplane: Dataplane,
}

impl Tunnel {
    pub fn new(dataplane: Dataplane) -> Self {
        Self {
            sessions: watch::Sender::default(),
            answers: watch::Sender::default(),
            current: watch::Sender::default(),
            dataplane,
        }
    }

    pub fn note(&self, edge: u64, changes: Vec<(u64, Option<Arc<Session>>)>) -> Result<()> {
        self.sessions.send_modify(|all| {
            for (id, session) in changes {
                match session {
                    Some(session) => all.insert((edge, id), session),
                    None => all.remove(&(edge, id)),
                };
            }
        });
        ensure!(
            self.sessions.borrow().len() <= MAX_SESSIONS,
            "it has more than {MAX_SESSIONS} sessions"
        );
        Ok(())
    }

    pub fn forget(&self, edge: u64) {
        (self.sessions).send_if_modified(|all| {
            all.extract_if((edge, 0)..=(edge, u64::MAX), |_, _| true)
                .count()
                > 0
        });
    }

    /// What the kernel has dropped, by TunnelBinding.
    pub async fn drops(&self) -> Result<BTreeMap<Arc<str>, Drops>> {
        let counters = self.dataplane.counters().await?.into_iter();
        let own = counters.filter(|(object, it)| {
            object.kind == Kind::TunnelBinding.name() && !it.dropped.is_empty()
        });
        let drops = own.map(|(object, it)| {
            (
                object.name,
                it.dropped
                    .into_iter()
                    .map(|(why, n)| (why.into(), n))
                    .collect(),
            )
        });
        Ok(drops.collect())
    }
}

/// The answers for this edge's sessions that differ from those that it was `sent`.
pub fn new_answers<'a>(
    edge: u64,
    sent: &'a AllAnswers,
    latest: &'a AllAnswers,
) -> impl Iterator<Item = (u64, &'a Answers)> {
    let own = latest.range((edge, 0)..=(edge, u64::MAX));
    own.filter(|(id, it)| sent.get(id) != Some(it))
        .map(|(id, it)| (id.1, it))
}

/// During an upgrade two edges have a socket on one port. The kernel lets only root's sockets join them.
pub fn bind(address: SocketAddr) -> Result<OwnedFd, String> {
    let bind = || {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        socket.set_reuse_port(true)?;
        // A floating address is on no interface.
        match address {
            SocketAddr::V4(_) => socket.set_ip_transparent_v4(true)?,
            SocketAddr::V6(_) => socket.set_freebind_v6(true)?,
        }
        socket.bind(&address.into())?;
        io::Result::Ok(socket.into())
    };
    bind().map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => format!("{error}; give the agent CAP_NET_BIND_SERVICE"),
        ErrorKind::AddrInUse => format!("{error}; stop the host's own server on that port"),
        _ => error.to_string(),
    })
}

//! One peer: its liveness, its probes, and what has gone wrong with it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use smartnat_core::ownership::{self, PeerState};
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tracing::{info, warn};

use super::prober::Prober;
use crate::channel;
use crate::liveness::Liveness;
use crate::report::Greeting;

/// A damaged message stays in view for so long, although the next connection works.
const DAMAGE_SHOWN: Duration = Duration::from_secs(60);

pub struct Peer {
    pub address: SocketAddr,
    pub liveness: Liveness,
    pub prober: Prober,
    pub greeting: Option<Greeting>,
    pub task: Option<Task>,
    /// It has this node's name, so its reports would be mistaken for this node's.
    pub is_namesake: bool,
    /// Since when it has been neither listed nor in reach.
    pub gone_since: Option<Instant>,
    failure: Option<String>,
    damage: Option<(String, Instant)>,
    logged: PeerState,
}

/// The task that dials a peer. It ends when this is dropped.
pub struct Task {
    pub id: u64,
    pub handle: AbortHandle,
    pub nudge: Rc<Notify>,
    pub may_import: watch::Sender<bool>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl Peer {
    pub fn new(address: SocketAddr, liveness: Liveness, prober: Prober) -> Self {
        Self {
            address,
            logged: liveness.state(),
            liveness,
            prober,
            greeting: None,
            task: None,
            is_namesake: false,
            gone_since: None,
            failure: None,
            damage: None,
        }
    }

    /// Its name, or its address while that is unknown.
    pub fn label(&self) -> String {
        let greeting = self.greeting.as_ref();
        greeting.map_or_else(|| self.address.ip().to_string(), |it| it.name.clone())
    }

    pub fn note_success(&mut self) {
        self.failure = None;
    }

    pub fn note_failure(&mut self, error: &channel::Error, now: Instant) {
        let text = match error {
            channel::Error::Io(_) => format!(
                "{error}; check that its agent runs and has a pool that announces, and that TCP port {} is open",
                self.address.port()
            ),
            _ => error.to_string(),
        };
        let shown = self
            .failure
            .iter()
            .chain(self.damage.iter().map(|it| &it.0));
        if error.reason().is_some() && shown.into_iter().all(|it| *it != text) {
            warn!("refusing the peer at {}: {text}", self.address);
        }
        match error {
            channel::Error::Damaged => self.damage = Some((text, now + DAMAGE_SHOWN)),
            _ => self.failure = Some(text),
        }
    }

    /// Returns the last state that this returned for, if the state has changed since.
    pub fn take_transition(&mut self) -> Option<PeerState> {
        let state = self.liveness.state();
        let before = Some(std::mem::replace(&mut self.logged, state)).filter(|it| *it != state)?;
        let peer = self.label();
        match state {
            PeerState::Up => info!(peer, "a peer is up"),
            PeerState::Restarting => info!(peer, "a peer forwards, and its agent is away"),
            PeerState::NoAgent => warn!(peer, "a peer's agent has been away for --takeover-after"),
            PeerState::Down => warn!(peer, "a peer is down"),
        }
        Some(before)
    }

    pub fn describe(&self, now: Instant) -> ownership::Peer {
        let namesake = "it has this node's name; give each node its own --node-name";
        let blocked = format!(
            "it answers no probe, so a restart of its agent counts as its death; allow UDP to port {}",
            self.address.port()
        );
        let damage = self.damage.clone().filter(|(_, until)| now < *until);
        ownership::Peer {
            address: self.address,
            state: self.liveness.state(),
            member: self.liveness.report.as_ref().map(|it| it.member.clone()),
            version: self.greeting.as_ref().map(|it| it.version.clone()),
            last_error: (self.is_namesake.then(|| namesake.to_owned()))
                .or(damage.map(|(text, _)| text))
                .or(self.failure.clone())
                .or(self.liveness.lacks_probes().then_some(blocked)),
        }
    }
}

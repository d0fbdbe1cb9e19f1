//! The BFD sessions of all peers. Dropping it sends nothing, and leaves the program answering.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::future::{pending, poll_fn};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::time::{ClockId, clock_gettime};
use prometheus::{IntCounter, IntCounterVec};
use smartnat_common::bfd::{BfdKey, MULTIHOP_PORT, SINGLE_HOP_PORT};
use smartnat_core::floating::{Bfd, BgpPeer};
use smartnat_dataplane::BfdReflector;
use tokio::task::yield_now;
use tokio::time::sleep;
use tracing::{info, warn};

use super::endpoint::{self, Endpoint};
use super::packet::State;
use super::socket::{self, Listener};

const SECOND: u64 = 1_000_000_000;
/// How long a refused packet is named, and how long a session may take to come Up unremarked.
const NOTICE: u64 = 10 * SECOND;
/// The most datagrams that one step reads from a socket.
const BURST: usize = 256;

pub struct Service {
    pin_dir: PathBuf,
    refused: IntCounterVec,
    reflector: Option<BfdReflector>,
    peers: BTreeMap<String, Peer>,
    listeners: BTreeMap<SocketAddr, Listener>,
    is_behind: bool,
}

pub struct Status {
    pub state: &'static str,
    pub error: Option<String>,
}

struct Peer {
    router: SocketAddr,
    source: Option<IpAddr>,
    config: Bfd,
    endpoint: Option<Endpoint>,
    /// When a session that is not Up next looks for its address and its sockets.
    review_at: u64,
    /// The last time that it was Up, or when it was configured.
    up_at: u64,
    was_up: bool,
    error: Option<String>,
    refusal: Option<(&'static str, u64)>,
    refused: IntCounter,
}

impl Service {
    pub fn new(pin_dir: PathBuf, refused: IntCounterVec) -> Self {
        Self {
            pin_dir,
            refused,
            reflector: None,
            peers: BTreeMap::new(),
            listeners: BTreeMap::new(),
            is_behind: false,
        }
    }

    pub fn configure(&mut self, peers: &BTreeMap<String, BgpPeer>) {
        let mut old = std::mem::take(&mut self.peers);
        for (name, peer) in peers {
            let Some(config) = peer.bfd else { continue };
            let port = if peer.is_multihop {
                MULTIHOP_PORT
            } else {
                SINGLE_HOP_PORT
            };
            let (router, source) = (SocketAddr::new(peer.address, port), peer.source_address);
            let is_same =
                (old.get(name)).is_some_and(|it| (it.router, it.source) == (router, source));
            let kept = is_same.then(|| old.remove(name)).flatten();
            let peer = kept.unwrap_or_else(|| Peer {
                router,
                source,
                config,
                endpoint: None,
                review_at: 0,
                up_at: now(),
                was_up: false,
                error: None,
                refusal: None,
                refused: self.refused.with_label_values(&[name, "bfd"]),
            });
            self.peers.insert(name.clone(), Peer { config, ..peer });
        }
        self.prune();
        let removed = old.into_values().filter_map(|peer| peer.endpoint);
        // An edited or renamed peer may adopt the session from the map.
        (removed.filter(|it| !self.claims(&it.key()))).for_each(Endpoint::close);
    }

    /// Resolves when [`Self::step`] has work.
    pub async fn ready(&self) {
        if self.is_behind {
            return yield_now().await;
        }
        let deadlines = self.peers.values().flat_map(|peer| {
            let timer = peer.endpoint.as_ref().and_then(|it| it.session.deadline());
            timer.into_iter().chain([peer.review_at])
        });
        let Some(deadline) = deadlines.min() else {
            return pending().await;
        };
        let readable = poll_fn(|context| {
            let is_ready = (self.listeners.values()).any(|it| it.poll_ready(context).is_ready());
            if is_ready {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        tokio::select! {
            () = readable => {}
            () = sleep(Duration::from_nanos(deadline.saturating_sub(now()))) => {}
        }
    }

    /// Returns the peers whose sessions have just failed.
    pub fn step(&mut self) -> Vec<String> {
        // Read before the sockets and the map are, so that a pause in between expires nothing.
        let now = now();
        self.review(now);
        self.receive();
        let mut failed = Vec::new();
        for (name, peer) in &mut self.peers {
            let (Some(endpoint), Some(reflector)) = (&mut peer.endpoint, &mut self.reflector)
            else {
                continue;
            };
            endpoint.session.configure(peer.config);
            peer.error = (endpoint.step(reflector, now).err())
                .map(|error| format!("BFD will fail when the agent restarts: {error:#}"));
            if endpoint.session.take_failure() {
                warn!(peer = name, "BFD session failed");
                failed.push(name.clone());
            }
            let is_up = endpoint.session.state() == State::Up;
            if is_up && !peer.was_up {
                info!(peer = name, "BFD session is up");
            }
            peer.was_up = is_up;
            peer.up_at = if is_up { now } else { peer.up_at };
        }
        failed
    }

    /// `None` for a peer without BFD.
    pub fn status(&self, name: &str) -> Option<Status> {
        let (peer, now) = (self.peers.get(name)?, now());
        let session = peer.endpoint.as_ref().map(|it| &it.session);
        let state = session.map_or(State::Down, |it| it.state());
        let symptom = match peer.refusal {
            Some((text, at)) if now < at + NOTICE => Some(text.to_owned()),
            _ if state != State::Up && now >= peer.up_at + NOTICE => Some(format!(
                "BFD does not come up; enable it on the router for this neighbour, and let UDP \
                 port {} through in both directions",
                peer.router.port()
            )),
            _ if session.is_some_and(|it| it.needs_agent()) => Some(
                "BFD will fail when the agent restarts, since its packets pass none of smartnat's \
                 programs; add the router's link to --interfaces"
                    .into(),
            ),
            _ => None,
        };
        Some(Status {
            state: state.name(),
            error: peer.error.clone().or(symptom),
        })
    }

    fn review(&mut self, now: u64) {
        let due = self.peers.iter().filter(|(_, peer)| now >= peer.review_at);
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let Some(mut peer) = self.peers.remove(&name) else {
                continue;
            };
            peer.review_at = now + SECOND;
            let is_needed = !peer.was_up;
            if is_needed {
                let error = self.open(&mut peer, now).err().map(|it| format!("{it:#}"));
                if let Some(text) = error.as_ref().filter(|_| error != peer.error) {
                    warn!(peer = name, "{text}");
                }
                peer.error = error;
            }
            self.peers.insert(name, peer);
            if is_needed {
                self.prune();
            }
        }
    }

    /// Gives the peer an endpoint on the address that its router sees.
    fn open(&mut self, peer: &mut Peer, now: u64) -> Result<()> {
        let old = peer.endpoint.take();
        let local = (peer
            .source
            .map_or_else(|| socket::route_source(peer.router), Ok))
        .context("BFD has no route to the router; check peerAddress")?;
        peer.endpoint = old.filter(|it| it.local.ip() == local);
        if peer.endpoint.is_some() {
            return Ok(());
        }
        let key = Some(endpoint::key(local, peer.router));
        let mut others = self.peers.iter();
        if let Some((other, _)) =
            others.find(|(_, it)| it.endpoint.as_ref().map(Endpoint::key) == key)
        {
            bail!("the BGPPeer {other} has BFD between the same addresses; remove it from one");
        }
        let address = SocketAddr::new(local, peer.router.port());
        if let Entry::Vacant(place) = self.listeners.entry(address) {
            place.insert(Listener::bind(address)?);
        }
        let reflector = self.reflector()?;
        peer.endpoint = Some(Endpoint::open(
            local,
            peer.router,
            peer.config,
            reflector,
            now,
        )?);
        Ok(())
    }

    fn receive(&mut self) {
        self.is_behind = false;
        for (&local, listener) in &self.listeners {
            let datagrams: Vec<_> = std::iter::from_fn(|| listener.receive())
                .take(BURST)
                .collect();
            self.is_behind |= datagrams.len() == BURST;
            let now = now();
            for datagram in &datagrams {
                for peer in self.peers.values_mut() {
                    if let Some(endpoint) = &mut peer.endpoint
                        && (endpoint.local, endpoint.router.ip()) == (local, datagram.from)
                        && let Err(reason) = endpoint.receive(datagram, now)
                    {
                        peer.refused.inc();
                        peer.refusal = Some((reason, now));
                    }
                }
            }
        }
    }

    /// Ends the sockets and the map entries that no peer uses, also those of an earlier agent.
    fn prune(&mut self) {
        let endpoints = || self.peers.values().filter_map(|it| it.endpoint.as_ref());
        (self.listeners).retain(|&local, _| endpoints().any(|it| it.local == local));
        let outcome = self
            .reflector()
            .and_then(|it| it.keys())
            .and_then(|mut keys| {
                keys.retain(|key| !self.claims(key));
                keys.iter()
                    .try_for_each(|key| self.reflector()?.remove(key))
            });
        if let Err(error) = outcome {
            warn!("cannot end the BFD sessions of removed peers: {error:#}");
        }
    }

    /// A peer that has no endpoint yet may adopt any entry for its router.
    fn claims(&self, key: &BfdKey) -> bool {
        self.peers.values().any(|peer| {
            let bound = peer.endpoint.as_ref().map(|it| it.local.ip());
            let local = bound.or(peer.source).unwrap_or(key.local.into());
            endpoint::key(local, peer.router) == *key
        })
    }

    fn reflector(&mut self) -> Result<&mut BfdReflector> {
        let reflector = self.reflector.take();
        let reflector = reflector.map_or_else(|| BfdReflector::open(&self.pin_dir), Ok)?;
        Ok(self.reflector.insert(reflector))
    }
}

/// The clock of the programs. Linux cannot fail to read it.
fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |it| Duration::from(it).as_nanos() as u64)
}

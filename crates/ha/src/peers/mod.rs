//! Keeps in touch with the other NAT nodes.
//!
//! Each agent dials each peer twice: for its reports, and for its flows. Beside that it probes the
//! peer's programs.

mod context;
mod dial;
mod peer;
mod prober;
mod serve;
mod sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use prometheus::{IntCounterVec, Opts, Registry};
use smartnat_core::ownership::{self, PeerState};
use smartnat_dataplane::floating::Reflectors;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{debug, error};

use self::context::Dialled;
pub use self::context::{Context, Event};
use self::dial::Dialler;
use self::peer::{Peer, Task};
use self::prober::Prober;
use self::serve::Server;
use crate::channel;
use crate::liveness::Liveness;
use crate::report::{Greeting, Topic};
use crate::saved::SavedPeers;

/// Far above any real cluster's NAT nodes, since every node holds every flow.
pub const MAX_PEERS: usize = 128;
/// A peer that is no longer listed is kept while it is in reach, and then for so long.
const FORGET_AFTER: Duration = Duration::from_secs(10);

pub struct Peers {
    context: Rc<Context>,
    peers: BTreeMap<SocketAddr, Peer>,
    listed: BTreeSet<SocketAddr>,
    /// The addresses that lead to this agent, or to a peer that has another entry, each with that
    /// agent's instance.
    aliases: BTreeMap<SocketAddr, u64>,
    /// By name, where each peer's connections come from. Its probes come from there too.
    callers: BTreeMap<String, IpAddr>,
    /// Whose probes are reflected.
    known: watch::Sender<BTreeSet<IpAddr>>,
    reflectors: Reflectors,
    tasks: JoinSet<anyhow::Error>,
    last_id: u64,
    refusals: IntCounterVec,
    pub is_listening: bool,
    /// Why it is not.
    listen_error: Option<String>,
    has_too_many: bool,
}

impl Peers {
    pub fn new(context: Context, reflectors: Reflectors, metrics: &Registry) -> Result<Self> {
        let help = "Connections and messages of peers that were refused.";
        let refusals = Opts::new("smartnat_peer_messages_refused_total", help);
        let refusals = IntCounterVec::new(refusals, &["peer", "reason"])?;
        metrics.register(Box::new(refusals.clone()))?;
        Ok(Self {
            context: Rc::new(context),
            peers: BTreeMap::new(),
            listed: BTreeSet::new(),
            aliases: BTreeMap::new(),
            callers: BTreeMap::new(),
            known: watch::Sender::default(),
            reflectors,
            tasks: JoinSet::new(),
            last_id: 0,
            refusals,
            is_listening: false,
            listen_error: None,
            has_too_many: false,
        })
    }

    /// What keeps this node from talking to all its peers, with the remedy.
    pub fn error(&self) -> Option<String> {
        let too_many = || {
            format!(
                "over {MAX_PEERS} nodes announce, and some are ignored; narrow the pools' nodeSelector"
            )
        };
        (self.listen_error.clone()).or_else(|| self.has_too_many.then(too_many))
    }

    pub fn liveness(&self) -> Vec<&Liveness> {
        self.peers.values().map(|it| &it.liveness).collect()
    }

    pub fn describe(&self, now: Instant) -> Vec<ownership::Peer> {
        self.peers.values().map(|it| it.describe(now)).collect()
    }

    pub fn set_listed(&mut self, listed: BTreeSet<SocketAddr>) -> Result<()> {
        self.has_too_many = false;
        for &address in &listed {
            self.add(address)?;
        }
        self.listed = listed;
        Ok(())
    }

    /// Adds the last agent's peers. Those that are not listed stay while they are in reach.
    pub fn recall(&mut self, saved: &SavedPeers) -> Result<()> {
        for (address, saved) in saved {
            self.add(*address)?;
            if let Some(peer) = self.peers.get_mut(address).filter(|_| saved.has_no_agent) {
                peer.liveness.presume_no_agent();
            }
        }
        Ok(())
    }

    /// Lets each peer that has reported send its flows. Call it once the maps reflect those reports.
    pub fn allow_imports(&self) {
        let up = self
            .peers
            .values()
            .filter(|it| it.liveness.state() == PeerState::Up);
        for task in up.filter_map(|it| it.task.as_ref()) {
            (task.may_import).send_if_modified(|it| !std::mem::replace(it, true));
        }
    }

    /// Starts to listen, and forgets the peers that have left. Call it now and then.
    pub fn maintain(&mut self, now: Instant) -> Result<()> {
        while let Some(ended) = self.tasks.try_join_next() {
            match ended {
                Err(error) if error.is_cancelled() => {}
                Err(panic) => bail!(panic),
                Ok(error) => return Err(error),
            }
        }
        if !self.is_listening {
            self.listen();
        }
        self.peers.retain(|address, peer| {
            let is_gone =
                !self.listed.contains(address) && peer.liveness.state() == PeerState::Down;
            peer.gone_since = is_gone.then(|| peer.gone_since.unwrap_or(now));
            peer.gone_since
                .is_none_or(|since| now < since + FORGET_AFTER)
        });
        // A peer that is down at one address may be in reach at its other one.
        let down = self
            .peers
            .values()
            .filter(|it| it.liveness.state() == PeerState::Down);
        let down: BTreeSet<_> = down
            .filter_map(|it| Some(it.greeting.as_ref()?.instance))
            .collect();
        self.aliases.retain(|_, instance| !down.contains(instance));
        self.set_listed(self.listed.clone())?;
        let names: BTreeSet<_> = self.peers.values().map(Peer::label).collect();
        self.callers.retain(|name, _| names.contains(name));
        self.reflect();
        Ok(())
    }

    /// Probes each peer. Returns whether any has changed its state.
    pub fn tick(&mut self) -> bool {
        for peer in self.peers.values_mut() {
            peer.liveness.tick(peer.prober.tick());
        }
        self.follow_transitions()
    }

    /// Returns whether the election may have something new to read.
    pub fn handle(&mut self, event: Event, now: Instant) -> Result<bool> {
        let is_news = !matches!(
            event,
            Event::Dialled(_, Dialled::Heard(None)) | Event::Refused(..)
        );
        match event {
            Event::Dialled(id, what) => self.follow(id, what, now),
            Event::Accepted(from, greeting) => self.welcome(from, &greeting)?,
            Event::Refused(from, error) => self.refuse(from, &error, now),
        }
        Ok(self.follow_transitions() || is_news)
    }

    fn listen(&mut self) {
        let (address, context) = (self.context.listen, self.context.clone());
        let error = sockets::listen(address).map(|listener| {
            let known = self.known.subscribe();
            self.tasks
                .spawn_local(Server { context, known }.run(listener));
        });
        let error = (error.err())
            .map(|it| format!("cannot listen on {address}: {it}; choose another --peer-listen"));
        if let Some(error) = error.as_ref().filter(|_| error != self.listen_error) {
            error!("{error}");
        }
        (self.is_listening, self.listen_error) = (error.is_none(), error);
    }

    fn add(&mut self, address: SocketAddr) -> Result<()> {
        if self.peers.contains_key(&address) || self.aliases.contains_key(&address) {
            return Ok(());
        }
        if sockets::leads_here(address, self.context.listen) {
            self.aliases.insert(address, self.context.greeting.instance);
        } else if self.peers.len() >= MAX_PEERS {
            self.has_too_many = true;
        } else {
            let prober = Prober::new(self.context.listen, address)?;
            let peer = Peer::new(address, Liveness::new(self.context.timers), prober);
            self.peers.insert(address, peer);
            self.dial(address);
        }
        Ok(())
    }

    /// Drops the peer's connections, if it has any.
    fn dial(&mut self, address: SocketAddr) {
        self.last_id += 1;
        let (id, nudge, may_import) = (self.last_id, Rc::default(), watch::Sender::new(false));
        let dialler = Dialler {
            context: self.context.clone(),
            id,
            peer: address,
            nudge: Rc::clone(&nudge),
            may_import: may_import.subscribe(),
        };
        let handle = self.tasks.spawn_local(async {
            dialler.run().await;
            anyhow!("a peer is no longer dialled")
        });
        let task = Task {
            id,
            handle,
            nudge,
            may_import,
        };
        if let Some(peer) = self.peers.get_mut(&address) {
            peer.task = Some(task);
        }
    }

    /// TCP may take long to notice that a peer has gone or come back, so either starts it afresh.
    fn follow_transitions(&mut self) -> bool {
        let changed = self.peers.values_mut().filter_map(|peer| {
            let change = (peer.take_transition()?, peer.liveness.state());
            let is_stale = matches!(
                change,
                (_, PeerState::Down) | (PeerState::Down, PeerState::NoAgent)
            ) || change == (PeerState::Down, PeerState::Restarting)
                && peer.greeting.is_some();
            Some((peer.address, is_stale))
        });
        let changed: Vec<_> = changed.collect();
        for &(address, _) in changed.iter().filter(|(_, is_stale)| *is_stale) {
            self.dial(address);
        }
        !changed.is_empty()
    }

    fn follow(&mut self, id: u64, what: Dialled, now: Instant) {
        let is_sender = |it: &Peer| it.task.as_ref().is_some_and(|task| task.id == id);
        let Some(address) = self
            .peers
            .values()
            .find(|it| is_sender(it))
            .map(|it| it.address)
        else {
            return;
        };
        if let Dialled::Greeted(greeting) = &what
            && self.is_alias(address, greeting)
        {
            self.aliases.insert(address, greeting.instance);
            self.peers.remove(&address);
        }
        let Some(peer) = self.peers.get_mut(&address) else {
            return;
        };
        match what {
            Dialled::Greeted(greeting) => {
                peer.is_namesake = greeting.name == self.context.greeting.name;

                peer.greeting = Some(greeting);
                peer.note_success();
            }
            Dialled::Heard(_) if peer.is_namesake => peer.liveness.refuse(),
            Dialled::Heard(report) => peer.liveness.hear(report),
            Dialled::Copied => {
                peer.liveness.is_copied = true;
                peer.note_success();
            }
            Dialled::Failed(topic, error) => {
                if topic == Topic::Reports {
                    peer.liveness.disconnect();
                    if matches!(
                        error,
                        channel::Error::WrongKey | channel::Error::UnknownProtocol
                    ) {
                        peer.liveness.refuse();
                    }
                    if let Some(task) = &peer.task {
                        task.may_import.send_replace(false);
                    }
                }
                peer.note_failure(&error, now);
                count(&self.refusals, &peer.label(), &error);
            }
        }
    }

    fn is_alias(&self, address: SocketAddr, greeting: &Greeting) -> bool {
        let others = self.peers.values().filter(|it| it.address != address);
        let others = others
            .filter(|it| it.liveness.is_alive())
            .filter_map(|it| it.greeting.as_ref());
        (others.chain([&self.context.greeting])).any(|it| it.instance == greeting.instance)
    }

    /// A node that has the key is a peer, listed or not. So a new node needs no change on the others.
    fn welcome(&mut self, from: IpAddr, greeting: &Greeting) -> Result<()> {
        if greeting.instance == self.context.greeting.instance {
            return Ok(());
        }
        let is_caller = |it: &&Peer| {
            it.address.ip() == from || it.liveness.is_alive() && it.label() == greeting.name
        };
        match self.peers.values().find(is_caller) {
            Some(peer) => peer.task.iter().for_each(|it| it.nudge.notify_one()),
            None => self.add(SocketAddr::new(from, greeting.port))?,
        }
        if self.callers.len() < MAX_PEERS {
            self.callers.insert(greeting.name.clone(), from);
        }
        self.reflect();
        Ok(())
    }

    fn refuse(&mut self, from: IpAddr, error: &channel::Error, now: Instant) {
        if error.reason().is_none() {
            return;
        }
        let is_caller = |it: &&mut Peer| {
            it.address.ip() == from || self.callers.get(&it.label()) == Some(&from)
        };
        match self.peers.values_mut().find(is_caller) {
            Some(peer) => {
                // Any process on a peer's node can connect, so only the agent's own failure is shown.
                if matches!(error, channel::Error::Damaged) {
                    peer.note_failure(error, now);
                }
                count(&self.refusals, &peer.label(), error);
            }
            None => {
                debug!("refusing a connection from {from}: {error}");
                count(&self.refusals, "unknown", error);
            }
        }
    }

    fn reflect(&mut self) {
        let addresses = self.peers.keys().map(SocketAddr::ip);
        let known: BTreeSet<_> = addresses.chain(self.callers.values().copied()).collect();
        if known == *self.known.borrow() {
            return;
        }
        match self
            .reflectors
            .set_peers(self.context.listen.port(), &known)
        {
            Ok(()) => drop(self.known.send_replace(known)),
            Err(error) => error!("cannot have the peers' probes answered: {error:#}"),
        }
    }
}

fn count(refusals: &IntCounterVec, peer: &str, error: &channel::Error) {
    if let Some(reason) = error.reason() {
        refusals.with_label_values(&[peer, reason]).inc();
    }
}

//! A simulated network of nodes, which run the real election and the real liveness rules.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use smartnat_common::floating::Floating as Entry;
use smartnat_core::floating::{Floating, FloatingPool, Method, Placement};
use smartnat_core::ownership::{Drain, PeerState};

use crate::election::targets::{self, Link, Targets};
use crate::election::{Election, Entries, Frame, Input};
use crate::liveness::{Liveness, Timers};
use crate::report::Report;

pub const TIMERS: Timers = Timers {
    heartbeat: Duration::from_millis(100),
    takeover_after: Duration::from_secs(6),
};
pub const TICKS_PER_SECOND: u32 = 20;
const OTHER_HOST: [u8; 6] = [2, 0, 0, 0, 0, 0xee];

pub struct Network {
    pub nodes: Vec<Node>,
    pub random: fastrand::Rng,
    /// The share of probes and frames that get lost.
    pub loss: f32,
    /// The most ticks that a message takes.
    pub delay: u32,
    /// The ticks that a copy of the flows takes.
    pub copy: u32,
    /// The node that the router sends each address to.
    pub router: BTreeMap<IpAddr, usize>,
    /// Another host answers for these.
    pub foreign: Vec<IpAddr>,
    pub targets: Targets,
    start: Instant,
    ticks: u32,
}

#[derive(Default)]
pub struct Node {
    pub agent: Option<Agent>,
    /// Its programs are pinned.
    pub is_on: bool,
    pub is_drained: bool,
    pub has_no_link: bool,
    /// Its peers cannot reach it, but ARP and NDP pass.
    pub is_firewalled: bool,
    /// No frame passes between it and the other nodes, but the router hears all of them.
    pub is_isolated: bool,
    pub hook_fails: bool,
    pub missing_pods: Option<BTreeMap<IpAddr, u16>>,
    /// Nodes talk to each other only if this is the same.
    pub key: u8,
    /// Nodes reach each other on the same side of a partition. The router is on side zero.
    pub side: u8,
    pub entries: Entries,
}

pub struct Agent {
    election: Election,
    pub report: Arc<Report>,
    peers: BTreeMap<usize, (Liveness, Option<Connection>)>,
}

#[derive(Default)]
struct Connection {
    age: u32,
    sent: Option<Arc<Report>>,
    /// Each message, with the tick when it arrives. None overtakes another.
    in_flight: VecDeque<(u32, Option<Arc<Report>>)>,
}

pub fn public(index: u8) -> IpAddr {
    [203, 0, 113, index].into()
}

pub fn source(index: u8) -> IpAddr {
    [10, 0, 0, index].into()
}

pub fn pool(method: Method, publics: Range<u8>, sources: u8) -> FloatingPool {
    FloatingPool {
        method,
        addresses: publics.map(public).collect(),
        sources: (0..sources).map(source).collect(),
        interfaces: None,
        bgp: Default::default(),
    }
}

/// Every address is on one link, which has carrier.
pub fn targets(pools: &[(&str, FloatingPool)], session: Link) -> Targets {
    let placement = Placement {
        ifindex: 2,
        interface: "eth0".into(),
        has_carrier: true,
        is_on_link: true,
    };
    let all = (pools.iter()).flat_map(|(_, it)| it.addresses.iter().chain(&it.sources));
    let placements = all.map(|it| (*it, Ok(placement.clone()))).collect();
    let floating = Floating {
        pools: (pools.iter().map(|(name, it)| ((*name).into(), it.clone()))).collect(),
        ..Floating::default()
    };
    targets::from_plan(&floating, &placements, |_| session)
}

impl Network {
    pub fn new(seed: u64, method: Method, nodes: usize, (publics, sources): (u8, u8)) -> Self {
        Self {
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            random: fastrand::Rng::with_seed(seed),
            loss: 0.0,
            delay: 0,
            copy: 2,
            router: BTreeMap::new(),
            foreign: Vec::new(),
            targets: targets(&[("pool", pool(method, 0..publics, sources))], Link::Up),
            start: Instant::now(),
            ticks: 0,
        }
    }

    /// Starts a node's agent, after ending the one that runs.
    pub fn start(&mut self, node: usize) {
        self.stop(node);
        let mut election = Election::new(format!("nat-{node}"), TIMERS, self.now());
        election.adopt(&self.nodes[node].entries);
        let others = (0..self.nodes.len()).filter(|it| *it != node);
        let peers = others
            .map(|it| (it, (Liveness::new(TIMERS), None)))
            .collect();
        let report = Arc::default();
        self.nodes[node].agent = Some(Agent {
            election,
            report,
            peers,
        });
        self.nodes[node].is_on = true;
        self.step(node);
    }

    pub fn stop(&mut self, node: usize) {
        self.nodes[node].agent = None;
        for agent in self.nodes.iter_mut().filter_map(|it| it.agent.as_mut()) {
            if let Some((liveness, connection)) = agent.peers.get_mut(&node) {
                *connection = None;
                liveness.disconnect();
            }
        }
    }

    pub fn power_off(&mut self, node: usize) {
        self.stop(node);
        (self.nodes[node].is_on, self.nodes[node].entries) = (false, Entries::new());
    }

    /// The nodes whose programs announce the address.
    pub fn owners(&self, address: IpAddr) -> Vec<usize> {
        let announces = |it: &Node| {
            it.entries
                .get(&address)
                .is_some_and(|it| it.has(Entry::ANNOUNCED))
        };
        (0..self.nodes.len())
            .filter(|it| announces(&self.nodes[*it]))
            .collect()
    }

    pub fn run(&mut self, seconds: u32) {
        (0..seconds * TICKS_PER_SECOND).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        let mut order: Vec<_> = (0..self.nodes.len()).collect();
        self.random.shuffle(&mut order);
        for node in order {
            if let Some(mut agent) = self.nodes[node].agent.take() {
                for (&peer, (liveness, connection)) in &mut agent.peers {
                    self.exchange((node, peer), liveness, connection);
                }
                self.nodes[node].agent = Some(agent);
                self.step(node);
            }
        }
    }

    fn now(&self) -> Instant {
        self.start + TIMERS.tick() * self.ticks
    }

    fn reaches(&self, node: usize, peer: usize) -> bool {
        let (node, peer) = (&self.nodes[node], &self.nodes[peer]);
        peer.is_on && peer.side == node.side && !node.is_isolated && !peer.is_isolated
    }

    fn exchange(
        &mut self,
        ends: (usize, usize),
        liveness: &mut Liveness,
        connection: &mut Option<Connection>,
    ) {
        let is_open = !self.nodes[ends.0].is_firewalled && !self.nodes[ends.1].is_firewalled;
        let reaches = is_open && self.reaches(ends.0, ends.1);
        let was_down = liveness.state() == PeerState::Down;
        liveness.tick((reaches && self.random.f32() >= self.loss).then_some(1));
        if was_down != (liveness.state() == PeerState::Down) {
            *connection = None;
        }
        let Some(agent) = self.nodes[ends.1].agent.as_ref().filter(|_| reaches) else {
            return;
        };
        if self.nodes[ends.0].key != self.nodes[ends.1].key {
            return liveness.refuse();
        }
        let connection = connection.get_or_insert_default();
        let is_new = connection.sent.replace(agent.report.clone()).as_ref() != Some(&agent.report);
        let arrival = self.ticks + self.random.u32(0..=self.delay);
        (connection.in_flight).push_back((arrival, is_new.then(|| agent.report.clone())));
        while let Some((_, message)) = connection.in_flight.pop_front_if(|it| it.0 <= self.ticks) {
            liveness.hear(message);
            connection.age += 1;
        }
        liveness.is_copied |= connection.age > self.copy;
    }

    fn step(&mut self, index: usize) {
        let (now, node) = (self.now(), &mut self.nodes[index]);
        let Some(agent) = &mut node.agent else {
            return;
        };
        let mut targets = self.targets.clone();
        for target in targets.values_mut().filter(|_| node.has_no_link) {
            target.link = Link::Down;
        }
        let held = self.targets.keys().filter(|it| agent.election.holds(**it));
        let hooks = held
            .filter(|_| !node.hook_fails)
            .map(|it| (*it, Ok(())))
            .collect();
        let input = Input {
            now,
            wall: Timestamp::from_second((self.ticks / TICKS_PER_SECOND).into()).unwrap(),
            targets: &targets,
            peers: &agent.peers.values().map(|it| &it.0).collect::<Vec<_>>(),
            drain: node.is_drained.then_some(Drain::Command),
            is_flushed: true,
            hooks: &hooks,
            missing_pods: node.missing_pods.as_ref(),
        };
        let frames = agent.election.step(&input);
        agent.report = Arc::new(agent.election.report(&input));
        node.entries = agent.election.entries(&self.targets);
        for (address, frame) in frames {
            // A router that misses an announcement asks again by itself, so that is not simulated.
            if frame == Frame::Announcement && self.nodes[index].side == 0 {
                self.router.insert(address, index);
            }
            if self.random.f32() >= self.loss {
                self.send(index, address, frame);
            }
        }
    }

    fn send(&mut self, from: usize, address: IpAddr, frame: Frame) {
        let (now, mac) = (self.now(), |node: usize| [2, 0, 0, 0, 0, node as u8]);
        let owners = self.owners(address).into_iter();
        let rivals: Vec<_> = owners
            .filter(|it| *it != from && self.reaches(from, *it))
            .collect();
        if frame == Frame::Probe {
            let foreign = self.foreign.contains(&address).then_some(OTHER_HOST);
            if let Some(rival) = foreign.or(rivals.first().copied().map(mac)) {
                let agent = self.nodes[from].agent.as_mut().unwrap();
                agent.election.note_rival(address, rival, now);
            }
            return;
        }
        for rival in rivals {
            let node = &mut self.nodes[rival];
            match &mut node.agent {
                Some(agent) => agent.election.note_rival(address, mac(from), now),
                None => node.entries.get_mut(&address).unwrap().flags &= !Entry::ANNOUNCED,
            }
        }
    }
}

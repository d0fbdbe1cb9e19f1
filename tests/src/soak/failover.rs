//! Traffic through three nodes that are killed, drained and partitioned in turn.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{
    Daemon, FAMILIES, FailoverLab, Layout, Mode, Peering, Router, Tally, Traffic, V4, eventually_eq,
};

const NODES: usize = 3;
const TURNS: [Fault; 6] = [
    Fault::Death,
    Fault::Drain,
    Fault::Cut,
    Fault::Death,
    Fault::Drain,
    Fault::Partition,
];

pub struct FailoverSoak {
    pub announce: Announce,
    pub duration: Duration,
    pub streams: usize,
    pub seed: u64,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Announce {
    Layer2,
    /// To BIRD, with BFD and ECMP
    Bgp,
}

#[derive(Default)]
pub struct FailoverFigures {
    elapsed: Duration,
    faults: BTreeMap<Fault, u64>,
    restarts: u64,
    streams: usize,
    tally: Tally,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// Power off, then a boot with no pins.
    Death,
    Drain,
    /// From everything.
    Cut,
    /// From the other nodes only, so that both sides announce.
    Partition,
}

struct Run {
    traffic: Traffic,
    router: Option<Router>,
    lab: FailoverLab,
    random: Rng,
    figures: FailoverFigures,
}

impl FailoverSoak {
    /// Panics as soon as a stream suffers. What shows only at the end is in the figures.
    pub fn run(&self) -> FailoverFigures {
        let (mut lab, router) = self.build();
        for node in &mut lab.nodes {
            node.agent.set_flag("--max-flows", "65536");
        }
        lab.start_from_files();
        router.iter().for_each(|it| it.wait_for(&[0, 1, 2]));
        let mut run = Run {
            traffic: lab.traffic(self.streams),
            router,
            lab,
            random: Rng::with_seed(self.seed),
            figures: FailoverFigures::default(),
        };
        let start = Instant::now();
        for (turn, fault) in TURNS.into_iter().cycle().enumerate() {
            if turn >= TURNS.len() && start.elapsed() > self.duration {
                break;
            }
            run.suffer(fault);
            run.restart_an_agent();
        }
        FailoverFigures {
            elapsed: start.elapsed(),
            streams: self.streams,
            tally: run.traffic.stop(),
            ..run.figures
        }
    }

    fn build(&self) -> (FailoverLab, Option<Router>) {
        let layout = Layout::nodes(NODES).mode(self.mode);
        if self.announce == Announce::Layer2 {
            let lab = FailoverLab::new(layout);
            lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
            return (lab, None);
        }
        let mut lab = FailoverLab::new(layout.routed());
        let peering = Peering::of(&lab, V4).bfd(100, 3);
        let router = Router::start(&mut lab, Daemon::Bird, &peering);
        peering.configure(&lab, &FailoverLab::pool("BGP"), &Traffic::apps());
        (lab, Some(router))
    }
}

impl Run {
    fn suffer(&mut self, fault: Fault) {
        let (node, lab) = (self.pick_victim(), &mut self.lab);
        let when = format!("{fault:?} of {}", lab.nodes[node].name);
        println!("{when}");
        let others = Vec::from_iter((0..NODES).filter(|&other| other != node));
        match fault {
            Fault::Death => lab.power_off(node),
            Fault::Drain => drop(lab.drain(node)),
            Fault::Cut => lab.cut(node),
            Fault::Partition => lab.partition(node),
        }
        if matches!(fault, Fault::Cut | Fault::Partition) {
            for &other in &others {
                eventually_eq("what the lone node makes of a peer", "Down", || {
                    lab.peer_view(node, other)["state"].take()
                });
            }
        }
        lab.settle();
        if let Some(router) = self.router.as_ref().filter(|_| fault != Fault::Partition) {
            router.wait_for(&others);
        }
        self.traffic.wait_for_progress(&format!("in the {when}"));
        match fault {
            Fault::Death => lab.power_on(node),
            Fault::Drain => drop(lab.undrain(node)),
            Fault::Cut | Fault::Partition => lab.heal(node),
        }
        self.recover(&format!("after the {when}"));
        *self.figures.faults.entry(fault).or_default() += 1;
    }

    /// A node that carries traffic, as every node does under BGP.
    fn pick_victim(&mut self) -> usize {
        match self.router {
            Some(_) => self.random.usize(..NODES),
            None => self.lab.owner(FAMILIES[self.random.usize(..2)].public),
        }
    }

    fn restart_an_agent(&mut self) {
        let node = &mut self.lab.nodes[self.random.usize(..NODES)];
        let when = format!("after a restart of {}'s agent", node.name);
        if self.random.bool() {
            node.agent.terminate();
        }
        node.agent.restart();
        self.recover(&when);
        self.figures.restarts += 1;
    }

    fn recover(&self, when: &str) {
        self.lab.settle();
        self.router.iter().for_each(|it| it.wait_for(&[0, 1, 2]));
        self.traffic.wait_for_progress(when);
    }
}

impl FailoverFigures {
    pub fn failures(&self) -> Vec<String> {
        self.tally.faults.clone()
    }
}

impl fmt::Display for FailoverFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tally, count) = (&self.tally, |it| self.faults.get(&it).map_or(0, |it| *it));
        let rows = [
            ("seconds", self.elapsed.as_secs()),
            ("deaths", count(Fault::Death)),
            ("drains", count(Fault::Drain)),
            ("cuts", count(Fault::Cut)),
            ("partitions", count(Fault::Partition)),
            ("agent restarts", self.restarts),
            ("streams", self.streams as u64),
            ("messages echoed", tally.messages),
            ("datagrams lost", tally.gaps),
            ("short connections", tally.short_connections),
            ("lost while opening", tally.lost_connections),
            ("denied packets sent", tally.denied_packets),
        ];
        rows.iter()
            .try_for_each(|(name, value)| writeln!(f, "{name:<25}{value}"))
    }
}

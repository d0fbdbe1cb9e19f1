//! Traffic under a flood, constant edits, pod churn, agent kills and API server restarts.

mod bystanders;
mod churn;
mod failover;
mod figures;
mod flood;

use std::time::{Duration, Instant};

use fastrand::Rng;

use self::churn::Churn;
pub use self::failover::{Announce, FailoverFigures, FailoverSoak};
pub use self::figures::Figures;
use self::figures::{Footprint, heap_kib};
use self::flood::Flood;
use crate::{Agent, Cluster, Lab, Maps, Mode, Traffic, eventually_eq};

/// The mean time between kills, and the longest between restarts of the API server.
const KILL_EVERY: Duration = Duration::from_secs(6);
const OUTAGE_EVERY: Duration = Duration::from_secs(100);
/// A closed connection keeps its entry for two minutes, and then until the next gc pass.
const CLOSED_FLOW_LIFETIME: Duration = Duration::from_secs(130);
const FIRST_SNAT_PORT: u16 = 11_000;

pub struct Soak {
    pub duration: Duration,
    pub streams: usize,
    pub seed: u64,
    pub mode: Mode,
}

struct Run<'a> {
    traffic: Traffic,
    churn: Churn<'a>,
    agent: Agent,
    cluster: Cluster,
    random: Rng,
    figures: Figures,
    /// How many short connections had been made by each of these times.
    history: Vec<(Instant, u64)>,
}

impl Soak {
    /// Panics as soon as traffic suffers. What shows only at the end is in the figures.
    pub fn run(&self) -> Figures {
        let (lab, cluster) = (Lab::new(self.mode), Cluster::start());
        cluster.install_crds();
        let mut random = Rng::with_seed(self.seed);
        let churn = Churn::new(&lab, random.fork());
        churn.apply(&cluster);
        let agent = lab.agent().cluster(&cluster).flag("--node-name", "nat-1");
        let snat_ports = self.snat_ports();
        let last_port = FIRST_SNAT_PORT + snat_ports - 1;
        let agent = agent.flag("--snat-ports", format!("{FIRST_SNAT_PORT}-{last_port}"));
        // The ports run out before the table, where evictions would hide a leak of flows.
        let agent = agent.flag("--max-flows", (16 * u32::from(snat_ports)).to_string());
        let agent = agent.flag("--status-interval", "2s").start();
        let mut run = Run {
            traffic: Traffic::start(&lab, self.streams),
            churn,
            agent,
            cluster,
            random,
            figures: Figures::default(),
            history: Vec::new(),
        };
        let footprint = Footprint::of(&run.agent);
        run.traffic.wait_for_progress("before the flood");
        let flood = Flood::start(&lab, &run.cluster, &run.agent, snat_ports, self.duration);
        // The clock starts afterwards, so that every kill finds the ports used up.
        while flood.is_filling() {
            run.edit_until(Instant::now());
        }
        let start = Instant::now();

        // A kill hides a leak, so the last agent runs for the last three tenths of the time.
        run.inject_faults(start + self.duration * 7 / 10);
        let faults_ended = Instant::now();
        run.edit_until(faults_ended + self.duration / 10);
        run.figures.heap_kib[0] = heap_kib(&mut run.agent);
        run.edit_until(faults_ended + self.duration * 3 / 10);
        run.figures.heap_kib[1] = heap_kib(&mut run.agent);
        run.figures.flood = flood.stop(&run.cluster);
        run.figures.elapsed = start.elapsed();
        run.finish(self.streams, footprint)
    }

    /// Few, so that the flood uses them up soon. But a quarter of the streams may need one pod's, and
    /// in a long run, closed flows that outstay their time must show before their ports are reused.
    fn snat_ports(&self) -> u16 {
        if self.duration < CLOSED_FLOW_LIFETIME && self.streams <= 4096 {
            2048
        } else {
            4096
        }
    }
}

impl Run<'_> {
    fn inject_faults(&mut self, end: Instant) {
        let between_outages = OUTAGE_EVERY.min((end - Instant::now()) / 2);
        let (mut kill, mut outage) = (Instant::now(), Instant::now() + between_outages);
        while Instant::now() < end || self.figures.outages == 0 {
            kill += KILL_EVERY.mul_f64(0.5 + self.random.f64());
            self.edit_until(kill.min(end));
            if Instant::now() >= outage {
                self.outage();
                outage = Instant::now() + between_outages;
            } else {
                self.kill();
            }
        }
    }

    /// Makes at least one edit.
    fn edit_until(&mut self, end: Instant) {
        loop {
            self.churn.step(&self.cluster, &self.agent, &self.traffic);
            let tally = self.traffic.tally();
            assert!(tally.faults.is_empty(), "{tally:#?}");
            self.history.push((Instant::now(), tally.short_connections));
            if Instant::now() >= end {
                return;
            }
        }
    }

    /// Kills the agent while an edit is under way, and sometimes again during the start that follows.
    fn kill(&mut self) {
        self.churn.edit(&self.cluster);
        self.agent.kill();
        self.figures.kills += 1;
        if self.random.bool() {
            self.agent.spawn();
            self.churn.edit(&self.cluster);
            self.agent.kill();
            self.figures.kills += 1;
        }
        self.traffic.wait_for_progress("with no agent");
        self.agent.restart();
    }

    /// Every other time, the agent also restarts while the server is away.
    fn outage(&mut self) {
        self.cluster.stop_api_server();
        self.figures.outages += 1;
        if self.figures.outages % 2 == 1 {
            self.agent.spawn();
            self.figures.kills += 1;
        }
        self.traffic.wait_for_progress("with no API server");
        self.cluster.start_api_server();
        self.agent.wait_ready();
    }

    fn finish(mut self, streams: usize, before: Footprint) -> Figures {
        self.churn.reset(&self.cluster, &self.agent, &self.traffic);
        self.traffic.wait_for_progress("at the end");
        let mut figures = self.figures;
        figures.tally = self.traffic.stop();
        figures.tally.faults.append(&mut self.churn.faults);
        (figures.edits, figures.pods) = (self.churn.edits, self.churn.pods);

        eventually_eq("what the maps hold", before.clone(), || {
            Footprint::of(&self.agent)
        });
        eventually_eq("the number of open short connections", 0, || {
            self.agent.status_of("short")["counters"]["flowsActive"].clone()
        });
        self.agent.kill();
        let maps = Maps::of(&self.agent);
        let expired = self
            .history
            .iter()
            .rfind(|(at, _)| at.elapsed() > CLOSED_FLOW_LIFETIME);
        let recent = figures.tally.short_connections - expired.map_or(0, |(_, count)| *count);
        // Every other pair of short connections is TCP.
        figures.flows = [maps.check_flows().into(), streams as u64 + recent / 2 + 4];
        figures.stream_flows = [maps.counters("streams").flows_total, streams as u64];
        figures.footprint = before;
        figures
    }
}

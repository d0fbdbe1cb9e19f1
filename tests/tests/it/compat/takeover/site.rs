//! A node with a released agent, and traffic through it.

use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use smartnat_tests::{
    Agent, Config, Datagrams, Echo, Lab, Mode, Run, Stream, Traffic, V4, V6, eventually,
};

use super::objects;
use super::pins::Pins;
use crate::compat::build::Build;
use crate::compat::compare::json::{changed, without};
use crate::compat::compare::{assert_compatible, metrics};

const STREAMS: usize = 40;

/// Parts of a status that follow the traffic, or are prose.
pub const VOLATILE: [&str; 3] = ["counters", "recentDrops", "message"];

pub struct Site {
    traffic: Traffic,
    /// One flow through each allocated port.
    allocated: (Vec<Stream>, Vec<Datagrams>),
    _servers: [Echo; 2],
    pub agent: Agent,
    pub lab: Lab,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Terminate,
    Kill,
}

impl Stop {
    pub fn apply(self, agent: &mut Agent) {
        match self {
            Self::Terminate => assert!(agent.terminate().success()),
            Self::Kill => agent.kill(),
        }
    }
}

impl Site {
    /// Returns once the release has settled on [`objects::second`].
    pub fn from_files(release: &Build, mode: Mode) -> (Self, Config) {
        let (lab, config) = (Lab::new(mode), Config::new(&objects::first()));
        let agent = lab.agent().with_binary(&release.binary).config(&config);
        let agent = agent.flag("--max-flows", "8192").start();
        let settle = |is_second| {
            eventually("the release has settled", || {
                objects::check(&agent.status()["items"], is_second)
            });
        };
        settle(false);
        config.replace(&objects::second());
        settle(true);
        (Self::start(lab, agent), config)
    }

    /// Starts the traffic through an agent that is ready.
    pub fn start(lab: Lab, agent: Agent) -> Self {
        let servers = lab.serve(objects::POD_PORT);
        let (mut tcp, mut udp) = (Vec::new(), Vec::new());
        for name in ["web", "by-alias", "allocated"] {
            for port in agent.status_of(name)["ports"].as_array().unwrap() {
                let address: IpAddr = port["address"].as_str().unwrap().parse().unwrap();
                let server = SocketAddr::new(address, port["port"].as_u64().unwrap() as u16);
                assert!(server.port() >= 20_000, "{port} is from the first range");
                let client = lab.from(if address.is_ipv4() { V4 } else { V6 }.allowed);
                match port["protocol"] == "tcp" {
                    true => tcp.push(client.tcp(server).unwrap()),
                    false => udp.push(client.udp(server).unwrap()),
                }
            }
        }
        assert_eq!((tcp.len(), udp.len()), (4, 2));
        let site = Self {
            traffic: Traffic::start(&lab, STREAMS),
            allocated: (tcp, udp),
            _servers: servers,
            agent,
            lab,
        };
        site.exchange("with the release");
        site
    }

    /// Replaces the agent with `next`, and checks all that the node holds. `start` returns once
    /// the new process has synced.
    pub fn hand_over(&mut self, stop: Stop, next: &Build, start: impl Fn(&mut Agent)) {
        let pins = Pins::read(&self.agent.pin_dir());
        let (flows, status, counted) = (self.flows(), self.status(), self.metrics());
        stop.apply(&mut self.agent);
        self.exchange("with no agent");

        self.agent.binary.clone_from(&next.binary);
        start(&mut self.agent);
        let (recounted, by_xdp) = (self.metrics(), self.counters()["packetsXdp"].as_u64());
        assert_compatible("counters", &metrics::fallen(&counted, &recounted));
        pins.assert_taken_over(&self.agent.pin_dir());
        self.exchange("with the new agent");
        assert_compatible("flows", &changed("", &flows, &self.flows()));
        eventually("the agent's status is as it was", || {
            let breaks = changed("", &status, &self.status());
            breaks.is_empty().then_some(()).ok_or(breaks)
        });

        // The streams opened under the release, so a counter that began again would lack them.
        let counters = self.counters();
        assert_eq!(counters["flowsTotal"], STREAMS);
        assert_eq!(counters["flowsActive"], STREAMS);
        let is_xdp = counters["packetsXdp"].as_u64() > by_xdp;
        assert_eq!(is_xdp, self.lab.mode == Mode::Xdp, "{counters}");
    }

    /// No reset, no lost datagram, no new source port, and no denied packet at a pod.
    #[track_caller]
    pub fn finish(&mut self) {
        self.exchange("at the end");
        let tally = self.traffic.stop();
        println!("{tally:?}");
        assert!(tally.faults.is_empty() && tally.gaps == 0, "{tally:#?}");
    }

    pub fn counters(&self) -> Value {
        self.agent.status_of("streams")["counters"].take()
    }

    #[track_caller]
    fn exchange(&self, when: &str) {
        self.traffic.wait_for_progress(when);
        let ((tcp, udp), message) = (&self.allocated, when.as_bytes());
        tcp.iter().for_each(|flow| flow.echo(message).expect(when));
        udp.iter().for_each(|flow| flow.echo(message).expect(when));
    }

    /// The long-lived flows, each with its pod and its translated source.
    fn flows(&self) -> Value {
        let list = self
            .agent
            .command("flows")
            .args(["--limit=0", "-ojson"])
            .run();
        let mut list: Value = serde_json::from_str(&list).unwrap();
        let flows = list["flows"].as_array_mut().unwrap();
        flows.retain(|flow| flow["object"] != "Mapping/default/short");
        let (tcp, udp) = &self.allocated;
        assert_eq!(flows.len(), STREAMS + tcp.len() + udp.len());
        without(list["flows"].take(), &["expiresInSeconds", "state"])
    }

    fn status(&self) -> Value {
        // From files, these start again with each process. `cluster` checks the stored ones.
        let unstored = ["lastTransitionTime", "generation", "observedGeneration"];
        without(self.agent.status(), &[VOLATILE, unstored].concat())
    }

    fn metrics(&self) -> String {
        self.agent.get("/metrics").unwrap().1
    }
}

//! Runs single packets through the programs of a real agent, with `BPF_PROG_TEST_RUN`.

use std::net::SocketAddr;

use aya::programs::{SchedClassifier, TestRun, TestRunOptions, Xdp};
use smartnat_common::counters::Reason;
use smartnat_common::maps::program;

use crate::{Agent, Config, FAMILIES, Ip, Lab, Maps, Mode, Packet};

const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;
const XDP_REDIRECT: u32 = 4;
const TC_NEXT: u32 = u32::MAX;
const TC_SHOT: u32 = 2;
const TC_REDIRECT: u32 = 7;
const ETHERNET: usize = 14;

/// One of the node's three links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Pod(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It left for this side's neighbour, from the node's MAC there.
    Sent(Side, Ip),
    /// It went on to the host, unchanged.
    Passed,
    Dropped,
}

struct Wire {
    side: Side,
    ifindex: u32,
    node: [u8; 6],
    neighbour: [u8; 6],
}

/// A lab whose node has permanent neighbours, and whose agent has this configuration.
///
/// It works only on a thread in the node's namespace, where its interfaces are.
pub struct Rig {
    pub agent: Agent,
    pub config: Config,
    pub lab: Lab,
    wires: Vec<Wire>,
    xdp: Option<Xdp>,
    tc: SchedClassifier,
}

impl Rig {
    /// One rig after the other: XDP with TC behind it, and TC alone.
    pub fn each(manifests: &str, flags: &[(&str, &str)], mut test: impl FnMut(&mut Self) + Send) {
        for mode in [Mode::Xdp, Mode::Tc] {
            println!("with --mode {}", mode.name());
            let lab = Lab::new(mode);
            lab.node
                .clone()
                .enter(|| test(&mut Self::new(lab, manifests, flags)));
        }
    }

    fn new(lab: Lab, manifests: &str, flags: &[(&str, &str)]) -> Self {
        let ends = [
            (Side::Client, Lab::OUTSIDE, &lab.client),
            (Side::Pod(0), Lab::INSIDE[0], &lab.pods[0]),
            (Side::Pod(1), Lab::INSIDE[1], &lab.pods[1]),
        ];
        let wires = ends.map(|(side, device, far)| {
            let neighbour = far.mac(Lab::PEER);
            let mac = neighbour.map(|byte| format!("{byte:02x}")).join(":");
            for family in FAMILIES {
                let address = match side {
                    Side::Client => family.router,
                    Side::Pod(pod) => family.pods[pod],
                };
                lab.node.ip(&format!(
                    "neigh replace {address} lladdr {mac} dev {device} nud permanent"
                ));
            }
            Wire {
                side,
                ifindex: lab.node.ifindex(device),
                node: lab.node.mac(device),
                neighbour,
            }
        });
        let config = Config::new(manifests);
        let mut agent = lab.agent().config(&config).flag("--max-flows", "4096");
        for (name, value) in flags {
            agent.set_flag(name, value);
        }
        let agent = agent.start();
        let (xdp, tc) = programs(&agent, lab.mode);
        Self {
            agent,
            config,
            lab,
            wires: wires.into(),
            xdp,
            tc,
        }
    }

    /// Kills the agent, starts it with the flags that it has now, and takes its programs.
    pub fn restart(&mut self) {
        self.agent.restart();
        (self.xdp, self.tc) = programs(&self.agent, self.lab.mode);
    }

    pub fn maps(&self) -> Maps {
        Maps::of(&self.agent)
    }

    /// What becomes of a packet that arrives from this side's neighbour.
    #[track_caller]
    pub fn run(&self, from: Side, ip: &Ip) -> Fate {
        self.run_merged(from, ip, 0)
    }

    /// The same for a GRO packet with this `gso_size`. Zero means an ordinary packet.
    #[track_caller]
    pub fn run_merged(&self, from: Side, ip: &Ip, segment: u32) -> Fate {
        let wire = self.wire(from);
        let frame = ip.frame(wire.node, wire.neighbour);
        if let Some(xdp) = self.xdp.as_ref().filter(|_| segment == 0) {
            let context = [0, frame.len() as u32, 0, wire.ifindex, 0, 0];
            match test_run(xdp, &frame, &context) {
                (XDP_PASS, after) => assert_eq!(after, frame, "XDP changed what it passed on"),
                (XDP_DROP, _) => return Fate::Dropped,
                (XDP_REDIRECT, after) => return self.sent(&after),
                (action, _) => panic!("XDP returned {action}"),
            }
        }
        // The words of `struct __sk_buff`, with `ifindex` and `gso_size`.
        let mut context = [0; 45];
        (context[10], context[44]) = (wire.ifindex, segment);
        match test_run(&self.tc, &frame, &context) {
            (TC_NEXT, after) => {
                assert_eq!(after, frame, "TC changed what it passed on");
                Fate::Passed
            }
            (TC_SHOT, _) => Fate::Dropped,
            (TC_REDIRECT, after) => self.sent(&after),
            (action, _) => panic!("TC returned {action}"),
        }
    }

    /// Sends a client's packet, and returns it as a pod got it. Every byte is checked.
    #[track_caller]
    pub fn forward(&self, packet: &Packet) -> (Side, Packet) {
        let fate = self.run(Side::Client, &packet.ip());
        let Fate::Sent(side @ Side::Pod(_), ip) = fate else {
            panic!("{packet:?} did not reach a pod: {fate:?}");
        };
        let (src, dst): (SocketAddr, SocketAddr) = ip.endpoints();
        let inside = packet.translated(src, dst);
        assert_eq!(ip, inside.ip());
        (side, inside)
    }

    /// Runs a packet, and returns its fate with the drops that it added to this Mapping's counters.
    #[track_caller]
    pub fn run_counted(&self, mapping: &str, from: Side, ip: &Ip) -> (Fate, Vec<Reason>) {
        let maps = self.maps();
        let before = maps.counters(mapping).dropped;
        let fate = self.run(from, ip);
        let after = maps.counters(mapping).dropped;
        let added =
            |&reason: &Reason| vec![reason; (after.of(reason) - before.of(reason)) as usize];
        (fate, Reason::ALL.iter().flat_map(added).collect())
    }

    fn wire(&self, side: Side) -> &Wire {
        self.wires
            .iter()
            .find(|wire| wire.side == side)
            .expect("the lab has two pods")
    }

    /// A test run does not say which interface a redirect names, but the node's MAC on it does.
    /// The MACs are zero if the programs chose `bpf_redirect_neigh`, where the kernel fills them in.
    #[track_caller]
    fn sent(&self, frame: &[u8]) -> Fate {
        let ip = Ip(frame[ETHERNET..].to_vec());
        if let Some(wire) = self
            .wires
            .iter()
            .find(|wire| ip.frame(wire.neighbour, wire.node) == frame)
        {
            return Fate::Sent(wire.side, ip);
        }
        assert_eq!(
            frame[..2],
            [0, 0],
            "this frame is for no neighbour: {frame:02x?}"
        );
        let dst = ip.destination();
        let pod = (0..2).find(|&pod| FAMILIES.iter().any(|family| family.pods[pod] == dst));
        Fate::Sent(pod.map_or(Side::Client, Side::Pod), ip)
    }
}

fn programs(agent: &Agent, mode: Mode) -> (Option<Xdp>, SchedClassifier) {
    let xdp = (mode == Mode::Xdp).then(|| {
        Xdp::from_pin(
            agent.pin(program::XDP),
            aya_obj::programs::XdpAttachType::Interface,
        )
        .unwrap()
    });
    (
        xdp,
        SchedClassifier::from_pin(agent.pin(program::TC)).unwrap(),
    )
}

#[track_caller]
fn test_run<P>(program: &P, frame: &[u8], context: &[u32]) -> (u32, Vec<u8>)
where
    P: for<'a> TestRun<Opts<'a> = TestRunOptions<'a>, Result = aya::programs::TestRunResult>,
{
    let context: Vec<u8> = context.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let mut after = vec![0; 4096];
    let options = TestRunOptions {
        data_in: Some(frame),
        data_out: Some(&mut after),
        ctx_in: Some(&context),
        ..TestRunOptions::default()
    };
    let result = program
        .test_run(options)
        .expect("the kernel runs the program");
    after.truncate(result.data_size_out as usize);
    (result.return_value, after)
}

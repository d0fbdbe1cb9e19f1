//! What can happen to a Mapping and its flows, and random sequences of it.

use std::net::IpAddr;

use fastrand::Rng;
use ipnet::IpNet;
use smartnat_tests::tcp::{ACK, FIN, RST, SYN};
use smartnat_tests::{Addresses, App, FAMILIES, Packet, Protocol, V4, V6};

use crate::packets::web;

/// They overlap, and each has a client just outside it.
const PREFIXES: [&str; 6] = [
    "198.51.100.0/24",
    "198.51.100.7/32",
    "192.0.2.64/31",
    "2001:db8:a::/48",
    "2001:db8:a::7/128",
    "2001:db8:d::64/127",
];
const CLIENTS: [&str; 8] = [
    "198.51.100.7",
    "198.51.100.8",
    "192.0.2.65",
    "192.0.2.66",
    "2001:db8:a::7",
    "2001:db8:a::8",
    "2001:db8:d::65",
    "2001:db8:d::66",
];

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Client(Socket, Segment),
    Pod(Socket, Segment),
    /// The client's packet, truncated by one byte.
    Truncated(Socket),
    /// The pod's packet, from another address or by another interface.
    Forged(Socket, Forgery),
    Edit(Policy),
    /// With an edit while no agent runs, and perhaps another size for the flow tables.
    Restart {
        policy: Policy,
        resizes: bool,
    },
}

/// One client's socket. TCP and UDP use the same port number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Socket {
    pub client: IpAddr,
    pub is_tcp: bool,
}

/// For UDP, each of these is a plain datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Syn,
    Data,
    Fin,
    Reset,
    /// Far outside the window.
    BlindReset,
}

#[derive(Clone, Copy, Debug)]
pub enum Forgery {
    OtherAddress,
    OtherPod,
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Which of the prefixes are in `allowedSources`.
    listed: [bool; 6],
    pub pods: [Endpoint; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Ready,
    Terminating,
    Gone,
}

pub fn generate(seed: u64, length: usize) -> Vec<Step> {
    use Segment::{BlindReset, Data, Fin, Reset, Syn};
    let mut random = Rng::with_seed(seed);
    let (mut steps, mut policy) = (Vec::new(), Policy::FIRST);
    while steps.len() < length {
        let socket = Socket {
            client: random.choice(CLIENTS).unwrap().parse().unwrap(),
            is_tcp: random.u8(..3) != 0,
        };
        let (client, pod) = (|it| Step::Client(socket, it), |it| Step::Pod(socket, it));
        let segment = random
            .choice([Syn, Syn, Data, Data, Data, Fin, Reset, BlindReset])
            .unwrap();
        match random.u8(..200) {
            0..40 => steps.extend([client(Syn), pod(Syn), client(Data)]),
            40..50 => steps.extend([client(Fin), pod(Fin), client(Data)]),
            50..115 => steps.push(client(segment)),
            115..170 => steps.push(pod(segment)),
            170..180 => steps.push(Step::Truncated(socket)),
            180..194 => {
                let forgeries = [Forgery::OtherAddress, Forgery::OtherPod, Forgery::Outside];
                steps.push(Step::Forged(socket, random.choice(forgeries).unwrap()));
            }
            _ => {
                policy = policy.edited(&mut random);
                steps.push(Step::Edit(policy));
            }
        }
    }
    let restart = Step::Restart {
        policy: Policy::FIRST.edited(&mut random),
        resizes: seed.is_multiple_of(2),
    };
    steps.insert(random.usize(length / 4..length * 3 / 4), restart);
    steps
}

impl Socket {
    pub fn family(self) -> Addresses {
        if self.client.is_ipv4() { V4 } else { V6 }
    }

    pub fn protocol(self) -> Protocol {
        if self.is_tcp {
            Protocol::Tcp
        } else {
            Protocol::Udp
        }
    }
}

impl Segment {
    /// Sequence numbers never advance: every segment looks like a retransmission.
    pub fn on(self, packet: &Packet, from_pod: bool) -> Packet {
        let (own, other) = if from_pod { (5001, 1001) } else { (1001, 5001) };
        match self {
            Self::Syn if from_pod => packet.segment(SYN | ACK, own - 1, other),
            Self::Syn => packet.segment(SYN, own - 1, 0),
            Self::Data => packet.segment(ACK, own, other).carrying(b"odd length."),
            Self::Fin => packet.segment(FIN | ACK, own, other),
            Self::Reset => packet.segment(RST, own, 0),
            Self::BlindReset => packet.segment(RST, own + (1 << 30), 0),
        }
    }
}

impl Policy {
    pub const FIRST: Self = Self {
        listed: [true, false, true, true, false, true],
        pods: [Endpoint::Ready; 2],
    };

    pub fn app(&self) -> App {
        let pods = |state| {
            self.pods_that_are(state)
                .flat_map(|pod| FAMILIES.map(|it| it.pods[pod]))
        };
        let app = web().allow(self.prefixes()).pods(pods(Endpoint::Ready));
        app.terminating(pods(Endpoint::Terminating))
    }

    /// An empty list admits everyone.
    pub fn admits(&self, client: IpAddr) -> bool {
        self.prefixes().count() == 0 || self.prefixes().any(|prefix| prefix.contains(&client))
    }

    pub fn pods_that_are(&self, state: Endpoint) -> impl Iterator<Item = usize> {
        (0..2).filter(move |&pod| self.pods[pod] == state)
    }

    fn edited(mut self, random: &mut Rng) -> Self {
        if random.bool() {
            self.listed = [(); 6].map(|()| random.bool());
        } else {
            let states = [Endpoint::Ready, Endpoint::Terminating, Endpoint::Gone];
            self.pods = [(); 2].map(|()| random.choice(states).unwrap());
        }
        self
    }

    fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        let listed = PREFIXES
            .into_iter()
            .zip(self.listed)
            .filter(|(_, listed)| *listed);
        listed.map(|(prefix, _)| prefix.parse().unwrap())
    }
}

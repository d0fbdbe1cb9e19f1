//! What the nodes' neighbours see: who answers ARP, NDP and ping, and who announces.

use std::io::Read;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use socket2::{Domain, Protocol, Socket, Type};

use super::network::text;
use super::{FailoverLab, Mac, Segment};
use crate::{Ip, Tap, V4, V6, scaled};

/// The kernel answers within the call that sends the question, or in a softirq soon after.
const SILENCE: Duration = Duration::from_millis(150);
const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xdd];
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;

/// Collects the ARP and NDP that reach the bystander.
pub struct Listener(Tap);

/// A frame that says where an address is.
struct Claim {
    address: IpAddr,
    mac: Mac,
    is_to_all: bool,
}

impl FailoverLab {
    /// Asks by ARP or NDP, and returns the node behind each answer. Panics on one from another MAC.
    #[track_caller]
    pub fn answering(&self, address: IpAddr) -> Vec<usize> {
        let segment = segment_of(address);
        let node = |mac: &Mac| {
            (0..self.nodes.len())
                .find(|&node| self.layout.mac(segment, node) == *mac)
                .unwrap_or_else(|| panic!("{} answers for {address}", text(*mac)))
        };
        let mut nodes: Vec<_> = self.solicit(address, None).iter().map(node).collect();
        nodes.sort_unstable();
        nodes
    }

    /// Asks everyone for the address, or only one MAC as a host does that checks its cache. Returns
    /// the MAC in each answer.
    pub fn solicit(&self, address: IpAddr, only: Option<Mac>) -> Vec<Mac> {
        let (segment, family) = (segment_of(address), if address.is_ipv4() { V4 } else { V6 });
        let Listener(tap) = self.listen(segment);
        let (own, from) = (tap.own(), self.layout.bystander(segment, family));
        tap.send_frame(&match (from, address) {
            (IpAddr::V4(from), IpAddr::V4(target)) => {
                let (to, request) = (only.unwrap_or([0xff; 6]), [0, 1, 8, 0, 6, 4, 0, 1]);
                let (from, target) = (from.octets(), target.octets());
                [&to[..], &own, &ARP, &request, &own, &from, &[0; 6], &target].concat()
            }
            (_, IpAddr::V6(target)) => {
                let [.., a, b, c] = target.octets();
                let group = Ipv6Addr::from([0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c]);
                let to = if only.is_some() { target } else { group };
                let body = [&target.octets()[..], &[1, 1], &own].concat();
                Ip::icmp(from, to.into(), 255, [SOLICITATION, 0], 0, &body)
                    .frame(only.unwrap_or([0x33, 0x33, 0xff, a, b, c]), own)
            }
            _ => unreachable!("both are of one family"),
        });
        let frames = tap.received_within(scaled(SILENCE));
        let claims = frames.iter().filter_map(|frame| Claim::parse(frame));
        let answers = claims.filter(|claim| claim.address == address && !claim.is_to_all);
        answers.map(|claim| claim.mac).collect()
    }

    pub fn listen(&self, segment: Segment) -> Listener {
        Listener(Tap::listening(&self.bystander, self.layout.device(segment)))
    }

    /// The node that the router sends a public address's packets to, or the worker a source address's.
    pub fn next_hop(&self, address: IpAddr) -> Option<usize> {
        let segment = segment_of(address);
        let host = match segment {
            Segment::Outside => &self.router,
            Segment::Inside => &self.ends.node,
        };
        let entry = host.ip(&format!("neighbour show to {address}"));
        (0..self.nodes.len()).find(|&node| entry.contains(&text(self.layout.mac(segment, node))))
    }

    /// Whether the allowed client's ping comes back, with its payload.
    pub fn answers_ping(&self, address: IpAddr) -> bool {
        let (source, protocol, [request, reply]) = match address {
            IpAddr::V4(_) => (V4.allowed, Protocol::ICMPV4, [8, 0]),
            IpAddr::V6(_) => (V6.allowed, Protocol::ICMPV6, [128, 129]),
        };
        let to = SocketAddr::new(address, 0);
        let open = || Socket::new(Domain::for_address(to), Type::RAW, Some(protocol));
        let socket = self.ends.client.enter(open).expect("open a raw socket");
        socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
        socket.set_read_timeout(Some(scaled(SILENCE))).unwrap();
        let ping = |from, to, kind| Ip::icmp(from, to, 64, [kind, 0], 0x0102_0304, b"anyone?");
        let (sent, expected) = (ping(source, address, request), ping(address, source, reply));
        let start = sent.header_length();
        socket.send_to(&sent.0[start..], &to.into()).unwrap();
        let (began, mut buffer) = (Instant::now(), [0; 256]);
        while let Ok(length) = (&socket).read(&mut buffer) {
            if buffer[..length].ends_with(&expected.0[start..]) {
                return true;
            }
            if began.elapsed() > scaled(SILENCE) {
                break;
            }
        }
        false
    }
}

impl Listener {
    /// The gratuitous ARPs and unsolicited advertisements since the last call, in order.
    pub fn announcements(&self) -> Vec<(IpAddr, Mac)> {
        let frames = self.0.received_within(Duration::ZERO);
        let claims = frames.iter().filter_map(|frame| Claim::parse(frame));
        let announcements = claims.filter(|claim| claim.is_to_all);
        announcements.map(|it| (it.address, it.mac)).collect()
    }
}

impl Claim {
    fn parse(frame: &[u8]) -> Option<Self> {
        let is_to_all = frame.first()? & 1 == 1;
        let (address, mac) = match bytes(frame, 12)? {
            ARP => {
                let (sender, target) = (bytes::<4>(frame, 28)?, bytes(frame, 38)?);
                let is_claim = frame[21] == 2 || sender == target;
                is_claim.then_some((sender.into(), bytes(frame, 22)?))?
            }
            IPV6 if bytes(frame, 20)? == [58] && bytes(frame, 54)? == [ADVERTISEMENT] => {
                // An answer to a unicast solicitation may leave out the option with the MAC.
                let mac = bytes(frame, 80).or(bytes(frame, 6))?;
                (bytes::<16>(frame, 62)?.into(), mac)
            }
            _ => return None,
        };
        Some(Self {
            address,
            mac,
            is_to_all,
        })
    }
}

fn bytes<const N: usize>(frame: &[u8], at: usize) -> Option<[u8; N]> {
    frame.get(at..)?.first_chunk().copied()
}

fn segment_of(address: IpAddr) -> Segment {
    let is_inside = match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    };
    match is_inside {
        true => Segment::Inside,
        false => Segment::Outside,
    }
}

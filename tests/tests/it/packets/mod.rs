//! The shipped object under `BPF_PROG_TEST_RUN`: verdicts, bytes, checksums and counters.
//!
//! Each test runs with XDP and with TC alone, and nearly all for both address families.

mod access;
mod capacity;
mod choice;
mod edge;
mod errors;
mod eviction;
mod features;
mod floating;
mod floods;
mod lifecycle;
mod malformed;
mod model;
mod one_way;
mod races;
mod replicas;
mod translation;
mod verifier;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smartnat_tests::tcp::{ACK, SYN};
use smartnat_tests::{Addresses, App, Fate, Gateway, Packet, Protocol, Rig, Side};

const PUBLIC: u16 = Gateway::PUBLIC;
const POD: u16 = Gateway::POD;
pub const EVERYONE: [&str; 2] = ["0.0.0.0/0", "::/0"];

pub fn web() -> App {
    Gateway::web(&[0])
}

fn kinds() -> impl Iterator<Item = (Addresses, Protocol)> {
    Gateway::kinds()
}

pub fn first(family: Addresses, protocol: Protocol, port: u16) -> Packet {
    Packet::first(protocol, (family.allowed, port), (family.public, PUBLIC))
}

pub fn stranger(family: Addresses, number: u32) -> IpAddr {
    match family.public.is_ipv4() {
        true => Ipv4Addr::from_bits(0xc612_0000 + number).into(),
        false => Ipv6Addr::from_bits(0x2001_0db8_00ff << 80 | u128::from(number)).into(),
    }
}

/// The first packet from a made-up source.
pub fn forged(family: Addresses, protocol: Protocol, number: u32) -> Packet {
    let source = (stranger(family, number), 1);
    Packet::first(protocol, source, (family.public, PUBLIC))
}

/// A confirmed flow. The client's next sequence number is 1001, and the pod's 5001.
pub struct Flow {
    side: Side,
    /// An acknowledgement as the client sends it, and as the pod gets it.
    pub outside: Packet,
    inside: Packet,
}

impl Flow {
    #[track_caller]
    pub fn open(rig: &Rig, first: &Packet) -> Self {
        let (side, inside) = rig.forward(first);
        let flow = Self {
            side,
            outside: first.segment(ACK, 1001, 5001),
            inside: inside.segment(ACK, 1001, 5001),
        };
        flow.reply(rig, SYN | ACK, 5000, 1001);
        flow.request(rig, ACK, 1001, 5001);
        flow
    }

    /// Panics unless the pod gets it, from the flow's source port.
    #[track_caller]
    fn request(&self, rig: &Rig, flags: u8, seq: u32, ack: u32) {
        let packet = self.outside.segment(flags, seq, ack);
        assert_eq!(
            rig.run(Side::Client, &packet.ip()),
            Fate::Sent(self.side, self.inward(&packet).ip())
        );
    }

    /// Panics unless the client gets it, from the public address.
    #[track_caller]
    fn reply(&self, rig: &Rig, flags: u8, seq: u32, ack: u32) {
        let packet = self.inside.reversed().segment(flags, seq, ack);
        assert_eq!(
            rig.run(self.side, &packet.ip()),
            Fate::Sent(Side::Client, self.outward(&packet).ip())
        );
    }

    #[track_caller]
    fn assert_alive(&self, rig: &Rig) {
        self.request(rig, ACK, 1001, 5001);
        self.reply(rig, ACK, 5001, 1001);
    }

    fn inward(&self, packet: &Packet) -> Packet {
        packet.translated(self.inside.src, self.inside.dst)
    }

    fn outward(&self, packet: &Packet) -> Packet {
        packet.translated(self.outside.dst, self.outside.src)
    }
}

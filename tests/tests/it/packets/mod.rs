//! The shipped object under `BPF_PROG_TEST_RUN`: verdicts, bytes, checksums and counters.
//!
//! Each test runs with XDP and with TC alone, and nearly all for both address families.

mod access;
mod capacity;
mod errors;
mod lifecycle;
mod malformed;
mod translation;

use smartnat_tests::tcp::{ACK, SYN};
use smartnat_tests::{Addresses, App, FAMILIES, Fate, Packet, Protocol, Rig, Side, V4, V6};

const PUBLIC: u16 = 8000;
const POD: u16 = 80;

/// The Mapping `web`, for the allowed prefixes, with pod 0 behind it.
fn web() -> App {
    let app = App::new("web")
        .ports(PUBLIC, POD)
        .pods([V4.pods[0], V6.pods[0]]);
    app.allow([V4.allowed_prefix, V6.allowed_prefix])
}

/// Each family with each protocol.
fn kinds() -> impl Iterator<Item = (Addresses, Protocol)> {
    FAMILIES
        .into_iter()
        .flat_map(|family| Protocol::ALL.map(|protocol| (family, protocol)))
}

fn first(family: Addresses, protocol: Protocol, port: u16) -> Packet {
    Packet::first(protocol, (family.allowed, port), (family.public, PUBLIC))
}

/// A confirmed flow. The client's next sequence number is 1001, and the pod's 5001.
struct Flow {
    side: Side,
    /// An acknowledgement as the client sends it, and as the pod gets it.
    outside: Packet,
    inside: Packet,
}

impl Flow {
    #[track_caller]
    fn open(rig: &Rig, first: &Packet) -> Self {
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

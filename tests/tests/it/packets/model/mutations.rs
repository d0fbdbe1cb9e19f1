//! Valid packets with random damage. etherparse is the oracle for what each one now is.

use std::net::{IpAddr, SocketAddr};

use etherparse::checksum::Sum16BitWords;
use etherparse::{LaxSlicedPacket, TransportSlice};
use fastrand::Rng;
use smartnat_tests::{FAMILIES, Fate, Ip, Packet, Protocol, Rig, Side};

use super::first_seed;
use super::history::Policy;
use crate::packets::{POD, PUBLIC};

const PACKETS: usize = 20_000;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn no_damage_gets_a_packet_past_the_list_or_mistranslated() {
    let flags = [("--max-flows", "32768")];
    Rig::each(&Policy::FIRST.app().yaml(), &flags, |rig| {
        let mut fates = [0; 4];
        for seed in (first_seed()..).take(PACKETS) {
            let (sound, damaged) = generate(seed);
            let fate = rig.run(Side::Client, &damaged);
            if let Err(broken) = check(&sound, &damaged, &fate) {
                panic!(
                    "SMARTNAT_TEST_SEED={seed}: {broken}\n{sound:02x?}\n{damaged:02x?}\n{fate:02x?}"
                );
            }
            fates[match fate {
                Fate::Sent(Side::Pod(_), _) => 0,
                Fate::Sent(Side::Client, _) => 1,
                Fate::Passed => 2,
                Fate::Dropped => 3,
            }] += 1;
        }
        assert!(fates.iter().all(|&count| count > 20), "too tame: {fates:?}");
    });
}

/// The first packet of a flow from an allowed or a denied client, and its damaged bytes.
fn generate(seed: u64) -> (Ip, Ip) {
    let mut random = Rng::with_seed(seed);
    let family = random.choice(FAMILIES).unwrap();
    let client = (
        random.choice([family.allowed, family.denied]).unwrap(),
        random.u16(1..),
    );
    let mut payload = vec![0; random.choice([0, 1, 2, 33, 300]).unwrap()];
    random.fill(&mut payload);
    let packet = Packet::first(
        random.choice(Protocol::ALL).unwrap(),
        client,
        (family.public, PUBLIC),
    );
    let mut sound = packet.carrying(&payload).with_ttl(random.u8(2..)).ip();
    for _ in 0..random.choice([0, 0, 1, 3]).unwrap() {
        sound = sound.padded();
    }

    let (mut ip, fixed) = (sound.clone(), if sound.is_ipv4() { 20 } else { 40 });
    let headers = sound.0.len() - payload.len();
    for _ in 0..random.u8(..4) {
        let at = random.usize(..headers.min(ip.0.len()));
        match random.u8(..9) {
            // `BPF_PROG_TEST_RUN` refuses a frame without a whole IP header.
            0 => ip.0.truncate(random.usize(fixed..=ip.0.len())),
            1 => ip.0.extend([0; 5]),
            2 | 3 => ip.0[at] = random.choice([0, 1, 6, 17, 43, 44, 60, 255]).unwrap(),
            // The TTL.
            4 => ip.0[if sound.is_ipv4() { 8 } else { 7 }] = random.u8(..3),
            _ => ip.0[at] ^= 1 << random.u8(..8),
        }
    }
    // The frame's EtherType is taken from the IP version.
    ip.0[0] = sound.0[0] & 0xf0 | ip.0[0] & 0x0f;
    if ip.header_length() <= ip.0.len() {
        ip = match random.u8(..4) {
            0 => ip,
            1 => ip.measured(),
            _ => ip.patched(0, &[]),
        };
    }
    (sound, ip)
}

fn check(sound: &Ip, ip: &Ip, fate: &Fate) -> Result<(), &'static str> {
    let require = |holds: bool, broken| if holds { Ok(()) } else { Err(broken) };
    let is_allowed = Policy::FIRST.admits(source(ip));
    let seen = Seen::of(ip);
    let is_ours = seen.as_ref().is_some_and(|seen| {
        FAMILIES
            .iter()
            .any(|family| seen.dst == (family.public, PUBLIC).into())
    });
    match fate {
        Fate::Sent(Side::Pod(pod), sent) => {
            require(is_allowed, "a denied source reached a pod")?;
            // etherparse reads no ports from a fragment.
            let Some(seen) = seen else {
                return require(is_fragment(ip), "a pod got what does not parse");
            };
            require(is_ours, "a packet for another port reached a pod")?;
            let after = Seen::of(sent).ok_or("the translation does not parse")?;
            let is_right = FAMILIES.iter().any(|family| {
                after.src.ip() == family.gateways[*pod]
                    && after.dst == (family.pods[*pod], POD).into()
            });
            require(is_right, "wrong addresses")?;
            require(after.rest == seen.rest, "other bytes changed")?;
            require(
                after.sum == seen.sum,
                "the checksum is more or less right than it was",
            )?;
            require(sent.patched(0, &[]) == *sent, "a wrong header checksum")
        }
        _ if is_allowed && ip == sound => Err("a sound packet was not forwarded"),
        Fate::Sent(Side::Client, _) => require(is_allowed, "a denied source got an answer"),
        Fate::Passed => require(!is_ours, "the host got a packet for a mapped port"),
        Fate::Dropped => {
            let is_elsewhere = FAMILIES.iter().all(|family| {
                ![family.public, family.other_public, family.node].contains(&ip.destination())
            });
            require(!is_elsewhere, "a packet for another host was dropped")
        }
    }
}

/// A TCP or UDP packet, read as leniently as any host might.
struct Seen {
    src: SocketAddr,
    dst: SocketAddr,
    /// What follows the ports, but for the checksum.
    rest: Vec<u8>,
    /// By how much the checksum is wrong; `None` for UDP without one.
    sum: Option<u16>,
}

impl Seen {
    fn of(ip: &Ip) -> Option<Self> {
        let ip = &without_hop_by_hop(ip);
        let (bytes, checksum_at, protocol) = match LaxSlicedPacket::from_ip(&ip.0).ok()?.transport?
        {
            TransportSlice::Tcp(tcp) => (tcp.slice(), 16, 6),
            TransportSlice::Udp(udp) => (udp.slice(), 6, 17),
            _ => return None,
        };
        let port = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        let addresses = if ip.is_ipv4() {
            &ip.0[12..20]
        } else {
            &ip.0[8..40]
        };
        let sum = Sum16BitWords::new().add_slice(addresses).add_slice(bytes);
        Some(Self {
            src: (source(ip), port(0)).into(),
            dst: (ip.destination(), port(2)).into(),
            rest: [&bytes[4..checksum_at], &bytes[checksum_at + 2..]].concat(),
            sum: (protocol == 6 || port(6) != 0).then(|| sum.ones_complement()),
        })
    }
}

/// etherparse stops at hop-by-hop options that are not first, which is for the destination to
/// object to (RFC 8200). As destination options, which have the same form, it reads on.
fn without_hop_by_hop(ip: &Ip) -> Ip {
    let (mut bytes, mut kind_at, mut at) = (ip.0.clone(), 6, 40);
    while !ip.is_ipv4() && at + 1 < bytes.len() && matches!(bytes[kind_at], 0 | 43 | 44 | 60) {
        let length = match bytes[kind_at] {
            44 => 8,
            _ => 8 + 8 * usize::from(bytes[at + 1]),
        };
        if bytes[kind_at] == 0 {
            bytes[kind_at] = 60;
        }
        (kind_at, at) = (at, at + length);
    }
    Ip(bytes)
}

fn source(ip: &Ip) -> IpAddr {
    match ip.is_ipv4() {
        true => <[u8; 4]>::try_from(&ip.0[12..16]).unwrap().into(),
        false => <[u8; 16]>::try_from(&ip.0[8..24]).unwrap().into(),
    }
}

fn is_fragment(ip: &Ip) -> bool {
    let ip = without_hop_by_hop(ip);
    let parsed = LaxSlicedPacket::from_ip(&ip.0);
    parsed.is_ok_and(|parsed| {
        parsed
            .ip_payload()
            .is_some_and(|payload| payload.fragmented)
    })
}

//! Broken packets are dropped and counted if they are ours. All others go on untouched.

use smartnat_common::counters::Reason::Malformed;
use smartnat_tests::tcp::{FIN, RST, SYN};
use smartnat_tests::{FAMILIES, Fate, Ip, Packet, Protocol, Rig, Side, V4, V6};

use super::{Flow, PUBLIC, first, kinds, web};

fn broken(packet: &Packet) -> Vec<(&'static str, Ip)> {
    let ip = packet.carrying(&[0; 8]).ip();
    let (at, length_at) = (ip.header_length(), if ip.is_ipv4() { 2 } else { 4 });
    let mut cases = vec![
        ("shorter than it says", Ip(ip.0[..ip.0.len() - 1].to_vec())),
        (
            "ends after the ports",
            Ip(ip.0[..at + 4].to_vec()).measured(),
        ),
        ("says it ends in its header", ip.patched(length_at, &[0, 4])),
    ];
    if ip.is_ipv4() {
        let mut flipped = ip.clone();
        flipped.0[10] ^= 1;
        cases.push(("wrong header checksum", flipped));
        cases.push(("source route", ip.extended(0, &[131, 7, 4, 10, 0, 0, 1, 0])));
        cases.push(("option past the header", ip.extended(0, &[7, 40, 4, 0])));
    } else {
        cases.push(("routing header", ip.extended(43, &[0, 0, 0, 1, 0, 0, 0, 0])));
    }
    cases.extend(match packet.protocol {
        Protocol::Tcp => vec![
            ("header of 16 bytes", ip.patched(at + 12, &[0x40])),
            ("header past the end", ip.patched(at + 12, &[0xf0])),
            ("SYN and FIN", packet.segment(SYN | FIN, 1, 0).ip()),
            ("SYN and RST", packet.segment(SYN | RST, 1, 0).ip()),
        ],
        Protocol::Udp => vec![
            ("length of 7", ip.patched(at + 4, &[0, 7])),
            ("length past the end", ip.patched(at + 4, &[0, 17])),
        ],
    });
    cases
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn broken_packets_are_ours_to_drop_only_on_our_ports() {
    let open = web().allow(["0.0.0.0/0", "::/0"]);
    Rig::each(&open.yaml(), &[], |rig| {
        let malformed = (Fate::Dropped, vec![Malformed]);
        for (family, protocol) in kinds() {
            let flow = Flow::open(rig, &first(family, protocol, 40_000));
            let senders = [
                (Side::Client, first(family, protocol, 40_001)),
                (Side::Client, flow.outside.clone()),
                (flow.side, flow.inside.reversed()),
            ];
            for (side, packet) in senders {
                for (name, ip) in broken(&packet) {
                    assert_eq!(
                        rig.run_counted("web", side, &ip),
                        malformed,
                        "{name}: {packet:?}"
                    );
                }
            }
            flow.assert_alive(rig);

            for dst in [
                (family.public, PUBLIC + 1),
                (family.other_public, PUBLIC),
                (family.pods[0], PUBLIC),
            ] {
                let packet = Packet::first(protocol, (family.allowed, 40_000), dst);
                let mut cases = broken(&packet);
                cases.extend([("sound", packet.ip()), ("padded", packet.ip().padded())]);
                let fragments = packet
                    .carrying(&[0; 50])
                    .ip()
                    .fragments(24, 1 + protocol as u32);
                cases.extend(fragments.into_iter().rev().map(|ip| ("fragment", ip)));
                for (name, ip) in cases {
                    assert_eq!(
                        rig.run_counted("web", Side::Client, &ip),
                        (Fate::Passed, vec![]),
                        "{name}: {packet:?}"
                    );
                }
            }
        }
        assert_eq!(rig.maps().check_flows(), 4);

        for (source, family) in [
            ("224.0.0.1", V4),
            ("127.0.0.1", V4),
            ("0.0.0.0", V4),
            ("ff02::1", V6),
            ("::1", V6),
        ] {
            let packet = Packet::first(
                Protocol::Udp,
                (source.parse::<std::net::IpAddr>().unwrap(), 1),
                (family.public, PUBLIC),
            );
            assert_eq!(
                rig.run_counted("web", Side::Client, &packet.ip()),
                malformed,
                "{source}"
            );
        }
        for family in FAMILIES {
            let echo = if family.public.is_ipv4() {
                [8, 0]
            } else {
                [128, 0]
            };
            assert_eq!(
                rig.run(
                    Side::Client,
                    &Ip::icmp(family.allowed, family.public, 64, echo, 1, b"ping")
                ),
                Fate::Passed
            );
        }
        let mapped = |address: std::net::IpAddr| {
            format!("::ffff:{address}")
                .parse::<std::net::IpAddr>()
                .unwrap()
        };
        let packet = Packet::first(Protocol::Udp, (V6.allowed, 1), (mapped(V4.public), PUBLIC));
        assert_eq!(rig.run(Side::Client, &packet.ip()), Fate::Passed);
    });
}

//! Which sources are admitted.

use std::net::IpAddr;

use serde_json::json;
use smartnat_common::counters::Reason::SourceDenied;
use smartnat_tests::tcp::ACK;
use smartnat_tests::{App, Fate, Ip, Packet, Protocol, Rig, Side, V4, V6, ip_policy, to_yaml};

use super::{Flow, POD, PUBLIC, first, kinds, web};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn only_listed_sources_get_in_however_they_dress() {
    let only_v4 = App::new("only-v4").ports(9000, POD).allow(["0.0.0.0/0"]);
    let only_v6 = App::new("only-v6").ports(9001, POD).allow(["::/0"]);
    let web = web().allow([
        V4.allowed_prefix,
        V6.allowed_prefix,
        "192.0.2.9",
        "10.0.0.0/9",
        "2001:db8:b::8/127",
    ]);
    Rig::each(
        &(web.yaml() + &only_v4.yaml() + &only_v6.yaml()),
        &[],
        |rig| {
            let denied = (Fate::Dropped, vec![SourceDenied]);
            let table = [
                ("198.51.100.0", true),
                ("198.51.100.255", true),
                ("198.51.99.255", false),
                ("198.51.101.0", false),
                ("192.0.2.9", true),
                ("192.0.2.8", false),
                ("10.127.255.255", true),
                ("10.128.0.0", false),
                ("2001:db8:a:ffff::1", true),
                ("2001:db8:9:ffff::1", false),
                ("2001:db8:b::9", true),
                ("2001:db8:b::a", false),
                ("::ffff:198.51.100.7", false),
            ];
            for (source, allowed) in table {
                let source: IpAddr = source.parse().unwrap();
                let public = if source.is_ipv4() {
                    V4.public
                } else {
                    V6.public
                };
                let packet = Packet::first(Protocol::Tcp, (source, 40_000), (public, PUBLIC));
                if allowed {
                    rig.forward(&packet);
                } else {
                    assert_eq!(
                        rig.run_counted("web", Side::Client, &packet.ip()),
                        denied,
                        "{source}"
                    );
                }
            }
            for (mapping, family, port) in [("only-v4", V6, 9000), ("only-v6", V4, 9001)] {
                let packet = Packet::first(
                    Protocol::Udp,
                    (family.allowed, 40_000),
                    (family.public, port),
                );
                assert_eq!(
                    rig.run_counted(mapping, Side::Client, &packet.ip()),
                    denied,
                    "{mapping}"
                );
            }

            let flows = rig.maps().flows();
            for (family, protocol) in kinds() {
                let packet =
                    Packet::first(protocol, (family.denied, 40_000), (family.public, PUBLIC));
                let deep = (0..if family.public.is_ipv4() { 10 } else { 150 })
                    .fold(packet.ip(), |ip, _| ip.padded());
                let mut disguises: Vec<Ip> = vec![
                    packet.ip().padded(),
                    deep,
                    packet.with_ttl(1).ip(),
                    packet.segment(ACK, 1, 1).ip(),
                ];
                disguises.extend(
                    packet
                        .carrying(&[0; 100])
                        .ip()
                        .fragments(8, protocol as u32),
                );
                disguises.extend(
                    packet
                        .carrying(&[0; 100])
                        .ip()
                        .padded()
                        .fragments(32, 5 + protocol as u32),
                );
                for (index, ip) in disguises.iter().enumerate() {
                    assert_eq!(
                        rig.run_counted("web", Side::Client, ip),
                        denied,
                        "{protocol:?} {index}"
                    );
                }
            }
            // The ports are in a later fragment, where only the host would find them.
            let hidden = Packet::first(Protocol::Udp, (V6.denied, 1), (V6.public, PUBLIC))
                .ip()
                .padded()
                .padded();
            assert_eq!(
                rig.run(Side::Client, &hidden.fragments(8, 99)[0]),
                Fate::Dropped
            );
            // The same, with link padding that reads like the end of the chain.
            let mut padded = hidden.fragments(8, 98).remove(0);
            padded.0.extend([59, 0, 1, 4, 0, 0, 0, 0]);
            assert_eq!(rig.run(Side::Client, &padded), Fate::Dropped);
            assert_eq!(rig.maps().flows(), flows);

            replies_come_only_from_the_pod(rig);
        },
    );
}

fn replies_come_only_from_the_pod(rig: &Rig) {
    for (family, protocol) in kinds() {
        let flow = Flow::open(rig, &first(family, protocol, 40_001));
        let reply = flow.inside.reversed();
        let mut stranger = reply.clone();
        stranger.src.set_ip(family.pods[1]);
        assert_eq!(rig.run(flow.side, &stranger.ip()), Fate::Passed);
        assert_eq!(rig.run(Side::Pod(1), &reply.ip()), Fate::Passed);
        assert_eq!(rig.run(Side::Client, &reply.ip()), Fate::Passed);
        flow.assert_alive(rig);

        // A pod cannot pose as an allowed client, in a new flow or in the client's own.
        for posing in [first(family, protocol, 40_002), flow.outside.clone()] {
            for _ in 0..2 {
                assert_eq!(
                    rig.run_counted("web", Side::Pod(1), &posing.ip()),
                    (Fate::Dropped, vec![SourceDenied])
                );
            }
        }
        flow.reply(rig, ACK, 5001, 1001);
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_admitted_source_vouches_for_no_denied_one() {
    let rules = [
        ("198.51.100.0/24", "allow"),
        ("198.51.100.9", "deny"),
        ("2001:db8:a::/48", "allow"),
        ("2001:db8:a:9::/64", "deny"),
    ];
    let policy = ip_policy("holed", rules.map(|(cidr, action)| (action, cidr)));
    let holed = App::new("holed").ports(9000, POD);
    let holed = holed.spec("ipPolicies", json!(["holed"]));
    // Two ports this far apart share a line of the frontend cache.
    let twin = App::new("twin").ports(PUBLIC + 4096, POD);
    let twin = twin.allow(["192.0.2.0/24", "2001:db8:b::/48"]);
    let manifests = web().yaml() + &holed.yaml() + &twin.yaml() + &to_yaml(&[policy]);
    Rig::each(&manifests, &[], |rig| {
        let families = [(V4, "198.51.100.9"), (V6, "2001:db8:a:9::1")];
        for (port, (family, hole)) in (40_000..40_020).zip(families.into_iter().cycle()) {
            let hole: IpAddr = hole.parse().unwrap();
            for (mapping, public, source, is_denied) in [
                ("holed", 9000, family.allowed, false),
                ("holed", 9000, hole, true),
                ("web", PUBLIC, family.allowed, false),
                ("web", PUBLIC, family.denied, true),
                ("twin", PUBLIC + 4096, family.allowed, true),
            ] {
                let packet = Packet::first(Protocol::Udp, (source, port), (family.public, public));
                let (_, drops) = rig.run_counted(mapping, Side::Client, &packet.ip());
                assert_eq!(drops == [SourceDenied], is_denied, "{packet:?}");
            }
        }
    });
}

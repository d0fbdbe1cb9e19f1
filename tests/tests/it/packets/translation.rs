//! What is forwarded, byte for byte.

use serde_json::Value;
use smartnat_common::maps;
use smartnat_tests::{FAMILIES, Fate, Ip, Mode, Protocol, Rig, Run, Side, V4};

use super::{Flow, POD, PUBLIC, first, kinds, web};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn both_directions_are_translated_and_counted() {
    Rig::each(&web().yaml(), &[("--snat-ports", "61000-61999")], |rig| {
        let (mut packets, mut bytes) = ([0; 2], [0; 2]);
        for (family, protocol) in kinds() {
            let flow = Flow::open(rig, &first(family, protocol, 40_000));
            assert_eq!(flow.side, Side::Pod(0));
            assert_eq!(flow.inside.dst, (family.pods[0], POD).into());
            assert_eq!(flow.inside.src.ip(), family.gateways[0]);
            assert!((61_000..62_000).contains(&flow.inside.src.port()));
            let handshake = flow.outside.ip().0.len() as u64;
            packets = [packets[0] + 2, packets[1] + 1];
            bytes = [bytes[0] + 2 * handshake, bytes[1] + handshake];

            let largest = 1500 - flow.outside.carrying(&[]).ip().0.len();
            for size in [0, 1, 2, 513, largest] {
                let payload: Vec<u8> = (0..size).map(|i| (i * 7) as u8).collect();
                let request = flow.outside.carrying(&payload);
                assert_eq!(
                    rig.run(Side::Client, &request.ip()),
                    Fate::Sent(flow.side, flow.inward(&request).ip())
                );
                let reply = flow.inside.reversed().carrying(&payload);
                assert_eq!(
                    rig.run(flow.side, &reply.ip()),
                    Fate::Sent(Side::Client, flow.outward(&reply).ip())
                );
                packets = packets.map(|count| count + 1);
                bytes = bytes.map(|count| count + request.ip().0.len() as u64);
            }
        }
        let counters = rig.maps().counters("web");
        assert_eq!([counters.packets_in, counters.packets_out], packets);
        assert_eq!([counters.bytes_in, counters.bytes_out], bytes);
        assert_eq!(
            (counters.flows_total, counters.dropped),
            (4, Default::default())
        );
        // One packet in 15 s for each neighbour goes through TC, and an emulated CPU takes that long.
        let all = packets[0] + packets[1];
        let by_xdp = if rig.lab.mode == Mode::Xdp {
            all - 2..=all
        } else {
            0..=0
        };
        assert!(by_xdp.contains(&counters.packets_xdp), "{counters:?}");
        assert_eq!(rig.maps().check_flows(), 4);

        options_and_extension_headers(rig);
        udp_checksums(rig);
        fragments(rig);
        merged_segments(rig);
    });
}

fn options_and_extension_headers(rig: &Rig) {
    for (family, protocol) in kinds() {
        let flow = Flow::open(rig, &first(family, protocol, 40_001));
        let extend = |ip: Ip| ip.padded().padded().padded();
        let (request, reply) = (
            flow.outside.carrying(b"abc"),
            flow.inside.reversed().carrying(b"de"),
        );
        assert_eq!(
            rig.run(Side::Client, &extend(request.ip())),
            Fate::Sent(flow.side, extend(flow.inward(&request).ip()))
        );
        assert_eq!(
            rig.run(flow.side, &extend(reply.ip())),
            Fate::Sent(Side::Client, extend(flow.outward(&reply).ip()))
        );
    }
}

fn udp_checksums(rig: &Rig) {
    for family in FAMILIES {
        let flow = Flow::open(rig, &first(family, Protocol::Udp, 40_002));
        let at = flow.outside.ip().header_length() + 6;
        // A payload that is the checksum without it makes the sum zero, which is sent as all ones.
        let zeros = flow.outside.carrying(&[0, 0]);
        for sum in [zeros.ip().half(at), flow.inward(&zeros).ip().half(at)] {
            let request = flow.outside.carrying(&sum.to_be_bytes());
            let expected = flow.inward(&request).ip();
            assert!([request.ip().half(at), expected.half(at)].contains(&0xffff));
            assert_eq!(
                rig.run(Side::Client, &request.ip()),
                Fate::Sent(flow.side, expected)
            );
        }
        let absent = |ip: Ip| ip.patched(at, &[0, 0]);
        let expected = match family.public.is_ipv4() {
            true => Fate::Sent(flow.side, absent(flow.inward(&flow.outside).ip())),
            false => Fate::Dropped,
        };
        assert_eq!(rig.run(Side::Client, &absent(flow.outside.ip())), expected);
    }
}

/// Two clients that use one identification must not share it once they share an address.
fn fragments(rig: &Rig) {
    for (family, protocol) in kinds() {
        let neighbour = if family.public.is_ipv4() {
            "198.51.100.8"
        } else {
            "2001:db8:a::8"
        };
        let mut firsts = [
            first(family, protocol, 40_003),
            first(family, protocol, 40_003),
        ];
        firsts[1].src.set_ip(neighbour.parse().unwrap());
        let ids = firsts.map(|first| {
            let flow = Flow::open(rig, &first);
            let request = flow.outside.carrying(&[0xab; 2000]);
            let id = 7 + protocol as u32;
            let fates: Vec<_> = request
                .ip()
                .fragments(800, id)
                .iter()
                .map(|ip| rig.run(Side::Client, ip))
                .collect();
            let Fate::Sent(_, head) = &fates[0] else {
                panic!("{fates:?}")
            };
            let expected = flow
                .inward(&request)
                .ip()
                .fragments(800, head.fragment_id());
            assert_eq!(
                fates,
                expected
                    .into_iter()
                    .map(|ip| Fate::Sent(flow.side, ip))
                    .collect::<Vec<_>>()
            );
            head.fragment_id()
        });
        assert_ne!(ids[0], ids[1]);
    }
}

fn merged_segments(rig: &Rig) {
    for family in FAMILIES {
        let flow = Flow::open(rig, &first(family, Protocol::Tcp, 40_004));
        let headers = flow.outside.ip().0.len() as u64;
        let request = flow.outside.carrying(&[1; 3000]);
        let before = rig.maps().counters("web");
        let fitting = 1500 - headers as u32;
        assert_eq!(
            rig.run_merged(Side::Client, &request.ip(), fitting),
            Fate::Sent(flow.side, flow.inward(&request).ip())
        );
        assert!(matches!(
            rig.run_merged(Side::Client, &request.ip(), fitting + 1),
            Fate::Sent(Side::Client, _)
        ));
        let after = rig.maps().counters("web");
        assert_eq!(after.packets_in - before.packets_in, 3);
        assert_eq!(after.bytes_in - before.bytes_in, 3000 + 3 * headers);
        assert_eq!(after.dropped.too_big - before.dropped.too_big, 3);
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn bpftool_shows_the_maps_with_named_fields() {
    Rig::each(&web().yaml(), &[("--max-flows", "64")], |rig| {
        Flow::open(rig, &first(V4, Protocol::Tcp, 40_000));
        let dump = |map: &str| -> Vec<Value> {
            let mut bpftool = rig.lab.node.command("bpftool");
            let text = bpftool
                .args(["--json", "map", "dump", "pinned"])
                .arg(rig.agent.pin(map))
                .run();
            let entries: Vec<Value> = serde_json::from_str(&text).unwrap();
            entries
                .into_iter()
                .map(|entry| entry["formatted"].clone())
                .collect()
        };
        let frontends = dump(maps::FRONTENDS.name());
        assert_eq!(frontends.len(), 4);
        assert!(
            frontends
                .iter()
                .all(|entry| entry["key"]["port"] == PUBLIC && entry["value"]["active"] == 1)
        );
        assert_eq!(dump(maps::BACKENDS.name())[0]["value"]["port"], POD);
        assert!(
            dump(maps::SOURCES.name())
                .iter()
                .any(|entry| entry["key"]["prefix_len"] == 32 + 96 + 24)
        );
        assert_eq!(
            dump(maps::NAMES.name())[0]["value"]["name"],
            "Mapping/default/web"
        );
        let flows = dump(maps::FLOWS4.name());
        let original = flows
            .iter()
            .find(|entry| entry["value"]["key"]["src_port"] == 40_000)
            .unwrap();
        assert_eq!(
            original["value"]["to"]["dst"]["octets"],
            serde_json::json!([10, 244, 1, 5])
        );
    });
}

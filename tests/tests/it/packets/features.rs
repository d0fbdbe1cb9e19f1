//! Ranges, affinity, preserved sources, limits and egress.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use smartnat_common::counters::Reason::{FlowLimit, RateLimited, SourceDenied};
use smartnat_common::maps;
use smartnat_tests::tcp::{ACK, RST, SYN};
use smartnat_tests::{
    Addresses, App, FAMILIES, Fate, Gateway, Packet, Protocol, Rig, Side, V4, V6, to_yaml,
};

use super::{Flow, POD, PUBLIC, first, kinds, web};

/// Ports 10000 to 19999 of both protocols, to 30000 and up.
fn media(app: App) -> String {
    let app = app.ports(10_000, 30_000);
    let mut mapping = app.mapping();
    let ports = mapping["spec"]["ports"].as_array_mut().unwrap();
    for port in ports.iter_mut().filter(|port| port["port"] == 10_000) {
        port["endPort"] = json!(19_999);
    }
    to_yaml(&[app.service(), mapping]) + &to_yaml(&app.slices())
}

fn to_port(family: Addresses, protocol: Protocol, port: u16) -> Packet {
    Packet::first(protocol, (family.allowed, 40_000), (family.public, port))
}

fn client(family: Addresses, number: u8) -> IpAddr {
    match family.public.is_ipv4() {
        true => [198, 51, 100, number].into(),
        false => [0x2001, 0xdb8, 0xa, 0, 0, 0, 1, number.into()].into(),
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_range_keeps_offsets_and_a_preserved_source_is_kept() {
    Rig::each(
        &media(web().spec("preserveClientIP", json!(true))),
        &[],
        |rig| {
            for (family, protocol) in kinds() {
                for port in [10_000, 10_001, 14_321, 16_384, 19_999] {
                    let flow = Flow::open(rig, &to_port(family, protocol, port));
                    assert_eq!(
                        (flow.inside.src, flow.inside.dst),
                        (flow.outside.src, (family.pods[0], port + 20_000).into())
                    );
                }
                for port in [9999, 20_000] {
                    assert_eq!(
                        rig.run(Side::Client, &to_port(family, protocol, port).ip()),
                        Fate::Passed
                    );
                }
                let denied = Packet::first(protocol, (family.denied, 1), (family.public, 15_000));
                assert_eq!(
                    rig.run_counted("web", Side::Client, &denied.ip()),
                    (Fate::Dropped, vec![SourceDenied])
                );

                // These fragments are addressed to the client, not to the node.
                let flow = Flow::open(rig, &first(family, protocol, 40_001));
                let reply = flow
                    .inside
                    .reversed()
                    .carrying(&[1; 2000])
                    .ip()
                    .fragments(1000, 5 + protocol as u32);
                assert!(
                    reply
                        .iter()
                        .all(|ip| matches!(rig.run(flow.side, ip), Fate::Sent(Side::Client, _)))
                );
            }
            let ranges = format!(
                "bpftool --json map dump pinned {}",
                rig.agent.pin(maps::RANGES.name()).display()
            );
            let entries: Vec<Value> = serde_json::from_str(&rig.lab.node.run(&ranges)).unwrap();
            assert_eq!(entries.len(), 4 * 10);

            // A restart makes every flow revalidate its pod.
            let flows: Vec<_> = kinds()
                .map(|(family, protocol)| Flow::open(rig, &to_port(family, protocol, 12_345)))
                .collect();
            rig.restart();
            flows.iter().for_each(|flow| flow.assert_alive(rig));
        },
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn affinity_ends_after_the_services_timeout() {
    let sticky = |pods: &[usize], seconds: u32| {
        let app = Gateway::web(pods);
        let mut service = app.service();
        service["spec"]["sessionAffinity"] = json!("ClientIP");
        service["spec"]["sessionAffinityConfig"] = json!({"clientIP": {"timeoutSeconds": seconds}});
        to_yaml(&[service, app.mapping()]) + &to_yaml(&app.slices())
    };
    Rig::each(&sticky(&[1], 1), &[], |rig| {
        let pods = |rig: &Rig, numbers: std::ops::Range<u8>, port: u16| {
            let from = numbers.map(|number| (client(V4, number), port));
            let packets = from.map(|it| Packet::first(Protocol::Udp, it, (V4.public, PUBLIC)));
            let pods = packets.map(|packet| rig.forward(&packet).1.dst.ip());
            pods.collect::<HashSet<_>>().len()
        };
        assert_eq!(pods(rig, 0..30, 1000), 1);
        // A new flow would renew the tie, so there is nothing to poll.
        std::thread::sleep(std::time::Duration::from_millis(1200));
        rig.config.replace(&sticky(&[0, 1], 1));
        rig.restart();
        assert_eq!(pods(rig, 0..30, 1001), 2);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn affinity_keeps_a_client_to_one_pod_over_ports_and_scaling() {
    let sticky = |pods: &[usize]| {
        let app = Gateway::web(pods).ports(9000, 90);
        let mut service = app.service();
        service["spec"]["sessionAffinity"] = json!("ClientIP");
        to_yaml(&[service, app.mapping()]) + &to_yaml(&app.slices())
    };
    Rig::each(&sticky(&[1]), &[], |rig| {
        let pods_of =
            |rig: &Rig, family: Addresses, number: u8, source_port: u16| -> HashSet<IpAddr> {
                let ways = Protocol::ALL
                    .into_iter()
                    .flat_map(|protocol| [(protocol, PUBLIC), (protocol, 9000)]);
                let packets = ways.zip(source_port..).map(|((protocol, port), from)| {
                    Packet::first(
                        protocol,
                        (client(family, number), from),
                        (family.public, port),
                    )
                });
                packets
                    .map(|packet| rig.forward(&packet).1.dst.ip())
                    .collect()
            };
        for (family, number) in FAMILIES
            .into_iter()
            .flat_map(|family| (0..20).map(move |number| (family, number)))
        {
            assert_eq!(pods_of(rig, family, number, 1000), [family.pods[1]].into());
        }
        rig.config.replace(&sticky(&[0, 1]));
        rig.restart();
        for family in FAMILIES {
            assert!(
                (0..20).all(|number| pods_of(rig, family, number, 2000) == [family.pods[1]].into())
            );
            let newcomers: Vec<_> = (20..60)
                .map(|number| pods_of(rig, family, number, 2000))
                .collect();
            assert!(newcomers.iter().all(|pods| pods.len() == 1));
            assert_eq!(newcomers.iter().flatten().collect::<HashSet<_>>().len(), 2);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn limits_refuse_new_flows_and_spare_open_ones() {
    let limited = |name: &str, port: u16, limits: Value| {
        App::new(name)
            .ports(port, POD)
            .pods([V4.pods[0], V6.pods[0]])
            .spec("limits", limits)
            .yaml()
    };
    let manifests = limited("few", 9000, json!({"maxFlows": 10}))
        + &limited("slow", 9001, json!({"newFlowsPerSecond": 5}))
        + &limited("fair", 9002, json!({"newFlowsPerSecondPerSource": 5}));
    Rig::each(&manifests, &[], |rig| {
        let syn = |family: Addresses, number: u8, from: u16, to: u16| {
            Packet::first(
                Protocol::Tcp,
                (client(family, number), from),
                (family.public, to),
            )
        };
        let flows: Vec<_> = (0..10)
            .map(|n| Flow::open(rig, &syn(FAMILIES[n % 2], 1, 1 + n as u16, 9000)))
            .collect();
        assert_eq!(
            rig.run_counted("few", Side::Client, &syn(V4, 2, 1, 9000).ip()),
            (Fate::Dropped, vec![FlowLimit])
        );
        flows.iter().for_each(|flow| flow.assert_alive(rig));
        flows[0].request(rig, RST, 1001, 0);
        Flow::open(rig, &syn(V4, 2, 1, 9000));

        for (mapping, port, family) in [("slow", 9001, V4), ("fair", 9002, V4), ("fair", 9002, V6)]
        {
            let (start, before) = (
                std::time::Instant::now(),
                rig.maps().counters(mapping).dropped.of(RateLimited),
            );
            let admitted = (1..=500)
                .filter(|&from| {
                    rig.run(Side::Client, &syn(family, 1, from, port).ip()) != Fate::Dropped
                })
                .count();
            let allowance = 5.0 * (1.0 + start.elapsed().as_secs_f64()) + 1.0;
            assert!(
                admitted >= 5 && admitted as f64 <= allowance,
                "{mapping}: {admitted} of {allowance}"
            );
            assert_eq!(
                rig.maps().counters(mapping).dropped.of(RateLimited) - before,
                500 - admitted as u64
            );
            rig.forward(&syn(family, 1, 1, port));
        }
        FAMILIES
            .into_iter()
            .for_each(|family| drop(rig.forward(&syn(family, 2, 1, 9002))));
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn egress_leaves_from_the_public_address_and_from_mapped_ports() {
    let flags = [("--cluster-cidrs", "10.244.0.0/16,fd00:244::/32")];
    Rig::each(&media(web().spec("egress", json!(true))), &flags, |rig| {
        // Returns where the far end sees the pod, after an answer has come back through.
        let call = |packet: &Packet| -> SocketAddr {
            let Fate::Sent(Side::Client, ip) = rig.run(Side::Pod(0), &packet.ip()) else {
                panic!("{packet:?}")
            };
            let outside = packet.translated(ip.endpoints().0, packet.dst);
            assert_eq!(ip, outside.ip());
            let answer = outside.reversed().segment(SYN | ACK, 5000, 1001);
            assert_eq!(
                rig.run(Side::Client, &answer.ip()),
                Fate::Sent(Side::Pod(0), answer.translated(packet.dst, packet.src).ip())
            );
            outside.src
        };
        for (family, protocol) in kinds() {
            let from = |port: u16, far: IpAddr| {
                Packet::first(protocol, (family.pods[0], port), (far, 5004))
            };
            for (pod, public) in [
                (POD, PUBLIC),
                (30_000, 10_000),
                (34_321, 14_321),
                (39_999, 19_999),
            ] {
                assert_eq!(
                    call(&from(pod, family.allowed)),
                    (family.public, public).into()
                );
            }
            for port in 40_000..40_050 {
                let seen = call(&from(port, family.denied));
                assert!(
                    seen.ip() == family.public && seen.port() >= 20_000,
                    "{seen} is a mapped port"
                );
            }
            assert_eq!(
                rig.run_counted("web", Side::Pod(0), &from(POD, family.denied).ip()),
                (Fate::Dropped, vec![SourceDenied])
            );

            let other_pod = Packet::first(protocol, (family.pods[1], 1), (family.allowed, 1));
            let untouched = [
                (Side::Pod(0), from(41_000, family.pods[1])),
                (Side::Pod(0), from(41_000, family.node)),
                (Side::Pod(1), other_pod),
                (Side::Pod(1), from(41_000, family.allowed)),
                (Side::Client, from(41_000, family.allowed)),
                (Side::Client, from(40_000, family.denied)),
            ];
            for (side, packet) in untouched {
                assert_eq!(
                    rig.run(side, &packet.ip()),
                    Fate::Passed,
                    "{side:?} {packet:?}"
                );
            }
        }
        let counters = rig.maps().counters("web");
        assert_eq!(
            (counters.packets_out, counters.packets_in),
            (4 * 54, 4 * 54)
        );

        // The far end spoke first, and the pod sends to the address that it was told, not to the node.
        for family in FAMILIES {
            let flow = Flow::open(rig, &to_port(family, Protocol::Udp, 15_000));
            let direct = Packet::first(Protocol::Udp, flow.inside.dst, flow.outside.src);
            assert_eq!(
                rig.run(flow.side, &direct.ip()),
                Fate::Sent(Side::Client, flow.outward(&direct).ip())
            );
            flow.assert_alive(rig);
        }
        rig.maps().check_flows();
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_long_list_admits_exactly_its_sources_also_after_a_restart() {
    let hosts = FAMILIES.into_iter().flat_map(|family| {
        (2..=200)
            .step_by(2)
            .map(move |n| client(family, n).to_string())
    });
    let wider = ["198.51.100.240/30", "2001:db8:a::1:f0/126"].map(String::from);
    Rig::each(&web().allow(hosts.chain(wider)).yaml(), &[], |rig| {
        for port in [40_000, 40_001] {
            for (family, number) in FAMILIES
                .into_iter()
                .flat_map(|family| (1..=254).map(move |n| (family, n)))
            {
                let packet = Packet::first(
                    Protocol::Udp,
                    (client(family, number), port),
                    (family.public, PUBLIC),
                );
                let is_listed = (number <= 200 && number % 2 == 0) || (240..244).contains(&number);
                let fate = rig.run(Side::Client, &packet.ip());
                assert_eq!(fate == Fate::Dropped, !is_listed, "{packet:?}");
            }
            rig.restart();
        }
    });
}

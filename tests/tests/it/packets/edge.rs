//! A port of the edge: every packet's source is checked, and the admitted ones go to the host.

use std::net::IpAddr;

use serde_json::json;
use smartnat_common::counters::Reason;
use smartnat_common::floating::Floating;
use smartnat_dataplane::floating::FloatingMaps;
use smartnat_tests::edge::{Patch, edge_pool, http_tunnel, service};
use smartnat_tests::tcp::{ACK, FIN, SYN};
use smartnat_tests::{
    Addresses, FAMILIES, Fate, Ip, Lab, Packet, Protocol, Rig, Side, V4, V6, to_yaml,
};

use super::floating::{OWNER, STANDBY};

const POOL: &str = "edge";
const PASSED: (Fate, Vec<Reason>) = (Fate::Passed, Vec::new());

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn only_admitted_sources_reach_the_host_and_no_flow_is_kept() {
    let sources = json!([V4.allowed_prefix, V6.allowed_prefix]);
    let mut objects = vec![
        edge_pool().with("spec.dedicated", true),
        http_tunnel("app", "app.test", "web").with("spec.allowedSources", sources),
    ];
    objects.extend(service("web", 80, &V4.pods));
    Rig::each(&to_yaml(&objects), &[], |rig| {
        rig.agent.kill();
        let mut floating = FloatingMaps::open(&rig.agent.pin_dir()).unwrap();
        for family in FAMILIES {
            whole_packets(rig, family);
            errors(rig, family);
            fragments(rig, family, 10);

            let mut float = |flags| {
                let ifindex = rig.lab.node.ifindex(Lab::OUTSIDE);
                let entry = Floating {
                    ifindex,
                    flags,
                    ..Floating::default()
                };
                floating.set(family.public, &entry).unwrap();
            };
            float(OWNER);
            whole_packets(rig, family);
            errors(rig, family);
            fragments(rig, family, 20);

            float(STANDBY);
            let syn = syn(family, family.allowed).ip();
            assert_eq!(run(rig, &syn), dropped(Reason::NoRoute));
            assert_eq!(rig.run(Side::Pod(0), &syn), Fate::Passed);
        }
        assert_eq!(rig.maps().flows(), 0);
    });
}

fn whole_packets(rig: &Rig, family: Addresses) {
    let (allowed, denied) = (syn(family, family.allowed), syn(family, family.denied));
    let kinds = |first: &Packet| {
        let data = first.segment(ACK, 1001, 5001).carrying(&[7; 100]);
        [
            first.ip(),
            data.ip(),
            data.ip().padded(),
            data.with_ttl(1).ip(),
        ]
    };
    let before = rig.maps().counters(POOL);
    for ip in kinds(&allowed) {
        assert_eq!(run(rig, &ip), PASSED, "{ip:02x?}");
    }
    for ip in kinds(&denied) {
        assert_eq!(run(rig, &ip), dropped(Reason::SourceDenied), "{ip:02x?}");
    }
    let contradictory = allowed.segment(SYN | FIN, 1000, 0).ip();
    assert_eq!(run(rig, &contradictory), dropped(Reason::Malformed));
    let after = rig.maps().counters(POOL);
    let bytes: usize = kinds(&allowed).iter().map(|ip| ip.0.len()).sum();
    assert_eq!(after.packets_in - before.packets_in, 4);
    assert_eq!(after.bytes_in - before.bytes_in, bytes as u64);

    // The port opens nothing else of its address: not UDP, and not to whoever sends from port 443.
    let udp = Packet::first(Protocol::Udp, allowed.src, allowed.dst);
    let other = Packet::first(Protocol::Tcp, allowed.dst, (family.public, 22));
    for packet in [udp, other] {
        assert_eq!(rig.run(Side::Client, &packet.ip()), Fate::Dropped);
    }
}

/// An error is judged by the client that it quotes, since any router may send it.
fn errors(rig: &Rig, family: Addresses) {
    let kind = if family.public.is_ipv4() {
        [3, 4]
    } else {
        [2, 0]
    };
    let too_big = |client| {
        let reply = syn(family, client).reversed().segment(ACK, 5001, 1001);
        Ip::icmp(family.router, family.public, 64, kind, 1280, &reply.ip().0)
    };
    assert_eq!(run(rig, &too_big(family.allowed)), PASSED);
    assert_eq!(
        run(rig, &too_big(family.denied)),
        dropped(Reason::SourceDenied)
    );
}

fn fragments(rig: &Rig, family: Addresses, id: u32) {
    let data = |client| {
        syn(family, client)
            .segment(ACK, 1001, 5001)
            .carrying(&[7; 100])
            .ip()
    };
    for fragment in data(family.allowed).fragments(48, id) {
        assert_eq!(run(rig, &fragment), PASSED);
    }
    let over_the_header = &data(family.allowed).fragments(8, id)[1];
    assert_eq!(run(rig, over_the_header), dropped(Reason::Fragment));
    for fragment in data(family.denied).fragments(48, id) {
        assert_eq!(run(rig, &fragment), dropped(Reason::SourceDenied));
    }
}

fn syn(family: Addresses, client: IpAddr) -> Packet {
    Packet::first(Protocol::Tcp, (client, 40_000), (family.public, 443))
}

#[track_caller]
fn run(rig: &Rig, ip: &Ip) -> (Fate, Vec<Reason>) {
    rig.run_counted(POOL, Side::Client, ip)
}

fn dropped(reason: Reason) -> (Fate, Vec<Reason>) {
    (Fate::Dropped, vec![reason])
}

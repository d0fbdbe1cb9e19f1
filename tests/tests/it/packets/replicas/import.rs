//! What the import program does with a replica. Each is the export of a flow that was then removed.

use std::time::Duration;

use serde_json::json;
use smartnat_common::clock::{remaining, ticks};
use smartnat_common::floating::Floating;
use smartnat_common::flow::{flag, phase};
use smartnat_common::lifecycle::DEFAULT_TCP;
use smartnat_common::replica::Outcome::*;
use smartnat_common::replica::{Replica, direction, kind};
use smartnat_tests::tcp::{ACK, FIN, RST, SYN};
use smartnat_tests::{Addresses, App, FAMILIES, Fate, Lab, Packet, Protocol, Rig, Side};

use super::{ANNOUNCED, Node};
use crate::packets::{EVERYONE, Flow, POD, first, web};

const MINUTE: u32 = ticks(Duration::from_secs(60));
const TABLE: usize = 256;
const LIMITED: u16 = 9000;
const MAX_FLOWS: usize = 8;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_replica_is_checked_merged_and_counted_like_a_flow_of_this_node() {
    let limited = (App::new("limited").ports(LIMITED, POD).allow(EVERYONE))
        .pods(FAMILIES.map(|family| family.pods[0]))
        .spec("limits", json!({"maxFlows": MAX_FLOWS}));
    let manifests = web().spec("egress", json!(true)).yaml() + &limited.yaml();
    let flags = [
        ("--max-flows", &*TABLE.to_string()),
        ("--cluster-cidrs", "10.244.0.0/16,fd00:244::/32"),
    ];
    Rig::each(&manifests, &flags, |rig| {
        let node = &mut Node::take_over(rig);
        for family in FAMILIES {
            for check in [
                either_direction_may_come_first,
                replies_find_the_client_without_a_route,
                an_egress_flow_goes_on,
                the_local_policy_decides,
                ends_are_merged,
                deadlines_and_numbers_follow_the_node_that_carries,
                a_live_flow_wins_a_clash,
                limits_hold,
            ] {
                check(node, family);
                let rig = node.rig;
                assert_eq!(rig.maps().check_flows(), 0);
                let usage = ["web", "limited"].map(|name| rig.maps().usage(name));
                assert_eq!(usage, [Default::default(); 2]);
            }
        }
    });
}

/// A flow as another node would have it, and its replica.
fn elsewhere(node: &mut Node, first: &Packet) -> (Flow, Replica) {
    let (flow, replica) = node.open(first);
    kill(node, replica);
    (flow, replica)
}

#[track_caller]
fn kill(node: &Node, replica: Replica) {
    assert_eq!(node.import(of_kind(kind::KILLED, replica)), Removed);
}

fn of_kind(kind: u8, replica: Replica) -> Replica {
    Replica { kind, ..replica }
}

fn either_direction_may_come_first(node: &mut Node, family: Addresses) {
    for protocol in Protocol::ALL {
        let (flow, replica) = elsewhere(node, &first(family, protocol, 1));
        let opened = node.rig.maps().counters("web").flows_total;
        assert_eq!(node.import_all(&[replica; 2]), [Added, Merged]);
        flow.reply(node.rig, ACK, 5001, 1001);
        kill(node, replica);
        assert_eq!(node.import(of_kind(kind::KILLED, replica)), Obsolete);

        assert_eq!(node.import(replica), Added);
        assert_eq!(node.import(of_kind(kind::FORGOTTEN, replica)), Removed);
        assert_eq!(node.import(replica), Added);
        flow.assert_alive(node.rig);
        assert_eq!(node.import(of_kind(kind::FORGOTTEN, replica)), Obsolete);
        kill(node, replica);
        assert_eq!(node.exported(), [], "an import is not exported again");
        assert_eq!(node.rig.maps().counters("web").flows_total, opened);
    }
}

fn replies_find_the_client_without_a_route(node: &mut Node, family: Addresses) {
    let (flow, replica) = elsewhere(node, &first(family, Protocol::Tcp, 1));
    node.set_floating(family.public, Some(ANNOUNCED | Floating::ON_LINK));
    let route = format!("default via {} dev {}", family.router, Lab::OUTSIDE);
    node.rig.lab.node.ip(&format!("route del {route}"));
    assert_eq!(node.import(replica), Added);
    flow.reply(node.rig, ACK, 5001, 1001);
    node.rig.lab.node.ip(&format!("route add {route}"));
    kill(node, replica);
}

fn an_egress_flow_goes_on(node: &mut Node, family: Addresses) {
    let rig = node.rig;
    let syn = Packet::first(Protocol::Tcp, (family.pods[0], 4000), (family.denied, 443));
    let Fate::Sent(Side::Client, ip) = rig.run(Side::Pod(0), &syn.ip()) else {
        panic!("{syn:?}")
    };
    let outside = syn.translated(ip.endpoints().0, syn.dst);
    let exchange = |flags| {
        let answer = outside.reversed().segment(flags, 5000, 1001);
        let inside = answer.translated(syn.dst, syn.src);
        let fate = rig.run(Side::Client, &answer.ip());
        assert_eq!(fate, Fate::Sent(Side::Pod(0), inside.ip()));
        let ack = syn.segment(ACK, 1001, 5001);
        let left = ack.translated(outside.src, outside.dst);
        let fate = rig.run(Side::Pod(0), &ack.ip());
        assert_eq!(fate, Fate::Sent(Side::Client, left.ip()));
    };
    exchange(SYN | ACK);
    let replica = node.only_export();
    kill(node, replica);
    assert_eq!(node.import(replica), Added);
    exchange(ACK);
    kill(node, replica);
}

fn the_local_policy_decides(node: &mut Node, family: Addresses) {
    let (_, replica) = elsewhere(node, &first(family, Protocol::Tcp, 2));
    let mut spoiled = [replica; 6];
    spoiled[0].key.dst_port = 7;
    spoiled[1].key.src = family.denied.into();
    spoiled[2].to.dst = family.pods[1].into();
    spoiled[3].to.dst_port = 22;
    spoiled[4].to.src = family.gateways[1].into();
    spoiled[5].expires = replica.expires.wrapping_sub(ticks(DEFAULT_TCP) + MINUTE);
    assert_eq!(
        node.import_all(&spoiled),
        [
            NoFrontend,
            SourceDenied,
            NoBackend,
            NoBackend,
            NotServed,
            Obsolete
        ]
    );
    for address in [family.public, family.gateways[0]] {
        node.set_floating(address, Some(0));
        assert_eq!(node.import(replica), NotServed, "{address} is only probed");
        node.set_floating(address, Some(ANNOUNCED));
    }
    let mut preserved = replica;
    (preserved.to.src, preserved.to.src_port) = (replica.key.src, replica.key.src_port);
    assert_eq!(node.import(preserved), Added);
    kill(node, preserved);
}

fn ends_are_merged(node: &mut Node, family: Addresses) {
    let rig = node.rig;
    let (flow, replica) = node.open(&first(family, Protocol::Tcp, 3));
    let changed = |phase, flags: u8| Replica {
        phase,
        flags: flags | flag::TCP,
        ..of_kind(kind::CHANGED, replica)
    };
    let closed_after = |replica| {
        assert_eq!(node.import(replica), Merged);
        let (maps, is_closed) = (rig.maps(), rig.maps().usage("web").closed == 1);
        for (state, expires) in maps.entries() {
            assert_eq!(state.phase == phase::CLOSED, is_closed);
            let ends_early = remaining(replica.expires, expires) > 60 * MINUTE.cast_signed();
            assert_eq!(ends_early, is_closed);
        }
        is_closed
    };
    assert!(closed_after(changed(phase::CLOSED, flag::POD_RESET)));
    assert!(closed_after(of_kind(kind::SCANNED, replica)));
    assert!(!closed_after(replica));
    let pod_fin = changed(phase::ESTABLISHED, flag::POD_FIN);
    assert!(!closed_after(pod_fin));
    assert!(!closed_after(replica));
    flow.request(rig, FIN | ACK, 1001, 5001);
    assert_eq!(rig.maps().usage("web").closed, 0);
    assert!(closed_after(pod_fin));
    kill(node, replica);

    assert_eq!(node.import(changed(phase::CLOSED, flag::POD_RESET)), Added);
    assert_eq!(rig.maps().usage("web").closed, 1);
    kill(node, replica);

    // A drain moves the address between the pod's answer and the client's ACK.
    let answered = Replica {
        phase: phase::ANSWERED,
        ..replica
    };
    assert_eq!(node.import(answered), Added);
    node.exported();
    flow.request(rig, ACK, 1001, 5001);
    assert_eq!(node.only_export().phase, phase::ESTABLISHED);
    kill(node, replica);
}

fn deadlines_and_numbers_follow_the_node_that_carries(node: &mut Node, family: Addresses) {
    let rig = node.rig;
    let (flow, replica) = elsewhere(node, &first(family, Protocol::Tcp, 4));
    let scanned = |minutes: i32, acks| Replica {
        expires: (replica.expires).wrapping_add_signed(minutes * MINUTE.cast_signed()),
        acks,
        ..of_kind(kind::SCANNED, replica)
    };
    let minutes_ahead = |replica_of_peer| {
        node.import(replica_of_peer);
        let ahead = |(_, expires)| remaining(expires, replica.expires) / MINUTE.cast_signed();
        rig.maps().entries().into_iter().map(ahead).max().unwrap()
    };
    assert_eq!(minutes_ahead(scanned(-20, [1, 1])), -20);
    assert_eq!(minutes_ahead(scanned(-10, [1, 700_000])), -10);
    assert_eq!(minutes_ahead(scanned(-15, [1, 1])), -10);
    // Only a reset near the number of the freshest replica closes the flow.
    flow.request(rig, RST, 700_000, 0);
    assert_eq!(rig.maps().usage("web").closed, 1);
    kill(node, replica);
    assert!(minutes_ahead(scanned(10_000, [1, 1])) < 5, "it is capped");
    kill(node, replica);

    let (flow, replica) = node.open(&first(family, Protocol::Tcp, 4));
    let stale = Replica {
        acks: [1 << 30; 2],
        ..of_kind(kind::SCANNED, replica)
    };
    assert_eq!(node.import(stale), Merged);
    flow.request(rig, RST, 1001, 0);
    assert_eq!(node.only_export().phase, phase::CLOSED);
    kill(node, replica);

    // A later deadline shows that another node has taken the replies over.
    let (flow, mut replica) = node.open(&first(family, Protocol::Tcp, 4));
    std::thread::sleep(Duration::from_millis(500));
    (replica.kind, replica.carried) = (kind::SCANNED, direction::REPLY);
    replica.expires = replica.expires.wrapping_add(MINUTE);
    assert_eq!(node.import(replica), Merged);
    flow.request(rig, FIN | ACK, 1001, 5001);
    assert_eq!(node.only_export().carried, direction::ORIGINAL);
    kill(node, replica);
}

fn a_live_flow_wins_a_clash(node: &mut Node, family: Addresses) {
    let (flow, local) = node.open(&first(family, Protocol::Tcp, 5));
    let (mut same_client, mut same_port) = (local, local);
    same_client.to.src_port ^= 1;
    same_port.key.src_port = 6;
    assert_eq!(node.import_all(&[same_client, same_port]), [Clash; 2]);
    assert_eq!(node.import(of_kind(kind::KILLED, same_client)), Obsolete);
    flow.assert_alive(node.rig);

    flow.request(node.rig, RST, 1001, 0);
    assert_eq!(node.import(same_port), Added, "it replaces a closed flow");
    assert_eq!(node.import(same_client), Added);
    let older = Replica {
        expires: local.expires.wrapping_sub(MINUTE),
        ..local
    };
    assert_eq!(node.import(older), Clash);
    // The time that the test took must not make it the staler one.
    let newest = Replica {
        expires: local.expires.wrapping_add(60 * MINUTE),
        ..local
    };
    assert_eq!(node.import(newest), Added, "it replaces two unused ones");
    flow.assert_alive(node.rig);
    kill(node, local);
}

fn limits_hold(node: &mut Node, family: Addresses) {
    let rig = node.rig;
    let (_, replica) = elsewhere(node, &first(family, Protocol::Tcp, 7));
    let many = |public, phase, ports: std::ops::Range<usize>| -> Vec<Replica> {
        let numbered = |port| {
            let mut one = Replica { phase, ..replica };
            (one.key.dst_port, one.key.src_port) = (public, port as u16);
            one.to.src_port = port as u16;
            one
        };
        ports.map(numbered).collect()
    };
    let count = |replicas: &[Replica], outcome| {
        let outcomes = node.import_all(replicas).into_iter();
        outcomes.filter(|&it| it == outcome).count()
    };

    let handshakes = many(LIMITED, phase::ANSWERED, 1000..1020);
    assert_eq!(count(&handshakes, Added), handshakes.len());
    assert_eq!(rig.maps().usage("limited").flows as usize, MAX_FLOWS);
    let confirmed = many(LIMITED, phase::ESTABLISHED, 2000..2000 + MAX_FLOWS + 1);
    assert_eq!(count(&confirmed, Added), confirmed.len());
    assert_eq!(rig.maps().usage("limited").flows as usize, confirmed.len());
    assert_eq!(count(&handshakes, FlowLimit), handshakes.len());
    confirmed.iter().for_each(|&it| kill(node, it));

    let flood = many(replica.key.dst_port, phase::ESTABLISHED, 3000..3000 + TABLE);
    assert_eq!(count(&flood, TableFull), TABLE / 16);
    assert_eq!(count(&confirmed, Added), confirmed.len(), "its share");
    let all = flood.iter().chain(&confirmed);
    node.import_all(&Vec::from_iter(all.map(|&it| of_kind(kind::KILLED, it))));
}

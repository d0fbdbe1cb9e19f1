//! What the programs write to the ring, and what they do not.

use smartnat_common::floating::Failover;
use smartnat_common::flow::{flag, phase};
use smartnat_common::maps;
use smartnat_common::replica::{direction, kind};
use smartnat_tests::tcp::{ACK, FIN, RST, SYN};
use smartnat_tests::{Addresses, FAMILIES, Protocol, Rig, Run, Side, V4};

use super::{ANNOUNCED, Node};
use crate::packets::{Flow, first, web};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn only_changes_of_confirmed_flows_that_can_move_are_exported() {
    Rig::each(&web().yaml(), &[], |rig| {
        let node = &mut Node::take_over(rig);
        for family in FAMILIES {
            each_change_is_one_record(node, family);
            handshakes_are_exported_only_for_a_drain(node, family);
            flows_that_cannot_move_are_not_exported(node, family);
        }
        a_full_ring_counts_what_it_loses(node);
    });
}

fn summary(node: &mut Node) -> Vec<(u8, u8, u8)> {
    let exported = node.exported().into_iter();
    (exported.map(|it| (it.kind, it.phase, it.flags & !flag::TCP))).collect()
}

fn each_change_is_one_record(node: &mut Node, family: Addresses) {
    let rig = node.rig;
    let (flow, replica) = node.open(&first(family, Protocol::Tcp, 1));
    let tuples = [replica.key, replica.to].map(|it| {
        let sockets = [(it.src, it.src_port), (it.dst, it.dst_port)];
        sockets.map(|(address, port)| std::net::SocketAddr::new(address.into(), port))
    });
    let packets = [&flow.outside, &flow.inside];
    assert_eq!(tuples, packets.map(|it| [it.src, it.dst]));
    assert_eq!((replica.kind, replica.acks), (kind::STARTED, [5001, 1001]));
    assert_eq!(replica.carried, direction::ORIGINAL | direction::REPLY);

    flow.assert_alive(rig);
    flow.request(rig, RST, 900_000, 0);
    assert_eq!(summary(node), []);
    flow.request(rig, RST, 1500, 0);
    flow.reply(rig, ACK, 5001, 1001);
    for _ in 0..2 {
        flow.reply(rig, FIN | ACK, 5001, 1001);
    }
    flow.request(rig, FIN | ACK, 1001, 5002);
    flow.reply(rig, ACK, 5002, 1002);
    let fins = flag::POD_FIN | flag::CLIENT_FIN;
    let expected = [
        (kind::CHANGED, phase::CLOSED, flag::CLIENT_RESET),
        (kind::STARTED, phase::ESTABLISHED, 0),
        (kind::CHANGED, phase::ESTABLISHED, flag::POD_FIN),
        (kind::CHANGED, phase::CLOSED, fins),
    ];
    assert_eq!(summary(node), expected);
    // The next SYN removes the closed flow, and that is no news to a peer.
    rig.forward(&first(family, Protocol::Tcp, 1));
    assert_eq!(summary(node), []);

    let (flow, replica) = node.open(&first(family, Protocol::Udp, 1));
    flow.assert_alive(rig);
    let mut kill = rig.agent.command("flows");
    kill.args(["--kill", "--protocol", "udp"]).run();
    let killed = node.only_export();
    assert_eq!((killed.kind, killed.to), (kind::KILLED, replica.to));
}

fn handshakes_are_exported_only_for_a_drain(node: &mut Node, family: Addresses) {
    let rig = node.rig;
    let answer = |port, flags| {
        let (side, inside) = rig.forward(&first(family, Protocol::Tcp, port));
        assert_eq!(side, Side::Pod(0));
        rig.run(side, &inside.reversed().segment(flags, 5000, 1001).ip());
    };
    answer(10, SYN | ACK);
    answer(11, RST | ACK);
    rig.forward(&first(family, Protocol::Tcp, 10).segment(RST, 1001, 0));
    assert_eq!(summary(node), []);

    node.set_export(Failover::EXPORT_ANSWERED);
    answer(12, SYN | ACK);
    answer(13, RST | ACK);
    assert_eq!(summary(node), [(kind::STARTED, phase::ANSWERED, 0)]);
    node.set_export(Failover::EXPORT_NONE);
    Flow::open(rig, &first(family, Protocol::Tcp, 14));
    assert_eq!(summary(node), []);
    node.set_export(Failover::EXPORT_CONFIRMED);
}

fn flows_that_cannot_move_are_not_exported(node: &mut Node, family: Addresses) {
    for (port, address) in [(20, family.public), (21, family.gateways[0])] {
        node.set_floating(address, None);
        Flow::open(node.rig, &first(family, Protocol::Tcp, port));
        assert_eq!(summary(node), [], "{address} is the node's own");
        node.set_floating(address, Some(ANNOUNCED));
    }
}

fn a_full_ring_counts_what_it_loses(node: &mut Node) {
    const CHANGES: usize = 700;
    let (flow, _) = node.open(&first(V4, Protocol::Tcp, 30));
    for _ in 0..CHANGES / 2 {
        flow.request(node.rig, RST, 1500, 0);
        flow.reply(node.rig, ACK, 5001, 1001);
    }
    let lost = node.rig.maps().get(maps::EXPORTS_LOST).get(&0, 0).unwrap() as usize;
    assert!(lost > 0);
    assert_eq!(node.exported().len() + lost, CHANGES);
}

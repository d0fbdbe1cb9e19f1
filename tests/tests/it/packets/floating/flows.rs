//! Flows, and the other IP packets to a floating address.

use std::net::IpAddr;

use aya::Pod;
use aya::maps::{Array, MapData};
use smartnat_common::address::{Address, Ip6};
use smartnat_common::counters::Reason::{NoFlow, NoRoute, RateLimited};
use smartnat_common::floating::Floating;
use smartnat_common::flow::{self, Hop, flag};
use smartnat_common::maps;
use smartnat_tests::Protocol::{Tcp, Udp};
use smartnat_tests::tcp::ACK;
use smartnat_tests::{Addresses, Fate, Ip, Lab, Mac, Packet, Rig, Side, is_slow};

use super::{LONG, Node, OWNER, STANDBY, source};
use crate::packets::{Flow, first};

const POD: Side = Side::Pod(0);

pub fn only_a_served_address_is_handled(node: &mut Node, family: Addresses) {
    let (rig, opening) = (node.rig, first(family, Tcp, 40_000));
    let stray = Packet::first(Udp, (family.allowed, 1), (family.public, 9));
    node.set_public(family, Floating::ON_LINK);
    for ip in [
        opening.ip(),
        stray.ip(),
        ping(family.allowed, family.public),
    ] {
        assert_eq!(rig.run(Side::Client, &ip), Fate::Passed);
    }

    node.set_public(family, STANDBY);
    let flow = Flow::open(rig, &opening);
    flow.assert_alive(rig);
    node.maps.remove(family.public).unwrap();
    assert_eq!(
        rig.run_counted("web", Side::Client, &flow.outside.ip()),
        (Fate::Dropped, vec![NoRoute])
    );
    node.set_public(family, STANDBY);
    flow.assert_alive(rig);

    let unknown = first(family, Tcp, 40_001).segment(ACK, 1, 1).ip();
    node.set_deadlines(0, LONG);
    let quiet = rig.run_counted("web", Side::Client, &unknown);
    assert_eq!(quiet, (Fate::Dropped, vec![NoFlow]));
    node.set_deadlines(0, 0);
    let reset = rig.run(Side::Client, &unknown);
    assert!(matches!(reset, Fate::Sent(Side::Client, _)), "{reset:?}");
}

pub fn new_flows_take_the_floating_source(node: &mut Node, family: Addresses) {
    node.set_public(family, OWNER);
    node.set_source(family, OWNER);
    let flows = [Tcp, Udp].map(|it| Flow::open(node.rig, &first(family, it, 40_010)));
    let without = Floating {
        source: Ip6::default(),
        ..node.maps.get(family.public).unwrap().unwrap()
    };
    node.maps.set(family.public, &without).unwrap();
    let later = Flow::open(node.rig, &first(family, Udp, 40_011));
    assert_eq!(later.inside.src.ip(), family.gateways[1]);
    for flow in flows {
        assert_eq!(flow.inside.src.ip(), source(family));
        flow.assert_alive(node.rig);
    }
}

pub fn what_is_not_mapped_ends_here(node: &mut Node, family: Addresses) {
    let strays = |from: IpAddr, to: IpAddr| {
        let [tcp, udp] = [Tcp, Udp].map(|it| Packet::first(it, (from, 1), (to, 9)));
        let (protocol_at, error) = if to.is_ipv4() { (9, 3) } else { (6, 1) };
        let mut strays = vec![
            tcp.ip(),
            udp.ip(),
            udp.ip().padded(),
            udp.ip().patched(protocol_at, &[47]),
            Ip::icmp(from, to, 64, [error, 0], 0, &udp.reversed().ip().0),
        ];
        let large = udp.carrying(&[7; 600]).ip();
        strays.extend(large.fragments(400, 1));
        strays.extend(large.fragments(400, 2).pop());
        strays
    };
    node.set_public(family, STANDBY);
    for ip in strays(family.allowed, family.public) {
        node.assert_unmapped(Side::Client, &ip);
    }
    node.set_source(family, STANDBY);
    for ip in strays(family.pods[0], source(family)) {
        assert_eq!(node.rig.run(POD, &ip), Fate::Passed, "{ip:02x?}");
    }
    node.set_source(family, OWNER);
    for ip in strays(family.pods[0], source(family)) {
        node.assert_unmapped(POD, &ip);
    }

    let flow = Flow::open(node.rig, &first(family, Udp, 40_020));
    node.assert_unmapped(Side::Pod(1), &flow.inside.reversed().ip());
    flow.assert_alive(node.rig);
}

pub fn a_replica_takes_only_its_own_replies(node: &mut Node, family: Addresses) {
    let rig = node.rig;
    node.set_public(family, STANDBY);
    let flow = Flow::open(rig, &first(family, Tcp, 40_030));
    let reply = flow.inside.reversed().ip();
    turn_into_replicas(rig, [0; 6]);
    node.set_source(family, STANDBY);
    assert_eq!(rig.run(POD, &reply), Fate::Passed);
    node.set_source(family, OWNER);
    flow.reply(rig, ACK, 5001, 1001);
    node.set_source(family, STANDBY);
    assert_eq!(rig.run(POD, &reply), Fate::Passed);
    flow.assert_alive(rig);

    // Without a route through the client's link, replies need the MAC of the client's neighbour.
    let (router, detour) = (family.router, family.pods[1]);
    node.set_source(family, OWNER);
    turn_into_replicas(rig, [0; 6]);
    rig.lab.node.ip(&format!("route del default via {router}"));
    let lost = rig.run_counted("web", POD, &reply);
    assert_eq!(lost, (Fate::Dropped, vec![NoRoute]));
    rig.lab.node.ip(&format!("route add default via {detour}"));
    let routed = rig.run(POD, &reply);
    assert!(matches!(routed, Fate::Sent(Side::Pod(1), _)), "{routed:?}");
    flow.assert_alive(rig);
    turn_into_replicas(rig, rig.lab.client.mac(Lab::PEER));
    flow.reply(rig, ACK, 5001, 1001);
    node.set_public(family, Floating::SERVED);
    turn_into_replicas(rig, rig.lab.client.mac(Lab::PEER));
    assert_eq!(rig.run(POD, &reply), routed);
    let outside = Lab::OUTSIDE;
    (rig.lab.node).ip(&format!("route replace default via {router} dev {outside}"));
}

pub fn egress_needs_the_announcement(node: &mut Node, family: Addresses) {
    let call = Packet::first(Udp, (family.pods[0], 5000), (family.allowed, 5004)).ip();
    node.set_public(family, STANDBY);
    assert_eq!(node.rig.run(POD, &call), Fate::Passed);
    for flags in [OWNER, STANDBY] {
        node.set_public(family, flags);
        let Fate::Sent(Side::Client, ip) = node.rig.run(POD, &call) else {
            panic!("it was not translated with the flags {flags}");
        };
        assert_eq!(ip.endpoints().0.ip(), family.public);
    }
}

pub fn ping_is_answered_within_a_budget(node: &mut Node, family: Addresses) {
    let (rig, pod, client) = (node.rig, family.pods[0], family.allowed);
    node.set_public(family, STANDBY);
    node.set_source(family, STANDBY);
    assert_eq!(rig.run(POD, &ping(pod, source(family))), Fate::Passed);
    node.set_source(family, OWNER);
    for (side, from, to) in [
        (POD, pod, source(family)),
        (Side::Client, client, family.public),
    ] {
        let reply = if to.is_ipv4() { 0 } else { 129 };
        let expected = Ip::icmp(to, from, 64, [reply, 0], 0x0102_0304, b"abc");
        assert_eq!(rig.run(side, &ping(from, to)), Fate::Sent(side, expected));
    }
    let request = ping(family.denied, family.public);
    node.assert_unmapped(Side::Client, &request.padded());

    // An emulated machine cannot ask as fast as the budget allows.
    if !is_slow() {
        let before = node.drops(RateLimited);
        assert!((0..200_000).any(|_| rig.run(Side::Client, &request) == Fate::Dropped));
        assert_eq!(node.drops(RateLimited), before + 1);
    }
}

fn ping(from: IpAddr, to: IpAddr) -> Ip {
    let request = if to.is_ipv4() { 8 } else { 128 };
    Ip::icmp(from, to, 9, [request, 0], 0x0102_0304, b"abc")
}

/// Takes from every flow what an import does not bring.
fn turn_into_replicas(rig: &Rig, neighbour: Mac) {
    forget(rig.maps().get(maps::FLOWS4), neighbour, |flow| flow);
    forget(rig.maps().get(maps::FLOWS6), neighbour, |wide| {
        &mut wide.flow
    });
}

fn forget<T: Pod, A: Address>(
    mut table: Array<MapData, T>,
    neighbour: Mac,
    flow_of: impl Fn(&mut T) -> &mut flow::Flow<A>,
) {
    for index in 0..table.len() {
        let mut slot = table.get(&index, 0).unwrap();
        let flow = flow_of(&mut slot);
        if flow.state.is_live() {
            (flow.cookie, flow.hop, flow.mtu) = (0, Hop::default(), 0);
            if flow.state.has(flag::REPLY) {
                flow.state.flags &= !flag::ROUTED;
                flow.hop.mac = neighbour;
            }
            table.set(index, slot, 0).unwrap();
        }
    }
}

//! Eviction on one CPU, while another forwards.

use std::thread;
use std::time::Duration;

use smartnat_tests::{Addresses, FAMILIES, Fate, Packet, Protocol, Rig, Side, scaled};

use super::{Flow, POD, PUBLIC, first, web};

/// The public port and the pod's. A packet that gets another flow's rewrite may reach the wrong one.
const PORTS: [(u16, u16); 2] = [(PUBLIC, POD), (9000, 9090)];
/// One-way UDP flows, which are evictable. There is room for about half of them.
const CONTENDERS: u32 = 400;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn eviction_for_a_slot_disturbs_no_other_flow() {
    race(("--max-flows", "256"));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn eviction_for_a_port_disturbs_no_other_flow() {
    race(("--snat-ports", "61000-61119"));
}

fn race(scarcity: (&str, &str)) {
    let slowness = scaled(Duration::from_secs(1)).as_secs() as u32;
    let rounds = (10_000 / slowness.pow(2)).max(2 * CONTENDERS);
    let manifests = web().ports(PORTS[1].0, PORTS[1].1).yaml();
    Rig::each(&manifests, &[scarcity], |rig| {
        rig.agent.kill();
        let rig = &*rig;
        for family in FAMILIES {
            let established: Vec<_> = (1..=20)
                .flat_map(|port| [Protocol::Tcp, Protocol::Udp].map(|it| first(family, it, port)))
                .map(|packet| Flow::open(rig, &packet))
                .collect();
            let opened = || rig.maps().counters("web").flows_total;
            let before = opened();
            thread::scope(|scope| {
                scope.spawn(|| (0..3 * rounds).for_each(|turn| contend(rig, family, turn)));
                for (turn, flow) in (0..rounds).zip(established.iter().cycle()) {
                    flow.assert_alive(rig);
                    // Backwards, so that it keeps meeting the flows that the other thread evicts.
                    contend(rig, family, rounds - turn);
                }
            });
            established.iter().for_each(|flow| flow.assert_alive(rig));
            let opened = opened() - before;
            assert!(opened > CONTENDERS.into(), "no flow was evicted: {opened}");
        }
        rig.maps().check_flows();
    });
}

/// Sends a packet of an evictable flow. It may be dropped, but never sent to another flow's port.
fn contend(rig: &Rig, family: Addresses, turn: u32) {
    let (public, pod) = PORTS[turn as usize % PORTS.len()];
    let client = (family.allowed, 1000 + (turn % CONTENDERS) as u16);
    let packet = Packet::first(Protocol::Udp, client, (family.public, public));
    match rig.run(Side::Client, &packet.ip()) {
        Fate::Sent(side, ip) => {
            let expected = packet.translated(ip.endpoints().0, (family.pods[0], pod).into());
            assert_eq!((side, ip), (Side::Pod(0), expected.ip()));
        }
        fate => assert_eq!(fate, Fate::Dropped),
    }
}

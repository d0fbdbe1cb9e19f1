//! A large table through a restart and a resize.

use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use serde_json::json;
use smartnat_tests::{Addresses, App, Lab, Maps, Mode, Packet, Protocol, V4, V6};

use super::Site;
use super::resize::is_moving;

const FLOWS: [(Addresses, usize); 2] = [(V4, 1_000_000), (V6, 100_000)];
/// Each is public and a pod's. One has too few source ports for all the flows.
const PORTS: std::ops::Range<u16> = 10_000..10_064;
const TC_REDIRECT: u32 = 7;
const ETHERNET: usize = 14;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_million_flows_survive_a_restart_and_a_resize() {
    let app = PORTS.fold(App::new("many"), |app, port| {
        app.port(Protocol::Udp, port, port)
    });
    let app = app
        .pods([V4.pods[0], V6.pods[0]])
        .spec("timeouts", json!({"udp": "1h"}));
    let sizes = [("--max-flows", "1100000"), ("--max-flows-v6", "120000")];
    let mut site = Site::with(Mode::Tc, 200, &app.yaml(), &sizes);

    let source_ports = FLOWS.map(|(family, count)| {
        let request = Packet::first(Protocol::Udp, (family.allowed, 1), (family.public, 1));
        exchange(&site, Lab::OUTSIDE, &request, (0..count).map(ports))
    });
    let assert_all_answer = |site: &Site| {
        for ((family, _), inside) in FLOWS.into_iter().zip(&source_ports) {
            let reply = Packet::first(Protocol::Udp, (family.pods[0], 1), (family.gateways[0], 1));
            let replies = inside.iter().map(|&[source, pod]| [pod, source]);
            let outside = exchange(site, Lab::INSIDE[0], &reply, replies);
            for (flow, [public, client]) in outside.into_iter().enumerate() {
                assert_eq!([client, public], ports(flow));
            }
        }
    };

    site.restart("after a restart");
    assert_all_answer(&site);

    site.agent.set_flag("--max-flows", "1300000");
    site.agent.set_flag("--max-flows-v6", "110000");
    // Looking takes long enough for some flows to have moved, and far too short for all.
    let (mut moving, mut looks) = (is_moving(&site.agent), 0);
    site.kill_when("flows are moving", || {
        looks += u32::from(moving());
        looks == 200
    });
    site.restart("after a resize");
    assert_all_answer(&site);
    assert_eq!(
        Maps::of(&site.agent).counters("many").flows_total,
        1_100_000
    );
    site.finish();
}

/// The client's port and the public one.
fn ports(flow: usize) -> [u16; 2] {
    [
        1024 + (flow / PORTS.len()) as u16,
        PORTS.start + (flow % PORTS.len()) as u16,
    ]
}

/// Runs the packet once for each pair of ports, and returns the ports that it was sent on with.
/// Its UDP checksum goes stale, which a NAT does not check.
fn exchange(
    site: &Site,
    device: &str,
    packet: &Packet,
    ports: impl Iterator<Item = [u16; 2]> + Send,
) -> Vec<[u16; 2]> {
    let (node, ip) = (&site.lab.node, packet.ip());
    let program = SchedClassifier::from_pin(site.agent.pin("sn_tc")).unwrap();
    let mut frame = ip.frame(node.mac(device), [2; 6]);
    let (mut after, at) = (frame.clone(), ETHERNET + ip.header_length());
    // `struct __sk_buff`, up to its `ifindex`.
    let context = [&[0; 40][..], &node.ifindex(device).to_ne_bytes()].concat();
    let run = |[source, destination]: [u16; 2]| {
        [frame[at], frame[at + 1]] = source.to_be_bytes();
        [frame[at + 2], frame[at + 3]] = destination.to_be_bytes();
        let options = TestRunOptions {
            data_in: Some(&frame),
            data_out: Some(&mut after),
            ctx_in: Some(&context),
            ..TestRunOptions::default()
        };
        let action = program.test_run(options).unwrap().return_value;
        assert_eq!(
            action, TC_REDIRECT,
            "from port {source} to {destination} on {device}"
        );
        let port = |at: usize| u16::from_be_bytes([after[at], after[at + 1]]);
        [port(at), port(at + 2)]
    };
    node.enter(|| ports.map(run).collect())
}

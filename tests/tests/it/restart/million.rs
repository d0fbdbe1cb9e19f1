//! A large table through a restart and a resize.

use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use serde_json::json;
use smartnat_common::flow::occupancy;
use smartnat_common::maps;
use smartnat_tests::{App, Lab, Maps, Mode, Packet, Protocol, V4, V6};

use super::Site;

/// Each is both a public port and the pod's. One pod port has too few source ports for all flows.
const PORTS: std::ops::Range<u16> = 10_000..10_064;
const TC_REDIRECT: u32 = 7;
const ETHERNET: usize = 14;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn many_flows_survive_a_restart_and_an_interrupted_resize() {
    survive(50_000);
}

#[test]
#[ignore = "needs root and time; run cargo xtask test --long"]
fn a_million_flows_survive_a_restart_and_an_interrupted_resize() {
    survive(1_000_000);
}

/// With `count` IPv4 flows, and a tenth as many IPv6 ones.
fn survive(count: usize) {
    let flows = [(V4, count), (V6, count / 10)];
    // `--max-flows` and `--max-flows-v6`, from percentages. The site's own traffic adds some flows.
    let sizes = |v4: usize, v6: usize| {
        let size = |flows: usize| (flows + 4000).to_string();
        [
            ("--max-flows", size(count * v4 / 100)),
            ("--max-flows-v6", size(count * v6 / 1000)),
        ]
    };
    let app = PORTS.fold(App::new("many"), |app, port| {
        app.port(Protocol::Udp, port, port)
    });
    let app = app
        .pods([V4.pods[0], V6.pods[0]])
        .spec("timeouts", json!({"udp": "1h"}));
    let first = sizes(110, 116);
    let first = first.each_ref().map(|(flag, size)| (*flag, size.as_str()));
    let mut site = Site::with(Mode::Tc, 200, &app.yaml(), &first);

    let source_ports = flows.map(|(family, count)| {
        let request = Packet::first(Protocol::Udp, (family.allowed, 1), (family.public, 1));
        exchange(&site, Lab::OUTSIDE, &request, (0..count).map(ports))
    });
    let assert_all_answer = |site: &Site| {
        for ((family, _), inside) in flows.into_iter().zip(&source_ports) {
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

    // A kill may come before the first flows have moved or after the last. Then resize again.
    let was_interrupted = [(130, 105), (110, 116)]
        .into_iter()
        .cycle()
        .take(6)
        .any(|(v4, v6)| {
            for (flag, size) in sizes(v4, v6) {
                site.agent.set_flag(flag, size);
            }
            let mut percent_left = sample_old_table(&site);
            site.kill_when("flows have moved", || percent_left() < 90);
            let left = percent_left();
            println!("killed with {left}% of the flows in the old table");
            site.restart("after a resize");
            assert_all_answer(&site);
            left > 10
        });
    assert!(was_interrupted, "no kill came in the middle of a resize");
    let opened = Maps::of(&site.agent).counters("many").flows_total;
    assert_eq!(opened, (count + count / 10) as u64);
    site.finish();
}

/// Picks used slots all over the IPv4 table. The result tells what percentage of them is still
/// used, and a resize frees each slot whose entry it has moved.
fn sample_old_table(site: &Site) -> impl FnMut() -> usize + use<> {
    let table = Maps::of(&site.agent).get(maps::FLOWS4);
    let slots = (0..table.len()).step_by(table.len() as usize / 1000);
    let is_used = move |slot: &u32| table.get(slot, 0).unwrap().state.occupancy != occupancy::FREE;
    let sample: Vec<_> = slots.filter(&is_used).collect();
    move || 100 * sample.iter().filter(|slot| is_used(slot)).count() / sample.len()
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
    let program = SchedClassifier::from_pin(site.agent.pin(maps::program::TC)).unwrap();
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

//! A flood costs only its sender: other objects and new clients are served, and streams go on.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use serde_json::json;
use smartnat_tests::tcp::{ACK, SYN};
use smartnat_tests::{Addresses, App, FAMILIES, Fate, Packet, Protocol, Rig, Side, V4, V6};
use smartnat_tests::{Run, eventually, scaled};

use super::{EVERYONE, Flow, POD, first, forged, kinds, stranger, web};

const OFFICE: u16 = 9000;

pub(super) fn open_web() -> App {
    web().allow(EVERYONE)
}

/// Another Mapping to the same port of the same pod.
pub(super) fn office() -> String {
    let office = App::new("office").ports(OFFICE, POD);
    office.pods([V4.pods[0], V6.pods[0]]).yaml()
}

/// Open Mappings to one port of one pod. Their public ports count up from `OFFICE`.
fn open_apps(count: u16) -> String {
    let app = |number: u16| {
        let app = App::new(&format!("app{number}")).ports(OFFICE + number, POD);
        app.pods([V4.pods[0], V6.pods[0]]).allow(EVERYONE).yaml()
    };
    (0..count).map(app).collect()
}

pub(super) fn to_office(family: Addresses, protocol: Protocol, port: u16) -> Packet {
    Packet::first(protocol, (family.allowed, port), (family.public, OFFICE))
}

/// Sends the first packets of forged sources, and the pod's answers. With `blindly`, each source
/// then sends again, as if it had seen the answer.
pub(super) fn flood(
    rig: &Rig,
    (family, protocol): (Addresses, Protocol),
    count: u32,
    blindly: bool,
) {
    for number in 0..count {
        let packet = forged(family, protocol, number);
        if let Fate::Sent(side, ip) = rig.run(Side::Client, &packet.ip()) {
            let (src, dst) = ip.endpoints();
            let answer = Packet::first(protocol, dst, src).segment(SYN | ACK, 5000, 1001);
            rig.run(side, &answer.ip());
            if blindly {
                rig.run(Side::Client, &packet.ip());
            }
        }
    }
}

/// Completes the flow, unless its first packet is dropped.
pub(super) fn open_if_admitted(rig: &Rig, packet: &Packet) {
    if rig.run(Side::Client, &packet.ip()) != Fate::Dropped {
        Flow::open(rig, packet);
    }
}

pub(super) fn kill_flows(rig: &Rig, family: Addresses) {
    let everyone = EVERYONE[usize::from(family.public.is_ipv6())];
    let arguments = ["--kill", "--from", everyone];
    rig.agent.command("flows").args(arguments).run();
}

pub(super) fn streams(
    rig: &Rig,
    (family, protocol): (Addresses, Protocol),
    ports: [u16; 2],
) -> Vec<Flow> {
    let open = |port| Flow::open(rig, &first(family, protocol, port));
    (ports[0]..ports[1]).map(open).collect()
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_flood_leaves_ports_to_another_object_of_the_same_pod() {
    let flags = [("--snat-ports", "61000-61639")];
    Rig::each(&(open_web().yaml() + &office()), &flags, |rig| {
        rig.agent.kill();
        for kind @ (family, protocol) in kinds() {
            let handshake = to_office(family, protocol, 1);
            let before = rig.forward(&handshake);
            flood(rig, kind, 2000, false);
            assert_eq!(
                rig.forward(&handshake),
                before,
                "the handshake lost its port"
            );
            // Far more than the reserve of 20 ports, so most must come from the flood.
            let open = |port| Flow::open(rig, &to_office(family, protocol, port));
            let flows: Vec<_> = (2..80).map(open).collect();
            flood(rig, kind, 1000, false);
            flows.iter().for_each(|flow| flow.assert_alive(rig));
        }
        rig.maps().check_flows();
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn whole_connections_cannot_take_the_last_ports_of_a_shared_pod() {
    let flags = [("--snat-ports", "61000-61639")];
    Rig::each(&(open_web().yaml() + &office()), &flags, |rig| {
        for family in FAMILIES {
            for number in 0..700 {
                let syn = forged(family, Protocol::Tcp, number);
                open_if_admitted(rig, &syn);
            }
            for port in 1..=5 {
                Flow::open(rig, &to_office(family, Protocol::Tcp, port));
            }
        }
        assert!(rig.maps().counters("web").dropped.snat_exhausted >= 2 * 60);
    });
}

/// In a table this large, a random scan would hardly ever find one of the object's flows.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn unconfirmed_flows_make_room_under_max_flows() {
    let limited = open_web().spec("limits", json!({"maxFlows": 100}));
    for protocol in Protocol::ALL {
        Rig::each(&limited.yaml(), &[("--max-flows", "32768")], |rig| {
            rig.agent.kill();
            let mut flows = streams(rig, (V4, protocol), [1, 21]);
            // The limit covers both families, so each must evict the other's flood.
            for (flooded, served, ports) in [(V4, V6, [100, 120]), (V6, V4, [200, 220])] {
                flood(rig, (flooded, protocol), 500, false);
                flows.extend(streams(rig, (served, protocol), ports));
                assert_eq!(rig.maps().flows(), 100);
            }
            flows.iter().for_each(|flow| flow.assert_alive(rig));
            assert_eq!(rig.maps().counters("web").dropped.flow_limit, 0);

            // New programs start with empty backlogs, and gc fills them.
            rig.restart();
            for port in 300..320 {
                let packet = first(V4, protocol, port);
                eventually("a client is admitted", || {
                    let fate = rig.run(Side::Client, &packet.ip());
                    (fate != Fate::Dropped).then_some(()).ok_or(fate)
                });
                Flow::open(rig, &packet);
            }
            assert_eq!(rig.maps().flows(), 100);
        });
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn blindly_confirmed_udp_takes_no_port_from_earlier_streams_or_later_clients() {
    let limited = open_web().spec("limits", json!({"maxFlows": 600}));
    for (app, flag) in [
        (open_web(), ("--snat-ports", "61000-61599")),
        (open_web(), ("--max-flows", "640")),
        (limited, ("--max-flows", "4096")),
    ] {
        Rig::each(&app.yaml(), &[flag], |rig| {
            for family in FAMILIES {
                let kind = (family, Protocol::Udp);
                let earlier = streams(rig, kind, [1, 51]);
                let before = rig.maps().counters("web").flows_total;
                flood(rig, kind, 1500, true);
                let opened = rig.maps().counters("web").flows_total - before;
                assert!(opened >= 1500, "{flag:?}: only {opened} sources got a flow");
                streams(rig, kind, [100, 150]);
                earlier.iter().for_each(|flow| flow.assert_alive(rig));
                kill_flows(rig, family);
            }
        });
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_small_limit_turns_udp_clients_away_until_a_late_one_falls_silent() {
    let limited = |flows: u32| web().spec("limits", json!({"maxFlows": flows})).yaml();
    Rig::each(&limited(8), &[], |rig| {
        let flows = streams(rig, (V4, Protocol::Udp), [1, 9]);
        let ninth = first(V4, Protocol::Udp, 9);
        flows[6..].iter().for_each(|flow| flow.assert_alive(rig));
        assert_eq!(rig.run(Side::Client, &ninth.ip()), Fate::Dropped);
        let is_admitted = |packet: &Packet| {
            let fate = rig.run(Side::Client, &packet.ip());
            (fate != Fate::Dropped).then_some(()).ok_or(fate)
        };
        eventually("a silent flow makes room", || is_admitted(&ninth));
        let ninth = Flow::open(rig, &ninth);
        flows[..6].iter().for_each(|flow| flow.assert_alive(rig));

        // Once the shortage is over, gc protects the late flows like the others.
        rig.config.replace(&limited(100));
        eventually("no flow is provisional", || {
            let entries = rig.maps().entries();
            let left = entries.iter().find(|(state, _)| state.is_provisional());
            left.map_or(Ok(()), |entry| Err(*entry))
        });
        ninth.assert_alive(rig);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_blind_flood_over_many_objects_of_one_pod_stays_evictable() {
    Rig::each(&open_apps(21), &[("--snat-ports", "61000-61639")], |rig| {
        for family in FAMILIES {
            for number in 0..700 {
                let to = (family.public, OFFICE + 1 + (number % 20) as u16);
                let packet = Packet::first(Protocol::Udp, (stranger(family, number), 1), to);
                open_if_admitted(rig, &packet);
            }
        }
        // Time for gc to pass over the flows, and for them to count as silent.
        thread::sleep(Duration::from_millis(2500));
        for family in FAMILIES {
            for port in 1..=30 {
                Flow::open(rig, &to_office(family, Protocol::Udp, port));
            }
        }
    });
}

/// A handshake takes one round trip, and the flood goes on meanwhile.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_handshake_outlasts_most_of_a_large_max_flows() {
    let limited = open_web().spec("limits", json!({"maxFlows": 3000}));
    Rig::each(&limited.yaml(), &[("--max-flows", "131072")], |rig| {
        rig.agent.kill();
        let send = |numbers: Range<u32>| {
            for number in numbers {
                rig.run(Side::Client, &forged(V4, Protocol::Tcp, number).ip());
            }
        };
        send(0..3000);
        let syn = first(V4, Protocol::Tcp, 1);
        let before = rig.forward(&syn);
        send(3000..5500);
        assert_eq!(rig.forward(&syn), before);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn single_datagrams_go_before_a_run_of_streams_that_began_in_their_flood() {
    let limited = open_web().spec("limits", json!({"maxFlows": 1000}));
    Rig::each(&limited.yaml(), &[("--max-flows", "4096")], |rig| {
        let kind = (V4, Protocol::Udp);
        flood(rig, kind, 1000, false);
        let flows = streams(rig, kind, [1, 41]);
        flood(rig, (V6, Protocol::Udp), 1200, false);
        for flow in &flows {
            flow.assert_alive(rig);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn handshakes_outlast_a_blind_flood_at_max_flows() {
    let limited = open_web().spec("limits", json!({"maxFlows": 1000}));
    Rig::each(&limited.yaml(), &[("--max-flows", "16384")], |rig| {
        rig.agent.kill();
        flood(rig, (V4, Protocol::Udp), 1500, true);
        // The backlog has the last 250 flows. A handshake outlasts at least half as many new ones.
        let outlasts_sixty = |trial: &u16| {
            let syn = first(V4, Protocol::Tcp, *trial);
            let before = rig.forward(&syn);
            flood(rig, (V6, Protocol::Udp), 60 * u32::from(*trial), true);
            let is_kept = rig.forward(&syn) == before;
            Flow::open(rig, &syn);
            is_kept
        };
        // By chance, a sample may hit the handshake three times. That costs one trial in 500.
        assert!((1..=3).filter(outlasts_sixty).count() >= 2);
    });
}

/// Shares are equal, so an object with many real connections leaves less than their shares to others.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_flood_within_its_share_of_a_full_table_locks_nobody_out() {
    let busy = App::new("busy").ports(OFFICE + 1, POD + 1);
    let manifests = open_web().yaml() + &office() + &busy.pods([V4.pods[0], V6.pods[0]]).yaml();
    Rig::each(&manifests, &[("--max-flows", "1024")], |rig| {
        for family in FAMILIES {
            for port in 1..=725 {
                let (from, to) = ((family.allowed, port), (family.public, OFFICE + 1));
                Flow::open(rig, &Packet::first(Protocol::Tcp, from, to));
            }
            flood(rig, (family, Protocol::Tcp), 600, false);
            for port in 1..=30 {
                Flow::open(rig, &to_office(family, Protocol::Tcp, port));
            }
            kill_flows(rig, family);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_blind_flood_over_objects_within_their_shares_leaves_room_in_the_table() {
    Rig::each(&open_apps(10), &[("--max-flows", "1024")], |rig| {
        rig.agent.kill();
        for family in FAMILIES {
            // The first Mapping fills all that it may. The others then share the reserve.
            for number in 0..1600 {
                let port = OFFICE + 1 + if number < 1000 { 0 } else { 1 + number % 8 };
                let source = (stranger(family, number.into()), 1);
                let packet = Packet::first(Protocol::Udp, source, (family.public, port));
                open_if_admitted(rig, &packet);
            }
        }
        // Time for the flows to count as silent.
        thread::sleep(Duration::from_millis(1200));
        for family in FAMILIES {
            for port in 1..=10 {
                let packet = to_office(family, Protocol::Tcp, port);
                // A scan may miss the few evictable flows, and a client sends its SYN again.
                let mut fates = (0..3).map(|_| rig.run(Side::Client, &packet.ip()));
                assert!(fates.any(|fate| fate != Fate::Dropped));
                Flow::open(rig, &packet);
            }
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn flows_that_gc_lists_twice_cost_no_client_its_place() {
    let limited = open_web().spec("limits", json!({"maxFlows": 600}));
    Rig::each(&limited.yaml(), &[("--max-flows", "32768")], |rig| {
        let kind = (V4, Protocol::Udp);
        streams(rig, kind, [1, 601]);
        // Time for gc to top up the backlog, which has only the last quarter of the flows.
        thread::sleep(scaled(Duration::from_secs(3)));
        streams(rig, kind, [1001, 1601]);
    });
}

//! One-way UDP streams in a flood. They are never confirmed, or use only one of their two entries.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use serde_json::json;
use smartnat_tests::{FAMILIES, Fate, Packet, Protocol, Rig, Side, V4, V6};

use super::floods::{flood, kill_flows, office, open_if_admitted, open_web, streams, to_office};
use super::{Flow, PUBLIC, first, forged, stranger, web};

/// Forwards the request. Returns the packet that the stream goes on with, and the side that sends it.
/// A download then uses only its reply entry, and an upload only its original one.
fn open_one_way(rig: &Rig, request: &Packet, is_download: bool) -> (Side, Packet) {
    let (side, inside) = rig.forward(request);
    match is_download {
        true => (side, inside.reversed()),
        false => (Side::Client, request.clone()),
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn one_way_udp_streams_keep_their_flows_in_a_flood() {
    let limited = open_web().spec("limits", json!({"maxFlows": 200}));
    for (app, flag) in [
        (open_web(), ("--snat-ports", "61000-61299")),
        (open_web(), ("--max-flows", "256")),
        (limited, ("--max-flows", "4096")),
    ] {
        Rig::each(&app.yaml(), &[flag], |rig| {
            rig.agent.kill();
            for family in FAMILIES {
                let open = |port| {
                    let request = first(family, Protocol::Udp, port);
                    let (side, next) = open_one_way(rig, &request, port % 2 != 0);
                    let fate = rig.run(side, &next.ip());
                    (side, next.ip(), fate)
                };
                let streams: Vec<_> = (1..=40).map(open).collect();
                let send = || {
                    for (side, ip, fate) in &streams {
                        assert_eq!(&rig.run(*side, ip), fate, "{flag:?}");
                    }
                };
                thread::sleep(Duration::from_millis(350));
                send();
                thread::sleep(Duration::from_millis(150));
                for port in 1..=2 {
                    for number in 0..500 {
                        let source = (stranger(family, number), port);
                        let to = (family.public, PUBLIC);
                        rig.run(Side::Client, &Packet::first(Protocol::Udp, source, to).ip());
                    }
                    send();
                }
                Flow::open(rig, &first(family, Protocol::Udp, 99));
                kill_flows(rig, family);
            }
        });
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn one_way_senders_at_a_small_limit_keep_their_flows() {
    let limited = web().spec("limits", json!({"maxFlows": 8}));
    Rig::each(&limited.yaml(), &[], |rig| {
        let send = |port| rig.run(Side::Client, &first(V4, Protocol::Udp, port).ip());
        let before: Vec<_> = (1..=8).map(send).collect();
        thread::sleep(Duration::from_millis(350));
        assert_eq!((1..=8).map(send).collect::<Vec<_>>(), before);
        assert_eq!(send(9), Fate::Dropped);
    });
}

/// One of such a flow's two entries is never used again, and looks like a single datagram's.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn one_way_streams_that_began_in_a_shortage_make_room() {
    let limited = open_web().spec("limits", json!({"maxFlows": 600}));
    for (app, flag) in [
        (open_web(), ("--snat-ports", "61000-61599")),
        (open_web(), ("--max-flows", "600")),
        (limited, ("--max-flows", "32768")),
    ] {
        Rig::each(&app.yaml(), &[flag], |rig| {
            rig.agent.kill();
            for (family, is_download) in [(V4, false), (V4, true), (V6, false), (V6, true)] {
                let open = |number| {
                    let request = forged(family, Protocol::Udp, number);
                    let (side, next) = open_one_way(rig, &request, is_download);
                    (side, next.ip())
                };
                let flood: Vec<_> = (0..600).map(open).collect();
                thread::sleep(Duration::from_millis(350));
                for (side, ip) in &flood {
                    rig.run(*side, ip);
                }
                streams(rig, (family, Protocol::Udp), [1, 21]);
                kill_flows(rig, family);
            }
        });
    }
}

/// Such a stream uses one of its two entries, and the other looks idle.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn one_way_streams_that_began_in_a_flood_outlast_its_idle_flows() {
    let limited = open_web().spec("limits", json!({"maxFlows": 2000}));
    for (app, flag, most_lost) in [
        (open_web(), ("--snat-ports", "61000-62999"), 11),
        (open_web(), ("--max-flows", "2000"), 3),
        (limited, ("--max-flows", "32768"), 3),
    ] {
        Rig::each(&app.yaml(), &[flag], |rig| {
            rig.agent.kill();
            for family in FAMILIES {
                let send_flood = |numbers: Range<u32>| {
                    for number in numbers {
                        open_if_admitted(rig, &forged(family, Protocol::Udp, number));
                    }
                };
                // The port says whether a stream is confirmed, and whether it is a download.
                let open = |port: u16| {
                    let request = first(family, Protocol::Udp, port);
                    if port & 2 != 0 {
                        Flow::open(rig, &request);
                    }
                    let (side, next) = open_one_way(rig, &request, port & 1 != 0);
                    let next = next.ip();
                    (side, rig.run(side, &next), next)
                };
                send_flood(0..2000);
                thread::sleep(Duration::from_millis(150));
                let mut streams: Vec<_> = (4..36).map(open).collect();
                let mut send_streams = || {
                    streams.retain(|(side, fate, ip)| rig.run(*side, ip) == *fate);
                    streams.len()
                };
                thread::sleep(Duration::from_millis(350));
                // Unconfirmed senders that start together may have evicted each other.
                let before = send_streams();
                for start in (2000..3000).step_by(25) {
                    send_streams();
                    send_flood(start..start + 25);
                    thread::sleep(Duration::from_millis(20));
                }
                // By chance, a small sample may have no idler flow than a stream.
                let lost = before - send_streams();
                assert!(
                    before >= 16 && lost <= most_lost,
                    "{flag:?}: lost {lost} of {before}"
                );
                kill_flows(rig, family);
            }
        });
    }
}

/// If their unused entries voted, the uploads would seem to be the flood.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn uploads_cost_their_object_no_client_in_the_flood_of_another() {
    let flags = [("--snat-ports", "61000-61999")];
    Rig::each(&(open_web().yaml() + &office()), &flags, |rig| {
        rig.agent.kill();
        for family in FAMILIES {
            let request = |port| to_office(family, Protocol::Udp, port);
            let send_uploads = || (1..700).for_each(|port| drop(rig.forward(&request(port))));
            send_uploads();
            thread::sleep(Duration::from_millis(350));
            send_uploads();
            flood(rig, (family, Protocol::Udp), 500, false);
            let flooding = || rig.maps().usage("web").flows;
            let before = flooding();
            for port in 1000..1040 {
                Flow::open(rig, &request(port));
            }
            // A sample may mislead now and then.
            let taken = before - flooding();
            assert!(taken >= 32, "{taken} of 40 ports came from the flood");
            kill_flows(rig, family);
        }
    });
}

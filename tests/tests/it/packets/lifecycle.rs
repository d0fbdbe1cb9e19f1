//! When a flow begins and ends.

use smartnat_common::maps;
use smartnat_common::node::Settings;
use smartnat_tests::tcp::{ACK, FIN, RST, SYN};
use smartnat_tests::{FAMILIES, Fate, Protocol, Rig, Side, V4};

use super::{Flow, first, web};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_syn_starts_a_new_flow_only_after_a_close() {
    type Ending = fn(&Rig, &Flow);
    let endings: [(&str, bool, Ending); 8] = [
        ("nothing", false, |_, _| {}),
        ("one FIN", false, |rig, flow| {
            flow.request(rig, FIN | ACK, 1001, 5001)
        }),
        ("a reset far ahead", false, |rig, flow| {
            flow.request(rig, RST, 900_000, 0)
        }),
        ("a reset behind", false, |rig, flow| {
            flow.reply(rig, RST, 4000, 0)
        }),
        ("a reset that the pod challenges", false, |rig, flow| {
            flow.request(rig, RST, 1500, 0);
            flow.reply(rig, ACK, 5001, 1001);
        }),
        ("both FINs", true, |rig, flow| {
            flow.reply(rig, FIN | ACK, 5001, 1001);
            flow.request(rig, FIN | ACK, 1001, 5002);
            flow.reply(rig, ACK, 5002, 1002);
        }),
        ("the client's reset", true, |rig, flow| {
            flow.request(rig, RST, 1001, 0)
        }),
        ("the pod's reset", true, |rig, flow| {
            flow.reply(rig, RST, 5001, 0)
        }),
    ];
    Rig::each(&web().yaml(), &[], |rig| {
        let maps = rig.maps();
        for family in FAMILIES {
            for (port, (name, closes, end)) in (40_000..).zip(endings) {
                let syn = first(family, Protocol::Tcp, port);
                let flow = Flow::open(rig, &syn);
                end(rig, &flow);
                let before = maps.counters("web").flows_total;
                if closes {
                    Flow::open(rig, &syn).assert_alive(rig);
                } else {
                    flow.request(rig, SYN, 777, 0);
                    flow.assert_alive(rig);
                }
                assert_eq!(
                    maps.counters("web").flows_total - before,
                    u64::from(closes),
                    "{name}"
                );
            }
        }
        assert_eq!(maps.check_flows(), 16);
        assert_eq!(rig.agent.status_of("web")["counters"]["flowsActive"], 16);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn only_age_waits_for_its_check_and_only_while_an_agent_watches() {
    const AGE: u32 = 1 << 29;
    Rig::each(&web().pods([V4.pods[0]]).yaml(), &[], |rig| {
        rig.agent.kill();
        let mut map = rig.maps().get(maps::SETTINGS);
        let watched = map.get(&0, 0).unwrap();
        let lapsed = watched.watched_until.wrapping_sub(1000);
        let far = watched.watched_until.wrapping_add(100_000);
        for (ports, change, watched_until) in [(1..50, AGE, lapsed), (50..100, AGE + 1, far)] {
            map.set(0, watched, 0).unwrap();
            let packets: Vec<_> = ports.map(|port| first(V4, Protocol::Udp, port)).collect();
            for packet in &packets {
                rig.forward(packet);
            }
            let pod = V4.pods[0];
            rig.lab.node.ip(&format!(
                "route add blackhole {pod}/32 table 7\nrule add prio 1 lookup 7"
            ));
            let epoch = watched.epoch.wrapping_add(change);
            map.set(
                0,
                Settings {
                    epoch,
                    watched_until,
                    ..watched
                },
                0,
            )
            .unwrap();
            for packet in &packets {
                assert_eq!(rig.run(Side::Client, &packet.ip()), Fate::Dropped);
            }
            rig.lab.node.ip("rule delete prio 1\nroute flush table 7");
        }
    });
}

//! Which pod a new flow gets: how many clients move when the pods change, and how even it is.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Value, json};
use smartnat_common::slots::MAX_LISTED;
use smartnat_tests::{
    Addresses, App, FAMILIES, Fate, Lab, Packet, Protocol, Rig, Run, Side, V4, V6, eventually,
    to_yaml,
};

use super::{POD, PUBLIC, stranger};

const FLAGS: [(&str, &str); 1] = [("--max-flows", "32768")];
const OTHER_PORT: u16 = 9000;

/// One of many pods behind the first pod's link.
fn pod(family: Addresses, number: u32) -> IpAddr {
    match family.public.is_ipv4() {
        true => Ipv4Addr::from_bits(0x0af5_0000 + number).into(),
        false => Ipv6Addr::from_bits(0xfd00_0245 << 96 | u128::from(number)).into(),
    }
}

/// A node with one Mapping of many pods.
struct Node<'a> {
    rig: &'a Rig,
    has_affinity: bool,
    edits: Cell<u32>,
    mappings: Cell<u32>,
}

impl Node<'_> {
    /// Runs the test on two nodes, one with XDP and one with TC, and requires the same result.
    fn on_two<T: PartialEq + Send>(has_affinity: bool, test: impl Fn(&Node) -> T + Sync) {
        let mut results = Vec::new();
        Rig::each("", &FLAGS, |rig| {
            for (prefix, family) in [("10.245.0.0/16", V4), ("fd00:245::/32", V6)] {
                let (via, device) = (family.pods[0], Lab::INSIDE[0]);
                (rig.lab.node).ip(&format!("route add {prefix} via {via} dev {device}"));
            }
            results.push(test(&Node {
                rig,
                has_affinity,
                edits: Cell::new(0),
                mappings: Cell::new(0),
            }));
        });
        assert!(results[0] == results[1], "the nodes disagree");
    }

    /// Replaces the Mapping by one of another name, so that no flow and no affinity decides for it.
    fn serve(&self, pods: impl Iterator<Item = u32>) {
        self.mappings.set(self.mappings.get() + 1);
        self.scale(pods);
    }

    /// Gives the Mapping these pods, and returns once that is programmed.
    fn scale(&self, pods: impl Iterator<Item = u32>) {
        self.edits.set(self.edits.get() + 1);
        let name = format!("web-{}", self.mappings.get());
        let epoch = self.rig.maps().epoch();
        let pods = pods.flat_map(|number| FAMILIES.map(|family| pod(family, number)));
        let app = App::new(&name).ports(PUBLIC, POD).ports(OTHER_PORT, 90);
        let app = app.pods(pods);
        let mut service = app.service();
        if self.has_affinity {
            service["spec"]["sessionAffinity"] = json!("ClientIP");
        }
        let yaml = to_yaml(&[service, app.mapping()]) + &to_yaml(&app.slices());
        self.rig.config.replace(&yaml);
        eventually("the Mapping is programmed", || {
            let ready = self.rig.agent.status_of(&name)["conditions"][0].clone();
            (ready["status"] == "True" && self.rig.maps().epoch() > epoch)
                .then_some(())
                .ok_or(ready)
        });
    }

    /// Under affinity, a client comes from another port and to another port after each edit.
    fn first_packet(&self, family: Addresses, client: u32) -> Packet {
        let edits = self.edits.get() as u16;
        let (from, to) = match self.has_affinity {
            true => (
                (stranger(family, client), 1000 + edits),
                [PUBLIC, OTHER_PORT][usize::from(edits % 2)],
            ),
            false => (
                (stranger(family, client / 100), 1000 + client as u16),
                PUBLIC,
            ),
        };
        let protocol = Protocol::ALL[client as usize % 2];
        Packet::first(protocol, from, (family.public, to))
    }

    /// The pod of each of so many clients, for each family.
    fn choices(&self, clients: u32) -> [Vec<IpAddr>; 2] {
        FAMILIES.map(|family| {
            let packets = (0..clients).map(|client| self.first_packet(family, client));
            let reached = packets.map(|packet| self.reached(&packet).ip());
            reached.collect()
        })
    }

    /// Not [`Rig::forward`]: where the kernel fills in the MACs, it knows only the lab's own pods.
    fn reached(&self, packet: &Packet) -> SocketAddr {
        match self.rig.run(Side::Client, &packet.ip()) {
            Fate::Sent(_, ip) => ip.endpoints().1,
            fate => panic!("{packet:?} did not reach a pod: {fate:?}"),
        }
    }

    fn explained(&self, packet: &Packet) -> String {
        let mut explain = self.rig.agent.command("explain");
        explain.args(["-ojson", "--from", &packet.src.to_string()]);
        explain.arg(format!("{}://{}", packet.protocol.name(), packet.dst));
        let said: Value = serde_json::from_str(&explain.run()).unwrap();
        said["backend"].as_str().unwrap().to_owned()
    }
}

/// Goes from all pods but `new` to all, and back. `new` must take its share, and nothing else move.
#[track_caller]
fn add_and_remove(node: &Node, pods: u32, new: u32, each: u32) -> [Vec<IpAddr>; 2] {
    let choices = |with_new: bool| {
        node.serve((0..pods).filter(|&number| with_new || number != new));
        node.choices(pods * each)
    };
    let (before, after) = (choices(false), choices(true));
    assert!(choices(false) == before, "the history shows");
    for ((family, before), after) in FAMILIES.into_iter().zip(&before).zip(&after) {
        let mut moved = before.iter().zip(after).filter(|(old, now)| old != now);
        let share = moved.clone().count() as f64 / before.len() as f64;
        println!("{} as one of {pods} moves {share:.4}", pod(family, new));
        assert!(moved.all(|(_, now)| *now == pod(family, new)));

        // Four standard deviations of a fair draw.
        let is_fair = |got: &u32| f64::from(got.abs_diff(each)) < 4.0 * f64::from(each).sqrt();
        let mut shares = BTreeMap::<_, u32>::new();
        (after.iter()).for_each(|pod| *shares.entry(pod).or_default() += 1);
        assert_eq!(shares.len(), pods as usize);
        assert!(shares.values().all(is_fair), "{shares:?}");
    }
    after
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_eleventh_pod_moves_an_eleventh_wherever_it_sorts() {
    Node::on_two(false, |node| {
        [0, 5, 10].map(|new| add_and_remove(node, 11, new, 100))
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn under_affinity_it_moves_an_eleventh_whatever_the_ports() {
    Node::on_two(true, |node| add_and_remove(node, 11, 0, 100));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_set_that_outgrows_its_pages_keeps_its_clients() {
    Node::on_two(false, |node| add_and_remove(node, MAX_LISTED + 1, 0, 25));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn explain_names_the_pod_in_sets_of_any_size() {
    for has_affinity in [false, true] {
        Node::on_two(has_affinity, |node| {
            [11, 60, 1000].map(|pods| {
                node.serve(0..pods);
                FAMILIES.map(|family| {
                    let packet = node.first_packet(family, pods);
                    let said = node.explained(&packet);
                    assert_eq!(said, node.reached(&packet).to_string());
                    said
                })
            })
        });
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn remembered_clients_keep_their_pods_when_many_are_added() {
    Node::on_two(true, |node| {
        node.serve(0..40);
        let before = node.choices(100);
        node.scale(0..120);
        assert!(node.choices(100) == before);
        before
    });
}

//! What needs the VM: drivers that a build machine's kernel may lack, and NICs.

use std::net::IpAddr;

use smartnat_common::maps;
use smartnat_tests::{
    Echo, FAMILIES, FailoverLab, Gateway, Lab, Layout, Mode, Netns, Run, Segment, V4, eventually,
    eventually_eq,
};

use crate::node::{exercise, hook_of};

/// The VM has `eth0` wired to `eth1`, and `eth2` to `eth3`.
#[test]
#[ignore = "needs the VM; run cargo xtask test vm"]
fn auto_mode_forwards_in_a_nics_own_xdp() {
    let lab = Lab::joined_by(Mode::Auto, |lab, device, far| {
        let (near_nic, far_nic) = match device {
            Lab::OUTSIDE => ("eth0", "eth1"),
            "pod0" => ("eth2", "eth3"),
            _ => return lab.node.veth(device, far, Lab::PEER),
        };
        for (nic, netns, name) in [(near_nic, &lab.node, device), (far_nic, far, Lab::PEER)] {
            let mut ip = std::process::Command::new("ip");
            ip.args([
                "link",
                "set",
                nic,
                "netns",
                &netns.path(),
                "name",
                name,
                "mtu",
                "1500",
                "up",
            ])
            .run();
        }
        lab.node.wait_for_link(device);
        far.wait_for_link(Lab::PEER);
    });
    let mut gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
    assert_eq!(
        hook_of(&gateway, Lab::OUTSIDE),
        ("xdp".to_owned(), String::new())
    );
    assert_eq!(exercise(&gateway.lab.client), "a");
    let counters = gateway.maps().counters("web");
    assert!(
        counters.packets_xdp * 100 > 99 * (counters.packets_in + counters.packets_out),
        "{counters:?}"
    );

    gateway.agent.cleanup();
    gateway.lab.node.ip("link set ext0 mtu 9000");
    gateway.agent.restart();
    let (mode, reason) = hook_of(&gateway, Lab::OUTSIDE);
    assert!(
        mode == "tc" && reason.contains("native XDP was refused"),
        "{mode}: {reason}"
    );
    assert_eq!(exercise(&gateway.lab.client), "a");
}

#[test]
#[ignore = "needs the VM; run cargo xtask test vm"]
fn a_vlan_a_bond_and_a_filter_that_somebody_removes() {
    let lab = Lab::joined_by(Mode::Auto, |lab, device, far| {
        let lower = format!("{device}low");
        lab.node.veth(&lower, far, "low");
        for (netns, name, lower) in [(&lab.node, device, lower.as_str()), (far, Lab::PEER, "low")] {
            netns.ip(&match device {
                Lab::OUTSIDE => format!("link add {name} link {lower} up type vlan id 7"),
                _ => format!("link add {name} type bond mode active-backup\nlink set {lower} down\nlink set {lower} master {name}\nlink set {name} up"),
            });
            netns.wait_for_link(name);
        }
    });
    let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
    assert_eq!(exercise(&gateway.lab.client), "a");
    assert!(
        gateway
            .lab
            .from(V4.denied)
            .is_ignored(smartnat_tests::Protocol::Udp, Gateway::at(V4))
    );
    assert_eq!(gateway.maps().counters("web").dropped.source_denied, 1);

    gateway.lab.node.run("tc qdisc del dev ext0 clsact");
    eventually("the filter is back", || {
        let filters = gateway.lab.node.run("tc filter show dev ext0 ingress");
        filters
            .contains(maps::program::TC)
            .then_some(())
            .ok_or(filters)
    });
    assert_eq!(exercise(&gateway.lab.client), "a");
}

/// As Calico sets it up: one device for all nodes, and the far end in each route.
#[test]
#[ignore = "needs the VM; run cargo xtask test vm"]
fn pods_behind_ipip_without_a_fixed_remote() {
    let (lab, pod) = (Lab::new(Mode::Auto), Netns::new());
    lab.node.veth("under0", &pod, "under0");
    for (netns, here, there) in [(&lab.node, 1, 2), (&pod, 2, 1)] {
        netns.ip(&format!(
            "address add 172.16.0.{here}/24 dev under0\nlink set tunl0 up"
        ));
        netns.ip(&format!("address add 10.245.{here}.5/32 dev tunl0"));
        netns.ip(&format!(
            "route add 10.245.{there}.0/24 via 172.16.0.{there} dev tunl0 onlink"
        ));
    }
    let _server = Echo::start(&pod, "far", Gateway::POD);
    let app = Gateway::web(&[])
        .addresses([V4.public])
        .pods([IpAddr::from([10, 245, 2, 5])]);
    let gateway = Gateway::start(lab, &app, &[]);
    let stream = gateway.lab.from(V4.allowed).tcp(Gateway::at(V4)).unwrap();
    stream.echo(&vec![1; 1 << 18]).unwrap();
    assert_eq!(stream.pod, "far");
}

#[test]
#[ignore = "needs the VM; run cargo xtask test vm"]
fn a_bond_answers_once_for_an_owned_address_on_either_member() {
    let mut lab = FailoverLab::new(Layout::nodes(1));
    let node = lab.nodes[0].netns.clone();
    lab.plug(&node, "second", Segment::Outside, "second");
    // The bond takes the MAC of its first member.
    node.ip(
        "link set ext0 down\nlink set second down\naddress flush dev ext0
        link set ext0 name first
        link add ext0 type bond mode active-backup miimon 100
        link set first master ext0\nlink set second master ext0\nlink set ext0 up",
    );
    node.wait_for_link(Lab::OUTSIDE);
    node.ip(&lab.network_settings(0));
    let _servers = lab.ends.serve(Gateway::POD);
    lab.configure(&FailoverLab::pool("Layer2"), &[Gateway::web(&[0])]);
    lab.start_from_files();
    let assert_served = || {
        for family in FAMILIES {
            eventually_eq("who answers", [0], || lab.answering(family.public));
            let client = lab.ends.from(family.allowed);
            eventually("a pod answers", || client.tcp(Gateway::at(family)));
        }
    };
    assert_served();
    let first = lab.layout.port(Segment::Outside, 0);
    lab.switch.ip(&format!("link set {first} down"));
    assert_served();
}

//! One node with an announcing pool: where the addresses go, and what the host makes of them.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::json;
use smartnat_common::maps;
use smartnat_common::node::Settings;
use smartnat_tests::{
    Addresses, App, Client, Echo, FAMILIES, Gateway, Lab, Mode, Protocol, Tap, V4, eventually,
    eventually_eq, object, to_yaml,
};

use crate::packets::EVERYONE;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn floating_addresses_work_on_bridges_and_from_the_node_itself() {
    let lab = Lab::joined_by(Mode::Auto, |lab, device, far| {
        lab.node.veth(&format!("{device}port"), far, Lab::PEER);
        (lab.node).ip(&format!(
            "link add {device} up type bridge\nlink set {device}port master {device}"
        ));
        lab.node.wait_for_link(device);
    });
    let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
    let lab = &gateway.lab;
    let untouched = traces(lab);
    gateway.apply(&manifests(FAMILIES.map(|it| it.pods[0]), public));
    let pod = Tap::listening(&lab.pods[0], Lab::PEER);
    for (family, protocol) in Gateway::kinds() {
        let server = (public(family), Gateway::PUBLIC);
        eventually("the source is in use", || {
            let answer = lab.ask(protocol, family.allowed, server);
            let seen = gateway.servers[0].last_peer().map(|it| it.ip());
            (answer.is_ok() && seen == Some(source(family)))
                .then_some(())
                .ok_or((answer, seen))
        });
        let itself = Client::new(&lab.node, family.node);
        eventually("the node reaches it", || itself.ask(protocol, server));
        let neighbour = Client::new(&lab.pods[1], family.pods[1]);
        assert_eq!(neighbour.ask(protocol, server).unwrap(), "a");
    }

    // The pods' bridge and its port both run the program.
    lab.pods[0].ip("neighbour flush all");
    pod.received_within(Duration::ZERO);
    lab.ask(Protocol::Udp, V4.allowed, (public(V4), Gateway::PUBLIC))
        .unwrap();
    lab.ask(Protocol::Udp, V4.allowed, (public(V4), Gateway::PUBLIC))
        .unwrap();
    let is_answer = |frame: &Vec<u8>| {
        frame[12..14] == [8, 6] && frame[21] == 2 && frame[28..32] == [10, 244, 1, 240]
    };
    let heard = pod.received_within(Duration::ZERO).into_iter();
    assert_eq!(heard.filter(is_answer).count(), 1);

    let added = traces(lab);
    assert_eq!(added.len(), untouched.len() + 4, "{added:?}");
    lab.node.ip("route flush table local protocol 83");
    lab.node.run("ip -6 route flush table local protocol 83");
    lab.node.run("ip -6 neighbour flush proxy");
    eventually_eq("the routes and groups", added, || traces(lab));

    for family in FAMILIES {
        let version = if family.node.is_ipv4() { 4 } else { 6 };
        let rule = |verb| {
            format!(
                "ip -{version} rule {verb} from {} blackhole",
                source(family)
            )
        };
        lab.node.run(&rule("add"));
        wait_for_status(
            &gateway,
            &format!("matches packets from {}", source(family)),
        );
        lab.node.run(&rule("del"));
        let server = (public(family), Gateway::PUBLIC);
        eventually("the pod is back", || {
            lab.ask(Protocol::Tcp, family.allowed, server)
        });
    }

    let host = Echo::start(&lab.node, "host", Gateway::POD);
    gateway.apply(&manifests(FAMILIES.map(|it| it.gateways[0]), public));
    for (family, protocol) in Gateway::kinds() {
        let answer = lab.ask(protocol, family.allowed, (public(family), Gateway::PUBLIC));
        assert_eq!(answer.unwrap(), "host");
        assert_ne!(host.last_peer().unwrap().ip(), source(family));
    }

    let pods = FAMILIES.map(|it| it.pods[0]);
    gateway.apply(&manifests(pods, reserved));
    wait_for_status(&gateway, "is the broadcast address of 203.0.113.0/24");
    gateway.apply(&manifests(pods, off_link));
    wait_for_status(&gateway, "is on a subnet with 198.18.0.1");

    gateway.apply(&Gateway::web(&[0]).yaml());
    eventually_eq("the routes and groups", untouched, || traces(lab));
    eventually_eq("the feature", 0, || {
        let settings = gateway.maps().get(maps::SETTINGS).get(&0, 0).unwrap();
        settings.features & Settings::FLOATING
    });
}

fn manifests(pods: [IpAddr; 2], address: fn(Addresses) -> IpAddr) -> String {
    let spec = json!({
        "addresses": FAMILIES.map(address),
        "announce": "Layer2",
        "sourceAddresses": FAMILIES.map(source),
    });
    let app = App::new("web").ports(Gateway::PUBLIC, Gateway::POD);
    let app = app
        .addresses(FAMILIES.map(address))
        .pods(pods)
        .allow(EVERYONE);
    let held = json!({"addresses": [V4.other_public]});
    let pools = [("floating", spec), ("held", held)];
    to_yaml(&pools.map(|(name, spec)| object("AddressPool", name, spec))) + &app.yaml()
}

/// The routes and proxy neighbours that are smartnat's.
fn traces(lab: &Lab) -> Vec<String> {
    let shown = lab.node.ip("route show table all\nneighbour show proxy");
    let mut own: Vec<_> = shown
        .lines()
        .filter(|it| it.contains("proto 83"))
        .map(String::from)
        .collect();
    own.sort();
    own
}

#[track_caller]
fn wait_for_status(gateway: &Gateway, text: &str) {
    eventually(text, || {
        let status = gateway.agent.status().to_string();
        status.contains(text).then_some(()).ok_or(status)
    });
}

fn public(family: Addresses) -> IpAddr {
    choose(family, ["203.0.113.20", "2001:db8::20"])
}

fn source(family: Addresses) -> IpAddr {
    choose(family, ["10.244.1.240", "fd00:244:1::f0"])
}

fn reserved(family: Addresses) -> IpAddr {
    choose(family, ["203.0.113.255", "2001:db8::20"])
}

fn off_link(family: Addresses) -> IpAddr {
    choose(family, ["198.18.0.1", "2001:db8::20"])
}

fn choose(family: Addresses, texts: [&str; 2]) -> IpAddr {
    texts[usize::from(family.node.is_ipv6())].parse().unwrap()
}

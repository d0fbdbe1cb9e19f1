//! The life of a reservation.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use serde_json::{Value, json};
use smartnat_tests::{Agent, Cluster, Lab, Mode, Protocol, V4, eventually, eventually_eq, to_yaml};

use super::{endpoint, has_reason, pool, tunnel, url, wait_for, web};
use crate::cluster::{join, start, start_agent};

const COUNT: usize = 200;

fn items(cluster: &Cluster, what: &str) -> Vec<Value> {
    serde_json::from_value(cluster.get(what)["items"].take()).unwrap()
}

/// The port of each TCPEndpoint that has one.
fn ports(cluster: &Cluster) -> BTreeMap<String, u64> {
    let reserved = items(cluster, "tcpendpoints")
        .into_iter()
        .filter(|it| has_reason(it, "Reserved"));
    reserved
        .map(|it| {
            (
                it["metadata"]["name"].to_string(),
                it["status"]["port"].as_u64().unwrap(),
            )
        })
        .collect()
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn endpoints_made_at_once_get_a_port_each_though_the_leader_dies() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let mut agent = join(lab.agent(), &cluster, "nat-1", "agent").start();
    let controller = |pod: usize| {
        join(
            Agent::new(&lab.pods[pod]),
            &cluster,
            Lab::POD_NAMES[pod],
            "controller",
        )
        .start()
    };
    let mut leader = controller(0);
    // So few ports that most first choices collide.
    cluster.apply(&(to_yaml(&[pool("20000-20209")]) + &web()));
    wait_for(&cluster, "addresspool shared", "Accepted");
    let mut standby = controller(1);

    let endpoints: Vec<_> = (0..COUNT)
        .map(|n| endpoint(&format!("e{n}"), ["Delete", "Retain"][n % 2]))
        .collect();
    let early = thread::scope(|scope| {
        for part in endpoints.chunks(COUNT / 4) {
            scope.spawn(|| cluster.apply(&to_yaml(part)));
        }
        eventually("the leader is at work", || {
            (leader.log().matches("TCPEndpoint default/").count() >= 10)
                .then_some(())
                .ok_or("not yet")
        });
        leader.kill();
        ports(&cluster)
    });
    assert!(
        early.len() < COUNT,
        "the leader was done before it was killed"
    );

    let all = eventually("every TCPEndpoint has a port", || {
        let ports = ports(&cluster);
        let count = ports.len();
        (count == COUNT).then_some(ports).ok_or(count)
    });
    assert_eq!(all.values().collect::<BTreeSet<_>>().len(), COUNT);
    assert!(early.iter().all(|(name, port)| all[name] == *port));
    eventually_eq("the number of reservations", COUNT, || {
        items(&cluster, "portreservations").len()
    });

    standby.kill();
    agent.restart();
    leader.restart();
    cluster.apply(&to_yaml(&[tunnel("last", Some("e199"))]));
    let server = url(&wait_for(&cluster, "tunnel last", "Programmed"));
    assert_eq!(ports(&cluster), all);
    assert_eq!(u64::from(server.port()), all["\"e199\""]);
    assert_eq!(lab.ask(Protocol::Tcp, V4.allowed, server).unwrap(), "a");
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_reservation_follows_its_reclaim_policy() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let mut agent = start_agent(&lab, &cluster);
    let objects = [
        pool("20000-29999"),
        endpoint("kept", "Retain"),
        endpoint("freed", "Delete"),
        tunnel("db", Some("kept")),
        tunnel("own", None),
    ];
    cluster.apply(&(to_yaml(&objects) + &web()));
    let [server, own] =
        ["tunnel db", "tunnel own"].map(|it| url(&wait_for(&cluster, it, "Programmed")));
    assert_eq!(lab.ask(Protocol::Tcp, V4.allowed, own).unwrap(), "a");
    assert_eq!(
        wait_for(&cluster, "tcpendpoint kept", "Reserved")["adopted"],
        false
    );
    wait_for(&cluster, "tcpendpoint freed", "Reserved");
    let reserved = || -> Vec<_> {
        items(&cluster, "portreservations")
            .iter()
            .map(|it| it["spec"]["port"].clone())
            .collect()
    };
    let before = reserved();
    assert_eq!(before.len(), 3);

    let stream = lab.from(V4.allowed).tcp(server).unwrap();
    cluster.kubectl("delete portreservations --all");
    eventually_eq("the reservations", before, reserved);
    stream.echo(b"the port never went away").unwrap();

    agent.terminate();
    cluster.kubectl("delete tcpendpoints,tunnels --all --timeout=30s");
    agent.restart();
    eventually_eq("the reservations", [json!(server.port())], reserved);

    cluster.kubectl("create namespace other");
    let mut foreign = endpoint("kept", "Delete");
    foreign["metadata"]["namespace"] = "other".into();
    cluster.apply(&to_yaml(&[foreign]));
    let status = wait_for(&cluster, "tcpendpoint kept -n other", "Reserved");
    assert!(
        status["port"] != server.port() && status["adopted"] == false,
        "{status}"
    );

    let mut heir = endpoint("kept", "Delete");
    heir["metadata"]["name"] = "heir".into();
    cluster.apply(&to_yaml(&[heir]));
    let status = wait_for(&cluster, "tcpendpoint heir", "Reserved");
    assert!(
        status["port"] == server.port() && status["adopted"] == true,
        "{status}"
    );
    cluster.kubectl("delete tcpendpoint heir");
    cluster.kubectl("delete tcpendpoint kept -n other");
    eventually_eq("the reservations", [json!(server.port())], reserved);
}

//! Real sockets through Mappings that were applied with kubectl.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use smartnat_tests::{App, Cluster, FAMILIES, Lab, Mode, Protocol, V4, V6, to_yaml};

use super::{start, start_agent, wait_for_status};

const ROUND_TRIPS: u64 = 300;

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn mappings_carry_traffic_in_xdp() {
    carry_traffic(Mode::Xdp);
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn mappings_carry_traffic_in_tc() {
    carry_traffic(Mode::Tc);
}

fn carry_traffic(mode: Mode) {
    let (lab, cluster) = (Lab::new(mode), start());
    let servers = lab.serve(8080);
    let agent = start_agent(&lab, &cluster);
    go_mapping(&lab, &cluster);
    example(&lab, &cluster);

    // The pods hear only the node, and the node needed no right that the example lacks.
    let gateways = [V4.gateways, V6.gateways].concat();
    let mut peers = servers.iter().flat_map(|server| server.peers());
    assert!(peers.all(|peer| gateways.contains(&peer.ip())));
    assert!(!agent.log().contains("forbidden"), "{}", agent.log());
}

fn go_mapping(lab: &Lab, cluster: &Cluster) {
    let parse = |text: &str| text.parse::<IpAddr>().unwrap();
    let addresses = ["10.237.94.10", "172.17.0.1"].map(parse);
    let sources = ["10.0.3.4", "192.168.1.9"].map(parse);
    for (address, source) in addresses.into_iter().zip(sources) {
        lab.node.add_address(Lab::OUTSIDE, address, 32);
        lab.client.add_address(Lab::PEER, source, 32);
        (lab.client).ip(&format!("route add {address} via {}", V4.node));
    }
    let app = App::new("echo-test-service").ports(8080, 8080);
    cluster.apply(&(to_yaml(&[app.service()]) + &to_yaml(&app.slices())));
    cluster.apply(include_str!("go_mapping.yaml"));
    cluster.kubectl("wait --for=condition=Ready --timeout=60s mapping/mapping-sample");

    let pods = json!({"podIPs": V4.pods});
    let configured = json!({"10.237.94.10": pods, "172.17.0.1": pods});
    let status = wait_for_status(cluster, "mapping-sample", |status| {
        status["configuredAddresses"] == configured
    });
    let service = cluster.get("service echo-test-service");
    assert_eq!(status["invalid"], "no");
    assert_eq!(status["serviceVIP"], service["spec"]["clusterIP"]);
    assert_eq!(status["ports"].as_array().unwrap().len(), 6);
    assert_eq!(status["nodes"][0]["interfaces"][0]["mode"], lab.mode.name());

    for (address, source) in addresses.into_iter().zip(sources) {
        lab.ask(Protocol::Tcp, source, (address, 8080)).unwrap();
        let ports = [8081; 2].map(|port| (address, port).into());
        exercise(lab, cluster, "mapping-sample", [source, V4.denied], ports);
    }
}

fn example(lab: &Lab, cluster: &Cluster) {
    cluster.apply(include_str!("../../../../examples/backends.yaml"));
    cluster.apply(include_str!("../../../../examples/mapping.yaml"));
    cluster.kubectl("wait --for=condition=Ready --timeout=60s mapping/web");
    for family in FAMILIES {
        let ports = [8000, 5353].map(|port| (family.public, port).into());
        exercise(lab, cluster, "web", [family.allowed, family.denied], ports);
    }
}

/// Sends from both clients, and checks that the status counts all of it.
fn exercise(
    lab: &Lab,
    cluster: &Cluster,
    name: &str,
    [allowed, denied]: [IpAddr; 2],
    [tcp, udp]: [SocketAddr; 2],
) {
    let before = wait_for_status(cluster, name, |_| true);
    let stream = lab.from(allowed).tcp(tcp).unwrap();
    let datagrams = lab.from(allowed).udp(udp).unwrap();
    for _ in 0..ROUND_TRIPS {
        stream.echo(&[1; 100]).unwrap();
        datagrams.echo(&[2; 100]).unwrap();
    }
    assert!(lab.from(denied).is_ignored(Protocol::Tcp, tcp));
    assert!(lab.from(denied).is_ignored(Protocol::Udp, udp));

    let rise = |status: &Value, counter: &str| {
        let read = |status: &Value| status["counters"].pointer(counter)?.as_u64();
        read(status).unwrap_or(0) - read(&before).unwrap_or(0)
    };
    let after = wait_for_status(cluster, name, |status| {
        rise(status, "/packetsIn") >= 2 * ROUND_TRIPS
            && rise(status, "/packetsOut") >= 2 * ROUND_TRIPS
            && rise(status, "/bytesIn") >= 200 * ROUND_TRIPS
            && rise(status, "/bytesOut") >= 200 * ROUND_TRIPS
            && rise(status, "/flowsTotal") >= 2
            && rise(status, "/dropped/SourceDenied") >= 2
    });
    // A team with rights to its namespace alone can see who was refused.
    for (protocol, destination) in [("tcp", tcp), ("udp", udp)] {
        let expected = json!([denied, destination, protocol, "SourceDenied"]);
        let fields = ["source", "destination", "protocol", "reason"];
        wait_for_status(cluster, name, |status| {
            let mut recent = status["nodes"][0]["recentDrops"]
                .as_array()
                .into_iter()
                .flatten();
            recent.any(|drop| json!(fields.map(|field| &drop[field])) == expected)
        });
    }
    let [xdp, tc] = ["/packetsXdp", "/packetsTc"].map(|counter| rise(&after, counter));
    assert!(xdp + tc >= 4 * ROUND_TRIPS);
    match lab.mode {
        Mode::Xdp => assert!(xdp * 100 >= (xdp + tc) * 99, "XDP {xdp}, TC {tc}"),
        _ => assert_eq!(xdp, 0),
    }
}

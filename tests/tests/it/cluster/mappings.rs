//! Health checks, pools and named ports on an API server.

use std::net::SocketAddr;

use serde_json::{Value, json};
use smartnat_tests::{FAMILIES, Gateway, Lab, Mode, Protocol, V4, V6, eventually, object, to_yaml};

use super::{start, start_agent, wait_for_reason, wait_for_status};
use crate::probes::{answering, quick, refuse};

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_nodes_probes_show_in_its_entry_of_the_status() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(Gateway::POD);
    let _agent = start_agent(&lab, &cluster);
    cluster.apply(&Gateway::web(&[0, 1]).spec("healthCheck", quick()).yaml());
    wait_for_reason(&cluster, "web", "Programmed");
    refuse(&lab.pods[1]);
    wait_for_status(&cluster, "web", |it| {
        it["nodes"][0]["healthCheck"]["failed"] == 2
    });
    assert_eq!(answering(&lab), "a");
    refuse(&lab.pods[0]);
    wait_for_reason(&cluster, "web", "HealthCheckFailed");
    lab.pods[1].nft("delete table inet down");
    wait_for_reason(&cluster, "web", "Programmed");
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_pool_gives_lasting_addresses_to_a_mapping_and_a_udp_port_to_a_tunnel() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(Gateway::POD);
    let mut agent = start_agent(&lab, &cluster);
    let app = Gateway::web(&[0]);
    let pool =
        |name, addresses: Value| object("AddressPool", name, json!({"addresses": addresses}));
    let mapping = |ports: Value| {
        let spec = json!({"pool": "second", "serviceName": "web", "ports": ports});
        object("Mapping", "web", spec)
    };
    let allocated = json!({"servicePort": "udp-8000", "protocol": "udp"});
    let upstream = json!({"url": "udp://web:8000"});
    let [v4, v6] = app.slices();
    cluster.apply(&to_yaml(&[
        pool("first", json!([V4.public, V6.public])),
        pool("second", json!([V4.other_public, V6.other_public])),
        app.service(),
        v4,
        v6,
        mapping(json!([{"port": 80, "servicePort": "tcp-8000"}, allocated])),
        object(
            "Tunnel",
            "dns",
            json!({"protocol": "udp", "pool": "second", "upstream": upstream}),
        ),
    ]));
    let first = wait_for_reason(&cluster, "web", "Programmed")["ports"].take();
    assert_eq!(first.as_array().unwrap().len(), 4, "{first}");
    let udp = first[1]["port"].as_u64().unwrap() as u16;
    let serves = |tcp| {
        for family in FAMILIES {
            for (protocol, port) in [(Protocol::Tcp, tcp), (Protocol::Udp, udp)] {
                let pod = lab.ask(protocol, family.allowed, (family.other_public, port));
                assert_eq!(pod.unwrap(), "a");
            }
        }
    };
    serves(80);

    let url: SocketAddr = eventually("the Tunnel is ready", || {
        let status = cluster.get("tunnel dns")["status"].take();
        let url = status["url"]
            .as_str()
            .and_then(|it| it.strip_prefix("udp://")?.parse().ok());
        url.filter(|_| status["conditions"][0]["status"] == "True")
            .ok_or(status)
    });
    assert_eq!(url.ip(), V4.other_public);
    assert_eq!(lab.ask(Protocol::Udp, V4.allowed, url).unwrap(), "a");

    // A lower address is free now, and the name becomes a number.
    agent.kill();
    cluster.apply(&to_yaml(&[
        pool(
            "second",
            json!([V4.public, V4.other_public, V6.public, V6.other_public]),
        ),
        mapping(
            json!([{"port": 81, "servicePort": 8000}, {"servicePort": 8000, "protocol": "udp"}]),
        ),
    ]));
    agent.restart();
    wait_for_reason(&cluster, "web", "Programmed");
    serves(81);
}

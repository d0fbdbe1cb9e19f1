//! Every file of `examples/self-service`, with real sockets.

use std::fs;
use std::net::{IpAddr, UdpSocket};

use serde_json::{Value, json};
use smartnat_tests::{Agent, Echo, Lab, Mode, Protocol, V4, eventually, eventually_eq, scaled};

use super::{has_reason, url, wait_for};
use crate::cluster::{join, start};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/self-service");
const GUEST: [u8; 4] = [198, 51, 100, 200];
const OBJECTS: [(&str, &str, &str); 8] = [
    ("AddressPool", "shared", "Accepted"),
    ("AddressPool", "voice", "Accepted"),
    ("IPPolicy", "office", "Accepted"),
    ("TCPEndpoint", "postgres", "Reserved"),
    ("Tunnel", "postgres", "Programmed"),
    ("Mapping", "game", "Programmed"),
    ("Mapping", "sip", "Programmed"),
    ("Service", "mqtt", "Assigned"),
];

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn they_work_from_files() {
    let lab = Lab::new(Mode::Auto);
    let agent = lab.agent().flag("--config", FOLDER).start();
    let statuses = OBJECTS.map(|(kind, name, reason)| {
        eventually(&format!("{kind} {name} is {reason}"), || {
            let object = find(&agent, kind, name);
            has_reason(&object, reason)
                .then(|| object["status"].clone())
                .ok_or(object)
        })
    });
    check(&lab, &agent, &statuses);
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn they_work_in_a_cluster() {
    let (lab, cluster) = (Lab::new(Mode::Xdp), start());
    let agent = join(lab.agent(), &cluster, "nat-1", "agent").start();
    let _controller = join(
        Agent::new(&lab.pods[1]),
        &cluster,
        "controller",
        "controller",
    )
    .start();
    for file in fs::read_dir(FOLDER).unwrap() {
        cluster.apply(&fs::read_to_string(file.unwrap().path()).unwrap());
    }
    let read = || {
        OBJECTS.map(|(kind, name, reason)| wait_for(&cluster, &format!("{kind} {name}"), reason))
    };
    let statuses = eventually("the pool counts every port", || {
        let statuses = read();
        (statuses[0]["usedPorts"] == 3)
            .then_some(statuses)
            .ok_or("not yet")
    });
    check(&lab, &agent, &statuses);

    let table = cluster.kubectl("get tunnels");
    assert!(
        table.contains("URL") && table.contains(statuses[4]["url"].as_str().unwrap()),
        "{table}"
    );
    eventually_eq("the Tunnel's flows", json!(1), || {
        cluster.get("tunnel postgres")["status"]["counters"]["flowsTotal"].take()
    });
    let events = cluster.kubectl("events --for service/mqtt");
    assert!(events.contains("Assigned"), "{events}");
}

fn find(agent: &Agent, kind: &str, name: &str) -> Value {
    let list = agent.status();
    let mut items = list["items"].as_array().unwrap().iter();
    let found = items.find(|item| item["kind"] == kind && item["metadata"]["name"] == name);
    found.cloned().unwrap_or_default()
}

/// `statuses` are those of [`OBJECTS`].
fn check(lab: &Lab, agent: &Agent, statuses: &[Value; 8]) {
    let [shared, voice, office, endpoint, tunnel, game, _, mqtt] = statuses;
    assert_eq!(shared["namespaces"], json!({"default": 3}));
    assert_eq!(voice["usedPorts"], 10_001);
    assert_eq!(
        (&office["ruleCount"], &office["users"]),
        (&json!(2), &json!(["Tunnel/postgres"]))
    );

    let database = Echo::start(&lab.pods[0], "postgres", 5432);
    let server = url(tunnel);
    assert_eq!(
        (json!(server.ip()), json!(server.port())),
        (endpoint["host"].clone(), endpoint["port"].clone())
    );
    assert!((20_000..30_000).contains(&server.port()));
    assert_eq!(
        lab.ask(Protocol::Tcp, V4.allowed, server).unwrap(),
        "postgres"
    );
    lab.client.add_address(Lab::PEER, GUEST.into(), 32);
    for source in [V4.denied, GUEST.into()] {
        assert!(lab.from(source).is_ignored(Protocol::Tcp, server));
    }
    assert_eq!(database.peers().len(), 1);

    let players = Echo::start(&lab.pods[0], "game", 7777);
    let port = game["ports"][0]["port"].as_u64().unwrap() as u16;
    assert_eq!(
        lab.ask(Protocol::Udp, V4.denied, (V4.public, port))
            .unwrap(),
        "game"
    );
    assert_eq!(players.peers()[0].ip(), V4.denied);

    let broker = Echo::start(&lab.pods[0], "mqtt", 1883);
    let ingress =
        json!([{"ip": V4.public, "ipMode": "Proxy", "ports": [{"port": 1883, "protocol": "TCP"}]}]);
    assert_eq!(mqtt["loadBalancer"]["ingress"], ingress);
    eventually_eq("the broker's answer", Some("mqtt".to_owned()), || {
        lab.ask(Protocol::Tcp, V4.allowed, (V4.public, 1883)).ok()
    });
    assert!(
        lab.from(V4.denied)
            .is_ignored(Protocol::Tcp, (V4.public, 1883))
    );
    assert_eq!(broker.peers().len(), 1);

    check_calls(lab);
    let text = smartnat_tests::Run::run(&mut agent.command("status"));
    assert!(
        text.contains("Tunnel default/postgres") && text.contains("AddressPool voice"),
        "{text}"
    );
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
}

fn check_calls(lab: &Lab) {
    let at = |port| (V4.other_public, port);
    let _inside = [5060, 10_000, 14_999, 19_999].map(|port| lab.serve(port));
    let neighbours =
        [9999, 20_000].map(|port| (lab.serve(port), Echo::start(&lab.node, "host", port)));
    let pod = lab.ask(Protocol::Udp, V4.allowed, at(5060)).unwrap();
    for port in [10_000, 14_999, 19_999] {
        assert_eq!(lab.ask(Protocol::Udp, V4.allowed, at(port)).unwrap(), pod);
    }
    for (port, ([a, b], host)) in [9999, 20_000].into_iter().zip(&neighbours) {
        assert!(lab.from(V4.allowed).is_ignored(Protocol::Udp, at(port)));
        assert_eq!([a, b, host].map(|server| server.peers().len()), [0; 3]);
    }

    let phone = Echo::start(&lab.client, "phone", 4000);
    let media = lab.pods[1]
        .enter(|| UdpSocket::bind((IpAddr::from([0; 4]), 12_000)))
        .unwrap();
    media
        .set_read_timeout(Some(scaled(std::time::Duration::from_secs(5))))
        .unwrap();
    media
        .send_to(b"the pod speaks first", (V4.router, 4000))
        .unwrap();
    assert_eq!(media.recv(&mut [0; 64]).unwrap(), 20);
    assert_eq!(phone.peers(), [at(12_000).into()]);
}

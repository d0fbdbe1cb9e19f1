//! Settings that do not match the router's, and a peer that speaks nonsense.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use serde_json::{Value, json};
use smartnat_tests::*;

use super::{configure, patient, session, wait_for_session};
use crate::failover::operate::says;

const MOCK: &str = "mock";

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn each_mistake_is_named_and_one_peer_disturbs_no_other() {
    let mut lab = FailoverLab::new(Layout::nodes(1).routed());
    let peering = Peering {
        is_multihop: true,
        ..Peering::of(&lab, V4).bfd(100, 20).password("swordfish")
    };
    let router = Router::start(&mut lab, Daemon::Bird, &peering);
    let edited = |field: &str, value: Value| {
        let mut peer = patient(&peering);
        peer["spec"][field] = value;
        peer
    };
    let apply = |lab: &FailoverLab, peers: &[Value]| configure(lab, peers, &Traffic::apps());
    let is_named = |lab: &FailoverLab, words: &str| says(&lab.nodes[0].agent, "peers", words);

    let other_daemon = (lab.nodes[0].netns).enter(|| UdpSocket::bind("0.0.0.0:4784").unwrap());
    router.give_agents_password("herring");
    apply(&lab, &[edited("peerASN", json!(65_002))]);
    lab.use_files();
    lab.nodes[0].agent.spawn();
    is_named(&lab, "has the same password");
    is_named(&lab, "stop the other BFD daemon");
    drop(other_daemon);
    router.give_agents_password("swordfish");
    is_named(&lab, "the router's ASN is 65000, and peerASN is 65002");
    apply(&lab, &[edited("myASN", json!(65_002))]);
    is_named(&lab, "it expects another ASN");
    apply(&lab, &[edited("passwordSecret", json!({"name": "absent"}))]);
    is_named(&lab, "absent/password; mount the Secret");
    assert_eq!(router.nodes(V4.public), [0; 0]);

    let sound = patient(&peering);
    apply(&lab, std::slice::from_ref(&sound));
    wait_for_session(&lab, 0, 2);
    router.wait_for(&[0]);
    let mut monitor = router.monitor();
    meet_a_mock(&lab, &sound);
    is_named(&lab, "messages (bfd)");

    // An edit that needs a new session is a graceful restart.
    let sessions = || {
        lab.nodes[0]
            .agent
            .log()
            .matches("BGP session established")
            .count()
    };
    let before = sessions();
    apply(&lab, &[edited("holdTime", json!("170s"))]);
    eventually_eq("the number of sessions", before + 1, sessions);
    wait_for_session(&lab, 0, 2);
    assert_eq!(session(&lab, 0, MOCK), Value::Null);
    assert_eq!(monitor.changes(), [""; 0]);

    // Without BFD, nothing but the agent's withdrawal can end the routes.
    let mut plain = edited("holdTime", json!("170s"));
    plain["spec"].as_object_mut().unwrap().remove("bfd");
    apply(&lab, &[plain]);
    eventually_eq("BFD", Value::Null, || {
        session(&lab, 0, Peering::NAME)["bfd"].take()
    });
    wait_for_session(&lab, 0, 2);
    router.wait_for(&[0]);
    apply(&lab, &[]);
    router.wait_for(&[]);
}

/// Adds a BGPPeer for the bystander, which answers with nonsense in both protocols.
fn meet_a_mock(lab: &FailoverLab, sound: &Value) {
    let address = lab.layout.bystander(Segment::Outside, V4);
    let (listener, socket) = lab.bystander.enter(|| {
        let listener = TcpListener::bind((address, 1179)).unwrap();
        (listener, UdpSocket::bind((address, 3784)).unwrap())
    });
    listener.set_nonblocking(true).unwrap();
    socket.set_nonblocking(true).unwrap();
    let spec = json!({
        "myASN": 65_001, "peerASN": 65_009, "peerAddress": address, "peerPort": 1179, "bfd": {},
    });
    let peers = [sound.clone(), object("BGPPeer", MOCK, spec)];
    configure(lab, &peers, &Traffic::apps());
    let agent = &lab.nodes[0].agent;

    let (mut stream, _) = eventually("the agent dials", || listener.accept());
    drop(listener);
    stream
        .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        .unwrap();
    let mut heard = Vec::new();
    stream.read_to_end(&mut heard).unwrap();
    assert!(heard.ends_with(&[0, 21, 3, 1, 1]), "{heard:?}");
    says(agent, "peers", "mock the peer sent bytes that are not BGP");
    says(agent, "peers", "mock refused 1 message (bgp)");

    let (_, from) = eventually("BFD begins", || socket.recv_from(&mut [0; 64]));
    assert!(from.port() >= 49_152);
    let down = [
        [0x20, 0x40, 3, 24],
        [0, 0, 0, 7],
        [0; 4],
        [0, 16, 0, 0],
        [0, 16, 0, 0],
        [0; 4],
    ];
    let cases = [
        (254, down.as_flattened(), "a TTL under 255"),
        (255, b"this is no control packet", "a malformed BFD packet"),
    ];
    for (ttl, packet, words) in cases {
        socket.set_ttl(ttl).unwrap();
        socket.send_to(packet, (from.ip(), 3784)).unwrap();
        says(agent, "peers", words);
        assert_eq!(session(lab, 0, MOCK)["bfd"], "Down");
    }
    let (_, page) = agent.get("/metrics").unwrap();
    let line = r#"smartnat_bgp_messages_refused_total{peer="mock",protocol="bfd"} 2"#;
    assert!(page.contains(line), "{page}");
}

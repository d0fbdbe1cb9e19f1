//! Connectors and gateways that roll, die and come back.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use smartnat_tests::edge::{Edge, Patch, RawServer};
use smartnat_tests::outbound::{Connector, Home, Key, TunnelLab, endpoint, port_tunnel, site};
use smartnat_tests::{
    FailoverLab, Layout, Protocol, V4, eventually, eventually_eq, scaled, to_yaml,
};

use super::common::{CARRIERS, Load, tunnel_to};

const URL: &str = "https://blog.apps.test/";

fn objects() -> Vec<Value> {
    let [port, db] = endpoint("db");
    vec![port, db, site("blog"), port_tunnel("game", Protocol::Udp)]
}

/// Returns the port of `db` once all of [`objects`] are served.
#[track_caller]
fn served(connector: &Connector) -> SocketAddr {
    connector.wait_for("blog", "Programmed");
    connector.port_of("game");
    connector.port_of("db")
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_connector_that_died_silently_serves_at_once_from_another_address() {
    let lab = TunnelLab::start();
    for (number, carrier) in (2..).zip(CARRIERS) {
        lab.home.block(&[]);
        let mut first = lab
            .connector(&objects())
            .flag("--carriers", carrier)
            .start();
        let port = served(&first);
        lab.home.block(&["meta l4proto { tcp, udp }"]);
        first.process().kill();

        let moved = Home::behind(&lab.gateway.net.client, number, "moved");
        let second = Connector::new(&moved.host, &lab.key.text).serving("home", &objects());
        let mut second = second.start();
        assert_eq!(served(&second), port);
        // The dead session has not timed out yet, so the gateway may try it first.
        let client = lab.gateway.net.from(V4.allowed);
        let client = client.timeout(scaled(Duration::from_secs(2)));
        for _ in 0..6 {
            assert_eq!(client.ask(Protocol::Tcp, port).unwrap(), "moved");
            assert_eq!(lab.gateway.visitor().get(URL).pod(), "moved");
        }
        let game = second.port_of("game");
        assert_eq!(client.ask(Protocol::Udp, game).unwrap(), "moved");
        second.terminate();
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn rolling_the_connectors_fails_no_request_and_a_draining_one_gets_no_new_stream() {
    let lab = TunnelLab::start();
    let other = Home::behind(&lab.gateway.net.client, 2, "other");
    let start = |home: &Home, carrier: &str| {
        let connector = Connector::new(&home.host, &lab.key.text).serving("home", &objects());
        connector.flag("--carriers", carrier).start()
    };
    let mut old = (&lab.home, start(&lab.home, "tcp"));
    let (port, client) = (served(&old.1), lab.gateway.net.from(V4.allowed));

    let visitor = (lab.gateway.visitor(), URL);
    Load::during(visitor, (client.clone(), port), |load| {
        for (home, carrier) in [(&other, "quic"), (&lab.home, "quic"), (&other, "tcp")] {
            let held = client.tcp(port).unwrap();
            let new = start(home, carrier);
            old.1.process().signal(Signal::SIGTERM);
            eventually("the gateway knows of the drain", || {
                let sessions = lab.gateway.agent.status()["sessions"].take();
                let mut each = sessions.as_array().into_iter().flatten();
                (each.any(|it| it["isDraining"] == true).then_some(())).ok_or(sessions)
            });
            load.goes_on();
            let arrivals = || (old.0.web.requests(), old.0.echo.peers().len());
            let before = arrivals();
            load.goes_on();
            assert_eq!(arrivals(), before);
            held.echo(b"still served").unwrap();
            drop(held);
            assert!(old.1.process().wait().success());
            old = (home, new);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_slow_upstream_has_the_whole_drain_to_read_an_upload() {
    const SIZE: usize = 250_000;
    let lab = TunnelLab::start();
    // With these, most of the upload waits in the connector.
    for name in ["tcp_rmem", "tcp_wmem"] {
        (lab.home.host).sysctl(&format!("net.ipv4.{name}"), "4096 8192 8192");
    }
    let (sender, callers) = mpsc::channel();
    let _server = RawServer::start(&lab.home.host, 81, move |it| drop(sender.send(it)));
    let mut connector = lab.connector(&tunnel_to("db", 81)).start();
    let client = lab.gateway.net.from(V4.allowed);
    let mut socket = client.connect(connector.port_of("db")).unwrap();
    socket.write_all(&vec![7; SIZE]).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut upstream = callers
        .recv_timeout(scaled(Duration::from_secs(10)))
        .unwrap();
    upstream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);

    connector.process().signal(Signal::SIGTERM);
    std::thread::sleep(Duration::from_secs(7));
    assert_eq!(upstream.read_to_end(&mut Vec::new()).unwrap(), SIZE);
    assert!(connector.process().wait().success());
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn replacing_the_gateways_edge_or_agent_fails_no_request() {
    let mut lab = TunnelLab::start();
    for carrier in CARRIERS {
        let mut connector = lab
            .connector(&objects())
            .flag("--carriers", carrier)
            .start();
        let (port, client) = (served(&connector), lab.gateway.net.from(V4.allowed));
        let game = client.udp(connector.port_of("game")).unwrap();
        let (visitor, gateway) = ((lab.gateway.visitor(), URL), &mut lab.gateway);
        Load::during(visitor, (client.clone(), port), |load| {
            for _ in 0..2 {
                let held = client.tcp(port).unwrap();
                let successor = gateway.another_edge().start();
                let mut old = std::mem::replace(&mut gateway.edge, successor);
                old.process().signal(Signal::SIGTERM);
                load.goes_on();
                game.echo(b"move").unwrap();
                held.echo(b"still served").unwrap();
                drop(held);
                assert!(old.process().wait().success());
            }
            let held = client.tcp(port).unwrap();
            gateway.agent.restart();
            load.goes_on();
            held.echo(b"still served").unwrap();
            game.echo(b"move").unwrap();
        });
        assert_eq!(served(&connector), port);
        connector.terminate();
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_gateway_that_was_killed_keeps_its_reservations_and_its_fingerprint() {
    let mut lab = TunnelLab::start();
    let connector = lab.connector(&objects()).start();
    let port = served(&connector);
    lab.gateway.edge.kill();
    lab.gateway.agent.cleanup();
    let (status, _) = connector.wait_for("db", "GatewayUnreachable");
    assert_eq!(status["url"], format!("tcp://{port}"));
    lab.gateway.agent.restart();
    lab.gateway.edge.restart();
    assert_eq!(served(&connector), port);
    let answer = lab.gateway.net.ask(Protocol::Tcp, V4.allowed, port);
    assert_eq!(answer.unwrap(), "home");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn with_two_gateway_nodes_new_connections_work_soon_after_one_dies() {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    let pool = FailoverLab::pool("Layer2").with("spec.edge", json!({"addresses": [V4.public]}));
    let key = Key::create(&lab.nodes[0].agent, "home", (V4.public, 443), "");
    // Nodes that run from files share no store, so the manual has their key copied.
    let identity = |node: usize| lab.nodes[node].agent.state_dir().join("edge/acme");
    std::fs::create_dir_all(identity(1)).unwrap();
    let [from, to] = [0, 1].map(|node| identity(node).join("tunnel-identity.json"));
    std::fs::copy(from, to).unwrap();
    lab.config.replace(&to_yaml(&[pool, key.account]));
    lab.start_from_files();
    let edges = (lab.nodes.iter()).map(|it| Edge::beside(&it.agent, &it.netns).start());
    let mut edges = Vec::from_iter(edges);

    let home = Home::behind(&lab.router, 1, "home");
    let connector = Connector::new(&home.host, &key.text);
    let connector = connector.serving("home", &endpoint("db")).start();
    let port = connector.port_of("db");
    assert_eq!(port.ip(), V4.public, "the address that it dials");
    assert_eq!(
        lab.ends.ask(Protocol::Tcp, V4.allowed, port).unwrap(),
        "home"
    );

    let owner = lab.owner(V4.public);
    lab.cut(owner);
    let died = Instant::now();
    edges[owner].kill();
    let client = lab
        .ends
        .from(V4.allowed)
        .timeout(Duration::from_millis(100));
    let is_back = (0..2000).any(|_| {
        std::thread::sleep(Duration::from_millis(5));
        client.ask(Protocol::Tcp, port).is_ok()
    });
    assert!(is_back);
    let took = died.elapsed();
    println!("new connections worked after {took:?}");
    // A connector that waited for its session to time out would need ten seconds.
    assert!(took < scaled(Duration::from_secs(5)), "{took:?}");
    eventually_eq("the port", port, || connector.port_of("db"));
}

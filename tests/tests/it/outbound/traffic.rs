//! What passes through a tunnel, and what does not.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::json;
use smartnat_tests::edge::{
    Dns, Ingress, Patch, Pebble, RawServer, Request, Upstream, http_tunnel, service, tls_tunnel,
};
use smartnat_tests::outbound::{Connector, Home, Key, TunnelLab, endpoint, port_tunnel, site};
use smartnat_tests::{FAMILIES, Folder, Protocol, V4, V6, eventually, eventually_eq, object};

use super::common::{CARRIERS, tunnel_to};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn every_kind_of_tunnel_carries_traffic_on_both_carriers() {
    let lab = TunnelLab::start();
    let (gateway, ca) = (&lab.gateway, &lab.gateway.ca);
    let own = ca.issue(&["own.home.test"]);
    let _server = Upstream::start_tls(&lab.home.host, "own", 81, own.server_config());
    let shop = Ingress::new("shop").path("shop.home.test", "/", "web");
    let at_home = ca.issue(&["shop.home.test"]);
    let mut objects = vec![
        site("blog"),
        shop.tls("shop.home.test", "tls").object(),
        at_home.secret("tls"),
        tls_tunnel("own", "own.home.test", "secure", "upstream"),
        port_tunnel("game", Protocol::Udp),
    ];
    objects.extend(endpoint("db"));
    objects.extend(service("secure", 81, &[Home::HOST]));

    for carrier in CARRIERS {
        let mut connector = lab.connector(&objects).flag("--carriers", carrier).start();
        let (db, game) = (connector.port_of("db"), connector.port_of("game"));
        let (blog, _) = connector.wait_for("blog", "Programmed");
        assert_eq!(blog["url"], "https://blog.apps.test");
        connector.wait_for("own", "Programmed");
        assert_eq!(connector.carriers(), [carrier]);

        for family in FAMILIES {
            let visitor = gateway.from(family.allowed);
            for url in ["https://blog.apps.test/a", "https://shop.home.test/a"] {
                let forged = Request::get(url).header("x-forwarded-for", "10.0.0.1");
                let seen = visitor.send(forged).seen();
                assert_eq!(seen.header("x-forwarded-for"), family.allowed.to_string());
                assert_eq!(seen.header("x-forwarded-proto"), "https");
                let reply = visitor.http2(url).unwrap().send(url).unwrap();
                assert_eq!(reply.pod(), "home", "{url}");
            }
            assert_eq!(
                visitor.certificate("shop.home.test").unwrap(),
                at_home.der()
            );
            assert_eq!(visitor.get("https://own.home.test/").pod(), "own");
        }
        let url = "https://blog.apps.test/";
        let mut socket = gateway.visitor().http1(url).unwrap();
        assert_eq!(socket.upgrade(url).unwrap().status, 101);
        socket.echo("over a WebSocket").unwrap();
        drop(socket);

        let client = gateway.net.from(V4.allowed);
        let payload = Vec::from_iter((0..8 << 20).map(|it: u32| (it % 251) as u8));
        client.tcp(db).unwrap().echo(&payload).unwrap();
        // The answer outlasts the end of the question.
        let mut socket = client.connect(db).unwrap();
        socket.write_all(b"last words").unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        assert_eq!(std::io::read_to_string(socket).unwrap(), "home\nlast words");

        let flow = client.udp(game).unwrap();
        for size in [0, 1, 1400, 4000, 60_000] {
            flow.echo(&payload[..size]).unwrap();
        }
        eventually("the Tunnel counts its bytes", || {
            let counters = connector.status_of("db")["counters"].take();
            let bytes = counters["bytesIn"].as_u64();
            (bytes >= Some(8 << 20)).then_some(()).ok_or(counters)
        });
        let sessions = gateway.edge.metric("smartnat_tunnel_sessions", &[carrier]);
        assert_eq!(sessions, 1.0);
        assert!(connector.terminate().success());
        assert!(!connector.log().contains(&lab.key.text));
    }
    let told = gateway.edge.log() + &gateway.agent.log() + &gateway.agent.status().to_string();
    assert!(!told.contains(&lab.key.text));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn source_lists_hold_at_the_gateway() {
    let lab = TunnelLab::start();
    let objects = |sources: &[&str]| {
        let ports = [("db", Protocol::Tcp), ("game", Protocol::Udp)];
        let tunnels = ports.map(|(name, protocol)| port_tunnel(name, protocol));
        let all = tunnels.into_iter().chain([site("blog")]);
        Vec::from_iter(all.map(|it| it.with("spec.allowedSources", sources)))
    };
    let connector = lab.connector(&objects(&[V4.allowed_prefix])).start();
    let (db, game) = (connector.port_of("db"), connector.port_of("game"));
    connector.wait_for("blog", "Programmed");
    let (net, url) = (&lab.gateway.net, "https://blog.apps.test/");

    assert!(net.from(V4.denied).is_ignored(Protocol::Tcp, db));
    assert!(net.from(V4.denied).is_ignored(Protocol::Udp, game));
    assert_eq!(lab.gateway.from(V4.denied).get(url).status, 403);
    assert_eq!(
        (lab.home.echo.peers(), lab.home.web.accepted()),
        (vec![], 0)
    );
    eventually("the drops show at home", || {
        let dropped = connector.status_of("db")["counters"]["dropped"].take();
        let count = dropped["SourceDeniedAtGateway"].as_u64();
        (count > Some(0)).then_some(()).ok_or(dropped)
    });

    let held = net.from(V4.allowed).tcp(db).unwrap();
    assert_eq!(net.ask(Protocol::Udp, V4.allowed, game).unwrap(), "home");
    assert_eq!(lab.gateway.visitor().get(url).status, 200);
    connector.write(&objects(&["192.0.2.0/24"]));
    eventually("the other source is admitted", || {
        let client = net.from(V4.denied).timeout(Duration::from_millis(300));
        client.ask(Protocol::Tcp, db)
    });
    held.socket
        .set_read_timeout(Some(Duration::from_millis(500)))
        .unwrap();
    assert!(held.echo(b"revoked").is_err());
    assert!(net.from(V4.allowed).is_ignored(Protocol::Udp, game));
    assert_eq!(lab.gateway.visitor().get(url).status, 403);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn over_ipv6_an_upstream_gets_the_clients_address_by_proxy_protocol() {
    let lab = TunnelLab::start();
    let key = Key::create(&lab.gateway.agent, "six", (V6.public, 443), "");
    let pool = json!({"addresses": [V6.other_public], "ports": "30000-30009"});
    lab.apply(&[key.account, object("AddressPool", "six", pool)]);
    let (sender, headers) = mpsc::channel();
    let _server = RawServer::start(&lab.home.host, 81, move |socket| {
        let mut line = String::new();
        BufReader::new(socket).read_line(&mut line).unwrap();
        sender.send(line).unwrap();
    });
    let [port, tunnel] = endpoint("mail");
    let upstream = json!({"url": "tcp://mail:80", "proxyProtocolVersion": 1});
    let mut objects = vec![
        port.with("spec.pool", "six"),
        tunnel.with("spec.upstream", upstream),
    ];
    objects.extend(service("mail", 81, &[Home::HOST]));

    for carrier in CARRIERS {
        let connector = Connector::new(&lab.home.host, &key.text).serving("home", &objects);
        let mut connector = connector.flag("--carriers", carrier).start();
        let port = connector.port_of("mail");
        let socket = lab.gateway.net.from(V6.allowed).connect(port).unwrap();
        let source = socket.local_addr().unwrap().port();
        let (client, public) = (V6.allowed, V6.other_public);
        let expected = format!("PROXY TCP6 {client} {public} {source} {}\r\n", port.port());
        assert_eq!(headers.recv_timeout(Duration::from_secs(20)), Ok(expected));
        drop(socket);
        connector.terminate();
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_client_that_stops_reading_holds_up_no_other() {
    let lab = TunnelLab::start();
    let _server = RawServer::start(&lab.home.host, 81, |mut socket| {
        let _ = std::io::copy(&mut std::io::repeat(7).take(1 << 30), &mut socket);
    });
    let mut objects = tunnel_to("flood", 81);
    objects.push(port_tunnel("db", Protocol::Tcp));

    for carrier in CARRIERS {
        let connector = lab.connector(&objects).flag("--carriers", carrier).start();
        let (flood, db) = (connector.port_of("flood"), connector.port_of("db"));
        let (client, before) = (
            lab.gateway.net.from(V4.allowed),
            lab.gateway.edge.heap_kib(),
        );
        let _stalled = Vec::from_iter((0..10).map(|_| {
            let mut socket = client.connect(flood).unwrap();
            socket.read_exact(&mut [0; 1024]).unwrap();
            socket
        }));
        let stream = client.tcp(db).unwrap();
        for _ in 0..10 {
            stream.echo(&[1; 200_000]).unwrap();
            thread::sleep(Duration::from_millis(50));
        }
        let grown = lab.gateway.edge.heap_kib().saturating_sub(before);
        assert!(grown < 150 << 10, "the gateway grew by {grown} KiB");
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn downloads_share_a_slow_uplink() {
    const SIZE: u64 = 3 << 20;
    let lab = TunnelLab::start();
    (lab.home.router).run("tc qdisc add dev wan0 root tbf rate 100mbit burst 30000 limit 300000");
    let _server = RawServer::start(&lab.home.host, 81, |mut socket| {
        if socket.read_exact(&mut [0]).is_ok() {
            let _ = std::io::copy(&mut std::io::repeat(7).take(1 << 30), &mut socket);
        }
    });
    let objects = tunnel_to("flood", 81);

    for carrier in CARRIERS {
        let mut connector = lab.connector(&objects).flag("--carriers", carrier).start();
        let (port, client) = (connector.port_of("flood"), lab.gateway.net.from(V4.allowed));
        let sockets = [(); 6].map(|()| client.connect(port).unwrap());
        // Each stops at a multiple of its share, so one that starves the others shows in the counts.
        let (counts, behind) = (<[AtomicU64; 6]>::default(), AtomicU64::new(6));
        thread::scope(|scope| {
            for (mut socket, count) in sockets.into_iter().zip(&counts) {
                let behind = &behind;
                scope.spawn(move || {
                    socket.write_all(b"!").unwrap();
                    while behind.load(Relaxed) > 0 && count.load(Relaxed) < 4 * SIZE {
                        socket.read_exact(&mut [0; 1 << 16]).unwrap();
                        if count.fetch_add(1 << 16, Relaxed) + (1 << 16) == SIZE {
                            behind.fetch_sub(1, Relaxed);
                        }
                    }
                });
            }
        });
        let counts = counts.map(AtomicU64::into_inner);
        println!("{carrier}: {counts:?}");
        assert!(
            counts.iter().all(|it| *it < 4 * SIZE),
            "{carrier}: {counts:?}"
        );
        connector.process().kill();
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn what_an_upstream_says_before_its_reset_arrives() {
    let lab = TunnelLab::start();
    // To close a socket that has unread input resets it.
    let _server = RawServer::start(&lab.home.host, 81, |mut socket| {
        socket.read_exact(&mut [0]).unwrap();
        socket.write_all(b"too many clients").unwrap();
    });
    let connector = lab.connector(&tunnel_to("db", 81)).start();
    let (port, client) = (connector.port_of("db"), lab.gateway.net.from(V4.allowed));
    for _ in 0..50 {
        let (mut socket, mut said) = (client.connect(port).unwrap(), Vec::new());
        socket.write_all(b"hello").unwrap();
        let end = socket.read_to_end(&mut said).unwrap_err().kind();
        assert_eq!(
            (&*said, end),
            (&b"too many clients"[..], ErrorKind::ConnectionReset)
        );
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_url_is_published_without_a_file() {
    let lab = TunnelLab::start();
    let publish = |url: &str| Connector::new(&lab.home.host, &lab.key.text).arg(url);
    let named = publish("http://localhost:80").flag("--subdomain", "demo");
    let mut connectors = [named, publish("localhost:80"), publish("tcp://127.0.0.1:7")]
        .map(|connector| connector.start());

    assert_eq!(connectors[0].printed("https:"), "https://demo.apps.test");
    for connector in &connectors[..2] {
        let url = connector.printed("https://") + "/hello";
        assert_eq!(lab.gateway.visitor().get(&url).pod(), "home");
        eventually("the request is printed", || {
            let log = connector.log();
            log.contains("GET /hello").then_some(()).ok_or(log)
        });
    }
    let port: SocketAddr = connectors[2].printed("tcp://")[6..].parse().unwrap();
    let answer = lab.gateway.net.ask(Protocol::Tcp, V4.allowed, port);
    assert_eq!(answer.unwrap(), "home");

    for connector in &mut connectors {
        assert!(connector.terminate().success());
    }
    eventually_eq("what the account holds", [json!(0), json!(0)], || {
        let status = lab.gateway.agent.status_of("home");
        [status["ports"].clone(), status["domains"].clone()]
    });
}

#[test]
#[ignore = "needs root and pebble; run cargo xtask test"]
fn a_certificate_is_ordered_at_home_for_a_host_that_denies_the_authority() {
    let lab = TunnelLab::start();
    let (internet, ca, store) = (&lab.gateway.net.client, &lab.gateway.ca, Folder::scratch());
    let dns = Dns::start(internet, V4.router);
    dns.set("shop.home.test", &[V4.public]);
    let pebble = Pebble::start(internet, V4.router, ca, dns.address);
    let shop = http_tunnel("shop", "shop.home.test", "web");
    let connector = lab.connector(&[shop.with("spec.allowedSources", json!([V4.allowed]))]);
    let _connector = (connector.flag("--acme-directory", &pebble.directory))
        .flag("--acme-ca-file", ca.file())
        .flag("--acme-dir", &*store)
        .flag("--dns-resolver", V4.router.to_string())
        .start();

    let visitor = lab.gateway.visitor().trusting(&pebble.root());
    let reply = eventually("the certificate is in use", || {
        visitor.try_send("https://shop.home.test/")
    });
    assert_eq!((reply.pod(), pebble.orders()), ("home", 1));
    let denied = lab.gateway.from(V4.denied);
    for path in [
        "/",
        "/.well-known/acme-challenge/x",
        "/.well-known/acme-challenge/../../",
    ] {
        let reply = denied.get(&format!("http://shop.home.test{path}"));
        assert!(reply.status >= 400, "{path}: {reply:?}");
    }
    assert_eq!(lab.home.web.requests(), 1);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn datagrams_in_a_clients_name_do_not_use_up_its_connections() {
    let mut lab = TunnelLab::start();
    (lab.gateway.edge).set_flag("--max-connections-per-source", "4");
    lab.gateway.edge.restart();
    let objects = [
        port_tunnel("db", Protocol::Tcp),
        port_tunnel("game", Protocol::Udp),
    ];
    let connector = lab.connector(&objects).start();
    let (db, game) = (connector.port_of("db"), connector.port_of("game"));
    let client = lab.gateway.net.from(V4.allowed);
    let flows = [(); 4].map(|()| client.udp(game).unwrap());
    flows.iter().for_each(|it| it.echo(b"move").unwrap());
    assert!(client.is_ignored(Protocol::Udp, game));
    assert_eq!(client.ask(Protocol::Tcp, db).unwrap(), "home");
}

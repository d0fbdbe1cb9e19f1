//! Networks that block, delay or lose what the carriers send.

use std::fs;
use std::io::Read;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use smartnat_tests::edge::{EdgeLab, RawServer};
use smartnat_tests::outbound::{Connector, Home, Key, TunnelLab, port_tunnel};
use smartnat_tests::{Echo, Folder, Process, Protocol, V4, eventually_eq, scaled};

use super::common::{CARRIERS, reaches, tunnel_to};

const TCP: &str = "meta l4proto tcp";
const UDP: &str = "meta l4proto udp";

#[track_caller]
fn uses(connector: &Connector, carrier: &str) {
    eventually_eq("the carrier", [carrier], || connector.carriers());
}

fn connect(lab: &TunnelLab, carriers: &str) -> Connector {
    let connector = lab.connector(&[port_tunnel("db", Protocol::Tcp)]);
    connector.flag("--carriers", carriers)
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn it_falls_back_in_both_directions_and_returns_unaided() {
    let lab = TunnelLab::start();
    lab.home.block(&[UDP]);
    let connector = connect(&lab, "quic,tcp").start();
    let port = connector.port_of("db");
    uses(&connector, "tcp");
    reaches(&lab.gateway.net, port, "home");

    lab.home.block(&[UDP, TCP]);
    connector.wait_for("db", "GatewayUnreachable");
    lab.home.block(&[TCP]);
    uses(&connector, "quic");
    assert_eq!(connector.port_of("db"), port);
    reaches(&lab.gateway.net, port, "home");
    drop(connector);

    // The preferred carrier comes back while the other one works.
    let connector = connect(&lab, "tcp,quic").start();
    uses(&connector, "quic");
    reaches(&lab.gateway.net, port, "home");
    let held = lab.gateway.net.from(V4.allowed).tcp(port).unwrap();
    lab.home.block(&[]);
    uses(&connector, "tcp");
    held.echo(b"still served").unwrap();
    reaches(&lab.gateway.net, port, "home");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_path_that_drops_only_large_packets_is_noticed() {
    let lab = TunnelLab::start();
    let connectors = CARRIERS.map(|carrier| connect(&lab, carrier).start());
    let port = connectors[0].port_of("db");
    connectors[1].port_of("db");

    // Acknowledgements and keepalives still pass. The way out stalls one ping earlier, so that the
    // gateway is the first to give up.
    lab.home.block(&["iifname lan0 meta length > 600"]);
    thread::sleep(Duration::from_secs(3));
    lab.home.block(&["meta length > 600"]);
    let blocked = Instant::now();
    for connector in &connectors {
        connector.wait_for("db", "GatewayUnreachable");
        assert_eq!(connector.get("/readyz").0, 503);
        let log = connector.log();
        assert!(log.contains("lost the gateway"), "{log}");
    }
    let took = blocked.elapsed();
    assert!(took < scaled(Duration::from_secs(15)), "{took:?}");

    lab.home.block(&[]);
    for connector in &connectors {
        assert_eq!(connector.port_of("db"), port);
    }
    reaches(&lab.gateway.net, port, "home");
}

#[test]
#[ignore = "needs root and tinyproxy; run cargo xtask test"]
fn it_connects_through_an_http_proxy() {
    let lab = TunnelLab::start();
    lab.home.block(&[UDP, TCP]);
    let files = Folder::scratch();
    let settings = "Port 3128\nListen 10.99.0.1\nBasicAuth home hunter2\nConnectPort 443\n";
    fs::write(files.join("conf"), settings).unwrap();
    let mut proxy = lab.home.router.command("tinyproxy");
    proxy.arg("-d").arg("-c").arg(files.join("conf"));
    let _proxy = Process::spawn(proxy, &files.join("log"));
    let through = |password: &str| {
        let connector = connect(&lab, "quic,tcp");
        let url = format!("http://home:{password}@10.99.0.1:3128");
        let connector = connector.env("HTTPS_PROXY", &url);
        connector.env("NO_PROXY", "").env("no_proxy", "")
    };

    let connector = through("hunter2").start();
    uses(&connector, "tcp");
    reaches(&lab.gateway.net, connector.port_of("db"), "home");

    let (_, message) = (through("hunter3").spawned()).wait_for("db", "GatewayUnreachable");
    assert!(message.contains("proxy"), "{message}");
    assert!(!message.contains("hunter"), "{message}");
}

/// `cargo xtask bench tunnel-far` has the rates. This counts round trips, which no CPU changes: a
/// window that stayed at 512 KiB would need 48.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn far_away_a_download_is_not_held_to_a_small_window() {
    const SIZE: u64 = 24 << 20;
    let round_trip = Duration::from_millis(200);
    let lab = TunnelLab::with_home(|internet| Home::far_behind(internet, "home", round_trip));
    let _server = RawServer::start(&lab.home.host, 81, |mut socket| {
        let _ = std::io::copy(&mut std::io::repeat(7).take(SIZE), &mut socket);
    });
    let objects = tunnel_to("files", 81);

    for carrier in CARRIERS {
        let mut connector = lab.connector(&objects).flag("--carriers", carrier).start();
        let (port, started) = (connector.port_of("files"), Instant::now());
        let mut socket = lab.gateway.net.from(V4.allowed).connect(port).unwrap();
        assert_eq!(
            std::io::copy(&mut socket, &mut std::io::sink()).unwrap(),
            SIZE
        );
        let trips = started.elapsed().div_duration_f64(scaled(round_trip));
        println!("{carrier}: {trips:.0} round trips");
        assert!(trips < 40.0, "{carrier}: {trips:.0} round trips");
        drop(socket);
        connector.terminate();
    }
}

#[test]
#[ignore = "needs root and BBR; run cargo xtask test"]
fn after_a_pause_a_transfer_searches_for_the_rate_anew() {
    let lab = TunnelLab::start();
    (lab.home.router).run("tc qdisc add dev wan0 root tbf rate 20mbit burst 30000 limit 300000");
    let connector = connect(&lab, "tcp").start();
    let port = connector.port_of("db");
    let stream = lab.gateway.net.from(V4.allowed).tcp(port).unwrap();
    // BBR's gain is 2.88 while it doubles its rate, and 2 once it has found the path's.
    let gain = || {
        let socket = lab.home.host.run("ss -tinH state established dport = :443");
        let (_, rest) = socket.split_once("cwnd_gain:").expect("it uses BBR");
        rest.split(')').next().unwrap().parse::<f64>().unwrap()
    };
    eventually_eq("whether BBR has found the rate", true, || {
        stream.echo(&vec![7; 1 << 20]).unwrap();
        gain() == 2.0
    });

    let pause = || thread::sleep(Duration::from_millis(2500));
    pause();
    stream.echo(b"small").unwrap();
    assert!(gain() <= 2.0);
    eventually_eq("whether BBR searches again", true, || {
        stream.echo(&[7; 64 << 10]).unwrap();
        let is_searching = gain() > 2.0;
        if !is_searching {
            pause();
        }
        is_searching
    });
}

/// It needs no router, so the VM runs it too.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_kernel_hands_quic_and_a_udp_port_to_the_edge() {
    let gateway = EdgeLab::start();
    let key = Key::create(&gateway.agent, "near", (V4.public, 443), "");
    gateway.apply(&[key.account]);
    let _server = Echo::start(&gateway.net.client, "near", 7);
    let connector = Connector::new(&gateway.net.client, &key.text).arg("udp://127.0.0.1:7");
    let connector = connector.flag("--carriers", "quic").start();
    let port: SocketAddr = connector.printed("udp://")[6..].parse().unwrap();
    let answer = gateway.net.ask(Protocol::Udp, V4.allowed, port);
    assert_eq!(answer.unwrap(), "near");
}

//! What health checks cost: smartnat and HAProxy probe the same backends, at the same time.

use std::fmt::Write;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use smartnat_tests::{Agent, App, Config, Folder, Netns, Process, Protocol, V4, eventually, http};
use socket2::SockRef;

use crate::footprint::cpu_time;
use crate::rounds::progress;

pub const NAME: &str = "probes";

const MAPPINGS: u32 = 1000;
const BACKENDS_EACH: u32 = 5;
const BACKENDS: u32 = MAPPINGS * BACKENDS_EACH;
/// A `healthCheck`'s default.
const INTERVAL: Duration = Duration::from_secs(10);
/// On every backend: smartnat's, then HAProxy's.
const PORTS: [u16; 2] = [8080, 8081];

/// Answers probes on one port of all backends, and counts them.
struct Server {
    listener: Arc<TcpListener>,
    netns: Netns,
    port: u16,
}

pub fn measure(is_quick: bool) -> Result<Vec<String>> {
    let duration = INTERVAL * if is_quick { 2 } else { 6 };
    (["tcp", "http"].into_iter().map(|it| compare(it, duration))).collect()
}

fn compare(probe_type: &str, duration: Duration) -> Result<String> {
    progress(&format!("{NAME}: {probe_type}"));
    let (node, backends, files) = (Netns::new(), Netns::new(), Folder::scratch());
    node.veth("eth0", &backends, "eth0");
    node.add_address("eth0", V4.node, 24);
    node.add_address("eth0", V4.public, 24);
    node.ip(&format!("route add 10.244.0.0/16 via {}", V4.router));
    backends.add_address("eth0", V4.router, 24);
    backends.ip("route add local 10.244.0.0/16 dev lo");
    let servers = [
        Server::start(&backends, PORTS[0])?,
        Server::start(&backends, PORTS[1])?,
    ];

    let apps = (0..MAPPINGS).map(|mapping| {
        let app = App::new(&format!("app-{mapping}")).addresses([V4.public]);
        let app = app.port(Protocol::Tcp, 20_000 + mapping as u16, PORTS[0]);
        (app.pods(pods(mapping))
            .spec("healthCheck", json!({"type": probe_type})))
        .yaml()
    });
    let config = Config::new(&apps.collect::<String>());
    let mut agent = Agent::new(&node).config(&config).start();
    fs::write(files.join("haproxy.cfg"), haproxy_settings(probe_type)?)?;
    let mut command = node.command("haproxy");
    command.args(["-db", "-f"]).arg(files.join("haproxy.cfg"));
    let mut haproxy = Process::spawn(command, &files.join("haproxy.log"));
    haproxy.wait_until("HAProxy has probed every backend", || {
        servers[1].reached(BACKENDS)
    });
    // smartnat's first round comes at once, and its second is spread over the interval.
    eventually("smartnat's probes are spread", || {
        servers[0].reached(2 * BACKENDS)
    });

    let processes = [agent.process().id(), haproxy.id()];
    let read = |side: usize| anyhow::Ok((cpu_time(processes[side])?, servers[side].count()));
    let (before, start) = ([read(0)?, read(1)?], Instant::now());
    thread::sleep(duration);
    let (after, elapsed) = ([read(0)?, read(1)?], start.elapsed());
    let expected = f64::from(BACKENDS) * elapsed.div_duration_f64(INTERVAL);
    let mut shares = [0.0; 2];
    for (side, name) in ["smartnat", "HAProxy"].into_iter().enumerate() {
        let made = f64::from(after[side].1 - before[side].1);
        ensure!(
            (made / expected - 1.0).abs() < 0.05,
            "{name} made {made} probes instead of {expected:.0}"
        );
        shares[side] = (after[side].0 - before[side].0).div_duration_f64(elapsed) * 100.0;
    }
    let (_, metrics) = agent.get("/metrics")?;
    ensure!(
        !metrics.contains(r#"result="failed""#),
        "a probe of smartnat's failed"
    );
    let [ours, peer] = shares;
    Ok(format!(
        "{probe_type} probes of {BACKENDS} backends every {INTERVAL:?}: {ours:.2}% of a core \
         (goal: under 5%); HAProxy {peer:.2}%"
    ))
}

fn pods(mapping: u32) -> impl Iterator<Item = IpAddr> {
    let first = Ipv4Addr::new(10, 244, 0, 1).to_bits() + mapping * BACKENDS_EACH;
    (first..first + BACKENDS_EACH).map(|bits| Ipv4Addr::from_bits(bits).into())
}

fn haproxy_settings(probe_type: &str) -> Result<String> {
    let mut text = format!(
        "global\n nbthread 1\n maxconn 100\n\
         defaults\n timeout connect 2s\n timeout client 2s\n timeout server 2s\n{}\
         frontend unused\n bind 127.0.0.1:9000\n",
        if probe_type == "http" {
            " option httpchk GET /\n"
        } else {
            ""
        }
    );
    let (port, seconds) = (PORTS[1], INTERVAL.as_secs());
    for mapping in 0..MAPPINGS {
        writeln!(text, "backend app-{mapping}")?;
        for pod in pods(mapping) {
            writeln!(text, " server {pod} {pod}:{port} check inter {seconds}s")?;
        }
    }
    Ok(text)
}

impl Server {
    fn start(netns: &Netns, port: u16) -> Result<Self> {
        let listener = netns.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?;
        SockRef::from(&listener).listen(4096)?;
        // HAProxy resets a TCP check before the handshake ends, so the listener never sees it.
        netns.nft(&format!(
            "table ip port{port} {{ chain input {{ type filter hook input priority 0; \
             tcp dport {port} tcp flags == syn counter; }}; }}"
        ));
        let server = Self {
            listener: listener.into(),
            netns: netns.clone(),
            port,
        };
        let listener = server.listener.clone();
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                let _ = http::read(&stream).and_then(|_| http::respond(&stream, 200, "ok"));
            }
        });
        Ok(server)
    }

    fn count(&self) -> u32 {
        let table = self
            .netns
            .run(&format!("nft list table ip port{}", self.port));
        let mut words = table.split_whitespace().skip_while(|it| *it != "packets");
        (words.nth(1).and_then(|it| it.parse().ok())).expect("the table has a counter")
    }

    fn reached(&self, count: u32) -> Result<(), u32> {
        let seen = self.count();
        (seen >= count).then_some(()).ok_or(seen)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Ends the thread's `accept`.
        let _ = SockRef::from(&*self.listener).shutdown(std::net::Shutdown::Both);
    }
}

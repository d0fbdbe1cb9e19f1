//! What several of the tunnel's tests say.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use smartnat_tests::edge::{Patch, Request, Visitor, service};
use smartnat_tests::outbound::{Home, port_tunnel};
use smartnat_tests::{Client, Lab, Protocol, V4, eventually};

pub const CARRIERS: [&str; 2] = ["tcp", "quic"];

/// A TCP Tunnel to this port of the home's host, and its Service of the same name.
pub fn tunnel_to(name: &str, port: u16) -> Vec<Value> {
    let tunnel = port_tunnel(name, Protocol::Tcp);
    let tunnel = tunnel.with("spec.upstream.url", format!("tcp://{name}:80"));
    [&service(name, port, &[Home::HOST])[..], &[tunnel]].concat()
}

/// Waits until a new connection to this port is answered by this home.
#[track_caller]
pub fn reaches(net: &Lab, port: SocketAddr, home: &str) {
    let client = net.from(V4.allowed);
    let client = client.timeout(Duration::from_millis(500));
    eventually(&format!("{home} answers on {port}"), || {
        match client.ask(Protocol::Tcp, port) {
            Ok(name) if name == home => Ok(()),
            other => Err(other),
        }
    });
}

type Attempt<'a> = &'a (dyn Fn() -> Result<(), String> + Sync);

/// Clients that each do one thing again and again. The test fails if any of them does.
pub struct Load {
    rounds: Vec<AtomicUsize>,
    is_done: AtomicBool,
}

impl Load {
    /// Runs `work` under requests on new connections.
    pub fn of_requests((visitor, url): (Visitor, &str), work: impl FnOnce(&Self)) {
        Self::run(&[&|| request(&visitor, url)], work);
    }

    /// Also opens connections to the port of an echo server.
    pub fn during(
        (visitor, url): (Visitor, &str),
        (client, port): (Client, SocketAddr),
        work: impl FnOnce(&Self),
    ) {
        let connection = || {
            let echoed = client.tcp(port).and_then(|it| it.echo(b"query"));
            echoed.map_err(|it| format!("{port}: {it}"))
        };
        Self::run(&[&|| request(&visitor, url), &connection], work);
    }

    fn run(kinds: &[Attempt], work: impl FnOnce(&Self)) {
        let load = &Self {
            rounds: kinds.iter().map(|_| AtomicUsize::new(0)).collect(),
            is_done: AtomicBool::new(false),
        };
        thread::scope(|scope| {
            let threads =
                (0..kinds.len()).map(|it| scope.spawn(move || load.repeat(it, kinds[it])));
            let (threads, stop) = (Vec::from_iter(threads), Stop(&load.is_done));
            load.goes_on();
            work(load);
            load.goes_on();
            drop(stop);
            let failures = threads.into_iter().flat_map(|it| it.join().unwrap());
            assert_eq!(Vec::from_iter(failures), [""; 0]);
        });
    }

    /// Waits for a few more of each kind.
    pub fn goes_on(&self) {
        for rounds in &self.rounds {
            let goal = rounds.load(Ordering::Relaxed) + 10;
            eventually("the load goes on", || {
                (rounds.load(Ordering::Relaxed) >= goal)
                    .then_some(())
                    .ok_or(rounds)
            });
        }
    }

    fn repeat(&self, kind: usize, attempt: impl Fn() -> Result<(), String>) -> Vec<String> {
        let mut failures = Vec::new();
        while !self.is_done.load(Ordering::Relaxed) {
            failures.extend(attempt().err());
            self.rounds[kind].fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(2));
        }
        failures
    }
}

/// Nothing may repeat a POST, so each one that is lost shows.
fn request(visitor: &Visitor, url: &str) -> Result<(), String> {
    match visitor.try_send(Request::post(url, "order")) {
        Ok(reply) if reply.status == 200 => Ok(()),
        other => Err(format!("{other:?}")),
    }
}

/// Ends the load also when the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

//! What several of the tunnel's tests say.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use smartnat_tests::edge::{Request, Visitor};
use smartnat_tests::outbound::TunnelLab;
use smartnat_tests::{Client, Protocol, V4, eventually};

pub const CARRIERS: [&str; 2] = ["tcp", "quic"];

/// Waits until a new connection to this port is answered by this home.
#[track_caller]
pub fn reaches(lab: &TunnelLab, port: SocketAddr, home: &str) {
    let client = lab.gateway.net.from(V4.allowed);
    let client = client.timeout(Duration::from_millis(500));
    eventually(&format!("{home} answers on {port}"), || {
        match client.ask(Protocol::Tcp, port) {
            Ok(name) if name == home => Ok(()),
            other => Err(other),
        }
    });
}

/// Requests on new connections, and new TCP connections to a port, one after another.
pub struct Load {
    rounds: [AtomicUsize; 2],
    is_done: AtomicBool,
}

impl Load {
    /// Runs `work` under the load, and panics if anything fails meanwhile.
    pub fn during(
        (visitor, url): (Visitor, &str),
        (client, port): (Client, SocketAddr),
        work: impl FnOnce(&Self),
    ) {
        let load = Self {
            rounds: Default::default(),
            is_done: AtomicBool::new(false),
        };
        let request = || match visitor.try_send(Request::post(url, "order")) {
            Ok(reply) if reply.status == 200 => Ok(()),
            other => Err(format!("{other:?}")),
        };
        let connection = || {
            let echoed = client.tcp(port).and_then(|it| it.echo(b"query"));
            echoed.map_err(|it| format!("{port}: {it}"))
        };
        let kinds: [&(dyn Fn() -> Result<(), String> + Sync); 2] = [&request, &connection];
        thread::scope(|scope| {
            let load = &load;
            let threads = [0, 1].map(|kind| scope.spawn(move || load.repeat(kind, kinds[kind])));
            let stop = Stop(&load.is_done);
            load.goes_on();
            work(load);
            load.goes_on();
            drop(stop);
            let failures = threads.map(|it| it.join().unwrap()).concat();
            assert_eq!(failures, [""; 0]);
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

/// Ends the load also when the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

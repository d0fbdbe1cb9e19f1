//! Steady traffic that runs beside a test, and records every loss, reset and stall.

mod denied;
mod short;
mod streams;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use self::denied::Tripwire;
use self::streams::Streams;
use crate::{App, Echo, Lab, V4, V6, eventually, scaled};

/// Numbered streams, short connections and a denied sender, in both protocols and both families.
pub struct Traffic {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    stream_servers: [Echo; 2],
    _short_servers: [Echo; 2],
    tripwires: [Tripwire; 2],
    /// Where the pods saw the streams come from at first.
    sources: BTreeSet<SocketAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Times that every stream has carried a message.
    pub rounds: u64,
    pub messages: u64,
    pub bytes: u64,
    pub short_connections: u64,
    pub denied_packets: u64,
    /// Datagrams that were never answered.
    pub gaps: u64,
    /// UDP clients that took an evicted flow's source port, and also got the pod's late answer to it.
    pub late_answers: u64,
    /// Short connections that failed, where a failover may lose those that are just opening.
    pub lost_connections: u64,
    /// Resets, stalls, corrupt bytes, and anything that a denied source achieved.
    pub faults: Vec<String>,
}

#[derive(Default)]
struct Shared {
    /// Nodes may die, so the network may be without a path for a moment.
    expects_failover: bool,
    stopping: AtomicBool,
    tally: Mutex<Tally>,
}

impl Traffic {
    /// Each is both the public port and the pods'.
    pub const STREAM_PORT: u16 = 8000;
    pub const SHORT_PORT: u16 = 8001;

    /// The Mappings `streams` and `short`, which must be served before [`Traffic::start`].
    pub fn apps() -> [App; 2] {
        [("streams", Self::STREAM_PORT), ("short", Self::SHORT_PORT)].map(|(name, port)| {
            let app = App::new(name).ports(port, port);
            app.allow([V4.allowed_prefix, V6.allowed_prefix])
        })
    }

    /// Returns when every stream has been answered.
    pub fn start(lab: &Lab, streams: usize) -> Self {
        Self::open(lab, streams, Shared::default())
    }

    /// Like [`Traffic::start`], but a short connection that fails is counted, and is no fault.
    pub fn start_for_failover(lab: &Lab, streams: usize) -> Self {
        let shared = Shared {
            expects_failover: true,
            ..Shared::default()
        };
        Self::open(lab, streams, shared)
    }

    fn open(lab: &Lab, streams: usize, shared: Shared) -> Self {
        let stream_servers = lab.serve(Self::STREAM_PORT);
        let short_servers = lab.serve(Self::SHORT_PORT);
        let tripwires = lab.pods.each_ref().map(Tripwire::set);
        denied::positive_control(lab, &tripwires);
        let streams = Streams::open(lab, streams);
        let sources = sources(&stream_servers);

        let shared = Arc::new(shared);
        let spawn = |work: Box<dyn FnOnce(&Shared) + Send>| {
            let (shared, client) = (shared.clone(), lab.client.clone());
            thread::spawn(move || client.enter(|| work(&shared)))
        };
        let client = lab.client.clone();
        let threads = vec![
            spawn(Box::new(|shared| streams.run(shared))),
            spawn(Box::new(move |shared| short::run(&client, shared))),
            spawn(Box::new(denied::run)),
        ];
        Self {
            shared,
            threads,
            stream_servers,
            _short_servers: short_servers,
            tripwires,
            sources,
        }
    }

    pub fn tally(&self) -> Tally {
        self.shared.tally().clone()
    }

    /// Waits until each stream has carried a new message, and each kind of connection has opened
    /// and each kind of denied packet been sent. Panics on a fault.
    #[track_caller]
    pub fn wait_for_progress(&self, when: &str) {
        let before = self.tally();
        let now = eventually(&format!("traffic flows {when}"), || {
            let now = self.tally();
            // Exchanges that were already in flight do not count.
            let moved = now.rounds > before.rounds + 1
                && now.short_connections > before.short_connections + 4
                && now.denied_packets > before.denied_packets + 4;
            if moved || !now.faults.is_empty() {
                Ok(now)
            } else {
                Err(now)
            }
        });
        assert!(now.faults.is_empty(), "{when}: {now:#?}");
    }

    /// Does `work`, and panics if a datagram or a short connection is lost meanwhile.
    #[track_caller]
    pub fn loses_nothing<T>(&self, when: &str, work: impl FnOnce() -> T) -> T {
        let losses = |moment: &str| {
            self.wait_for_progress(&format!("{moment} {when}"));
            let tally = self.tally();
            (tally.gaps, tally.lost_connections)
        };
        let (before, outcome) = (losses("before"), work());
        let after = losses("after");
        assert_eq!(after, before, "lost datagrams and connections: {when}");
        outcome
    }

    /// Stops, and adds the faults that only the pods can see. The streams' flows stay in the table.
    pub fn stop(&mut self) -> Tally {
        self.shared.stopping.store(true, Ordering::SeqCst);
        for thread in self.threads.drain(..) {
            thread.join().expect("the traffic's threads do not panic");
        }
        let moved = sources(&self.stream_servers)
            .difference(&self.sources)
            .count();
        if moved != 0 {
            self.shared
                .fault(format!("streams came from {moved} new source ports"));
        }
        let intruders: u64 = self.tripwires.iter().map(Tripwire::count).sum();
        if intruders != 0 {
            self.shared
                .fault(format!("{intruders} denied packets reached a pod"));
        }
        self.tally()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
    }
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap()
    }

    /// Sleeps to leave the CPU to the agent. Returns false once the traffic is to stop.
    fn pace(&self, milliseconds: u64) -> bool {
        thread::sleep(scaled(Duration::from_millis(milliseconds)));
        !self.stopping.load(Ordering::SeqCst)
    }

    fn fault(&self, what: String) {
        self.tally().faults.push(what);
    }
}

fn sources(servers: &[Echo]) -> BTreeSet<SocketAddr> {
    servers.iter().flat_map(Echo::peers).collect()
}

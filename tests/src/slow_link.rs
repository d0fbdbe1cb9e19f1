//! A link with delay and loss for kernels without netem: two TUN devices and a relay.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::{Netns, sys};

/// The most bytes in flight in each direction. A packet that would exceed them is dropped.
const CAPACITY: usize = 32 << 20;
/// The most packets that are read before the due ones are delivered.
const BATCH: usize = 64;
/// How soon an idle relay notices that it should stop.
const TICK: Duration = Duration::from_millis(50);

/// It carries any IP packet, in order and at no set rate. The devices go when it is dropped.
pub struct SlowLink {
    stopping: Arc<AtomicBool>,
    relays: Vec<JoinHandle<()>>,
}

/// One direction of the link.
struct Relay {
    from: Arc<File>,
    to: Arc<File>,
    delay: Duration,
    loss: f64,
    random: fastrand::Rng,
}

impl SlowLink {
    /// Makes a device of this name in each namespace, up and without addresses, with an MTU of
    /// 1,500. Each direction drops the share `loss` of its packets, by a fixed seed.
    #[must_use = "the link goes when it is dropped"]
    pub fn between(a: &Netns, b: &Netns, name: &str, round_trip: Duration, loss: f64) -> Self {
        assert!((0.0..=1.0).contains(&loss), "give a loss from 0 to 1");
        let ends = [a, b].map(|netns| {
            let file = (netns.enter(|| sys::open_tun(name))).expect("make a TUN device");
            fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("make it nonblocking");
            // The device must hold a sender's whole window while the relay waits for a CPU.
            netns.ip(&format!("link set {name} txqueuelen 20000 up"));
            Arc::new(file)
        });
        let stopping = Arc::new(AtomicBool::new(false));
        let relays = [0, 1].map(|end| {
            let relay = Relay {
                from: ends[end].clone(),
                to: ends[1 - end].clone(),
                delay: round_trip / 2,
                loss,
                random: fastrand::Rng::with_seed(end as u64),
            };
            let stopping = stopping.clone();
            thread::spawn(move || relay.run(&stopping))
        });
        Self {
            stopping,
            relays: relays.into(),
        }
    }
}

impl Drop for SlowLink {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        for relay in self.relays.drain(..) {
            let _ = relay.join();
        }
    }
}

impl Relay {
    fn run(mut self, stopping: &AtomicBool) {
        let mut in_flight = VecDeque::<(Instant, Vec<u8>)>::new();
        let (mut buffer, mut bytes) = (vec![0; 1 << 16], 0);
        while !stopping.load(Ordering::Relaxed) {
            let next = in_flight.front().map(|(due, _)| *due);
            let wait = next.map_or(TICK, |due| due.saturating_duration_since(Instant::now()));
            let mut readable = [PollFd::new(self.from.as_fd(), PollFlags::POLLIN)];
            let _ = ppoll(&mut readable, Some(wait.min(TICK).into()), None);
            if readable[0].revents() == Some(PollFlags::POLLERR) {
                // The device was deleted.
                return;
            }
            for _ in 0..BATCH {
                let Ok(length) = self.from.read(&mut buffer) else {
                    break;
                };
                if self.random.f64() >= self.loss && bytes + length <= CAPACITY {
                    bytes += length;
                    in_flight.push_back((Instant::now() + self.delay, buffer[..length].to_vec()));
                }
            }
            let now = Instant::now();
            while let Some((_, packet)) = in_flight.pop_front_if(|(due, _)| *due <= now) {
                bytes -= packet.len();
                // A device that is down refuses the packet, which is then lost.
                let _ = self.to.write(&packet);
            }
        }
    }
}

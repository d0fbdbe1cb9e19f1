//! Streams that send every few milliseconds, and remember their longest wait for a reply.

use std::io::{ErrorKind, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use smartnat_tests::{Echo, Lab, Traffic, V4};
use socket2::Socket;

const OF_EACH_KIND: usize = 10;
const INTERVAL: Duration = Duration::from_millis(5);
const POLL: Duration = Duration::from_millis(1);
/// Lets the standby learn the flows, and each TCP sender measure its round trip.
const WARM_UP: Duration = Duration::from_secs(1);
/// The streams run at least so long after an event.
const AFTERMATH: Duration = Duration::from_secs(1);
const GIVE_UP: Duration = Duration::from_secs(10);
/// A stream that has had a reply this recently is alive.
const RECENT: Duration = Duration::from_millis(100);
const MESSAGE: &[u8] = Echo::UNRECORDED;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Udp,
    /// Waits for each reply before it sends again.
    Tcp,
    /// Sends without waiting, so the kernel retransmits on another schedule.
    Pipelined,
}

pub struct Damage {
    /// In milliseconds, for each of [`Kind::ALL`]. A stream that was reset has none.
    pub gaps: [f64; 3],
    pub lost_datagrams: usize,
    pub living: usize,
    pub streams: usize,
}

struct Stream {
    kind: Kind,
    socket: Socket,
    /// Bytes that were sent and have not come back.
    pending: usize,
    last_reply: Instant,
    longest_gap: Duration,
    is_broken: bool,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Udp, Self::Tcp, Self::Pipelined];

    pub fn name(self) -> &'static str {
        match self {
            Self::Udp => "UDP",
            Self::Tcp => "TCP",
            Self::Pipelined => "TCP, pipelined",
        }
    }
}

/// Opens streams to the public address, and runs them through the event.
pub fn through(ends: &Lab, event: impl FnOnce() + Send) -> Result<Damage> {
    let kinds = Kind::ALL.repeat(OF_EACH_KIND).into_iter();
    let mut streams = (kinds.map(|kind| Stream::open(ends, kind))).collect::<Result<Vec<_>>>()?;
    // The random part keeps the event from falling on the same phase of the heartbeat.
    let warm = Instant::now() + WARM_UP.mul_f64(1.0 + fastrand::f64() / 5.0);
    run_until(&mut streams, |_| Instant::now() > warm);
    for stream in &mut streams {
        ensure!(!stream.is_broken, "a stream broke before the event");
        stream.longest_gap = Duration::ZERO;
    }
    thread::scope(|scope| {
        let (event, mut ended) = (scope.spawn(event), None);
        run_until(&mut streams, |streams| {
            let are_done = || streams.iter().all(|it| it.is_broken || it.is_alive());
            event.is_finished() && {
                let since = ended.get_or_insert_with(Instant::now).elapsed();
                since > GIVE_UP || (since > AFTERMATH && are_done())
            }
        });
    });
    let living = streams.iter().filter(|it| it.is_alive()).count();
    let gaps = Kind::ALL.map(|kind| {
        let streams = streams.iter().filter(|it| it.kind == kind && !it.is_broken);
        let gaps = streams.map(|it| it.longest_gap.max(it.last_reply.elapsed()));
        gaps.max().unwrap_or_default().as_secs_f64() * 1000.0
    });
    thread::sleep(RECENT);
    streams.iter_mut().for_each(Stream::receive);
    let datagrams = streams.iter().filter(|it| it.kind == Kind::Udp);
    Ok(Damage {
        gaps,
        lost_datagrams: datagrams.map(|it| it.pending / MESSAGE.len()).sum(),
        living,
        streams: streams.len(),
    })
}

fn run_until(streams: &mut [Stream], mut is_done: impl FnMut(&[Stream]) -> bool) {
    let mut due = Instant::now();
    while !is_done(streams) {
        if Instant::now() >= due {
            due = Instant::now() + INTERVAL;
            streams.iter_mut().for_each(Stream::send);
        }
        thread::sleep(POLL);
        streams.iter_mut().for_each(Stream::receive);
    }
}

impl Stream {
    fn open(ends: &Lab, kind: Kind) -> Result<Self> {
        let (client, server) = (ends.from(V4.allowed), (V4.public, Traffic::STREAM_PORT));
        let socket: Socket = if kind == Kind::Udp {
            let flow = client.udp(server)?;
            flow.ask()?;
            flow.socket.into()
        } else {
            client.tcp(server)?.socket.into()
        };
        socket.set_nonblocking(true)?;
        Ok(Self {
            kind,
            socket,
            pending: 0,
            last_reply: Instant::now(),
            longest_gap: Duration::ZERO,
            is_broken: false,
        })
    }

    fn is_alive(&self) -> bool {
        !self.is_broken && self.last_reply.elapsed() < RECENT
    }

    fn send(&mut self) {
        if self.kind == Kind::Tcp && self.pending > 0 {
            return;
        }
        match self.socket.write(MESSAGE) {
            Ok(length) => self.pending += length,
            Err(error) => self.is_broken |= error.kind() != ErrorKind::WouldBlock,
        }
    }

    fn receive(&mut self) {
        loop {
            match self.socket.read(&mut [0; 4096]) {
                Ok(length @ 1..) => {
                    self.pending = self.pending.saturating_sub(length);
                    self.longest_gap = self.longest_gap.max(self.last_reply.elapsed());
                    self.last_reply = Instant::now();
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                _ => return self.is_broken = true,
            }
        }
    }
}

//! Many streams over the pipes of one carrier.
//!
//! TCP has one pipe. QUIC has several, so that a lost packet delays only some streams. The first has
//! the control stream and the pings. Flow control is smartnat's own, because neither h2 nor quinn can
//! change the window of one stream.

mod budget;
mod frame;
mod inbox;
mod lane;
mod outbox;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use smartnat_core::tunnel::SessionStatus;
use smartnat_edge::lock::lock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

pub use self::budget::Budget;
use self::frame::{Kind, Parser};
use self::lane::Lane;
pub use self::stream::Stream;

const CONTROL: u32 = 0;
pub const PING_INTERVAL: Duration = Duration::from_secs(3);
pub const SILENCE_LIMIT: Duration = Duration::from_secs(10);
const DELIVERY_CHECK: Duration = Duration::from_millis(5);
/// No stream is opened on a lane that has this much to send.
const MAX_BACKLOG: usize = 4 << 20;
/// After this many reads, or batches, other tasks get a turn.
const STEPS_PER_TURN: usize = 4;

/// A reliable, ordered and encrypted way to the other end.
pub trait Pipe: Send {
    /// Gives `sink` some of what has arrived. The other end's close is an error.
    fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Poll<io::Result<()>>;

    /// Takes what it sends off the front of `from`, and is ready once all has left.
    fn poll_send(&mut self, cx: &mut Context, from: &mut VecDeque<Bytes>) -> Poll<io::Result<()>>;
}

/// What a connector does with each stream, and the payload that it was opened with.
pub struct Acceptor {
    pub budget: Arc<Budget>,
    pub serve: Box<dyn Fn(Stream, Vec<u8>) + Send + Sync>,
}

pub struct Mux {
    lanes: Box<[Arc<Mutex<Lane>>]>,
    last_id: AtomicU32,
    /// Each stream holds a receiver, apart from the control stream.
    open: watch::Sender<()>,
}

/// Fails all streams when the driver ends or is dropped.
struct Closer(Arc<Mux>);

impl Mux {
    /// Returns it with the control stream, and with the driver, which ends with the cause when the session
    /// does. `pipes` is not empty.
    pub fn new(
        pipes: Vec<Box<dyn Pipe>>,
        acceptor: Option<Acceptor>,
    ) -> (
        Arc<Self>,
        Stream,
        impl Future<Output = io::Error> + Send + use<>,
    ) {
        let mux = Arc::new(Self {
            lanes: pipes
                .iter()
                .map(|_| Arc::new(Mutex::new(Lane::new())))
                .collect(),
            last_id: AtomicU32::new(CONTROL),
            open: watch::Sender::new(()),
        });
        lock(&mux.lanes[0]).add(CONTROL, &Arc::default());
        let control = Stream::new(mux.lanes[0].clone(), CONTROL, None);
        mux.ping();
        if let Some(acceptor) = &acceptor {
            acceptor.budget.cover(&mux);
        }
        let closer = Closer(mux.clone());
        let driver = async move {
            let (mux, acceptor) = (&*closer.0, acceptor.as_ref());
            let lanes = mux.lanes.iter().zip(pipes);
            let mut lanes: FuturesUnordered<_> = lanes
                .map(|(lane, pipe)| mux.drive(lane, pipe, acceptor))
                .collect();
            let error = tokio::select! {
                biased;
                Some(error) = lanes.next() => error,
                error = mux.watch_silence() => error,
            };
            drop(lanes);
            drop(closer);
            error
        };
        (mux, control, driver)
    }

    pub fn open(&self, payload: &[u8], budget: &Arc<Budget>) -> io::Result<Stream> {
        loop {
            let id = self.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
            let shared = &self.lanes[(id as usize)
                .checked_rem(self.lanes.len() - 1)
                .map_or(0, |it| it + 1)];
            let mut lane = lock(shared);
            if id == CONTROL || lane.slots.contains_key(&id) {
                continue;
            }
            if lane.is_closed {
                return Err(io::Error::new(
                    ErrorKind::NotConnected,
                    "its session has ended",
                ));
            }
            if lane.outbox.size() > MAX_BACKLOG || !lane.add(id, budget) {
                let why = "the account has all its streams, or its connector takes them too slowly";
                return Err(io::Error::new(ErrorKind::QuotaExceeded, why));
            }
            lane.send(Kind::Open, id, payload);
            return Ok(Stream::new(shared.clone(), id, Some(self.open.subscribe())));
        }
    }

    pub fn streams(&self) -> usize {
        self.open.receiver_count()
    }

    pub async fn all_streams_end(&self) {
        self.open.closed().await;
    }

    /// When the other end last sent anything on the first pipe.
    pub fn heard(&self) -> Instant {
        lock(&self.lanes[0]).heard
    }

    pub fn round_trip(&self) -> Option<Duration> {
        lock(&self.lanes[0]).round_trip
    }

    /// A status with only the round trip and the number of streams.
    pub fn status(&self) -> SessionStatus {
        SessionStatus {
            round_trip_ms: self.round_trip().map(|it| it.as_micros() as f64 / 1e3),
            streams: self.streams() as u64,
            ..SessionStatus::default()
        }
    }

    pub fn ping(&self) {
        self.send_unless_backed_up(|lane| _ = lane.send_ping());
    }

    /// Returns once the other end has all that was written so far, or has had its time.
    pub async fn deliver(&self) {
        let pings = Vec::from_iter(self.lanes.iter().map(|it| (it, lock(it).send_ping())));
        let deadline = Instant::now() + SILENCE_LIMIT;
        for (lane, number) in pings {
            while lock(lane).answered.wrapping_sub(number).cast_signed() < 0
                && Instant::now() < deadline
            {
                sleep(DELIVERY_CHECK).await;
            }
        }
    }

    pub fn beat(&self) {
        self.send_unless_backed_up(|lane| lane.send(Kind::Beat, 0, &[]));
    }

    fn send_unless_backed_up(&self, send: impl FnOnce(&mut Lane)) {
        let mut lane = lock(&self.lanes[0]);
        if lane.outbox.size() <= MAX_BACKLOG {
            send(&mut lane);
        }
    }

    async fn watch_silence(&self) -> io::Error {
        let mut next_ping = Instant::now() + PING_INTERVAL;
        loop {
            sleep_until(next_ping.min(self.heard() + SILENCE_LIMIT)).await;
            if self.heard().elapsed() >= SILENCE_LIMIT {
                return io::Error::new(
                    ErrorKind::TimedOut,
                    format!("nothing has arrived for {SILENCE_LIMIT:?}"),
                );
            }
            if next_ping <= Instant::now() {
                next_ping = Instant::now() + PING_INTERVAL;
                self.ping();
                (self.lanes.iter()).for_each(|it| lock(it).refund_idle_credit());
            }
        }
    }

    async fn drive(
        &self,
        shared: &Arc<Mutex<Lane>>,
        mut pipe: Box<dyn Pipe>,
        acceptor: Option<&Acceptor>,
    ) -> io::Error {
        let (mut parser, mut batch) = (Parser::default(), Batch::default());
        let mut step = |cx: &mut Context| -> io::Result<()> {
            let mut opened = Vec::new();
            let mut sink = |bytes: &[u8]| {
                let mut lane = lock(shared);
                lane.heard = Instant::now();
                parser.feed(bytes, |kind, id, payload| {
                    lane.receive(
                        (kind, id, payload),
                        acceptor.map(|it| (&it.budget, &mut opened)),
                    )
                })?;
                if let Some(budget) = lane.overdrawn.take() {
                    drop(lane);
                    budget.relieve();
                }
                Ok(())
            };
            let has_more = pipe.poll_receive(cx, &mut sink)?.is_ready();
            for (id, payload) in opened {
                let stream = Stream::new(shared.clone(), id, Some(self.open.subscribe()));
                if let Some(acceptor) = acceptor {
                    (acceptor.serve)(stream, payload);
                }
            }
            // Yielding after each read lets the streams take it while it is in the CPU's cache.
            if batch.send(cx, shared, &mut *pipe)? || has_more {
                cx.waker().wake_by_ref();
            }
            Ok(())
        };
        poll_fn(|cx| step(cx).err().map_or(Poll::Pending, Poll::Ready)).await
    }
}

/// The frames that are on their way into a pipe.
#[derive(Default)]
struct Batch {
    pieces: VecDeque<Bytes>,
    /// Of the whole batch. It is 0 between two.
    size: usize,
    began: Option<Instant>,
}

impl Batch {
    /// Returns whether it has stopped only to give others a turn.
    fn send(
        &mut self,
        cx: &mut Context,
        lane: &Mutex<Lane>,
        pipe: &mut dyn Pipe,
    ) -> io::Result<bool> {
        for _ in 0..STEPS_PER_TURN {
            if self.size == 0 {
                self.size = lock(lane).take(&mut self.pieces, cx.waker());
                if self.size == 0 {
                    return Ok(false);
                }
            }
            if pipe.poll_send(cx, &mut self.pieces)?.is_pending() {
                self.began.get_or_insert_with(Instant::now);
                return Ok(false);
            }
            let took = self.began.take().map_or(Duration::ZERO, |it| it.elapsed());
            lock(lane).note_sent(std::mem::take(&mut self.size), took);
        }
        Ok(true)
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.lanes.iter().for_each(|it| lock(it).close());
    }
}

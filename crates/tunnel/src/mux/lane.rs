//! The state of one ordered pipe, and of the streams on it. It does no I/O.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::time::Instant;

use super::budget::{Budget, Streams};
use super::frame::{Kind, violation};
use super::inbox::{FIRST_WINDOW, Inbox};
use super::outbox::Outbox;

/// The bounds of [`Lane::batch`].
const MIN_BATCH: usize = 16 << 10;
const MAX_BATCH: usize = 256 << 10;
/// A batch should leave within this time, since every other stream waits behind it.
const BATCH_TIME: Duration = Duration::from_millis(20);
/// Frames other than data never wait, so a peer that reads nothing is hung up on past this.
const MAX_OUTBOX: usize = 16 << 20;
/// A ping fills a packet, so a path that drops only full ones stalls the pipe and counts as silent.
const PADDING: [u8; 1500] = [0; 1500];

pub struct Lane {
    pub slots: HashMap<u32, Slot>,
    pub outbox: Outbox,
    /// Data waits while the outbox has this much.
    pub batch: usize,
    /// The streams that wait for that, in the order of their turns, with what each wants to write.
    pub blocked: VecDeque<(u32, usize)>,
    /// A budget that must be relieved once the lane is unlocked.
    pub overdrawn: Option<Arc<Budget>>,
    pub driver: Option<Waker>,
    pub is_closed: bool,
    pub heard: Instant,
    /// The number of the last ping, and when it was sent.
    pub ping: (u32, Instant),
    /// The number of the last ping that was answered.
    pub answered: u32,
    pub round_trip: Option<Duration>,
    /// Only the latest ping is answered.
    pong: Option<u32>,
}

pub struct Slot {
    pub inbox: Inbox,
    /// What this end may still send.
    pub credit: u64,
    /// Whether it has written since the last [`Lane::refund_idle_credit`].
    pub has_written: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    pub turn: Turn,
    pub is_accepted: bool,
    /// The last of `Finish`, `Close` and `Reset` that the peer has sent.
    pub end: Option<Kind>,
}

/// Where a writer stands with [`Lane::blocked`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    None,
    Awaited,
    /// Its next write goes before those that wait.
    Given,
}

/// A stream that the peer has opened, with the payload.
pub type Opened = (u32, Vec<u8>);

impl Lane {
    pub fn new() -> Self {
        Self {
            slots: HashMap::default(),
            outbox: Outbox::default(),
            batch: MIN_BATCH,
            blocked: VecDeque::new(),
            overdrawn: None,
            driver: None,
            is_closed: false,
            heard: Instant::now(),
            ping: (0, Instant::now()),
            answered: 0,
            round_trip: None,
            pong: None,
        }
    }

    /// Returns false if the budget has no room for it.
    pub fn add(&mut self, id: u32, budget: &Arc<Budget>) -> bool {
        let slot = Inbox::new(budget).map(|inbox| Slot {
            inbox,
            credit: FIRST_WINDOW as u64,
            has_written: false,
            reader: None,
            writer: None,
            turn: Turn::None,
            is_accepted: false,
            end: None,
        });
        slot.is_some_and(|it| self.slots.insert(id, it).is_none())
    }

    pub fn send(&mut self, kind: Kind, id: u32, payload: &[u8]) {
        if !self.is_closed {
            self.outbox.put(kind, id, payload);
            wake(&mut self.driver);
        }
    }

    pub fn send_shared(&mut self, id: u32, data: Bytes) {
        if !self.is_closed {
            self.outbox.put_shared(id, data);
            wake(&mut self.driver);
        }
    }

    /// `accepting` is `None` at the end that opens the streams.
    pub fn receive(
        &mut self,
        (kind, id, payload): (Kind, u32, &[u8]),
        accepting: Option<(&Arc<Budget>, &mut Vec<Opened>)>,
    ) -> io::Result<()> {
        if self.outbox.size() > MAX_OUTBOX {
            return Err(violation("does not read"));
        }
        match (kind, self.slots.get_mut(&id)) {
            (Kind::Ping, _) => {
                self.pong = Some(id);
                wake(&mut self.driver);
            }
            (Kind::Pong, _) => {
                self.answered = id;
                if id == self.ping.0 {
                    self.round_trip = Some(self.ping.1.elapsed());
                }
            }
            (Kind::Open, None) if let Some((budget, opened)) = accepting => {
                let is_added = self.add(id, budget);
                self.send(if is_added { Kind::Accept } else { Kind::Reset }, id, &[]);
                opened.extend(is_added.then(|| (id, payload.to_vec())));
            }
            (Kind::Open, _) => return Err(violation("has opened a stream that it may not")),
            // This end has dropped the stream, and the peer has yet to hear of it.
            (_, None) | (Kind::Beat, _) => {}
            (_, Some(slot)) if slot.end == Some(Kind::Reset) => {}
            (Kind::Data, Some(slot)) if slot.end.is_some() => {
                return Err(violation("has sent data after its end"));
            }
            (Kind::Data, Some(slot)) => {
                let pushed = slot.inbox.push(payload, self.heard);
                pushed.map_err(|_| violation("has sent more than it may"))?;
                wake(&mut slot.reader);
                if slot.inbox.burden_since().is_some() {
                    self.overdrawn = Some(slot.inbox.budget.clone());
                }
            }
            (Kind::Accept, Some(slot)) => {
                slot.is_accepted = true;
                wake(&mut slot.reader);
            }
            (Kind::Credit, Some(slot)) => {
                slot.credit = slot.credit.saturating_add(read_credit(payload)?.into());
                wake(&mut slot.writer);
            }
            (Kind::Refund, Some(slot)) => {
                let refunded = slot.inbox.refund(read_credit(payload)? as usize);
                refunded.map_err(|_| violation("has given back more credit than it had"))?;
            }
            (Kind::Finish | Kind::Close | Kind::Reset, Some(slot)) => slot.finish(kind),
        }
        Ok(())
    }

    /// Each stream that has written nothing since the last call keeps only its first window.
    pub fn refund_idle_credit(&mut self) {
        let mut refunds = Vec::new();
        for (id, slot) in &mut self.slots {
            let spare = slot.credit.saturating_sub(FIRST_WINDOW as u64);
            if !std::mem::take(&mut slot.has_written) && spare > 0 {
                let spare = u32::try_from(spare).unwrap_or(u32::MAX);
                slot.credit -= u64::from(spare);
                refunds.push((*id, spare));
            }
        }
        for (id, credit) in refunds {
            self.send(Kind::Refund, id, &credit.to_be_bytes());
        }
    }

    /// Returns its number.
    pub fn send_ping(&mut self) -> u32 {
        self.ping = (self.ping.0.wrapping_add(1), Instant::now());
        self.send(Kind::Ping, self.ping.0, &PADDING);
        self.ping.0
    }

    /// Empties the outbox into `spare`, which is empty, and gives turns for one batch. Returns the size.
    pub fn take(&mut self, spare: &mut VecDeque<Bytes>, driver: &Waker) -> usize {
        if let Some(number) = self.pong.take() {
            self.outbox.put(Kind::Pong, number, &[]);
        }
        let size = self.outbox.take(spare);
        let mut promised = 0;
        while promised < self.batch
            && let Some((id, wanted)) = self.blocked.pop_front()
        {
            if let Some(slot) = self.slots.get_mut(&id) {
                (slot.turn, promised) = (Turn::Given, promised + wanted);
                wake(&mut slot.writer);
            }
        }
        match spare.is_empty() {
            true if self.blocked.is_empty() => self.driver = Some(driver.clone()),
            // Those that were woken may write nothing.
            true => driver.wake_by_ref(),
            false => {}
        }
        size
    }

    /// Fits the batch to the pipe, which `took` this long for one of that `size`.
    pub fn note_sent(&mut self, size: usize, took: Duration) {
        if took > BATCH_TIME {
            self.batch = MIN_BATCH.max(self.batch / 2);
        } else if size >= self.batch && took < BATCH_TIME / 4 {
            self.batch = MAX_BATCH.min(self.batch * 2);
        }
    }

    pub fn close(&mut self) {
        (self.is_closed, self.outbox) = (true, Outbox::default());
        for slot in self.slots.values_mut() {
            slot.finish(if slot.end.is_some_and(|it| it != Kind::Reset) {
                Kind::Close
            } else {
                Kind::Reset
            });
        }
    }
}

impl Streams for Lane {
    fn stalest(&self) -> Option<(Instant, u32)> {
        let slots = self.slots.iter();
        (slots.filter_map(|(id, slot)| Some((slot.inbox.burden_since()?, *id)))).min()
    }

    fn reset(&mut self, id: u32) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.inbox.clear();
            slot.finish(Kind::Reset);
            self.send(Kind::Reset, id, &[]);
        }
    }
}

impl Slot {
    fn finish(&mut self, kind: Kind) {
        self.end = Some(kind);
        self.inbox.end();
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}

fn read_credit(payload: &[u8]) -> io::Result<u32> {
    let credit = payload.first_chunk().copied().map(u32::from_be_bytes);
    credit.ok_or_else(|| violation("has sent an empty credit"))
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

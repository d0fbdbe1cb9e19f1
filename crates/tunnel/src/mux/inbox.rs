//! What one stream has received and not yet been read, and how much more its peer may send.
//!
//! The window grows while the reader keeps up, and shrinks while it does not. So a fast client far away
//! gets megabytes in flight, and a stalled one holds little and delays no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, BytesMut};
use tokio::io::ReadBuf;
use tokio::time::Instant;

use super::budget::{Budget, MAX_STREAMS};

/// Both ends assume it, so it cannot change.
pub const FIRST_WINDOW: usize = 256 << 10;
const MIN_WINDOW: usize = 64 << 10;
const MAX_WINDOW: usize = 16 << 20;
/// What a window gains for each byte that is read promptly. It must outgrow the carrier's own window even
/// while lost packets hold the reading up, or BBR takes the limit for the path's.
const GROWTH: usize = 8;
/// What the windows of one [`Budget`] may together have beyond their first size. Each takes at most an
/// eighth of what the others have left, so stalled readers leave some for the next stream.
const GROWTH_LIMIT: usize = 128 << 20;
/// Smaller pieces share an allocation.
const MIN_CHUNK: usize = 2048;
/// A stream whose window has grown gathers up to this much in one chunk, which its reader takes whole.
const MAX_CHUNK: usize = 256 << 10;
const MIN_TAKEN: usize = 32 << 10;

pub struct Inbox {
    chunks: VecDeque<BytesMut>,
    held: usize,
    window: usize,
    /// What the peer may still send.
    allowed: usize,
    /// These two count from the last credit.
    consumed: usize,
    has_emptied: bool,
    /// The peer sends no more data.
    has_ended: bool,
    /// When it was last read, or empty.
    read_at: Instant,
    pub budget: Arc<Budget>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PastWindow;

impl Inbox {
    /// `None` if the budget has all its streams.
    pub fn new(budget: &Arc<Budget>) -> Option<Self> {
        let inbox = Self {
            chunks: VecDeque::new(),
            held: 0,
            window: FIRST_WINDOW,
            allowed: FIRST_WINDOW,
            consumed: 0,
            has_emptied: false,
            has_ended: false,
            read_at: Instant::now(),
            budget: budget.clone(),
        };
        (budget.streams.fetch_add(1, Relaxed) < MAX_STREAMS).then_some(inbox)
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Since when it has waited for its reader, if it holds much of a budget that is overdrawn.
    pub fn burden_since(&self) -> Option<Instant> {
        (self.held > MIN_WINDOW && self.budget.is_overdrawn()).then_some(self.read_at)
    }

    /// Shrinks the window to what may still arrive, so that other streams can grow.
    pub fn refund(&mut self, credit: usize) -> Result<(), PastWindow> {
        self.allowed = self.allowed.checked_sub(credit).ok_or(PastWindow)?;
        (self.consumed, self.has_emptied) = (0, false);
        self.shrink_to(self.held + self.allowed);
        Ok(())
    }

    /// From now on it grants nothing, and its window is only what it holds.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.shrink_to(self.held);
    }

    pub fn push(&mut self, mut data: &[u8], now: Instant) -> Result<(), PastWindow> {
        self.allowed = self.allowed.checked_sub(data.len()).ok_or(PastWindow)?;
        if self.held == 0 {
            self.read_at = now;
        }
        self.held += data.len();
        self.budget.bytes.fetch_add(data.len(), Relaxed);
        if let Some(last) = self.chunks.back_mut() {
            let fitting;
            (fitting, data) = data.split_at(data.len().min(last.capacity() - last.len()));
            last.extend_from_slice(fitting);
        }
        if !data.is_empty() {
            let size = self.growth().clamp(MIN_CHUNK, MAX_CHUNK);
            let mut chunk = BytesMut::with_capacity(size.max(data.len()));
            chunk.extend_from_slice(data);
            self.chunks.push_back(chunk);
        }
        Ok(())
    }

    /// Returns the credit to send, if one is due.
    pub fn read(&mut self, to: &mut ReadBuf) -> Option<u32> {
        let before = to.remaining();
        while let Some(first) = self.chunks.front_mut().filter(|_| to.remaining() > 0) {
            let count = to.remaining().min(first.len());
            to.put_slice(&first[..count]);
            first.advance(count);
            self.chunks.pop_front_if(|it| it.is_empty());
        }
        self.note_read(before - to.remaining())
    }

    /// Returns the first chunk if it is large, with the credit to send.
    pub fn take(&mut self) -> Option<(BytesMut, Option<u32>)> {
        let chunk = self.chunks.pop_front_if(|it| it.len() >= MIN_TAKEN)?;
        let credit = self.note_read(chunk.len());
        Some((chunk, credit))
    }

    fn note_read(&mut self, count: usize) -> Option<u32> {
        self.budget.bytes.fetch_sub(count, Relaxed);
        (self.held, self.consumed) = (self.held - count, self.consumed + count);
        self.has_emptied |= self.held == 0;
        if self.held > 0 {
            self.read_at = Instant::now();
        }
        if self.has_ended {
            self.shrink_to(self.held);
            return None;
        }
        (self.consumed >= self.window / 4)
            .then(|| self.grant())
            .filter(|it| *it > 0)
    }

    fn grant(&mut self) -> u32 {
        let consumed = std::mem::take(&mut self.consumed);
        let others = self.budget.growth.load(Relaxed) - self.growth();
        let share = MAX_WINDOW.min(FIRST_WINDOW + GROWTH_LIMIT.saturating_sub(others) / 8);
        if std::mem::take(&mut self.has_emptied) {
            self.resize(share.min(self.window + GROWTH * consumed));
        } else if self.held > self.window / 4 {
            self.resize(MIN_WINDOW.max(self.window.saturating_sub(consumed)));
        }
        let credit = self.window.saturating_sub(self.held + self.allowed);
        self.allowed += credit;
        credit as u32
    }

    fn growth(&self) -> usize {
        self.window.saturating_sub(FIRST_WINDOW)
    }

    fn shrink_to(&mut self, window: usize) {
        self.resize(window.clamp(MIN_WINDOW, self.window));
    }

    fn resize(&mut self, window: usize) {
        self.budget.growth.fetch_sub(self.growth(), Relaxed);
        self.window = window;
        self.budget.growth.fetch_add(self.growth(), Relaxed);
    }

    pub fn clear(&mut self) {
        self.resize(MIN_WINDOW);
        self.budget
            .bytes
            .fetch_sub(std::mem::take(&mut self.held), Relaxed);
        self.chunks = VecDeque::new();
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.clear();
        self.budget.streams.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sender that uses all its credit in each round trip, and a reader that takes `rate` bytes in one.
    /// As with a pipe, the reader gets a turn after each piece.
    fn after(rounds: usize, rate: usize, budget: &Arc<Budget>) -> Inbox {
        let (mut inbox, mut credit) = (Inbox::new(budget).unwrap(), FIRST_WINDOW);
        let (data, mut room) = (vec![0; MAX_WINDOW], vec![0; rate.min(MIN_WINDOW)]);
        for _ in 0..rounds {
            let mut pieces = data[..std::mem::take(&mut credit)].chunks(MIN_WINDOW);
            assert!(pieces.len() > 0 || !inbox.is_empty(), "the stream is stuck");
            let mut left = rate;
            while pieces.len() > 0 || left > 0 && !inbox.is_empty() {
                inbox
                    .push(pieces.next().unwrap_or_default(), Instant::now())
                    .unwrap();
                if left > 0 {
                    credit += inbox.read(&mut ReadBuf::new(&mut room)).unwrap_or(0) as usize;
                    left = left.saturating_sub(room.len());
                }
            }
        }
        inbox
    }

    #[test]
    fn the_window_follows_the_reader() {
        assert_eq!(after(40, usize::MAX, &Arc::default()).window, MAX_WINDOW);
        assert_eq!(after(400, 4096, &Arc::default()).window, MIN_WINDOW);
    }

    #[test]
    fn streams_that_stall_with_large_windows_leave_room_for_the_next() {
        let budget = Arc::<Budget>::default();
        let stalled = Vec::from_iter((0..20).map(|_| after(8, usize::MAX, &budget)));
        assert!(stalled[19].window > 1 << 20);
        assert!(budget.growth.load(Relaxed) < GROWTH_LIMIT);
        drop(stalled);
        assert_eq!(budget.growth.load(Relaxed), 0);
    }

    #[test]
    fn credit_that_was_given_back_cannot_be_used_or_given_back_again() {
        let mut inbox = after(8, usize::MAX, &Arc::default());
        inbox.refund(inbox.allowed - FIRST_WINDOW).unwrap();
        assert_eq!(inbox.refund(FIRST_WINDOW + 1), Err(PastWindow));
        let pushed = inbox.push(&vec![0; FIRST_WINDOW + 1], Instant::now());
        assert_eq!(pushed, Err(PastWindow));
    }

    #[test]
    fn a_small_message_after_a_refund_does_not_restore_the_window() {
        let mut inbox = after(8, usize::MAX, &Arc::default());
        let pass = |inbox: &mut Inbox, size| {
            inbox.push(&vec![0; size], Instant::now()).unwrap();
            inbox.read(&mut ReadBuf::new(&mut vec![0; size]))
        };
        while inbox.consumed < FIRST_WINDOW {
            pass(&mut inbox, MIN_WINDOW);
        }
        inbox.refund(inbox.allowed - FIRST_WINDOW).unwrap();
        assert_eq!(pass(&mut inbox, 1), None);
        assert_eq!(inbox.growth(), 0);
    }

    #[test]
    fn after_its_end_a_stream_gives_back_its_growth_as_it_is_read() {
        let (mut inbox, mut data) = (after(8, usize::MAX, &Arc::default()), vec![0; 8 << 20]);
        inbox.push(&data, Instant::now()).unwrap();
        inbox.end();
        assert_eq!(inbox.window, data.len());
        assert_eq!(inbox.read(&mut ReadBuf::new(&mut data)), None);
        assert_eq!(inbox.budget.growth.load(Relaxed), 0);
    }

    #[test]
    fn a_peer_can_pass_neither_its_window_nor_the_number_of_streams() {
        let (budget, data) = (Arc::<Budget>::default(), vec![0; FIRST_WINDOW + 1]);
        let pushed = Inbox::new(&budget).unwrap().push(&data, Instant::now());
        assert_eq!(pushed, Err(PastWindow));
        let all: Vec<_> = std::iter::from_fn(|| Inbox::new(&budget)).collect();
        assert_eq!(all.len(), MAX_STREAMS);
        drop(all);
        assert_eq!(budget.streams.load(Relaxed), 0);
    }
}

//! What one stream has received and not yet been read, and how much more its peer may send.
//!
//! The window grows while the reader keeps up, and shrinks while it does not. So a fast client far away
//! gets megabytes in flight, and a stalled one holds little and delays no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::io::ReadBuf;

/// Both ends assume it, so it cannot change.
pub const FIRST_WINDOW: usize = 256 << 10;
const MIN_WINDOW: usize = 64 << 10;
const MAX_WINDOW: usize = 16 << 20;
/// For the streams of one [`Budget`] together. No window grows while they hold more than the first.
/// Past the second, a stream that holds more than [`MIN_WINDOW`] and gets more is reset.
const SOFT_LIMIT: usize = 64 << 20;
pub const HARD_LIMIT: usize = 256 << 20;
pub const MAX_STREAMS: usize = 16_384;
/// Smaller pieces share an allocation.
const MIN_CHUNK: usize = 2048;

/// What the streams of one account use of a gateway, or those of one key of a connector.
#[derive(Default)]
pub struct Budget {
    bytes: AtomicUsize,
    streams: AtomicUsize,
}

pub struct Inbox {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been read.
    offset: usize,
    held: usize,
    window: usize,
    /// What the peer may still send.
    allowed: usize,
    /// These two count from the last credit.
    consumed: usize,
    has_emptied: bool,
    budget: Arc<Budget>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Excess {
    Window,
    Budget,
}

impl Inbox {
    /// `None` if the budget has all its streams.
    pub fn new(budget: &Arc<Budget>) -> Option<Self> {
        let inbox = Self {
            chunks: VecDeque::new(),
            offset: 0,
            held: 0,
            window: FIRST_WINDOW,
            allowed: FIRST_WINDOW,
            consumed: 0,
            has_emptied: false,
            budget: budget.clone(),
        };
        (budget.streams.fetch_add(1, Relaxed) < MAX_STREAMS).then_some(inbox)
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub fn push(&mut self, mut data: &[u8]) -> Result<(), Excess> {
        self.allowed = self.allowed.checked_sub(data.len()).ok_or(Excess::Window)?;
        if self.held + data.len() > MIN_WINDOW && self.budget.bytes.load(Relaxed) > HARD_LIMIT {
            return Err(Excess::Budget);
        }
        self.held += data.len();
        self.budget.bytes.fetch_add(data.len(), Relaxed);
        if let Some(last) = self.chunks.back_mut() {
            let fitting;
            (fitting, data) = data.split_at(data.len().min(last.capacity() - last.len()));
            last.extend_from_slice(fitting);
        }
        if !data.is_empty() {
            let mut chunk = Vec::with_capacity(data.len().max(MIN_CHUNK));
            chunk.extend_from_slice(data);
            self.chunks.push_back(chunk);
        }
        Ok(())
    }

    /// Returns the credit to send, if one is due.
    pub fn read(&mut self, to: &mut ReadBuf) -> Option<u32> {
        let before = to.remaining();
        while let Some(first) = self.chunks.front().filter(|_| to.remaining() > 0) {
            let count = to.remaining().min(first.len() - self.offset);
            to.put_slice(&first[self.offset..][..count]);
            self.offset += count;
            if self.offset == first.len() {
                self.chunks.pop_front();
                self.offset = 0;
            }
        }
        let count = before - to.remaining();
        self.budget.bytes.fetch_sub(count, Relaxed);
        (self.held, self.consumed) = (self.held - count, self.consumed + count);
        self.has_emptied |= self.held == 0;
        (self.consumed >= self.window / 4)
            .then(|| self.grant())
            .filter(|it| *it > 0)
    }

    fn grant(&mut self) -> u32 {
        let consumed = std::mem::take(&mut self.consumed);
        let is_tight = self.budget.bytes.load(Relaxed) > SOFT_LIMIT;
        if std::mem::take(&mut self.has_emptied) {
            self.window = MAX_WINDOW.min(self.window + if is_tight { 0 } else { 2 * consumed });
        } else if self.held > self.window / 4 {
            self.window = MIN_WINDOW.max(self.window.saturating_sub(consumed));
        }
        let credit = self.window.saturating_sub(self.held + self.allowed);
        self.allowed += credit;
        credit as u32
    }

    pub fn clear(&mut self) {
        self.budget
            .bytes
            .fetch_sub(std::mem::take(&mut self.held), Relaxed);
        (self.chunks, self.offset) = (VecDeque::new(), 0);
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

    /// A sender that uses all its credit at once, and a reader that takes `rate` bytes a round trip.
    fn window_after(rounds: usize, rate: usize) -> usize {
        let (mut inbox, mut credit) = (Inbox::new(&Arc::default()).unwrap(), FIRST_WINDOW);
        let (data, mut room) = (vec![0; MAX_WINDOW], vec![0; rate.min(1 << 16)]);
        for _ in 0..rounds {
            inbox.push(&data[..std::mem::take(&mut credit)]).unwrap();
            assert!(!inbox.is_empty(), "the stream is stuck");
            let mut left = rate;
            while left > 0 && !inbox.is_empty() {
                credit += inbox.read(&mut ReadBuf::new(&mut room)).unwrap_or(0) as usize;
                left = left.saturating_sub(room.len());
            }
        }
        inbox.window
    }

    #[test]
    fn the_window_follows_the_reader() {
        assert_eq!(window_after(40, usize::MAX), MAX_WINDOW);
        assert_eq!(window_after(400, 4096), MIN_WINDOW);
    }

    #[test]
    fn a_peer_can_pass_neither_its_window_nor_the_budget() {
        let (budget, data) = (Arc::<Budget>::default(), vec![0; FIRST_WINDOW + 1]);
        assert_eq!(
            Inbox::new(&budget).unwrap().push(&data),
            Err(Excess::Window)
        );
        budget.bytes.store(HARD_LIMIT + 1, Relaxed);
        let mut all: Vec<_> = std::iter::from_fn(|| Inbox::new(&budget)).collect();
        assert_eq!(all.len(), MAX_STREAMS);
        assert_eq!(all[0].push(&data[..MIN_WINDOW]), Ok(()));
        assert_eq!(all[0].push(&[0]), Err(Excess::Budget));
        drop(all);
        assert_eq!(
            [&budget.bytes, &budget.streams].map(|it| it.load(Relaxed)),
            [HARD_LIMIT + 1, 0]
        );
    }
}

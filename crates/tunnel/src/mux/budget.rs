//! What the streams of one account use of a gateway, or those of one key of a connector.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use smartnat_edge::lock::lock;
use tokio::time::Instant;

use super::Mux;

/// While the streams hold more than this, the one that was read longest ago is reset.
pub const HARD_LIMIT: usize = 256 << 20;
pub const MAX_STREAMS: usize = 16_384;
const RESERVED_FOR_TCP: usize = 4096;

/// The streams of one lane, as a budget sees them.
pub(super) trait Streams: Send {
    /// If the budget is overdrawn, the stream that holds much and was read longest ago: when, and its id.
    fn stalest(&self) -> Option<(Instant, u32)>;

    /// Ends a stream at both ends, and drops what it holds.
    fn reset(&mut self, id: u32);
}

#[derive(Default)]
pub struct Budget {
    /// Received, and not yet read.
    pub(super) bytes: AtomicUsize,
    /// What the windows have beyond their first size.
    pub(super) growth: AtomicUsize,
    pub(super) streams: AtomicUsize,
    /// A lane outlives its session while a stream has bytes to read.
    lanes: Mutex<Vec<Weak<Mutex<dyn Streams>>>>,
}

impl Budget {
    /// Call it for each session before it has streams, so that they can be reset.
    pub fn cover(&self, session: &Mux) {
        let mut lanes = lock(&self.lanes);
        lanes.retain(|it| it.strong_count() > 0);
        lanes.extend(session.lanes.iter().map(|it| Arc::downgrade(it) as _));
    }

    /// A flood of datagrams with forged sources must leave streams for the account's connections.
    pub fn has_room_for_flow(&self) -> bool {
        self.streams.load(Relaxed) < MAX_STREAMS - RESERVED_FOR_TCP
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.bytes.load(Relaxed) > HARD_LIMIT
    }

    /// Resets streams until the rest fit. It locks each lane, so the caller must hold none.
    pub(super) fn relieve(&self) {
        let lanes = Vec::from_iter(lock(&self.lanes).iter().filter_map(Weak::upgrade));
        while self.is_overdrawn() {
            let burdens = lanes
                .iter()
                .filter_map(|lane| Some((lock(lane).stalest()?, lane)));
            let Some(((_, id), lane)) = burdens.min_by_key(|it| it.0) else {
                return;
            };
            lock(lane).reset(id);
        }
    }
}

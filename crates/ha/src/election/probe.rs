//! Address conflict detection (RFC 5227), with timers short enough for a server's network.

use std::time::{Duration, Instant};

const PROBES: u8 = 3;
const GAP: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);

pub type Mac = [u8; 6];

#[derive(Clone, Copy, Debug, Default)]
pub struct Probe {
    /// The host that answered in the last round. It stays until a round gets no answer.
    pub rival: Option<Mac>,
    sent: u8,
    due: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Send,
    Wait,
    /// A whole round got no answer.
    Clear,
}

impl Probe {
    pub fn advance(&mut self, now: Instant) -> Step {
        if self.due.is_some_and(|due| now < due) {
            return Step::Wait;
        }
        if self.sent == PROBES {
            *self = Self::default();
            return Step::Clear;
        }
        self.sent += 1;
        self.due = Some(now + if self.sent == PROBES { 2 * GAP } else { GAP });
        Step::Send
    }

    pub fn postponed(mut self, pause: Duration) -> Self {
        self.due = self.due.map(|due| due + pause);
        self
    }

    /// Whether a round is under way.
    pub fn is_listening(&self) -> bool {
        self.sent != 0
    }

    pub fn answered(&mut self, rival: Mac, now: Instant) {
        *self = Self {
            rival: Some(rival),
            sent: 0,
            due: Some(now + RETRY),
        };
    }
}

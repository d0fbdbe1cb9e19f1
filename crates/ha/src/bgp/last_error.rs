//! Chooses which failure of a session to show.

use std::time::{Duration, Instant};

/// After it refuses a session, a router may close new connections for minutes without a word.
const CAUSE_OUTLASTS: Duration = Duration::from_secs(330);
/// A peer that has sent nonsense stays named for this long, however the next attempts go.
const REFUSAL_OUTLASTS: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The connection closed with no reason given.
    Vague,
    Specific,
    /// This node refused a message.
    Refusal,
}

#[derive(Default)]
pub struct LastError(Option<(Kind, String, Instant)>);

impl LastError {
    /// Returns whether the text is new.
    pub fn record(&mut self, kind: Kind, text: &str, now: Instant) -> bool {
        let is_better_known = self.0.as_ref().is_some_and(|&(was, _, at)| match kind {
            Kind::Vague => was != Kind::Vague && now < at + CAUSE_OUTLASTS,
            Kind::Specific => was == Kind::Refusal && now < at + REFUSAL_OUTLASTS,
            Kind::Refusal => false,
        });
        if is_better_known {
            return false;
        }
        let is_new = self.0.as_ref().is_none_or(|(_, old, _)| old != text);
        self.0 = Some((kind, text.to_owned(), now));
        is_new
    }

    /// The session is established.
    pub fn recover(&mut self, now: Instant) {
        (self.0).take_if(|(kind, _, at)| *kind != Kind::Refusal || now >= *at + REFUSAL_OUTLASTS);
    }

    pub fn text(&self) -> Option<String> {
        self.0.as_ref().map(|(_, text, _)| text.clone())
    }
}

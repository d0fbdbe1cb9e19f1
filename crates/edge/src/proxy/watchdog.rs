//! Ends an exchange that has gone silent or taken too long, or whose client an edit has shut out.

use std::task::Context;
use std::time::Duration;

use smartnat_policy::Request;
use tokio::time::Instant;

use super::client::Client;
use super::hop::{Hop, Standing};
use crate::reason::{Reason, Refusal};
use crate::shared::Shared;
use crate::wait::Timer;

/// An exchange checks for edits whenever it moves. Only one that lasts this long also asks to be
/// woken for them, which takes a lock.
const WATCH_AFTER: Duration = Duration::from_millis(500);
/// How long a response may go on once its route is gone.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);
/// How long a silent response is awaited for a client that has closed its sending side.
const HALF_CLOSED_PATIENCE: Duration = Duration::from_millis(500);

pub struct Watchdog<'a> {
    timer: &'a mut Timer,
    pub started: Instant,
    /// As of the last poll.
    pub now: Instant,
    progress: u64,
    moved_at: Instant,
    half_closed_at: Option<Instant>,
    cut_at: Option<Instant>,
    /// A WebSocket or a relayed connection, which would never end by itself.
    pub is_tunnel: bool,
    /// How long the whole exchange may take.
    pub limit: Option<Duration>,
}

impl<'a> Watchdog<'a> {
    pub fn new(timer: &'a mut Timer) -> Self {
        let now = Instant::now();
        Self {
            timer,
            started: now,
            now,
            progress: 0,
            moved_at: now,
            half_closed_at: None,
            cut_at: None,
            is_tunnel: false,
            limit: None,
        }
    }

    pub fn note_half_close(&mut self) {
        self.half_closed_at.get_or_insert_with(Instant::now);
    }

    /// Makes the next wait start from nothing.
    pub fn reset(&mut self) {
        self.progress = u64::MAX;
    }

    /// Call it before moving any bytes.
    pub fn check_access(
        &mut self,
        hops: &mut [Hop],
        shared: &Shared,
        client: &Client,
        request: Option<&Request>,
    ) -> Result<(), Refusal> {
        // A host that has no successor stays outdated, and its exchange ends at `cut_at`.
        if !hops.iter().any(Hop::is_outdated) {
            return Ok(());
        }
        let routing = shared.routing.load();
        let standings = hops
            .iter_mut()
            .map(|it| it.revalidate(&routing, client, request));
        let now = Instant::now();
        match standings.max().unwrap_or(Standing::Admitted) {
            Standing::Admitted => self.cut_at = None,
            Standing::Denied => return Err(Reason::Revoked.because("its source is now denied")),
            Standing::Orphaned if self.is_tunnel => self.cut_at = Some(now),
            Standing::Orphaned => drop(self.cut_at.get_or_insert(now + ORPHAN_GRACE)),
        }
        self.check_cut(now)
    }

    /// Call it before waiting. It fails with `reason` once `progress` has not changed for `patience`.
    pub fn wait(
        &mut self,
        cx: &mut Context,
        hops: &mut [Hop],
        progress: u64,
        (patience, reason): (Duration, Reason),
    ) -> Result<(), Refusal> {
        loop {
            self.now = Instant::now();
            if progress != self.progress {
                (self.progress, self.moved_at) = (progress, self.now);
            }
            self.check_cut(self.now)?;
            self.time_left(self.now)?;
            let silent_at = self.moved_at + patience;
            let left_at = self
                .half_closed_at
                .map(|it| it.max(self.moved_at) + HALF_CLOSED_PATIENCE);
            if left_at.is_some_and(|it| it <= self.now) {
                return Err(Reason::ClientLeft.into());
            }
            if silent_at <= self.now {
                return Err(reason.because(format!("nothing moved for {patience:?}")));
            }
            let watch_at = Some(self.started + WATCH_AFTER).filter(|it| *it > self.now);
            if watch_at.is_none() {
                let outdated = hops.iter_mut().map(|hop| hop.watch(cx)).filter(|it| *it);
                if outdated.count() > 0 && self.cut_at.is_none() {
                    cx.waker().wake_by_ref();
                }
            }
            let late_at = self.limit.map(|it| self.started + it);
            let others = [left_at, watch_at, self.cut_at, late_at]
                .into_iter()
                .flatten();
            let deadline = others.fold(silent_at, Instant::min);
            if self.timer.poll_until(cx, deadline).is_pending() {
                return Ok(());
            }
        }
    }

    /// Fails once the exchange has reached its limit.
    pub fn time_left(&self, now: Instant) -> Result<Duration, Refusal> {
        let Some(limit) = self.limit else {
            return Ok(Duration::MAX);
        };
        let left = (self.started + limit)
            .checked_duration_since(now)
            .filter(|it| !it.is_zero());
        left.ok_or_else(|| Reason::UpstreamTimeout.because(format!("it took over {limit:?}")))
    }

    fn check_cut(&self, now: Instant) -> Result<(), Refusal> {
        match self.cut_at.is_some_and(|it| it <= now) {
            true => Err(Reason::Revoked.because("its route is gone or closed")),
            false => Ok(()),
        }
    }
}

//! Decides which edge gets new connections, and loses none when that changes.
//!
//! A listener that closes resets the connections in its queue, and those whose handshake it has begun.
//! So the agent keeps each edge's listeners open beyond the edge's end, and the next edge accepts
//! from them.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus::IntGauge;
use smartnat_core::edge::EdgeState;
use smartnat_core::plan::Plan;
use smartnat_dataplane::Dataplane;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::roster::{MAX_GONE, Roster};
use crate::link::{Standing, ToEdge};

/// How long connections wait for an edge to connect. Status waits as long.
const HOLD: Duration = Duration::from_secs(5);
/// The same while one is connected, and is starting or finishing.
const LONG_HOLD: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);

struct Steering {
    roster: watch::Sender<Roster>,
    dataplane: Dataplane,
    /// The edge whose listeners are in the kernel's map. An earlier agent may have left some there.
    steered: Option<u64>,
    admitted: BTreeSet<u64>,
    failure: Option<String>,
    /// Until then, a fitter edge may still be about to connect to this new agent.
    settled: Instant,
    state: watch::Sender<Option<Arc<EdgeState>>>,
    /// When the edge that is steered to has started.
    current: watch::Sender<u64>,
}

pub async fn run(
    roster: watch::Sender<Roster>,
    dataplane: Dataplane,
    mut plans: watch::Receiver<Option<Arc<Plan>>>,
    (state, current): (watch::Sender<Option<Arc<EdgeState>>>, watch::Sender<u64>),
    connected: IntGauge,
) {
    let mut changes = roster.subscribe();
    let mut steering = Steering {
        roster,
        dataplane,
        steered: None,
        admitted: BTreeSet::new(),
        failure: None,
        settled: Instant::now() + HOLD,
        state,
        current,
    };
    let (mut is_decided, mut vacant_since) = (false, None);
    loop {
        changes.mark_unchanged();
        let is_early = Instant::now() < steering.settled;
        let is_served = steering.steer().await;
        steering.close_orphans(MAX_GONE);
        connected.set(is_served.into());
        // No edge can report before there is a plan.
        let has_plan = plans.borrow_and_update().is_some();
        let mut wake = None;
        if is_served {
            (is_decided, vacant_since) = (false, None);
        } else if !is_decided && (has_plan || steering.steered.is_some()) {
            let end = steering.end_of_hold(*vacant_since.get_or_insert_with(Instant::now));
            is_decided = end <= Instant::now();
            match is_decided {
                true => steering.give_up().await,
                false => wake = Some(end),
            }
        }
        if steering.failure.is_some() || (is_served && !changes.borrow().orphans.is_empty()) {
            wake = Some(Instant::now() + RETRY);
        }
        let settled = Some(steering.settled).filter(|_| is_early);
        let wake = wake.into_iter().chain(settled).min();
        tokio::select! {
            _ = changes.changed() => {}
            Ok(()) = plans.changed(), if !has_plan => {}
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
        }
    }
}

impl Steering {
    /// Returns whether the kernel steers to an edge that is connected.
    async fn steer(&mut self) -> bool {
        let best = (self.roster.borrow().best()).and_then(|(id, it)| Some((id, it.offer.clone()?)));
        let is_early = self.steered.is_none() && Instant::now() < self.settled;
        let best = best.filter(|(_, (standing, _))| !is_early || *standing > Standing::Partial);
        let Some((id, (standing, listeners))) = best else {
            self.failure = None;
            return false;
        };
        if self.steered != Some(id) {
            if !self.program(&listeners).await {
                return false;
            }
            self.steered = Some(id);
            info!("an edge has taken over the HTTP and TLS ports");
        }
        self.roster.send_if_modified(|roster| {
            self.admitted.retain(|it| roster.edges.contains_key(it));
            for (other, member) in &roster.edges {
                let is_fit = *other == id
                    || matches!(
                        member.offer,
                        Some((Standing::Draining | Standing::Whole, _))
                    );
                if is_fit
                    && !self.admitted.contains(other)
                    && member
                        .peer
                        .outbox
                        .try_send((ToEdge::Admitted, None))
                        .is_ok()
                {
                    self.admitted.insert(*other);
                }
            }
            let Some(member) = roster.edges.get(&id) else {
                return false;
            };
            (self.current)
                .send_if_modified(|it| std::mem::replace(it, member.started) != member.started);
            // A draining edge may be gone before it has emptied them.
            let adopt = |it: &Arc<_>| (ToEdge::Adopt, Some(Arc::clone(it)));
            if standing != Standing::Draining {
                (roster.orphans).retain(|it| member.peer.outbox.try_send(adopt(it)).is_err());
            }
            if let Some(new) = &member.state {
                self.state.send_if_modified(|old| {
                    !(old.replace(new.clone()))
                        .is_some_and(|old| Arc::ptr_eq(&old.table, &new.table) && old == *new)
                });
            }
            false
        });
        true
    }

    fn end_of_hold(&self, vacant_since: Instant) -> Instant {
        let roster = self.roster.borrow();
        let latest = vacant_since + LONG_HOLD;
        match roster.edges.is_empty() {
            true => {
                latest.min(vacant_since.max(roster.last_departure.unwrap_or(vacant_since)) + HOLD)
            }
            false => latest,
        }
    }

    /// From now on, clients are refused at once.
    async fn give_up(&mut self) {
        if self.steered.take().is_some() {
            warn!("no edge serves the HTTP and TLS ports any more; start `smartnat edge`");
            self.program(&[]).await;
        }
        self.close_orphans(0);
        self.state.send_replace(None);
    }

    /// Keeps the newest.
    fn close_orphans(&self, kept: usize) {
        let mut closed = Vec::new();
        self.roster.send_if_modified(|roster| {
            closed.extend(
                roster
                    .orphans
                    .drain(..roster.orphans.len().saturating_sub(kept)),
            );
            false
        });
    }

    /// Returns whether it has succeeded.
    async fn program(&mut self, listeners: &[OwnedFd]) -> bool {
        let program = async {
            let copies = listeners.iter().map(OwnedFd::try_clone);
            self.dataplane
                .set_edge_listeners(copies.collect::<Result<_, _>>()?)
                .await
        };
        let failure = program.await.err().map(|it| format!("{it:#}"));
        if let Some(failure) = failure.as_ref().filter(|_| failure != self.failure) {
            warn!("cannot steer connections to the edge: {failure}");
        }
        self.failure = failure;
        self.failure.is_none()
    }
}

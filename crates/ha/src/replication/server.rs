//! Sends one subscriber this node's flows: the changes as they come, and scans between them.
//!
//! A step of a scan is sent before any change that is queued meanwhile. So what a scan has read never
//! arrives after a later close or kill.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use prometheus::IntCounter;
use smartnat_common::replica::{Export, Replica};
use smartnat_dataplane::replicas::{Scan, Scope};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;

use super::shared::{BATCH, Shared, blocking, lock, now};
use super::wire::{self, Flows, Message};
use crate::channel::{Channel, Error};

const PERIODIC: Scope = Scope::CONFIRMED.with(Scope::STREAMS);
const AFTER_LOSS: Scope = PERIODIC.with(Scope::CLOSED);
const WHOLE: Scope = AFTER_LOSS.with(Scope::REPLICAS);
const UNCONFIRMED: Scope = Scope::STREAMS.with(Scope::HANDSHAKES);

/// No more changes are sent while so many messages await their acknowledgement.
const WINDOW: usize = 64;
/// A scan may have only so many of them, because changes wait behind those.
const SCAN_WINDOW: usize = 4;

struct Server<'a> {
    shared: &'a Shared,
    channel: Channel,
    sent: IntCounter,
    changes: broadcast::Receiver<Arc<[Export]>>,
    last_number: u64,
    unacknowledged: VecDeque<(u64, Awaited)>,
    running: Option<(Goal, Scan)>,
    /// What the next scan must do.
    wanted: Goal,
    /// Ended flows that are to be sent before the running scan's.
    removals: Vec<Replica>,
    last_refresh: Instant,
    flushed: watch::Sender<u64>,
}

#[derive(Clone, Copy, Default)]
struct Goal {
    scope: Scope,
    /// The flush that its end completes, or zero.
    flush: u64,
}

enum Awaited {
    Changes(Arc<[Export]>),
    Scanned { flush: u64 },
}

pub async fn run(shared: &Shared, peer: &str, channel: Channel) -> Result<Infallible, Error> {
    let (flushed, watcher) = watch::channel(0);
    let mut flushes = shared.flushes_read.subscribe();
    {
        let mut subscribers = lock(&shared.subscribers);
        subscribers.retain(|it| it.has_changed().is_ok());
        subscribers.push(watcher);
    }
    shared.until_reading().await;
    let (mut overflows, mut period) = (shared.overflows.subscribe(), shared.period.subscribe());
    let mut server = Server {
        shared,
        channel,
        sent: shared.metrics.sent.with_label_values(&[peer]),
        changes: shared.changes.subscribe(),
        last_number: 0,
        unacknowledged: VecDeque::new(),
        running: None,
        wanted: Goal::default(),
        removals: Vec::new(),
        last_refresh: Instant::now(),
        flushed,
    };
    server.want(WHOLE);
    server.channel.sender.send(&wire::hello()).await?;
    loop {
        let refresh = server.last_refresh + *period.borrow_and_update();
        let is_idle = server.running.is_none() && server.wanted.scope == Scope::NOTHING;
        let may_scan = !is_idle && server.scans_under_way() < SCAN_WINDOW;
        tokio::select! {
            biased;
            message = server.channel.receiver.receive() => server.take(&message?)?,
            // It comes first, so that a flush makes up for the records that were lost before it.
            _ = overflows.changed() => server.want(AFTER_LOSS),
            _ = flushes.changed() => {
                let flush = *flushes.borrow_and_update();
                server.flush(flush).await?;
            }
            _ = period.changed() => {}
            () = std::future::ready(()), if may_scan => {
                server.send_queued(WINDOW).await?;
                server.scan().await?;
            }
            () = tokio::time::sleep_until(refresh), if is_idle => server.want(PERIODIC),
            batch = server.changes.recv(), if server.unacknowledged.len() < WINDOW => {
                server.send_changes(batch).await?;
            }
        }
    }
}

impl Server<'_> {
    fn want(&mut self, scope: Scope) {
        self.wanted.scope = self.wanted.scope.with(scope);
    }

    fn scans_under_way(&self) -> usize {
        let all = self.unacknowledged.iter();
        (all.filter(|(_, it)| matches!(it, Awaited::Scanned { .. }))).count()
    }

    fn take(&mut self, message: &[u8]) -> Result<(), Error> {
        let now = now()?;
        match wire::decode(message, now.tick())? {
            Message::Acknowledgement(number) => {
                let oldest = self.unacknowledged.pop_front();
                match oldest.filter(|(expected, _)| *expected == number) {
                    None => return Err(Error::Damaged),
                    Some((_, Awaited::Scanned { flush: 0 })) => {}
                    Some((_, Awaited::Scanned { flush })) => drop(self.flushed.send_replace(flush)),
                    Some((_, Awaited::Changes(batch))) => {
                        let lag = self.shared.metrics.lag.local();
                        for record in batch.iter() {
                            lag.observe(now.nanos().saturating_sub(record.nanos) as f64 / 1e9);
                        }
                        lag.flush();
                    }
                }
            }
            Message::CopyRequest => self.want(WHOLE),
            Message::Hello | Message::Unknown => {}
            Message::Flows(_) => return Err(Error::Damaged),
        }
        Ok(())
    }

    async fn flush(&mut self, flush: u64) -> Result<(), Error> {
        self.send_queued(usize::MAX).await?;
        self.want(UNCONFIRMED);
        self.wanted.flush = flush;
        // A refresh of a large table would hold the flush up, and can as well start again after it.
        if let Some((_, scan)) = self.running.take_if(|(goal, _)| goal.scope == PERIODIC) {
            tokio::task::spawn_blocking(move || drop(scan));
            let period = *self.shared.period.borrow();
            self.last_refresh =
                (self.last_refresh.checked_sub(period)).unwrap_or(self.last_refresh);
        }
        Ok(())
    }

    /// Sends the changes that are queued now, until `window` messages are unacknowledged.
    async fn send_queued(&mut self, window: usize) -> Result<(), Error> {
        for _ in 0..self.changes.len() {
            if self.unacknowledged.len() >= window {
                break;
            }
            let Some(batch) = tokio::task::unconstrained(self.changes.recv()).now_or_never() else {
                break;
            };
            self.send_changes(batch).await?;
        }
        Ok(())
    }

    async fn send_changes(&mut self, batch: Result<Arc<[Export]>, RecvError>) -> Result<(), Error> {
        let Ok(batch) = batch else {
            // Skip what is left of the queue too, or a slow subscriber would stay at its end.
            self.changes = self.changes.resubscribe();
            self.shared.metrics.overflows.inc();
            self.want(AFTER_LOSS);
            return Ok(());
        };
        let replicas = batch.iter().map(|record| record.replica).collect();
        self.send(replicas, false, Awaited::Changes(batch)).await
    }

    /// Starts the next scan, or takes a step of the running one.
    async fn scan(&mut self) -> Result<(), Error> {
        if !self.removals.is_empty() {
            let rest = self.removals.len().saturating_sub(BATCH);
            let batch = self.removals.split_off(rest);
            self.removals.shrink_to_fit();
            return self.send(batch, false, Awaited::Scanned { flush: 0 }).await;
        }
        let Some((goal, mut scan)) = self.running.take() else {
            let (goal, pin_dir) = (
                std::mem::take(&mut self.wanted),
                self.shared.pin_dir.clone(),
            );
            if goal.scope.covers(PERIODIC) {
                self.last_refresh = Instant::now();
            }
            if goal.scope.covers(AFTER_LOSS) {
                self.removals = lock(&self.shared.ended).removals();
            }
            let scan = blocking(move || Scan::start(&pin_dir, goal.scope)).await?;
            self.running = Some((goal, scan));
            return Ok(());
        };
        let (batch, scan) = blocking(move || Ok((scan.step(BATCH)?, scan))).await?;
        if scan.is_done() {
            let awaited = Awaited::Scanned { flush: goal.flush };
            return self.send(batch, goal.scope.covers(WHOLE), awaited).await;
        }
        self.running = Some((goal, scan));
        if batch.is_empty() {
            return Ok(());
        }
        self.send(batch, false, Awaited::Scanned { flush: 0 }).await
    }

    async fn send(
        &mut self,
        replicas: Vec<Replica>,
        ends_copy: bool,
        awaited: Awaited,
    ) -> Result<(), Error> {
        self.last_number += 1;
        self.unacknowledged.push_back((self.last_number, awaited));
        self.sent.inc_by(replicas.len() as u64);
        let flows = Flows {
            number: self.last_number,
            ends_copy,
            replicas,
        };
        let message = wire::flows(&flows, now()?.tick());
        self.channel.sender.send(&message).await
    }
}

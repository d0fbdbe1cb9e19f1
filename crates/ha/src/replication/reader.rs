//! Takes the changes of flows from the programs' ring, and hands them to every subscriber's queue.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use smartnat_dataplane::clock::Now;
use smartnat_dataplane::replicas::Exports;

use super::shared::{BATCH, Shared, lock};

/// Records gather for so long after a read, so that a busy node sends few messages.
const PAUSE: Duration = Duration::from_millis(1);

pub async fn run(shared: &Shared) -> Result<Infallible> {
    shared.needed.notified().await;
    let mut ring = Exports::open(&shared.pin_dir)?;
    let mut flushes = shared.flushes_asked.subscribe();
    loop {
        let flush = *flushes.borrow_and_update();
        // The first round finds no subscriber. That is as well: what was written while no agent ran
        // may lack the ends of its flows.
        let is_empty = read(shared, &mut ring).await?;
        if ring.has_overflowed()? {
            shared.metrics.overflows.inc();
            shared.overflows.send_replace(());
        }
        (shared.is_reading).send_if_modified(|it| !std::mem::replace(it, true));
        (shared.flushes_read).send_if_modified(|it| std::mem::replace(it, flush) != flush);

        let next_record = async {
            tokio::time::sleep(PAUSE).await;
            if is_empty {
                ring.next_record().await?;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            outcome = next_record => outcome?,
            _ = flushes.changed() => {}
        }
    }
}

/// Reads all that was written before the call. Returns whether it has emptied the ring: if not, the
/// kernel will not announce the next record.
async fn read(shared: &Shared, ring: &mut Exports) -> Result<bool> {
    let start = Now::read()?.nanos();
    loop {
        let batch = ring.read(BATCH);
        let Some(newest) = batch.last().map(|record| record.nanos) else {
            return Ok(true);
        };
        {
            let (mut ended, now) = (lock(&shared.ended), Instant::now());
            (batch.iter()).for_each(|record| ended.observe(&record.replica, now));
        }
        let is_empty = batch.len() < BATCH;
        // It fails only without subscribers.
        drop(shared.changes.send(batch.into()));
        if is_empty || newest > start {
            return Ok(is_empty);
        }
        tokio::task::yield_now().await;
    }
}

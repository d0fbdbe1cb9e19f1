//! What the ring's reader and the connections to peers have in common.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use smartnat_common::replica::Export;
use smartnat_dataplane::clock::Now;
use smartnat_dataplane::replicas::Importer;
use tokio::sync::{Notify, broadcast, watch};

use super::ended::Ended;
use super::metrics::Metrics;
use crate::channel;

/// The most replicas that this release puts in a message. They fit one frame of the channel.
pub const BATCH: usize = 512;
pub const LONGEST_PERIOD: Duration = Duration::from_secs(60);
/// A subscriber that is so many batches behind gets a rescan instead. That is half a second or more,
/// and at most 14 MB for all subscribers together.
const BATCHES_KEPT: usize = 256;

pub struct Shared {
    pub pin_dir: PathBuf,
    pub metrics: Metrics,
    /// Tells the reader to open the ring.
    pub needed: Notify,
    pub is_reading: watch::Sender<bool>,
    pub changes: broadcast::Sender<Arc<[Export]>>,
    /// Changes when the ring has lost records.
    pub overflows: watch::Sender<()>,
    /// The number of the last flush.
    pub flushes_asked: watch::Sender<u64>,
    /// The last flush for which all earlier records are in `changes`.
    pub flushes_read: watch::Sender<u64>,
    /// For each subscriber, the last flush that it has acknowledged.
    pub subscribers: Mutex<Vec<watch::Receiver<u64>>>,
    /// The time between rescans.
    pub period: watch::Sender<Duration>,
    /// Rises when replicas that were denied might be let in.
    pub policy: watch::Sender<u64>,
    pub ended: Mutex<Ended>,
    pub importer: Mutex<Option<Importer>>,
}

impl Shared {
    pub fn new(pin_dir: &Path, metrics: Metrics) -> Self {
        Self {
            pin_dir: pin_dir.to_owned(),
            metrics,
            needed: Notify::new(),
            is_reading: watch::Sender::new(false),
            changes: broadcast::Sender::new(BATCHES_KEPT),
            overflows: watch::Sender::new(()),
            flushes_asked: watch::Sender::new(0),
            flushes_read: watch::Sender::new(0),
            subscribers: Mutex::default(),
            period: watch::Sender::new(LONGEST_PERIOD),
            policy: watch::Sender::new(0),
            ended: Mutex::default(),
            importer: Mutex::default(),
        }
    }

    /// Resolves once the reader has been through what the ring held while no agent ran.
    pub async fn until_reading(&self) {
        self.needed.notify_one();
        drop(self.is_reading.subscribe().wait_for(|&it| it).await);
    }
}

/// None of these locks guards a value that a panic could leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn now() -> Result<Now, channel::Error> {
    Now::read().map_err(local_failure)
}

/// Runs work that may take over a millisecond, away from the election's thread.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, channel::Error> {
    let outcome = tokio::task::spawn_blocking(work).await;
    (outcome.map_err(io::Error::from)?).map_err(local_failure)
}

/// It ends the connection, and the next one starts with a whole copy.
fn local_failure(error: anyhow::Error) -> channel::Error {
    io::Error::other(format!("this node cannot replicate flows: {error:#}")).into()
}

//! Dials each TCP target from the pod itself, periodically.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::supervisor::{Supervisor, TaskGuard};

const TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// `None` until the first attempt has ended.
pub type Outcome = Option<Result<(), String>>;

#[derive(Default)]
pub struct Probes(BTreeMap<SocketAddr, (watch::Receiver<Outcome>, TaskGuard)>);

impl Probes {
    pub fn set_targets(
        &mut self,
        supervisor: &Supervisor,
        wanted: BTreeSet<SocketAddr>,
        interval: Duration,
        changed: &Arc<Notify>,
    ) {
        self.0.retain(|target, _| wanted.contains(target));
        for target in wanted {
            self.0.entry(target).or_insert_with(|| {
                let (sender, outcome) = watch::channel(None);
                let probe = probe(target, interval, sender, changed.clone());
                (
                    outcome,
                    supervisor.spawn_guarded(&format!("probe {target}"), probe),
                )
            });
        }
    }

    /// A target that is not probed counts as reachable.
    pub fn outcome(&self, target: SocketAddr) -> Outcome {
        (self.0.get(&target)).map_or(Some(Ok(())), |(outcome, _)| outcome.borrow().clone())
    }
}

/// A failure is tried again sooner, since a new tunnel takes a moment to carry anything.
async fn probe(
    target: SocketAddr,
    interval: Duration,
    outcome: watch::Sender<Outcome>,
    changed: Arc<Notify>,
) {
    let mut retry = FIRST_RETRY;
    loop {
        let result = match timeout(TIMEOUT, TcpStream::connect(target)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(format!("cannot connect to {target}: {error}")),
            Err(_) => Err(format!("{target} does not answer within {TIMEOUT:?}")),
        };
        let pause = if result.is_ok() { interval } else { retry };
        retry = if result.is_ok() {
            FIRST_RETRY
        } else {
            interval.min(retry * 2)
        };
        outcome.send_replace(Some(result));
        changed.notify_one();
        sleep(pause).await;
    }
}

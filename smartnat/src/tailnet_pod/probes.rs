//! Dials each TCP target from the pod itself, periodically.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use smartnat_edge::verify_upstream;
use smartnat_tailnet::text::excerpt;
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::supervisor::{Supervisor, TaskGuard};

const TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// `None` until the first attempt has ended.
pub type Outcome = Option<Result<(), String>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub address: SocketAddr,
    /// The name that its certificate must have, and the PEM of the authorities.
    pub tls: Option<(String, Vec<u8>)>,
}

#[derive(Default)]
pub struct Probes(BTreeMap<Target, (watch::Receiver<Outcome>, TaskGuard)>);

impl Target {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    async fn dial(&self) -> io::Result<()> {
        let stream = TcpStream::connect(self.address).await?;
        match &self.tls {
            Some((name, authorities)) => verify_upstream(stream, name, authorities).await,
            None => Ok(()),
        }
    }
}

impl Probes {
    pub fn set_targets(
        &mut self,
        supervisor: &Supervisor,
        wanted: BTreeSet<Target>,
        interval: Duration,
        changed: &Arc<Notify>,
    ) {
        self.0.retain(|target, _| wanted.contains(target));
        for target in wanted {
            self.0.entry(target.clone()).or_insert_with(|| {
                let (sender, outcome) = watch::channel(None);
                let task = format!("probe {}", target.address);
                let probe = probe(target, interval, sender, changed.clone());
                (outcome, supervisor.spawn_guarded(&task, probe))
            });
        }
    }

    /// A target that is not probed counts as reachable.
    pub fn outcome(&self, target: &Target) -> Outcome {
        (self.0.get(target)).map_or(Some(Ok(())), |(outcome, _)| outcome.borrow().clone())
    }
}

/// A failure is tried again sooner, since a new tunnel takes a moment to carry anything.
async fn probe(
    target: Target,
    interval: Duration,
    outcome: watch::Sender<Outcome>,
    changed: Arc<Notify>,
) {
    let (address, mut retry) = (target.address, FIRST_RETRY);
    loop {
        let result = match timeout(TIMEOUT, target.dial()).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => Err(excerpt(&format!("cannot connect to {address}: {error}"))),
            Err(_) => Err(format!("{address} does not answer within {TIMEOUT:?}")),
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

//! Elects the one process that writes the shared part of every status.
//!
//! Every write is a compare-and-swap, and a holder lapses by the observer's own monotonic clock.
//! NAT hosts outside the cluster need not agree on the time of day.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{explain, node_lease};

const NAME: &str = "smartnat-leader";
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Election {
    pub is_leader: watch::Receiver<bool>,
    candidate: Candidate,
    task: JoinHandle<()>,
}

#[derive(Clone)]
struct Candidate {
    api: Api<Lease>,
    identity: String,
    duration: Duration,
    /// The Lease's version, and since when it has been that.
    observed: Option<(Option<String>, Instant)>,
}

impl Election {
    pub fn join(api: Api<Lease>, node_name: &str, duration: Duration) -> Self {
        // Two processes on one host must not take each other for the holder.
        let identity = format!("{node_name}_{:x}", Timestamp::now().as_nanosecond());
        let candidate = Candidate {
            api,
            identity,
            duration,
            observed: None,
        };
        let (sender, is_leader) = watch::channel(false);
        Self {
            is_leader,
            task: tokio::spawn(candidate.clone().run(sender)),
            candidate,
        }
    }

    /// Lets another process take over without waiting for the Lease to lapse.
    pub async fn resign(self) {
        self.task.abort();
        let release = async {
            // The renewal that was just cut short may still land between the read and the write.
            while matches!(
                self.candidate.release().await,
                Err(kube::Error::Api(status)) if status.code == 409
            ) {}
        };
        if *self.is_leader.borrow() && timeout(RESIGN_TIMEOUT, release).await.is_err() {
            warn!("cannot release Lease {NAME}; it will lapse");
        }
    }
}

impl Candidate {
    async fn run(mut self, is_leader: watch::Sender<bool>) {
        // One pause and one attempt take less than the duration, so a leader that fails to renew
        // has stepped down before anyone else may take over.
        let (pause, patience) = (self.duration / 5, self.duration / 3);
        let mut term = JoinSet::new();
        loop {
            let result = match timeout(patience, self.try_to_hold()).await {
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => Ok(false),
                Ok(result) => result.map_err(|error| explain(&error)),
                Err(_) => Err("the API server did not answer in time".into()),
            };
            let holds = result.unwrap_or_else(|error| {
                warn!("cannot read or write Lease {NAME}, and will retry: {error}");
                false
            });
            if holds != *is_leader.borrow() {
                is_leader.send_replace(holds);
                term.shutdown().await;
                if holds {
                    info!("became the leader");
                    term.spawn(node_lease::expire(self.api.clone(), pause));
                } else {
                    info!("is no longer the leader");
                }
            }
            sleep(pause).await;
        }
    }

    async fn try_to_hold(&mut self) -> kube::Result<bool> {
        let mut lease = self.api.get_opt(NAME).await?.unwrap_or_default();
        let version = lease.resource_version();
        let since = match &self.observed {
            Some((observed, since)) if *observed == version => *since,
            _ => self.observed.insert((version.clone(), Instant::now())).1,
        };
        let has_lapsed = since.elapsed() > duration_of(&lease);
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        match spec.holder_identity.as_deref().unwrap_or_default() {
            holder if holder == self.identity => {}
            holder if holder.is_empty() || has_lapsed => {
                spec.holder_identity = Some(self.identity.clone());
                spec.acquire_time.clone_from(&now);
                spec.lease_transitions =
                    Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
            }
            _ => return Ok(false),
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(whole_seconds(self.duration));
        lease.metadata.name = Some(NAME.into());
        let params = PostParams::default();
        match version {
            Some(_) => self.api.replace(NAME, &params, &lease).await?,
            None => self.api.create(&params, &lease).await?,
        };
        Ok(true)
    }

    async fn release(&self) -> kube::Result<()> {
        let mut lease = self.api.get(NAME).await?;
        let holder = &mut lease.spec.get_or_insert_default().holder_identity;
        if holder.take_if(|holder| *holder == self.identity).is_some() {
            let params = PostParams::default();
            self.api.replace(NAME, &params, &lease).await?;
        }
        Ok(())
    }
}

pub(super) fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|it| it.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or_default().try_into().unwrap_or_default())
}

pub(super) fn whole_seconds(duration: Duration) -> i32 {
    duration.as_secs_f64().ceil() as i32
}

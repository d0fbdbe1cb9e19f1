//! The Lease that is an agent's heartbeat, and lists its node's addresses.
//!
//! A node counts as live for as long as its Lease exists. The leader deletes those that expire.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use smartnat_core::node::Node;
use smartnat_core::service_faults::ServiceFaults;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::duration::whole_seconds;
use crate::client::{Failure, request_within};

/// The label that marks these Leases.
pub const SELECTOR: &str = "smartnat.aureacentral.com/node";
/// Holds a [`Node`] as JSON.
pub const ANNOTATION: &str = "smartnat.aureacentral.com/node";
/// Holds [`ServiceFaults`] as JSON, while there are any.
pub const FAULTS_ANNOTATION: &str = "smartnat.aureacentral.com/service-faults";
/// So that [`lease_name`] is short enough for a field manager.
pub const MAX_NODE_NAME: usize = 128 - PREFIX.len();

const PREFIX: &str = "smartnat-node-";
const RETRY: Duration = Duration::from_secs(1);
/// The bounds on the time that one request may take.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the previous agent's report stands in for one that this agent cannot make yet. The node
/// may have rebooted since, and newer Services are not programmed in any case.
const INHERITANCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Heartbeat {
    pub api: Api<Lease>,
    pub node_name: String,
    pub node: watch::Receiver<Node>,
    /// `None` until the dataplane has tried a plan.
    pub faults: watch::Receiver<Option<ServiceFaults>>,
}

/// The name of a node's Lease, and of its field manager.
pub fn lease_name(node: &str) -> String {
    format!("{PREFIX}{node}")
}

pub fn node_name(lease: &str) -> Option<&str> {
    lease.strip_prefix(PREFIX)
}

impl Heartbeat {
    /// Renews the Lease four times in `duration`, and at once when its content changes.
    pub async fn run(mut self, duration: Duration) {
        let period = duration / 4;
        let mut took = Duration::ZERO;
        // Time counts from the first answer of the API server, since nothing can be listed before.
        let mut first_renewal: Option<Instant> = None;
        loop {
            let (start, limit) = (Instant::now(), time_limit(period, took));
            let mut pause = period;
            let inherits = first_renewal.is_none_or(|it| it.elapsed() < INHERITANCE);
            if let Err(failure) = self.renew(duration, limit, inherits).await {
                let name = lease_name(&self.node_name);
                warn!("cannot renew Lease {name}, and will retry: {failure}");
                pause = pause.min(RETRY);
            } else {
                first_renewal.get_or_insert(start);
            }
            took = start.elapsed();
            tokio::select! {
                () = sleep_until(start + pause) => {}
                Ok(()) = self.node.changed() => {}
                Ok(()) = self.faults.changed() => {}
            }
        }
    }

    /// For an agent that is about to exit. The kernel goes on forwarding, so the Lease is renewed
    /// for long enough that a restart or an upgrade shows in no status.
    pub async fn extend(mut self, duration: Duration) {
        if let Err(failure) = self.renew(duration, SHORTEST_TIMEOUT, true).await {
            let name = lease_name(&self.node_name);
            warn!("cannot extend Lease {name}, so it may lapse during a restart: {failure}");
        }
    }

    /// For a process that is about to exit, and leaves nothing behind that serves.
    pub async fn remove(self) {
        let name = lease_name(&self.node_name);
        let _ = request_within(
            SHORTEST_TIMEOUT,
            self.api.delete(&name, &Default::default()),
        )
        .await;
    }

    async fn renew(
        &mut self,
        duration: Duration,
        limit: Duration,
        inherits: bool,
    ) -> Result<(), Failure> {
        let name = lease_name(&self.node_name);
        let node = json!(*self.node.borrow_and_update()).to_string();
        let faults = self.faults.borrow_and_update().clone();
        let unprogrammed = || Some(json!(ServiceFaults::nothing_programmed()).to_string());
        let faults = match faults {
            Some(faults) => (!faults.is_empty()).then(|| json!(faults).to_string()),
            None if inherits => {
                let own = ListParams::default().fields(&format!("metadata.name={name}"));
                let leases = request_within(limit, self.api.list(&own)).await?;
                match leases.items.first() {
                    Some(lease) => lease.annotations().get(FAULTS_ANNOTATION).cloned(),
                    None => unprogrammed(),
                }
            }
            None => unprogrammed(),
        };
        let faults = faults.map(|text| (FAULTS_ANNOTATION.into(), text));
        let lease = Patch::Apply(Lease {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some([(SELECTOR.into(), "true".into())].into()),
                annotations: Some(
                    faults
                        .into_iter()
                        .chain([(ANNOTATION.into(), node)])
                        .collect(),
                ),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(self.node_name.clone()),
                lease_duration_seconds: Some(whole_seconds(duration)),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            }),
        });
        let params = PatchParams::apply(&name).force();
        request_within(limit, self.api.patch(&name, &params, &lease)).await?;
        Ok(())
    }
}

/// A connection that has died silently must be given up while the Lease still holds. But a server
/// that is only slow must be waited for, so the limit follows what the last attempt `took`.
fn time_limit(period: Duration, took: Duration) -> Duration {
    (period.max(took * 2)).clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_server_gets_the_time_that_it_needs_until_it_is_quick_again() {
        let period = Duration::from_millis(2500);
        let mut took = Duration::ZERO;
        let answered = [4000, 4000, 4000, 10, 4000].map(|latency| {
            let (latency, limit) = (Duration::from_millis(latency), time_limit(period, took));
            took = latency.min(limit);
            latency <= limit
        });
        assert_eq!(answered, [false, true, true, true, false]);
    }
}

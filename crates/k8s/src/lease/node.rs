//! The Lease that is an agent's heartbeat, and lists its node's addresses.
//!
//! A node counts as live for as long as its Lease exists. The leader deletes those that expire.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use smartnat_core::node::Node;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::duration::{duration_of, whole_seconds};
use crate::client::{Failure, request};

/// The label that marks these Leases.
pub const SELECTOR: &str = "smartnat.aureacentral.com/node";
/// Holds a [`Node`] as JSON.
pub const ANNOTATION: &str = "smartnat.aureacentral.com/node";
/// So that [`lease_name`] is short enough for a field manager.
pub const MAX_NODE_NAME: usize = 128 - PREFIX.len();

const PREFIX: &str = "smartnat-node-";
const RETRY: Duration = Duration::from_secs(2);

/// The name of a node's Lease, and of its field manager.
pub fn lease_name(node: &str) -> String {
    format!("{PREFIX}{node}")
}

pub fn node_name(lease: &str) -> Option<&str> {
    lease.strip_prefix(PREFIX)
}

/// Renews the Lease periodically, and at once when the node changes. It is not deleted on exit: the
/// kernel goes on forwarding, and a restart should not show in any status.
pub async fn renew(
    api: Api<Lease>,
    node_name: String,
    duration: Duration,
    mut node: watch::Receiver<Node>,
) {
    let name = lease_name(&node_name);
    let params = PatchParams::apply(&name).force();
    loop {
        let description = json!(*node.borrow_and_update()).to_string();
        let lease = Patch::Apply(Lease {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some([(SELECTOR.into(), "true".into())].into()),
                annotations: Some([(ANNOTATION.into(), description)].into()),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(node_name.clone()),
                lease_duration_seconds: Some(whole_seconds(duration)),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            }),
        });
        let mut pause = duration / 4;
        if let Err(error) = request(api.patch(&name, &params, &lease)).await {
            warn!("cannot renew Lease {name}, and will retry: {error}");
            pause = pause.min(RETRY);
        }
        if let Ok(Err(_closed)) = timeout(pause, node.changed()).await {
            return;
        }
    }
}

/// Deletes the Leases that are not renewed in time. Runs for one term of leadership.
///
/// Time is measured here and from the start of the term, so neither a node's clock nor an outage
/// of the API server can make a live node look dead.
pub async fn expire(api: Api<Lease>, period: Duration) {
    let mut first_seen = HashMap::new();
    loop {
        if let Err(failure) = delete_expired(&api, &mut first_seen).await {
            warn!("cannot check the nodes' Leases: {failure}");
            if failure.code == 0 {
                first_seen.clear();
            }
        }
        sleep(period).await;
    }
}

/// `first_seen` is keyed by resource version, which every renewal changes.
async fn delete_expired(
    api: &Api<Lease>,
    first_seen: &mut HashMap<String, Instant>,
) -> Result<(), Failure> {
    let earlier = std::mem::take(first_seen);
    for lease in request(api.list(&ListParams::default().labels(SELECTOR))).await? {
        let version = lease.resource_version().unwrap_or_default();
        let since = earlier.get(&version).copied().unwrap_or_else(Instant::now);
        first_seen.insert(version.clone(), since);
        if since.elapsed() <= duration_of(&lease) {
            continue;
        }
        let unless_renewed = DeleteParams::default().preconditions(Preconditions {
            resource_version: Some(version),
            uid: None,
        });
        let name = lease.name_any();
        match request(api.delete(&name, &unless_renewed)).await {
            Ok(_) => info!("deleted Lease {name}, which was not renewed"),
            Err(Failure {
                code: 404 | 409, ..
            }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

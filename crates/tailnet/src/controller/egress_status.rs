//! Keeps each egress's status current between reconciliations, and replaces a pod whose tailscaled
//! cannot log in again by itself.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1;
use kube::Client;
use kube::api::{DeleteParams, Preconditions};
use kube::core::ApiResource;
use smartnat_api::tailnet::egress::Spec;
use smartnat_k8s::client::{self, request};
use tokio::time::Instant;
use tracing::warn;

use super::describe::describe;
use super::egress::Findings;
use super::pod::Pod;
use super::reason::Reason;
use super::resources::Resources;
use crate::resource::Egress;

pub struct EgressStatuses {
    client: Client,
    /// How long a pod may be off the tailnet while Headscale answers.
    login_timeout: Duration,
    /// By the egress's uid.
    entries: HashMap<String, Entry>,
}

struct Entry {
    findings: Findings,
    /// A pod's uid, and since when it has been off the tailnet.
    logged_out: Option<(String, Instant)>,
}

impl EgressStatuses {
    pub fn new(client: Client, login_timeout: Duration) -> Self {
        Self {
            client,
            login_timeout,
            entries: HashMap::new(),
        }
    }

    pub fn retain(&mut self, has_uid: impl Fn(&str) -> bool) {
        self.entries.retain(|uid, _| has_uid(uid));
    }

    pub fn set_findings(&mut self, egress: &Egress, findings: Findings) {
        let old = self.entries.remove(&egress.uid);
        let entry = Entry {
            findings,
            logged_out: old.and_then(|it| it.logged_out),
        };
        self.entries.insert(egress.uid.clone(), entry);
    }

    /// Does nothing until this generation of the egress has been reconciled.
    pub async fn update(&mut self, egresses: &Resources<Spec>, egress: &Egress, pods: &[Pod]) {
        let entry = self.entries.get_mut(&egress.uid);
        let entry = entry.filter(|it| it.findings.status.observed_generation == egress.generation);
        let Some(Entry {
            findings,
            logged_out,
        }) = entry
        else {
            return;
        };
        let is_own = |pod: &&Pod| pod.egress == *egress.key.name && findings.status.tag.is_some();
        let pods: Vec<_> = pods.iter().filter(is_own).collect();
        let (status, registered) = describe(egress, findings, &pods);
        egresses.write_status(egress, &status).await;

        let is_off = matches!(registered, Reason::NotLoggedIn | Reason::NodeRemoved);
        let could_log_in = findings.nodes.is_some() && findings.obstacle.is_none();
        let Some(pod) = pods.first().filter(|_| is_off && could_log_in) else {
            *logged_out = None;
            return;
        };
        logged_out.take_if(|(uid, _)| *uid != pod.uid);
        let (_, since) = logged_out.get_or_insert_with(|| (pod.uid.clone(), Instant::now()));
        if since.elapsed() > self.login_timeout {
            delete_pod(&self.client, egress, pod).await;
        }
    }
}

/// tailscaled reads its key only when it starts.
async fn delete_pod(client: &Client, egress: &Egress, pod: &Pod) {
    warn!(
        "TailnetEgress {}: replacing pod {}, which is off the tailnet",
        egress.key, pod.name
    );
    let pods = ApiResource::erase::<v1::Pod>(&());
    let api = client::api::<()>(client, &egress.key.namespace, &pods);
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: Some(pod.uid.clone()),
        resource_version: None,
    });
    if let Err(failure) = request(api.delete(&pod.name, &params)).await {
        warn!("cannot delete pod {}: {failure}", pod.name);
    }
}

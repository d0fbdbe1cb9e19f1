//! Writes statuses and Events, and replaces pods whose tailscaled cannot log in again by itself.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{info, warn};

use super::describe::{Pod, describe};
use super::egress::Findings;
use crate::resource::{self, Custom, Egress, Failure, Resource, Tailnet, request};
use smartnat_api::API_VERSION;
use smartnat_api::status::Condition;
use smartnat_api::tailnet::status::{EgressStatus, TailnetStatus};
use smartnat_k8s::status::write::record_event;

const MANAGER: &str = "smartnat-controller";

pub struct Publisher {
    pub client: Client,
    pub instance: String,
    /// How long a pod may be off the tailnet while Headscale answers.
    pub patience: Duration,
    /// By uid.
    pub egresses: HashMap<String, Known>,
}

pub struct Known {
    findings: Findings,
    /// The watch's copy may be older than the last write.
    conditions: Vec<Condition>,
    /// A pod's uid, and since when it has been off the tailnet.
    stuck: Option<(String, Instant)>,
}

impl Publisher {
    pub async fn tailnet(&self, tailnet: &Tailnet, status: &TailnetStatus) {
        if *status != tailnet.status {
            let (old, new) = (&tailnet.status.conditions, &status.conditions);
            self.write(tailnet, json!(status), [old, new]).await;
        }
    }

    pub fn learn(&mut self, egress: &Egress, findings: Findings) {
        let stuck = self.egresses.remove(&egress.uid).and_then(|it| it.stuck);
        let conditions = egress.status.conditions.clone();
        (self.egresses).insert(
            egress.uid.clone(),
            Known {
                findings,
                conditions,
                stuck,
            },
        );
    }

    pub async fn egress(&mut self, egress: &Egress, pods: &[Pod]) {
        let is_current = |it: &&Known| it.findings.status.observed_generation == egress.generation;
        let Some(known) = self.egresses.get(&egress.uid).filter(is_current) else {
            return;
        };
        let is_own =
            |pod: &&Pod| pod.egress == *egress.key.name && known.findings.status.tag.is_some();
        let pods: Vec<_> = pods.iter().filter(is_own).collect();
        let status = describe(egress, &known.findings, &pods, &known.conditions);
        let stored = EgressStatus {
            pod: None,
            ..egress.status.clone()
        };
        let is_stored = status == stored
            || self
                .write(
                    egress,
                    json!(status),
                    [&known.conditions, &status.conditions],
                )
                .await;

        let is_off = |it: &Condition| ["NotLoggedIn", "NodeRemoved"].contains(&&*it.reason);
        let could_log_in = known.findings.nodes.is_some() && known.findings.obstacle.is_none();
        let off = pods
            .first()
            .filter(|_| could_log_in && status.conditions.iter().any(is_off));
        let stuck = off.map(|pod| {
            let earlier = known.stuck.clone().filter(|(uid, _)| *uid == pod.uid);
            earlier.unwrap_or_else(|| (pod.uid.clone(), Instant::now()))
        });
        if let (Some(pod), Some((_, since))) = (off, &stuck)
            && since.elapsed() > self.patience
        {
            self.replace(egress, pod).await;
        }
        if let Some(known) = self.egresses.get_mut(&egress.uid) {
            known.stuck = stuck;
            if is_stored {
                known.conditions = status.conditions;
            }
        }
    }

    /// tailscaled reads its key only when it starts.
    async fn replace(&self, egress: &Egress, pod: &Pod) {
        warn!(
            "TailnetEgress {}: replacing pod {}, which is off the tailnet",
            egress.key, pod.name
        );
        let api = resource::api::<()>(&self.client, &egress.key.namespace, &resource::pods());
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(pod.uid.clone()),
            resource_version: None,
        });
        if let Err(failure) = request(api.delete(&pod.name, &params)).await {
            warn!("cannot delete pod {}: {failure}", pod.name);
        }
    }

    /// Ready is the first condition. A failure is left to the next pass.
    async fn write<Spec: Custom, Status>(
        &self,
        object: &Resource<Spec, Status>,
        status: Value,
        [old, new]: [&[Condition]; 2],
    ) -> bool {
        let (kind, key, uid) = (Spec::KIND, &object.key, Some(&*object.uid));
        match resource::write_status::<Spec>(&self.client, key, uid, MANAGER, status).await {
            Ok(()) => {}
            Err(Failure { code: 404, .. }) => return false,
            Err(failure) => {
                warn!("cannot write the status of {kind} {key}, and will retry: {failure}");
                return false;
            }
        }
        let is_news = |new: &&Condition| old.first().is_none_or(|old| old.reason != new.reason);
        let Some(ready) = new.first().filter(is_news) else {
            return true;
        };
        match &*ready.status {
            "True" => info!("{kind} {key} is ready: {}", ready.message),
            _ => warn!(
                "{kind} {key} is not ready ({}): {}",
                ready.reason, ready.message
            ),
        }
        let regarding = ObjectReference {
            api_version: Some(API_VERSION.into()),
            kind: Some(kind.into()),
            namespace: Some(key.namespace.to_string()).filter(|it| !it.is_empty()),
            name: Some(key.name.to_string()),
            uid: Some(object.uid.clone()),
            ..ObjectReference::default()
        };
        if let Err(why) =
            request(record_event(&self.client, &self.instance, regarding, ready)).await
        {
            warn!("cannot record an Event for {kind} {key}: {why}");
        }
        true
    }
}

//! Keeps the statuses of one kind current between reconciliations, and replaces a pod whose
//! tailscaled cannot log in again by itself.

use std::collections::HashMap;
use std::time::Duration;

use kube::Client;
use tokio::time::Instant;
use tracing::warn;

use super::pod::Pod;
use super::reason::Reason;
use super::resources::Resources;
use super::standing::Describe;
use crate::resource::Resource;

pub struct Statuses<F> {
    client: Client,
    /// Of the pods.
    namespace: String,
    /// How long a pod may be off the tailnet while Headscale answers.
    login_timeout: Duration,
    /// By the object's uid.
    entries: HashMap<String, Entry<F>>,
}

struct Entry<F> {
    findings: F,
    /// A pod's uid, and since when it has been off the tailnet.
    logged_out: Option<(String, Instant)>,
}

impl<F: Describe> Statuses<F> {
    pub fn new(client: &Client, namespace: &str, login_timeout: Duration) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            login_timeout,
            entries: HashMap::new(),
        }
    }

    /// `found` has every object of the kind.
    pub async fn replace(
        &mut self,
        resources: &Resources<F::Spec>,
        found: Vec<(&Resource<F::Spec>, F)>,
        pods: &[Pod],
    ) {
        let mut old = std::mem::take(&mut self.entries);
        for (object, findings) in found {
            let entry = Entry {
                findings,
                logged_out: old.remove(&object.uid).and_then(|it| it.logged_out),
            };
            self.entries.insert(object.uid.clone(), entry);
            self.update(resources, object, pods).await;
        }
    }

    pub async fn update_all(&mut self, resources: &Resources<F::Spec>, pods: &[Pod]) {
        for object in resources.cached().iter().flatten() {
            self.update(resources, object, pods).await;
        }
    }

    /// Does nothing until this generation of the object has been reconciled.
    async fn update(
        &mut self,
        resources: &Resources<F::Spec>,
        object: &Resource<F::Spec>,
        pods: &[Pod],
    ) {
        let entry = self.entries.get_mut(&object.uid);
        let entry = entry.filter(|it| it.findings.standing().generation == object.generation);
        let Some(Entry {
            findings,
            logged_out,
        }) = entry
        else {
            return;
        };
        let standing = findings.standing();
        let is_own = |pod: &&Pod| Some(&pod.deployment) == standing.deployment.as_ref();
        let pods: Vec<_> = pods.iter().filter(is_own).collect();
        (resources.write_status(object, &findings.describe(object, &pods))).await;

        let registered = standing.registration(object.report(), &pods).1.reason;
        let is_off = matches!(registered, Reason::NotLoggedIn | Reason::NodeRemoved);
        let could_log_in = standing.nodes.is_some() && standing.obstacle.is_none();
        let Some(pod) = pods.first().filter(|_| is_off && could_log_in) else {
            *logged_out = None;
            return;
        };
        logged_out.take_if(|(uid, _)| *uid != pod.uid);
        let (_, since) = logged_out.get_or_insert_with(|| (pod.uid.clone(), Instant::now()));
        // tailscaled reads its key only when it starts.
        if since.elapsed() > self.login_timeout {
            let (subject, name) = (object.subject(), &pod.name);
            warn!("{subject}: replacing pod {name}, which is off the tailnet");
            pod.delete(&self.client, &self.namespace).await;
        }
    }
}

//! The one place where a status is written and an Event is recorded.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::ApiResource;
use kube::{Api, Client};
use serde::Serialize;
use serde_json::json;
use smartnat_api::GROUP;
use smartnat_api::meta::Key;
use smartnat_api::status::Condition;
use tracing::warn;

use super::transition;
use crate::client::{self, Failure, request};
use crate::trimmed::{Trim, Trimmed};

/// The field manager of whichever process is the leader.
pub const LEADER_MANAGER: &str = "smartnat-controller";
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Writer {
    pub client: Client,
    /// This process's name in Events.
    pub instance: String,
}

/// The object that a status or an Event is about. Displays as `Kind namespace/name`.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub resource: &'static ApiResource,
    pub key: Key,
    pub uid: String,
}

/// What must hold for the server to accept a write.
#[derive(Clone, Copy)]
pub enum Precondition<'a> {
    /// The object has not changed at all.
    ResourceVersion(&'a str),
    /// The object has not been replaced by another of its name.
    Uid,
}

impl Writer {
    /// Applies the leader's fields of a status unless they are as stored, and reports a new reason
    /// of Ready. Returns the object if it was written.
    pub async fn update<S: PartialEq + Serialize, T: Trim>(
        &self,
        subject: &Subject,
        [stored, desired]: [&S; 2],
        ready: impl Fn(&S) -> Option<&Condition>,
    ) -> Result<Option<T>, Failure> {
        if stored == desired {
            return Ok(None);
        }
        let written = self.apply(subject, LEADER_MANAGER, Precondition::Uid, desired);
        let written = written.await?;
        if let Some(ready) = transition::with_new_reason(ready(stored), ready(desired)) {
            self.report(subject, ready).await;
        }
        Ok(Some(written.object))
    }

    /// Replaces the status fields that `manager` owns, by server-side apply. The caller compares
    /// first, since an apply that changes nothing may still be stored.
    pub async fn apply<T: Trim>(
        &self,
        subject: &Subject,
        manager: &str,
        precondition: Precondition<'_>,
        status: &impl Serialize,
    ) -> Result<Trimmed<T>, Failure> {
        let name = &*subject.key.name;
        let metadata = match precondition {
            Precondition::ResourceVersion(it) => json!({"name": name, "resourceVersion": it}),
            Precondition::Uid => json!({"name": name, "uid": subject.uid}),
        };
        let patch = Patch::Apply(json!({
            "apiVersion": subject.resource.api_version,
            "kind": subject.resource.kind,
            "metadata": metadata,
            "status": status,
        }));
        let params = PatchParams::apply(manager).force();
        request(
            subject
                .api(&self.client)
                .patch_status(name, &params, &patch),
        )
        .await
    }

    /// Logs a new condition, and records it as an Event.
    pub async fn report(&self, subject: &Subject, condition: &Condition) {
        transition::log(subject, condition);
        let is_normal = condition.status == "True";
        self.record(subject, is_normal, &condition.reason, &condition.message)
            .await;
    }

    /// The nodes that took the addresses have logged it.
    pub(super) async fn report_move(&self, subject: &Subject, note: &str) {
        self.record(subject, true, "AddressMoved", note).await;
    }

    /// kube's recorder is not used, since it keeps every recent Event and scans them all for each new
    /// one.
    async fn record(&self, subject: &Subject, is_normal: bool, reason: &str, note: &str) {
        let name = &*subject.key.name;
        let prefix = name[..name.floor_char_boundary(48)].trim_end_matches('.');
        let note = &note[..note.floor_char_boundary(MAX_NOTE_BYTES)];
        let regarding = subject.reference();
        // Kubernetes keeps the Events of cluster-scoped objects in `default`.
        let namespace = regarding.namespace.as_deref().unwrap_or("default");
        let api = Api::namespaced(self.client.clone(), namespace);
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{prefix}-")),
                ..ObjectMeta::default()
            },
            regarding: Some(regarding),
            type_: Some(if is_normal { "Normal" } else { "Warning" }.into()),
            action: Some("Program".into()),
            reason: Some(reason.into()),
            note: Some(note.into()),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(format!("{GROUP}/controller")),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        };
        if let Err(failure) = request(api.create(&PostParams::default(), &event)).await {
            warn!("cannot record an Event for {subject}: {failure}");
        }
    }
}

impl Subject {
    pub fn api<T>(&self, client: &Client) -> Api<Trimmed<T>> {
        client::api(client, &self.key.namespace, self.resource)
    }

    fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.resource.api_version.clone()),
            kind: Some(self.resource.kind.clone()),
            namespace: Some(self.key.namespace.to_string()).filter(|it| !it.is_empty()),
            name: Some(self.key.name.to_string()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.key)
    }
}

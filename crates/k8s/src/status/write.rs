//! Sends one object's update to the API server.
//!
//! Every write names the version that it was decided on, so none can undo a newer one or land on
//! a new object of the same name.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;

use super::update::{Update, Write};
use super::{explain, log_transition, node_lease};
use crate::source::trimmed::Trimmed;
use crate::source::watch::api_of;
use smartnat_api::GROUP;
use smartnat_api::kind::Id;
use smartnat_api::meta::Key;
use smartnat_api::status::Condition;

const LEADER_MANAGER: &str = "smartnat-controller";
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Writer {
    pub client: Client,
    pub node_name: String,
    pub id: Id,
    pub uid: String,
}

impl Writer {
    /// Returns the object's version after the last write.
    pub async fn send(&self, mut version: String, update: Update) -> kube::Result<String> {
        for write in &update.writes {
            let written = self.write(&version, write).await?;
            version = written.resource_version().unwrap_or_default();
        }
        if let Some(ready) = &update.event {
            log_transition(&self.id, ready);
            let event = record_event(&self.client, &self.node_name, self.reference(), ready);
            if let Err(error) = event.await {
                warn!(
                    "cannot record an Event for {}: {}",
                    self.id,
                    explain(&error)
                );
            }
        }
        Ok(version)
    }

    async fn write(&self, version: &str, write: &Write) -> kube::Result<Trimmed<()>> {
        let (kind, name) = (self.id.kind, &self.id.key.name);
        let api = api_of(&self.client, &self.id);
        let apply = |manager: &str, status: Value| {
            let object = json!({
                "apiVersion": kind.api_version(),
                "kind": kind,
                "metadata": {"name": **name, "resourceVersion": version},
                "status": status,
            });
            (PatchParams::apply(manager).force(), Patch::Apply(object))
        };
        let (params, patch) = match write {
            Write::RemoveFinalizer(position) => {
                let patch = removal(version, "/metadata/finalizers", &[*position])?;
                return api.patch(name, &PatchParams::default(), &patch).await;
            }
            Write::RemoveEntries(positions) => {
                let patch = removal(version, "/status/nodes", positions)?;
                (PatchParams::default(), patch)
            }
            Write::OwnEntry(entry) => {
                let manager = node_lease::name(&self.node_name);
                apply(&manager, json!({"nodes": [entry]}))
            }
            Write::Shared(status) => apply(LEADER_MANAGER, json!(status)),
        };
        api.patch_status(name, &params, &patch).await
    }

    fn reference(&self) -> ObjectReference {
        let (kind, Key { namespace, name }) = (self.id.kind, &self.id.key);
        ObjectReference {
            api_version: Some(kind.api_version().into()),
            kind: Some(kind.name().into()),
            namespace: kind.is_namespaced().then(|| namespace.to_string()),
            name: Some(name.to_string()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

/// Not through kube's recorder, which keeps every recent Event and scans them all for each.
pub async fn record_event(
    client: &Client,
    instance: &str,
    regarding: ObjectReference,
    ready: &Condition,
) -> kube::Result<Event> {
    let name = regarding.name.as_deref().unwrap_or_default();
    let prefix = name[..name.floor_char_boundary(48)].trim_end_matches('.');
    let note = &ready.message[..ready.message.floor_char_boundary(MAX_NOTE_BYTES)];
    let is_ready = ready.status == "True";
    // Where Kubernetes keeps the Events of cluster-scoped objects.
    let namespace = regarding.namespace.as_deref().unwrap_or("default");
    let api = Api::namespaced(client.clone(), namespace);
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{prefix}-")),
            ..ObjectMeta::default()
        },
        regarding: Some(regarding),
        type_: Some(if is_ready { "Normal" } else { "Warning" }.into()),
        action: Some("Program".into()),
        reason: Some(ready.reason.clone()),
        note: Some(note.into()),
        event_time: Some(MicroTime(Timestamp::now())),
        reporting_controller: Some(format!("{GROUP}/controller")),
        reporting_instance: Some(instance.into()),
        ..Event::default()
    };
    api.create(&PostParams::default(), &event).await
}

/// A JSON patch, since an apply can remove only what no other manager has touched.
fn removal(version: &str, list: &str, positions: &[usize]) -> kube::Result<Patch<Value>> {
    let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
    let remove = |position| json!({"op": "remove", "path": format!("{list}/{position}")});
    let operations = std::iter::once(guard).chain(positions.iter().map(remove));
    let patch = serde_json::from_value(operations.collect());
    patch.map(Patch::Json).map_err(kube::Error::SerdeError)
}

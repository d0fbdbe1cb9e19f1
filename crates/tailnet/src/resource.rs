//! Tailnets and egresses as the API server has them.

use std::fmt::Debug;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smartnat_api::field;
use smartnat_api::meta::{self, Key};
use smartnat_api::registry::{KindSpec, Registered};
use smartnat_api::status::Condition;
use smartnat_api::tailnet::status::{EgressStatus, TailnetStatus};
use smartnat_api::tailnet::{self, egress};
use smartnat_k8s::status::writer::Subject;
use smartnat_k8s::trimmed::Trim;

pub type Tailnet = Resource<tailnet::Spec>;
pub type Egress = Resource<egress::Spec>;

#[derive(Clone, Debug, PartialEq)]
pub struct Resource<S: Spec> {
    pub key: Key,
    pub uid: String,
    pub generation: i64,
    pub is_deleted: bool,
    /// The Tailnet that an egress names. It is read even if the rest of the spec is invalid.
    pub tailnet: String,
    /// A Tailnet's server. It is read even if the rest of the spec is invalid.
    pub server: String,
    /// The error says what is wrong with it.
    pub spec: Result<S, String>,
    pub status: S::Status,
    pub(crate) resource_version: String,
    pub(crate) created: Option<Timestamp>,
    pub(crate) finalizers: Vec<String>,
}

/// The spec of one of the tailnet's kinds.
pub trait Spec: KindSpec + Registered + Clone + Debug + PartialEq + Send + Sync + 'static {
    type Status: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync;

    fn conditions(status: &Self::Status) -> &[Condition];

    /// The fields of a status that the controller owns.
    fn owned_by_controller(status: &Self::Status) -> Self::Status {
        status.clone()
    }
}

impl Spec for tailnet::Spec {
    type Status = TailnetStatus;

    fn conditions(status: &TailnetStatus) -> &[Condition] {
        &status.conditions
    }
}

impl Spec for egress::Spec {
    type Status = EgressStatus;

    fn conditions(status: &EgressStatus) -> &[Condition] {
        &status.conditions
    }

    fn owned_by_controller(status: &EgressStatus) -> EgressStatus {
        EgressStatus {
            pod: None,
            ..status.clone()
        }
    }
}

impl<S: Spec> Resource<S> {
    pub fn api_resource() -> &'static ApiResource {
        &S::info().resource
    }

    pub fn subject(&self) -> Subject {
        Subject {
            resource: Self::api_resource(),
            key: self.key.clone(),
            uid: self.uid.clone(),
        }
    }

    pub(crate) fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::api_resource().api_version.clone(),
            kind: Self::api_resource().kind.clone(),
            name: self.key.name.to_string(),
            uid: self.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }
}

impl<S: Spec> Trim for Resource<S> {
    /// `kubeSpec` holds parts of a pod.
    const DEPTH: usize = 32;

    fn trim(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let text = |value: &Value| value.as_str().unwrap_or_default().trim().to_owned();
        let (spec, errors) = field::read(object, S::read);
        let errors: Vec<_> = errors.iter().map(ToString::to_string).collect();
        Self {
            key: Key::new(&text(&metadata["namespace"]), &text(&metadata["name"])),
            uid: text(&metadata["uid"]),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            is_deleted: !metadata["deletionTimestamp"].is_null(),
            tailnet: text(&object["spec"]["tailnetRef"]["name"]),
            server: text(&object["spec"]["server"]).trim_end_matches('/').into(),
            spec: (spec.filter(|_| errors.is_empty())).ok_or_else(|| errors.join("; ")),
            status: S::Status::deserialize(&object["status"]).unwrap_or_default(),
            resource_version: text(&metadata["resourceVersion"]),
            created: field::read(object, meta::created).0,
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
        }
    }
}

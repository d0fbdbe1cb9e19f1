//! The tailnet kinds as the API server has them.

use std::collections::BTreeSet;
use std::fmt::Debug;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smartnat_api::meta::{self, Key};
use smartnat_api::registry::{KindSpec, Registered};
use smartnat_api::status::{Condition, READY};
use smartnat_api::tailnet::status::{
    EgressStatus, GatewayStatus, IngressStatus, NodeReport, SiteStatus, TailnetStatus,
};
use smartnat_api::tailnet::{self, egress, gateway, ingress, site};
use smartnat_api::{field, values};
use smartnat_k8s::status::writer::Subject;
use smartnat_k8s::trimmed::Trim;

pub type Tailnet = Resource<tailnet::Spec>;
pub type Egress = Resource<egress::Spec>;
pub type Ingress = Resource<ingress::Spec>;
pub type Site = Resource<site::Spec>;
pub type Gateway = Resource<gateway::Spec>;

#[derive(Clone, Debug, PartialEq)]
pub struct Resource<S: Spec> {
    pub key: Key,
    pub uid: String,
    pub generation: i64,
    pub is_deleted: bool,
    /// The Tailnet that it names. It is read even if the rest of the spec is invalid.
    pub tailnet: String,
    /// A Tailnet's server. It is read even if the rest of the spec is invalid.
    pub server: String,
    /// A site's prefixes. They are read even if the rest of the spec is invalid.
    pub prefixes: BTreeSet<IpNet>,
    /// The error says what is wrong with it.
    pub spec: Result<S, String>,
    pub status: S::Status,
    pub(crate) resource_version: String,
    pub(crate) created: Option<Timestamp>,
    pub(crate) finalizers: Vec<String>,
}

/// Whom an object in the controller's namespace belongs to.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub kind: &'static str,
    pub uid: String,
    /// `None` where Kubernetes must not delete the object with its owner.
    pub reference: Option<OwnerReference>,
}

/// The spec of one of the tailnet's kinds.
pub trait Spec: KindSpec + Registered + Clone + Debug + PartialEq + Send + Sync + 'static {
    type Status: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync;

    /// An ingress is in another namespace than its objects, and a gateway's may outlive it.
    const HAS_DEPENDENTS: bool = true;

    fn conditions(status: &Self::Status) -> &[Condition];

    fn report(_status: &Self::Status) -> Option<&NodeReport> {
        None
    }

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

impl Spec for site::Spec {
    type Status = SiteStatus;

    fn conditions(status: &SiteStatus) -> &[Condition] {
        &status.conditions
    }
}

/// For a kind that has a pod.
macro_rules! spec_with_pod {
    ($spec:ty, $status:ident, has_dependents = $has_dependents:literal) => {
        impl Spec for $spec {
            type Status = $status;

            const HAS_DEPENDENTS: bool = $has_dependents;

            fn conditions(status: &$status) -> &[Condition] {
                &status.conditions
            }

            fn report(status: &$status) -> Option<&NodeReport> {
                status.pod.as_ref().map(|it| &it.node)
            }

            fn owned_by_controller(status: &$status) -> $status {
                $status {
                    pod: None,
                    ..status.clone()
                }
            }
        }
    };
}

spec_with_pod!(egress::Spec, EgressStatus, has_dependents = true);
spec_with_pod!(ingress::Spec, IngressStatus, has_dependents = false);
spec_with_pod!(gateway::Spec, GatewayStatus, has_dependents = false);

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

    /// What its pod has last reported.
    pub fn report(&self) -> Option<&NodeReport> {
        S::report(&self.status)
    }

    pub(crate) fn ready(&self) -> Option<&Condition> {
        (S::conditions(&self.status).iter()).find(|it| it.r#type == READY)
    }

    pub(crate) fn as_owner(&self) -> Owner {
        Owner {
            kind: &Self::api_resource().kind,
            uid: self.uid.clone(),
            reference: S::HAS_DEPENDENTS.then(|| self.reference()),
        }
    }

    pub(crate) fn reference(&self) -> OwnerReference {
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
            prefixes: (object["spec"]["prefixes"].as_array().into_iter().flatten())
                .filter_map(|it| values::prefix(&text(it)).ok())
                .filter(|it| it.prefix_len() > 0)
                .collect(),
            spec: (spec.filter(|_| errors.is_empty())).ok_or_else(|| errors.join("; ")),
            status: S::Status::deserialize(&object["status"]).unwrap_or_default(),
            resource_version: text(&metadata["resourceVersion"]),
            created: field::read(object, meta::created).0,
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
        }
    }
}

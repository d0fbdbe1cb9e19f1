//! Tailnets and egresses as the API server has them.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::{ApiResource, GroupVersionKind};
use kube::{Api, Client};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use smartnat_api::field::{self, Field};
use smartnat_api::meta::{self, Key};
use smartnat_api::tailnet::status::{EgressStatus, TailnetStatus};
use smartnat_api::tailnet::{self, egress};
use smartnat_api::{API_VERSION, GROUP, VERSION};
use smartnat_k8s::source::trimmed::{Trim, Trimmed};

pub const FINALIZER: &str = "smartnat.aureacentral.com/tailnet";
const TIMEOUT: Duration = Duration::from_secs(10);

pub type Tailnet = Resource<tailnet::Spec, TailnetStatus>;
pub type Egress = Resource<egress::Spec, EgressStatus>;

#[derive(Clone, Debug, PartialEq)]
pub struct Resource<Spec, Status> {
    pub key: Key,
    pub uid: String,
    pub generation: i64,
    pub is_deleted: bool,
    /// The Tailnet that an egress names, also when the rest of its spec is wrong.
    pub tailnet: String,
    /// The same for a Tailnet's server.
    pub server: String,
    /// The error says what is wrong with it.
    pub spec: Result<Spec, String>,
    pub status: Status,
    version: String,
    created: Option<Timestamp>,
    finalizers: Vec<String>,
}

/// Of a request to the API server. The code is zero if it did not answer.
#[derive(Debug)]
pub struct Failure {
    pub code: u16,
    pub message: String,
}

pub trait Custom: Sized {
    const KIND: &str;
    const PLURAL: &str;

    fn read(root: &Field) -> Option<Self>;

    fn resource() -> ApiResource {
        let kind = GroupVersionKind::gvk(GROUP, VERSION, Self::KIND);
        ApiResource::from_gvk_with_plural(&kind, Self::PLURAL)
    }
}

impl Custom for tailnet::Spec {
    const KIND: &str = tailnet::KIND;
    const PLURAL: &str = tailnet::PLURAL;

    fn read(root: &Field) -> Option<Self> {
        Self::read(root)
    }
}

impl Custom for egress::Spec {
    const KIND: &str = egress::KIND;
    const PLURAL: &str = egress::PLURAL;

    fn read(root: &Field) -> Option<Self> {
        Self::read(root)
    }
}

pub fn pods() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"))
}

/// `namespace` is empty for all of them, or for a kind that has none.
pub fn api<T>(client: &Client, namespace: &str, resource: &ApiResource) -> Api<Trimmed<T>> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        _ => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

pub async fn request<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let (code, message) = match timeout(TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => (status.code, status.message.trim().to_owned()),
        // The decoder's message could quote a Secret.
        Ok(Err(kube::Error::SerdeError(_))) => (0, "the API server's answer is garbled".into()),
        Ok(Err(other)) => (0, other.to_string()),
        Err(_) => (0, "the API server did not answer in time".into()),
    };
    Err(Failure { code, message })
}

/// Replaces the fields of the status that `manager` owns.
pub async fn write_status<Spec: Custom>(
    client: &Client,
    key: &Key,
    uid: Option<&str>,
    manager: &str,
    status: Value,
) -> Result<(), Failure> {
    let mut object = json!({
        "apiVersion": API_VERSION,
        "kind": Spec::KIND,
        "metadata": {"name": *key.name},
        "status": status,
    });
    if let Some(uid) = uid {
        object["metadata"]["uid"] = uid.into();
    }
    let (params, patch) = (PatchParams::apply(manager).force(), Patch::Apply(object));
    let api = api::<()>(client, &key.namespace, &Spec::resource());
    request(api.patch_status(&key.name, &params, &patch))
        .await
        .map(drop)
}

impl<Spec, Status> Resource<Spec, Status>
where
    Spec: Custom + Clone + fmt::Debug,
    Status: Default + DeserializeOwned + Clone + fmt::Debug,
{
    /// All of them, oldest first, as they are in storage and not in any cache.
    pub async fn list(client: &Client) -> Result<Vec<Self>, Failure> {
        let api = api::<Self>(client, "", &Spec::resource());
        let listed = request(api.list(&ListParams::default())).await?;
        let mut objects: Vec<_> = listed.into_iter().map(|it| it.object).collect();
        objects.sort_by_key(|it| (it.created, it.key.clone()));
        Ok(objects)
    }
}

impl<Spec: Custom, Status> Resource<Spec, Status> {
    pub fn is_held(&self) -> bool {
        self.finalizers.iter().any(|it| it == FINALIZER)
    }

    /// Sets or removes the finalizer.
    pub async fn hold(&self, client: &Client, holds: bool) -> Result<(), Failure> {
        if self.is_held() == holds {
            return Ok(());
        }
        let others = self.finalizers.iter().map(String::as_str);
        let others = others.filter(|it| *it != FINALIZER);
        let finalizers: Vec<_> = others.chain(holds.then_some(FINALIZER)).collect();
        let metadata = json!({"finalizers": finalizers, "resourceVersion": self.version});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let api = api::<()>(client, &self.key.namespace, &Spec::resource());
        (request(api.patch(&self.key.name, &PatchParams::default(), &patch)).await).map(drop)
    }

    pub fn as_owner(&self) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": Spec::KIND,
            "name": *self.key.name,
            "uid": self.uid,
            "controller": true,
        })
    }
}

impl<Spec: Custom, Status: Default + DeserializeOwned> Trim for Resource<Spec, Status> {
    /// `kubeSpec` holds parts of a pod.
    const DEPTH: usize = 32;

    fn trim(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let text = |value: &Value| value.as_str().unwrap_or_default().trim().to_owned();
        let (spec, mistakes) = field::read(object, Spec::read);
        let mistakes: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
        Self {
            key: Key::new(&text(&metadata["namespace"]), &text(&metadata["name"])),
            uid: text(&metadata["uid"]),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            is_deleted: !metadata["deletionTimestamp"].is_null(),
            tailnet: text(&object["spec"]["tailnetRef"]["name"]),
            server: text(&object["spec"]["server"]).trim_end_matches('/').into(),
            spec: (spec.filter(|_| mistakes.is_empty())).ok_or_else(|| mistakes.join("; ")),
            status: Status::deserialize(&object["status"]).unwrap_or_default(),
            version: text(&metadata["resourceVersion"]),
            created: field::read(object, meta::created).0,
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

//! The objects that the controller owns in its namespace. It never changes another owner's.
//!
//! The controller's role cannot watch these kinds. So they are listed for each
//! reconciliation, and written with create and update rather than server-side apply.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::{ByteString, NamespaceResourceScope};
use kube::api::{DeleteParams, DynamicObject, ListParams, ObjectMeta, PostParams, Preconditions};
use kube::core::ApiResource;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use smartnat_api::API_VERSION;
use smartnat_k8s::client::{Failure, request};

use super::reason::Reason;
use super::verdict::Verdict;
use crate::resource::Owner;
use crate::text::sha256;

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "smartnat-tailnet");
/// These two stand in for an owner reference where Kubernetes must not collect the object. That
/// holds for every Secret, whose key must be revoked first, also under `--cascade=foreground`.
const OWNER_KIND: &str = "smartnat.aureacentral.com/owner-kind";
const OWNER_UID: &str = "smartnat.aureacentral.com/owner-uid";
/// The hash of an object as it was rendered. It reveals changes that [`contains`] cannot see, such
/// as a removed field.
const HASH: &str = "smartnat.aureacentral.com/hash";

/// A built-in, namespaced kind.
pub trait Kind:
    k8s_openapi::Metadata<Ty = ObjectMeta, Scope = NamespaceResourceScope> + DeserializeOwned
{
}

impl<K> Kind for K where
    K: k8s_openapi::Metadata<Ty = ObjectMeta, Scope = NamespaceResourceScope> + DeserializeOwned
{
}

/// By kind and name. They are untyped, since a kubeSpec may set fields that are newer than
/// k8s-openapi's types.
type Objects = BTreeMap<(&'static str, String), DynamicObject>;

pub struct Store {
    pub client: Client,
    pub namespace: String,
    /// As listed, with the writes since.
    objects: Mutex<Objects>,
}

impl Store {
    pub async fn load(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let store = Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            objects: Mutex::default(),
        };
        store.list::<Secret>().await?;
        store.list::<ConfigMap>().await?;
        store.list::<Service>().await?;
        store.list::<Deployment>().await?;
        store.list::<NetworkPolicy>().await?;
        Ok(store)
    }

    /// One of the owner's objects.
    pub fn find<K: Kind>(&self, owner: &Owner, name: &str) -> Option<K> {
        typed(self.owned::<K>(owner, name)?)
    }

    /// Reads any object of the namespace from the API server.
    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<K>, Failure> {
        Ok(request(self.api::<K>().get_opt(name))
            .await?
            .and_then(typed))
    }

    /// Creates the object, or updates it if it is the owner's and differs.
    pub async fn ensure<K: Kind + Serialize>(
        &self,
        owner: &Owner,
        desired: &K,
    ) -> Result<(), Verdict> {
        self.ensure_json::<K>(owner, json!(desired)).await
    }

    /// [`Self::ensure`] for an object that a kubeSpec has changed.
    pub async fn ensure_json<K: Kind>(&self, owner: &Owner, desired: Value) -> Result<(), Verdict> {
        let (kind, name) = (K::KIND, desired["metadata"]["name"].as_str());
        let name = name.unwrap_or_default().to_owned();
        let refused = |why: String| {
            Verdict::no(
                Reason::NotWritten,
                format!("cannot write {kind} {name}: {why}"),
            )
        };
        // A Secret's data is compared directly.
        let hash = (kind != "Secret").then(|| sha256(&desired.to_string()));
        let mut object: DynamicObject =
            serde_json::from_value(desired).map_err(|it| refused(it.to_string()))?;
        (object.labels_mut()).insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
        if let Some(hash) = hash {
            object.annotations_mut().insert(HASH.into(), hash);
        }
        match owner.reference.as_ref().filter(|_| kind != "Secret") {
            Some(reference) => object.metadata.owner_references = Some(vec![reference.clone()]),
            None => object.labels_mut().extend([
                (OWNER_KIND.into(), owner.kind.into()),
                (OWNER_UID.into(), owner.uid.clone()),
            ]),
        }
        let (api, params) = (self.api::<K>(), PostParams::default());
        let stored = self.owned::<K>(owner, &name);
        let written = match &stored {
            Some(stored) if contains(&json!(stored), &json!(object)) => return Ok(()),
            Some(stored) => {
                object.metadata.resource_version = stored.resource_version();
                (object.metadata.finalizers).clone_from(&stored.metadata.finalizers);
                request(api.replace(&name, &params, &object)).await
            }
            None => request(api.create(&params, &object)).await,
        };
        let written = written.map_err(|failure| match failure.code {
            409 if stored.is_none() => Verdict::no(
                Reason::NameConflict,
                format!(
                    "{kind} {}/{name} exists and is not this object's; remove it or choose \
                     another name",
                    self.namespace
                ),
            ),
            _ => refused(failure.message),
        })?;
        self.objects().insert((kind, name), written);
        Ok(())
    }

    /// The owner's Secret, which is created empty if it is missing.
    pub async fn secret(&self, owner: &Owner, name: &str) -> Result<Secret, Verdict> {
        if self.owned::<Secret>(owner, name).is_none() {
            self.ensure(owner, &secret(name, &[])).await?;
        }
        Ok(self.find(owner, name).unwrap_or_default())
    }

    /// Deletes the object if it is the owner's.
    pub async fn delete<K: Kind>(&self, owner: &Owner, name: &str) -> Result<(), Verdict> {
        let Some(object) = self.owned::<K>(owner, name) else {
            return Ok(());
        };
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: object.uid(),
            resource_version: None,
        });
        match request(self.api::<K>().delete(name, &params)).await {
            Err(failure) if !matches!(failure.code, 404 | 409) => {
                let message = format!("cannot delete {} {name}: {failure}", K::KIND);
                Err(Verdict::no(Reason::NotWritten, message))
            }
            _ => {
                self.objects().remove(&(K::KIND, name.to_owned()));
                Ok(())
            }
        }
    }

    /// Has Kubernetes delete the object of an owner that is gone, by referring to that.
    pub async fn leave_to_collector<K: Kind>(
        &self,
        owner: &Owner,
        name: &str,
    ) -> Result<(), Failure> {
        let object = self.owned::<K>(owner, name);
        let Some(mut object) = object.filter(|it| it.owner_references().is_empty()) else {
            return Ok(());
        };
        object.metadata.owner_references = Some(vec![OwnerReference {
            api_version: API_VERSION.into(),
            kind: owner.kind.into(),
            name: name.into(),
            uid: owner.uid.clone(),
            ..OwnerReference::default()
        }]);
        let (api, params) = (self.api::<K>(), PostParams::default());
        request(api.replace(name, &params, &object)).await.map(drop)
    }

    /// Deletes the owner's objects of a kind, except those named in `kept`.
    pub async fn prune<K: Kind>(&self, owner: &Owner, kept: &[&str]) -> Result<(), Verdict> {
        let names: Vec<_> = (self.objects().keys())
            .filter(|(kind, name)| *kind == K::KIND && !kept.contains(&name.as_str()))
            .map(|(_, name)| name.clone())
            .collect();
        for name in names {
            self.delete::<K>(owner, &name).await?;
        }
        Ok(())
    }

    /// The objects of this kind whose labels name an owner of that kind, each with the owner.
    pub fn labelled<K: Kind>(&self, kind: &'static str) -> Vec<(Owner, K)> {
        let objects = self.objects();
        let of_kind = objects.iter().filter(|((own, _), it)| {
            *own == K::KIND && it.labels().get(OWNER_KIND).is_some_and(|it| it == kind)
        });
        let owned = of_kind.filter_map(|(_, it)| {
            let owner = Owner {
                kind,
                uid: it.labels().get(OWNER_UID)?.clone(),
                reference: None,
            };
            Some((owner, typed(it.clone())?))
        });
        owned.collect()
    }

    /// For a kind that [`Self::load`] leaves out.
    pub async fn list<K: Kind>(&self) -> Result<(), Failure> {
        let ours = ListParams::default().labels(&format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
        let listed = request(self.api::<K>().list(&ours)).await?;
        (self.objects()).extend(listed.into_iter().map(|it| ((K::KIND, it.name_any()), it)));
        Ok(())
    }

    fn owned<K: Kind>(&self, owner: &Owner, name: &str) -> Option<DynamicObject> {
        let objects = self.objects();
        let object = objects.get(&(K::KIND, name.to_owned()))?;
        let reference = object.owner_references().first().map(|it| &it.uid);
        (*object.labels().get(OWNER_UID).or(reference)? == owner.uid).then(|| object.clone())
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn api<K: Kind>(&self) -> Api<DynamicObject> {
        let resource = ApiResource::erase::<K>(&());
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }
}

/// Whether the controller keeps the object for an owner of another kind.
pub fn is_managed_for_another_kind(object: &ObjectMeta, owner: &Owner) -> bool {
    let label = |name| object.labels.as_ref()?.get(name).map(String::as_str);
    label(MANAGED_BY.0) == Some(MANAGED_BY.1) && label(OWNER_KIND) != Some(owner.kind)
}

/// Whether `desired` is what was last written to the stored object.
pub fn is_as_written(stored: &ObjectMeta, desired: &impl Serialize) -> bool {
    let hash = stored.annotations.as_ref().and_then(|it| it.get(HASH));
    hash == Some(&sha256(&json!(desired).to_string()))
}

pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        ..ObjectMeta::default()
    }
}

pub fn secret(name: &str, entries: &[(&str, String)]) -> Secret {
    let entry = |(key, text): &(&str, String)| ((*key).into(), ByteString(text.clone().into()));
    Secret {
        metadata: named(name),
        data: Some(entries.iter().map(entry).collect()),
        ..Secret::default()
    }
}

pub fn secret_entry(secret: &Secret, key: &str) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok()
}

/// An entry that the controller has written as JSON.
pub fn json_entry<T: DeserializeOwned>(config_map: &ConfigMap, key: &str) -> Option<T> {
    serde_json::from_str(config_map.data.as_ref()?.get(key)?).ok()
}

pub fn config_map(name: &str, entries: &[(&str, &str)]) -> ConfigMap {
    let entry = |&(key, text): &(&str, &str)| (key.into(), text.into());
    ConfigMap {
        metadata: named(name),
        data: Some(entries.iter().map(entry).collect()),
        ..ConfigMap::default()
    }
}

fn typed<K: Kind>(object: DynamicObject) -> Option<K> {
    serde_json::from_value(json!(object)).ok()
}

/// Whether `stored` has every field of `desired`. The API server adds defaults, omits empty values,
/// and lists items without their `apiVersion` and `kind`.
fn contains(stored: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            let is_implied = stored[name].is_null() && ["apiVersion", "kind"].contains(&&**name);
            // The server normalises quantities. The hash annotation shows when they change.
            let is_quantity = ["limits", "requests"].contains(&&**name) && stored[name].is_object();
            is_implied || is_quantity || contains(&stored[name], value)
        }),
        Value::Array(items) => {
            stored.as_array().map_or(0, Vec::len) == items.len()
                && (items.iter().enumerate()).all(|(index, item)| contains(&stored[index], item))
        }
        _ => stored == desired || (stored.is_null() && (*desired == false || *desired == "")),
    }
}

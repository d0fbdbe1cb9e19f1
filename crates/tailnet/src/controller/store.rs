//! The objects that the controller makes in its namespace. It never changes one that is another's.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams, Preconditions};
use kube::core::{ApiResource, GroupVersionKind};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use super::verdict::Verdict;
use crate::resource::{Failure, request};
use crate::sha256;

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "smartnat-tailnet");
const HASH: &str = "smartnat.aureacentral.com/hash";
/// Group, kind and plural.
const KINDS: [(&str, &str, &str); 5] = [
    ("", "Secret", "secrets"),
    ("", "ConfigMap", "configmaps"),
    ("", "Service", "services"),
    ("apps", "Deployment", "deployments"),
    ("networking.k8s.io", "NetworkPolicy", "networkpolicies"),
];

pub struct Store {
    pub client: Client,
    pub namespace: String,
    /// By kind and name, as they were when the pass began.
    objects: BTreeMap<(&'static str, String), Value>,
}

impl Store {
    pub async fn load(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let mut store = Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            objects: BTreeMap::new(),
        };
        let ours = ListParams::default().labels(&format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
        for (_, kind, _) in KINDS {
            for object in request(store.api(kind).list(&ours)).await? {
                let name = object.metadata.name.clone().unwrap_or_default();
                store.objects.insert((kind, name), json!(object));
            }
        }
        Ok(store)
    }

    pub fn all_of<'a>(
        &'a self,
        owner: &'a Value,
        kind: &'a str,
    ) -> impl Iterator<Item = &'a Value> {
        let of_kind = self.objects.iter().filter(move |((it, _), _)| *it == kind);
        (of_kind.map(|(_, object)| object))
            .filter(|it| it["metadata"]["ownerReferences"][0]["uid"] == owner["uid"])
    }

    pub fn find<'a>(&'a self, owner: &'a Value, kind: &'a str, name: &str) -> Option<&'a Value> {
        (self.all_of(owner, kind)).find(|it| it["metadata"]["name"] == name)
    }

    /// An entry of any Secret or ConfigMap.
    pub async fn read(&self, kind: &str, name: &str, key: &str) -> Result<Option<String>, Failure> {
        let object = json!(request(self.api(kind).get_opt(name)).await?);
        Ok(match kind {
            "Secret" => secret_entry(&object, key),
            _ => object["data"][key].as_str().map(str::to_owned),
        })
    }

    /// Makes the object, or replaces it if it is the owner's. Returns it as it is stored.
    pub async fn ensure(&self, owner: &Value, wanted: Value) -> Result<Value, Verdict> {
        let (kind, name) = (text(&wanted["kind"]), text(&wanted["metadata"]["name"]));
        self.put(owner, wanted, self.find(owner, &kind, &name))
            .await
    }

    /// The same, for one that has changed during this pass.
    pub async fn put(
        &self,
        owner: &Value,
        wanted: Value,
        stored: Option<&Value>,
    ) -> Result<Value, Verdict> {
        let (kind, name) = (text(&wanted["kind"]), text(&wanted["metadata"]["name"]));
        let refused =
            |why: String| Verdict::no("NotWritten", format!("cannot write {kind} {name}: {why}"));
        // A Secret's data is compared directly.
        let hash = (kind != "Secret").then(|| sha256(&wanted.to_string()));
        let mut object =
            DynamicObject::deserialize(wanted).map_err(|it| refused(it.to_string()))?;
        let metadata = &mut object.metadata;
        (metadata.labels.get_or_insert_default()).insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
        if let Some(hash) = hash {
            (metadata.annotations.get_or_insert_default()).insert(HASH.into(), hash);
        }
        metadata.owner_references = Vec::deserialize(json!([owner])).ok();
        let (api, params) = (self.api(&kind), PostParams::default());
        let written = match stored {
            Some(stored) if holds(stored, &json!(object)) => return Ok(stored.clone()),
            Some(stored) => {
                object.metadata.resource_version =
                    Some(text(&stored["metadata"]["resourceVersion"]));
                object.metadata.finalizers =
                    Vec::deserialize(&stored["metadata"]["finalizers"]).ok();
                request(api.replace(&name, &params, &object)).await
            }
            None => request(api.create(&params, &object)).await,
        };
        match written {
            Ok(object) => Ok(json!(object)),
            Err(Failure { code: 409, .. }) if stored.is_none() => Err(Verdict::no(
                "NameConflict",
                format!(
                    "{kind} {}/{name} exists and is not this object's; remove it or choose \
                     another name",
                    self.namespace
                ),
            )),
            Err(failure) => Err(refused(failure.message)),
        }
    }

    pub async fn delete(&self, kind: &str, object: &Value) -> Result<(), Verdict> {
        let name = text(&object["metadata"]["name"]);
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(text(&object["metadata"]["uid"])),
            resource_version: None,
        });
        match request(self.api(kind).delete(&name, &params)).await {
            Ok(_)
            | Err(Failure {
                code: 404 | 409, ..
            }) => Ok(()),
            Err(why) => Err(Verdict::no(
                "NotWritten",
                format!("cannot delete {kind} {name}: {why}"),
            )),
        }
    }

    /// Deletes the owner's objects of a kind, but for those named.
    pub async fn prune(&self, owner: &Value, kind: &str, kept: &[&str]) -> Result<(), Verdict> {
        for object in self.all_of(owner, kind) {
            if !kept.iter().any(|name| object["metadata"]["name"] == *name) {
                self.delete(kind, object).await?;
            }
        }
        Ok(())
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let known = KINDS.into_iter().find(|(_, known, _)| *known == kind);
        let resource = match known {
            Some((group, kind, plural)) => {
                ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural)
            }
            None => ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind)),
        };
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }
}

pub fn secret(name: &str, entries: &[(&str, String)]) -> Value {
    let entries =
        (entries.iter()).map(|(key, text)| (*key, json!(ByteString(text.clone().into()))));
    let data: Value = entries.collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})
}

pub fn secret_entry(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(ByteString::deserialize(&secret["data"][key]).ok()?.0).ok()
}

pub fn config_map(name: &str, key: &str, text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {key: text}})
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Whether `stored` says all that `wanted` says. The API server adds defaults, leaves out what is
/// empty, and lists items without their type.
fn holds(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            let is_implied = stored[name].is_null() && ["apiVersion", "kind"].contains(&&**name);
            // The server respells quantities. The hash annotation shows when they change.
            let is_respelt = ["limits", "requests"].contains(&&**name) && stored[name].is_object();
            is_implied || is_respelt || holds(&stored[name], value)
        }),
        Value::Array(items) => {
            stored.as_array().map_or(0, Vec::len) == items.len()
                && (items.iter().enumerate()).all(|(index, item)| holds(&stored[index], item))
        }
        _ => stored == wanted || (stored.is_null() && (*wanted == false || *wanted == "")),
    }
}

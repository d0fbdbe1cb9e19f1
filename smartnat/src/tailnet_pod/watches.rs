//! The pod's own object, and the configuration that the controller writes for it.

use std::fmt;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use serde_json::Value;
use smartnat_api::meta::Key;
use smartnat_k8s::trimmed::Trim;
use smartnat_k8s::watch::{Cache, Watch};
use smartnat_tailnet::CONFIG;
use smartnat_tailnet::resource::{Resource, Spec};
use smartnat_tailnet::text::sha256;

use super::pod::Pod;

pub struct Own<S: Spec> {
    key: Key,
    cache: Cache<Resource<S>>,
}

pub struct Configuration(Cache<Text>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Text(String);

impl<S: Spec> Own<S> {
    pub fn watch(pod: &Pod, namespace: &str, name: &str) -> Self {
        let resource = Resource::<S>::api_resource();
        let own = Watch::new(&pod.client, resource.clone());
        let (cache, watch) = Cache::new(own.namespace(namespace).name(name), pod.changed.clone());
        (pod.supervisor).spawn(&format!("watch {}", resource.plural), watch);
        Self {
            key: Key::new(namespace, name),
            cache,
        }
    }

    /// `None` until it has been listed, and `Some(None)` if it does not exist.
    pub fn get(&self) -> Option<Option<Resource<S>>> {
        Some(self.cache.objects()?.get(&self.key).cloned())
    }

    pub fn error(&self) -> Option<String> {
        self.cache.error()
    }
}

impl<S: Spec> fmt::Display for Own<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Resource::<S>::api_resource().kind, self.key)
    }
}

impl Configuration {
    pub fn watch(pod: &Pod, name: &str) -> Self {
        let own = Watch::new(&pod.client, ApiResource::erase::<ConfigMap>(&()));
        let own = own.namespace(pod.client.default_namespace()).name(name);
        let (cache, watch) = Cache::new(own, pod.changed.clone());
        pod.supervisor.spawn("watch configmaps", watch);
        Self(cache)
    }

    /// With its hash. While the ConfigMap is missing, the pod goes on as it is, and the controller
    /// writes it again.
    pub fn get<T: DeserializeOwned>(&self) -> Result<Option<(T, String)>> {
        let listed = self.0.objects();
        let Some(Text(text)) = listed.as_ref().and_then(|it| it.values().next()) else {
            return Ok(None);
        };
        let config = serde_json::from_str(text)
            .context("cannot read the pod's ConfigMap; give the pod the controller's image")?;
        Ok(Some((config, sha256(text))))
    }

    pub fn error(&self) -> Option<String> {
        self.0.error()
    }
}

impl Trim for Text {
    fn trim(object: &Value) -> Self {
        Self(object["data"][CONFIG].as_str().unwrap_or_default().into())
    }
}

//! The addresses of the pods that may use the targets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::core::ApiResource;
use serde_json::Value;
use smartnat_k8s::trimmed::Trim;
use smartnat_k8s::watch::{Cache, Watch};
use tokio::sync::Notify;

use crate::supervisor::{Supervisor, TaskGuard};

/// One watch of pods for each namespace.
#[derive(Default)]
pub struct Consumers(BTreeMap<String, (Cache<Addresses>, TaskGuard)>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Addresses(Vec<IpAddr>);

impl Consumers {
    pub fn set_namespaces(
        &mut self,
        supervisor: &Supervisor,
        client: &Client,
        wanted: &BTreeSet<String>,
        changed: &Arc<Notify>,
    ) {
        self.0.retain(|namespace, _| wanted.contains(namespace));
        for namespace in wanted {
            self.0.entry(namespace.clone()).or_insert_with(|| {
                let pods = Watch::new(client, ApiResource::erase::<Pod>(&())).namespace(namespace);
                let (cache, watch) = Cache::new(pods, changed.clone());
                (
                    cache,
                    supervisor.spawn_guarded(&format!("watch pods in {namespace}"), watch),
                )
            });
        }
    }

    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        let mut addresses = BTreeSet::new();
        for pods in self.0.values().filter_map(|(pods, _)| pods.objects()) {
            addresses.extend(pods.values().flat_map(|pod| &pod.0));
        }
        addresses
    }

    pub fn are_listed(&self) -> bool {
        self.0.values().all(|(pods, _)| pods.objects().is_some())
    }

    pub fn error(&self) -> Option<String> {
        self.0.values().find_map(|(pods, _)| pods.error())
    }
}

impl Trim for Addresses {
    /// Skips a hostNetwork pod, which shares its address with the whole node, and a finished pod,
    /// whose address may have been reused.
    fn trim(pod: &Value) -> Self {
        let has_ended = matches!(
            pod["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed")
        );
        if has_ended || pod["spec"]["hostNetwork"] == true {
            return Self(Vec::new());
        }
        let entries = pod["status"]["podIPs"].as_array().into_iter().flatten();
        Self(
            entries
                .filter_map(|it| it["ip"].as_str()?.parse().ok())
                .collect(),
        )
    }
}

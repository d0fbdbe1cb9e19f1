//! The addresses of the pods that may use the targets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use kube::Client;
use kube::runtime::watcher::Config;
use serde_json::Value;
use tokio::sync::Notify;

use smartnat_k8s::source::trimmed::Trim;
use smartnat_tailnet::resource::{self, api};
use smartnat_tailnet::watch::Watched;

#[derive(Default)]
pub struct Consumers(BTreeMap<String, Watched<Addresses>>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Addresses(Vec<IpAddr>);

impl Consumers {
    pub fn follow(&mut self, client: &Client, wanted: &BTreeSet<String>, changed: &Arc<Notify>) {
        self.0.retain(|namespace, _| wanted.contains(namespace));
        for namespace in wanted {
            self.0.entry(namespace.clone()).or_insert_with(|| {
                let pods = api(client, namespace, &resource::pods());
                Watched::start(pods, Config::default(), changed)
            });
        }
    }

    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        let mut addresses = BTreeSet::new();
        for pods in self.0.values().filter_map(Watched::objects) {
            addresses.extend(pods.values().flat_map(|pod| &pod.0));
        }
        addresses
    }

    pub fn are_listed(&self) -> bool {
        self.0.values().all(|pods| pods.objects().is_some())
    }

    pub fn error(&self) -> Option<String> {
        self.0.values().find_map(Watched::error)
    }
}

impl Trim for Addresses {
    /// A node's address is shared by all on that node, and a finished pod's may be another's by now.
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

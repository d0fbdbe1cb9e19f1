//! A Mapping as the API server holds it.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::Value;

use super::trimmed::Trim;
use crate::api::mapping::{Mapping, Spec};
use crate::api::status::{Condition, Counters, GrantedPort, NodeStatus, Overview, READY};
use crate::api::{field, meta};

/// The Go SmartNat put this on every Mapping, and is no longer there to take it off.
pub const OLD_FINALIZER: &str = "mapping.finalizers.aureacentral.com";

/// What a status writer compares with, so that it writes only changes.
#[derive(Clone, Debug)]
pub struct Stored {
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    /// A write has shown that the server has a newer version, which the watch will bring.
    pub is_outdated: bool,
    /// The position of [`OLD_FINALIZER`].
    pub old_finalizer: Option<usize>,
    overview: u64,
    pub ready: Option<Condition>,
    pub counters: Counters,
    /// In the server's order.
    pub nodes: Box<[NodeStatus]>,
}

impl Stored {
    pub fn has_overview(&self, overview: &Overview) -> bool {
        self.overview == digest(overview)
    }
}

impl Trim for (Mapping, Stored) {
    fn trim(object: &Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let (spec, mistakes) = field::read(object, Spec::read);
        let spec = spec.filter(|_| mistakes.is_empty()).ok_or_else(|| {
            let lines: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
            lines.join("\n")
        });
        let mut recorded: Vec<_> = items(&status["ports"])
            .filter_map(|port| GrantedPort::deserialize(port).ok())
            .collect();
        recorded.sort_unstable();
        recorded.dedup_by_key(|port| port.listener());
        recorded.shrink_to_fit();
        let mapping = Mapping {
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: field::read(object, meta::created).0,
            spec,
            recorded,
        };

        let text = |name| metadata[name].as_str().unwrap_or_default().into();
        let stored = Stored {
            uid: text("uid"),
            resource_version: text("resourceVersion"),
            is_outdated: false,
            old_finalizer: items(&metadata["finalizers"]).position(|name| name == OLD_FINALIZER),
            overview: digest(&Overview::deserialize(status).unwrap_or_default()),
            ready: items(&status["conditions"])
                .find(|condition| condition["type"] == READY)
                .and_then(|condition| Condition::deserialize(condition).ok()),
            counters: Counters::deserialize(&status["counters"]).unwrap_or_default(),
            nodes: items(&status["nodes"]).map(node).collect(),
        };
        (mapping, stored)
    }
}

/// An entry that does not decode keeps its name, so that it is overwritten or pruned.
fn node(entry: &Value) -> NodeStatus {
    let mut node = NodeStatus::deserialize(entry).unwrap_or_else(|_| NodeStatus {
        name: entry["name"].as_str().unwrap_or_default().into(),
        ..NodeStatus::default()
    });
    node.interfaces.shrink_to_fit();
    node
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn digest(overview: &Overview) -> u64 {
    let mut hasher = DefaultHasher::new();
    overview.hash(&mut hasher);
    hasher.finish()
}

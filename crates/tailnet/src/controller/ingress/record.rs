//! What an ingress holds.
//!
//! A tenant may be able to write its own object's status. So this is kept in the ConfigMap of the
//! ingress's pod, in the controller's namespace.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};

use crate::controller::identity::{self, Keys};
use crate::controller::server::ServerState;
use crate::controller::store::{Store, json_entry};
use crate::headscale::Node;
use crate::resource::Ingress;

pub const RECORD: &str = "record.json";
/// With the prefix and the uid, a name then fits into a label's value.
const MAX_STEM: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub tailnet: String,
    pub tag: Option<String>,
    pub hostname: Option<String>,
    pub names: BTreeSet<String>,
    pub auth_keys: Keys,
    /// The id and the addresses of its newest node.
    pub node: Option<(u64, Vec<IpAddr>)>,
    /// A cert-manager Certificate may exist for it.
    pub has_certificate: bool,
}

/// Of an ingress's Deployment, ConfigMap and identity Secret. No tenant can choose a uid, and so
/// none can take another's name.
pub fn name(ingress: &Ingress) -> String {
    let stem: String = ingress.key.name.chars().take(MAX_STEM).collect();
    let uid: String = ingress.uid.chars().take(8).collect();
    format!("smartnat-ingress-{stem}-{uid}")
}

impl Record {
    pub fn load(store: &Store, ingress: &Ingress) -> Self {
        let (owner, name) = (ingress.as_owner(), name(ingress));
        let stored = store.find::<ConfigMap>(&owner, &name);
        let mut record: Self = (stored.and_then(|it| json_entry(&it, RECORD))).unwrap_or_default();
        (record.auth_keys).extend(identity::newest(store, &owner, &name));
        record
    }

    /// Oldest first. The node on record counts even if its key has been deleted.
    pub fn nodes<'a>(&self, server: &'a ServerState) -> Vec<&'a Node> {
        let is_recorded = |node: &&Node| {
            (self.node.as_ref())
                .is_some_and(|(id, own)| (*id, own) == (node.id, &node.ip_addresses))
        };
        let mut nodes = identity::nodes(server, &self.auth_keys);
        nodes.extend(server.nodes.iter().filter(is_recorded));
        nodes.sort_by_key(|it| it.id);
        nodes
    }
}

//! What an object's status, or the state folder, remembers for the edge.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// It keeps a host on its pool when other pools come, or when its own has a mistake.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EdgeRecord {
    /// The pools that have been serving the object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Arc<str>>,
    /// Their public addresses, which are all that the status of an Ingress can hold.
    #[serde(skip)]
    pub addresses: Vec<IpAddr>,
    /// Of a pool: its last valid one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_domain: Option<Arc<str>>,
}

impl EdgeRecord {
    /// `None` if it is empty.
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

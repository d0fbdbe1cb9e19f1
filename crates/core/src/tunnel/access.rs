//! What a gateway's edge needs to admit a connector, and to tell it where it may publish.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub keys: Vec<KeyHash>,
    pub max_sessions: u32,
    /// Those of its pools that have an edge, the oldest first.
    pub offers: Vec<Arc<Offer>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyHash {
    pub name: Arc<str>,
    /// In lower-case hex.
    pub sha256: Arc<str>,
    pub expires: Option<Timestamp>,
}

/// A pool's edge, as a connector sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Offer {
    pub pool: Arc<str>,
    pub base_domain: Option<String>,
    /// As clients dial them.
    pub addresses: Vec<IpAddr>,
    pub http_port: u16,
    pub https_port: u16,
    /// The gateway can end TLS for the subdomains.
    pub has_certificate: bool,
    pub auto_assigns: bool,
}

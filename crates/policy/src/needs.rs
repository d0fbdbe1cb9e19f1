//! What the agent must know of a policy to compile its route.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What a policy refers to outside itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Secrets of its namespace, by name.
    pub secrets: BTreeSet<String>,
    /// IPPolicies of its namespace, by name.
    pub ip_policies: BTreeSet<String>,
    /// Hosts that `forward-internal` names without an expression.
    pub internal_hosts: BTreeSet<String>,
    /// What the edge would call, as `scheme://host:port`. One whose host is an expression is left out.
    pub origins: BTreeSet<String>,
    /// Whether it has rules for requests or responses.
    pub is_http: bool,
    /// From `terminate-tls`. The handshake comes before any request, so it is a setting of the host.
    pub tls: Option<TerminateTls>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct TerminateTls {
    pub min_version: Option<TlsVersion>,
    pub max_version: Option<TlsVersion>,
    /// The certificate chain and its key.
    pub certificate: Option<(Pem, Pem)>,
    /// Clients need a certificate from one of these.
    pub client_cas: Vec<Pem>,
    /// A client may also come without a certificate.
    pub is_client_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Pem {
    Inline(String),
    Secret {
        namespace: String,
        name: String,
        key: String,
    },
}

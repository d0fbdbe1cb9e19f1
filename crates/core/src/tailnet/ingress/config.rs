//! What the controller tells an ingress's pod. The pod acts on nothing that the tenant can write.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::{ObjectRef, Protocol};

/// The namespace of the Secrets in the edge's file.
pub const SECRETS: &str = "ingress";
/// The one with the certificate and its key.
pub const CERTIFICATE: &str = "certificate";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub uid: String,
    pub namespace: String,
    pub exposes: Vec<Expose>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expose {
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub backend: Backend,
    pub http: Option<Http>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub namespace: String,
    pub service: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Http {
    /// Keys of the edge's table.
    pub hosts: Vec<String>,
    /// `None` is no limit, here and below.
    pub head_timeout_ms: Option<u32>,
    pub deadline_ms: Option<u32>,
    pub tls: Option<BackendTls>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendTls {
    pub server_name: String,
    /// The Secret of the edge's file that has the authorities.
    pub secret: String,
}

impl Config {
    pub fn object_ref(&self, expose: &str) -> ObjectRef {
        ObjectRef {
            kind: "Expose".into(),
            namespace: self.namespace.as_str().into(),
            name: expose.into(),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}:{}", self.namespace, self.service, self.port)
    }
}

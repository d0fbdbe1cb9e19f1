//! What Ingresses, and Tunnels of the protocols http and tls, ask of the edge. Both are read into this.

use std::sync::Arc;

use smartnat_policy::{Document, TerminateTls};

use crate::policy::CheckedPolicy;
use crate::publication::Access;
use crate::route::{Mode, PathMatch, RouteOptions, Transport};
use crate::upstream::Upstream;

/// The name of the host that takes the requests which no other host has.
pub const ANY_HOST: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routing {
    /// No name is there twice.
    pub hosts: Box<[HostRules]>,
    pub mode: Mode,
    pub pool: Option<Box<str>>,
    pub access: Access,
    /// Its routes do not redirect merely because an Ingress lists their host for TLS.
    pub allows_http: bool,
    pub transport: Transport,
    /// The certificate of an upstream outside the cluster is checked, whatever `transport` says.
    pub verifies_external: bool,
    pub tls: Option<Box<TerminateTls>>,
    /// From its annotations, or inline. It runs first.
    pub policy: Option<Arc<CheckedPolicy>>,
    /// TrafficPolicies of its namespace, in the order in which they run.
    pub policy_names: Box<[Arc<str>]>,
    pub warnings: Box<[String]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRules {
    pub name: HostName,
    /// The field that names the host, for messages.
    pub field: Arc<str>,
    /// The Secret with its certificate.
    pub secret: Option<Box<str>>,
    /// An Ingress's `spec.tls` lists it.
    pub is_listed_for_tls: bool,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostName {
    /// A name, a wildcard or [`ANY_HOST`].
    Full(Arc<str>),
    /// One label, under the base domain of a pool.
    Subdomain(Box<str>),
    Random,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub path: PathMatch,
    /// It is an Ingress's `defaultBackend`, and so comes after every other rule.
    pub is_fallback: bool,
    /// The length of a path that has an error. `path` then covers what it may have meant.
    pub written_length: Option<usize>,
    pub upstream: Upstream,
    /// The field that names the upstream, for messages.
    pub field: Arc<str>,
    pub options: RouteOptions,
    /// It runs after all other policies.
    pub rewrite: Option<Box<Document>>,
}

impl Routing {
    /// What could be read of an object with these `errors`, each of which starts with its path.
    /// If they put its source lists in doubt, it admits nobody.
    pub(crate) fn despite(&self, errors: &[impl AsRef<str>]) -> Self {
        let concerns_sources = |error: &str| {
            let (path, message) = error.split_once(": ").unwrap_or_default();
            let path = path.to_ascii_lowercase().replace('-', "");
            message.starts_with("unknown field")
                || path.contains("source")
                || path.contains("ippolic")
        };
        let mut draft = self.clone();
        if errors.iter().any(|it| concerns_sources(it.as_ref())) {
            draft.access.sources = Some(Arc::default());
        }
        draft
    }
}

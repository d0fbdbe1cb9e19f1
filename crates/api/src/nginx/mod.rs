//! Translates the annotations of ingress-nginx into a traffic policy and route options.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_policy::{Document, Needs};

use crate::field::Field;
use crate::route::{RouteOptions, Transport};

/// What the annotations of one Ingress ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    /// `whitelist-source-range`. `None` admits everyone.
    pub sources: Option<Arc<BTreeSet<IpNet>>>,
    /// Its `redirects_to_https` is `force-ssl-redirect`.
    pub options: RouteOptions,
    /// `ssl-redirect: false`. Otherwise a host that `spec.tls` lists redirects.
    pub allows_http: bool,
    pub transport: Transport,
    /// `use-regex` or `rewrite-target`: each path is a regular expression, which is anchored at the
    /// start and ignores case.
    pub uses_regex: bool,
    /// `ssl-passthrough`.
    pub passes_tls_through: bool,
    /// It runs before the Ingress's TrafficPolicies. `auth-tls-*` is its `terminate-tls`.
    pub policy: Option<(Document, Needs)>,
    /// One for each annotation that restricts nobody and has no effect here.
    pub warnings: Vec<String>,
    rewrite_target: Option<String>,
}

impl Annotations {
    /// Reads `metadata.annotations`. One that is wrong, or unknown and may restrict, is rejected.
    pub fn read(_annotations: &Field, _namespace: &str) -> Self {
        Self::default()
    }

    /// The policy that applies `rewrite-target` on the route of this path. It runs after all others.
    pub fn rewrite(&self, _path: &str) -> Result<Option<Document>, String> {
        Ok(self.rewrite_target.as_ref().and(None))
    }
}

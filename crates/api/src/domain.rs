//! `Domain`: holds a hostname for its namespace.

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::Field;
use crate::format::{Format, declare};
use crate::registry::{CompiledKind, custom_kind};
use crate::reservation::Reclaim;
use crate::routing::HostName;
use crate::status::{OwnStatus, readable_entries};
use crate::values;

const ONE_NAME: &str = "needs exactly one of subdomain and domain";

declare! {
    /// The name to hold. It cannot be changed.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "Domain", namespaced, status = "OwnStatus<DomainDetails>")]
    #[kube(doc = "Holds a hostname for the Ingresses and Tunnels of its namespace.")]
    #[kube(printcolumn(name = "Domain", type_ = "string", json_path = ".status.domain"))]
    #[kube(printcolumn(
        name = "DNS",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"DNSReady\")].status"
    ))]
    #[kube(printcolumn(name = "Expires", type_ = "string", json_path = ".status.certificate.notAfter"))]
    pub struct Spec {
        /// One label under the pool's baseDomain.
        pub subdomain: Option<String> = values::subdomain_format().optional(),
        /// A whole hostname, or a wildcard, which holds every name that is one label longer.
        pub domain: Option<String> = values::host_pattern_format().optional(),
        /// The AddressPool whose edge serves the name. The default is one that is granted to the
        /// namespace.
        pub pool: Option<String> = values::name_format(values::name).optional(),
        /// Delete, the default, frees the name when this object is deleted. Retain keeps it for the
        /// namespace.
        pub reclaim_policy: Reclaim = Reclaim::format().or(Reclaim::Delete),
    }
}

custom_kind!(Domain, Spec, spec_format());

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DomainDetails {
    /// The whole name, while this object holds it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub domain: String,
    /// The AddressPool whose edge serves the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The reservation was there before this object, and is never deleted with it.
    pub adopted: bool,
    /// The records to create at the DNS provider.
    pub dns_records: Vec<DnsRecord>,
    /// The certificate that clients get, unless it is a self-signed one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<CertificateDetails>,
    /// One entry from each node whose edge has something to say about the name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "readable_entries")]
    #[schemars(with = "Vec<DomainNode>")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub nodes: Vec<DomainNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DnsRecord {
    /// A or AAAA.
    pub r#type: String,
    /// The hostname.
    pub name: String,
    /// The address that clients dial.
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CertificateDetails {
    /// When it expires.
    pub not_after: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct DomainNode {
    /// The agent's --node-name.
    pub name: String,
    /// Whether the name resolves to the pool's addresses, once it has been looked up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolves: Option<bool>,
    /// What it resolves to instead, and the remedy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub dns_message: String,
    /// When this node's certificate for the name expires.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub not_after: String,
    /// Why it has no certificate, or cannot renew it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub certificate_message: String,
}

impl Spec {
    /// The name, and the field that gives it. Only an invalid Domain has none.
    pub fn name(&self) -> Option<(HostName, &'static str)> {
        match (&self.domain, &self.subdomain) {
            (Some(name), _) => Some((HostName::Full(name.as_str().into()), "spec.domain")),
            (_, Some(label)) => {
                Some((HostName::Subdomain(label.as_str().into()), "spec.subdomain"))
            }
            _ => None,
        }
    }
}

impl CompiledKind for Spec {
    type Details = DomainDetails;

    const ADDRESS_FIELD: &str = "spec.pool";
}

fn spec_format() -> Format<Spec> {
    let is_same = |name| {
        format!(
            "has(self.{name}) == has(oldSelf.{name}) && \
             (!has(self.{name}) || self.{name} == oldSelf.{name})"
        )
    };
    Spec::format()
        .and_then(check)
        .rule("has(self.subdomain) != has(self.domain)", ONE_NAME)
        .rule(
            &format!("{} && {}", is_same("subdomain"), is_same("domain")),
            "subdomain and domain are immutable; create another Domain",
        )
        .required("give subdomain or domain")
}

fn check(spec: Spec, field: &Field) -> Option<Spec> {
    if field.get("subdomain").is_absent() == field.get("domain").is_absent() {
        field.reject(ONE_NAME.into());
    }
    if spec.domain.as_deref().is_some_and(values::is_internal) {
        (field.get("domain")).reject_value(
            "needs no Domain, since each namespace has .internal names of its own; delete this one",
        );
    }
    Some(spec)
}

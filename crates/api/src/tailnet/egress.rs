//! `TailnetEgress`: one identity on a tailnet, with its targets and its consumers.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::ResourceRequirements;
use kube_derive::CustomResource;

use super::status::EgressStatus;
use super::values::{
    MAX_NAME, label, named_list, resources_format, service_name, setting, short_list, tag_format,
    tailnet_format, word,
};
use crate::format::{self, Format, declare};
use crate::forwarding::Protocol;
use crate::registry::custom_kind;
use crate::values;

pub const MAX_TARGETS: usize = 50;
const MAX_NAMESPACES: usize = 256;
const NOT_A_HOST: &str =
    "is not an IP address or a lower-case MagicDNS name; give no prefix, URL or port";

declare! {
    /// Who may reach what.
    #[derive(Clone, Debug, PartialEq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "TailnetEgress", shortname = "tneg", namespaced, status = "EgressStatus")]
    #[kube(doc = "Lets the pods of some namespaces reach hosts on a tailnet, under one identity. \
        It is honoured only in the controller's namespace.")]
    #[kube(printcolumn(name = "Tailnet", type_ = "string", json_path = ".spec.tailnetRef.name"))]
    #[kube(printcolumn(name = "Tag", type_ = "string", json_path = ".status.tag"))]
    #[kube(printcolumn(name = "IP", type_ = "string", json_path = ".status.tailnetIps[0]"))]
    pub struct Spec {
        /// The tailnet to join. It cannot be changed.
        pub tailnet as "tailnetRef": String = tailnet_format(),
        /// The namespaces whose pods may use the targets. Pods on the host's network never may.
        pub consumer_namespaces: BTreeSet<String> = values::name_format(label)
            .described("A namespace.")
            .list(MAX_NAMESPACES, "name a namespace")
            .required("name the namespaces whose pods may use the targets")
            .with("minItems", 1)
            .collect(),
        /// The node's name. The default comes from the Tailnet's hostnameTemplate.
        pub hostname: Option<String> = setting(label).optional(),
        /// Replaces the Tailnet's proxy.image.
        pub image: Option<String> = setting(word).optional(),
        /// Replaces the Tailnet's proxy.resources.
        pub resources: Option<ResourceRequirements> = resources_format().optional(),
        /// The node's tag, which the policy grants access to. The default comes from the
        /// Tailnet's tagTemplate.
        pub tag: Option<String> = tag_format().optional(),
        /// What the consumers may reach. Each becomes a Service and a grant.
        pub targets: Vec<Target> = named_list(Target::format(), MAX_TARGETS)
            .required("give at least one target")
            .with("minItems", 1),
    }
}

custom_kind!(
    TailnetEgress,
    Spec,
    Spec::format()
        .required("give tailnetRef, consumerNamespaces and targets")
        // The object's name becomes a label's value, a host name and a tag.
        .inspect(|spec| drop(spec.root().get("metadata").get("name").parse(label))),
);

declare! {
    /// One port of one host.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Target {
        /// The name of the target's Service, in this namespace.
        pub name: String = format::string(service_name)
            .cel(
                "self.trim().matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
                "is not the name of a Service; start with a letter, and use lower-case letters, \
                 digits and hyphens",
            )
            .required("name the target's Service"),
        /// An IPv4 or IPv6 address, or a MagicDNS name.
        pub host as "address": Host = host_format().required("give an address or a name"),
        /// Names that the Tailnet's dns.hostsConfigMap maps to the Service's address.
        pub aliases: Vec<String> =
            short_list(format::string(values::name).described("A DNS name.")).or_default(),
        /// The target's port, and its Service's.
        pub port: u16 = values::port_format().required("give the target's port"),
        /// tcp or udp, in any letter case. The default is tcp.
        pub protocol: Protocol = Protocol::format(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Address(IpAddr),
    /// A node's MagicDNS name, whole or only its first label.
    Name(String),
}

fn host_format() -> Format<Host> {
    format::string(host)
        .cel(
            "isIP(self.trim()) || self.trim().matches('^[a-z0-9][-.a-z0-9]*$')",
            NOT_A_HOST,
        )
        .with("maxLength", MAX_NAME)
}

fn host(text: &str) -> Result<Host, String> {
    if text.parse::<IpAddr>().is_ok() {
        let address = values::address(text)?;
        return match values::unroutable(address) {
            Some(what) => Err(format!("is {what}; give an address on the tailnet")),
            None => Ok(Host::Address(address)),
        };
    }
    let name = values::name(text.strip_suffix('.').unwrap_or(text)).ok();
    // Such as 10.0.0.256.
    let is_numeric = |name: &String| name.bytes().all(|it| it == b'.' || it.is_ascii_digit());
    let name = name.filter(|name| !is_numeric(name));
    name.map(Host::Name).ok_or_else(|| NOT_A_HOST.into())
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

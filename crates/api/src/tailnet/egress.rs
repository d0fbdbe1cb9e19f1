//! `TailnetEgress`.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::ResourceRequirements;

use super::{ROOT_FIELDS, distinct, label, optional, read_resources, tag, word};
use crate::field::Field;
use crate::forwarding::Protocol;
use crate::values;

pub const KIND: &str = "TailnetEgress";
pub const PLURAL: &str = "tailnetegresses";
pub const MAX_TARGETS: usize = 50;
pub const MAX_NAMESPACES: usize = 256;
pub(super) const NOT_A_HOST: &str =
    "is not an IP address or a lower-case MagicDNS name; give no prefix, URL or port";

const FIELDS: &[&str] = &[
    "tailnetRef",
    "consumerNamespaces",
    "hostname",
    "image",
    "resources",
    "tag",
    "targets",
];
const TARGET_FIELDS: &[&str] = &["name", "address", "aliases", "port", "protocol"];

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub tailnet: String,
    pub consumer_namespaces: BTreeSet<String>,
    pub hostname: Option<String>,
    pub tag: Option<String>,
    pub image: Option<String>,
    pub resources: Option<ResourceRequirements>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: String,
    pub host: Host,
    pub port: u16,
    pub protocol: Protocol,
    pub aliases: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Address(IpAddr),
    /// A node's MagicDNS name, whole or only its first label.
    Name(String),
}

impl Spec {
    /// The result is incomplete, and must not be used, if any mistake was found.
    pub fn read(root: &Field) -> Option<Self> {
        root.closed(ROOT_FIELDS);
        // It becomes a label's value, a host name and a tag.
        root.get("metadata").get("name").parse(label);
        let spec = root.get("spec");
        let spec = spec.required("give tailnetRef, consumerNamespaces and targets");
        spec.closed(FIELDS).then_some(())?;

        let reference = spec.get("tailnetRef").required("name a Tailnet");
        let tailnet = (reference.closed(&["name"]))
            .then(|| reference.get("name").required("name a Tailnet"))
            .and_then(|name| name.parse(values::name));
        let namespaces = spec.get("consumerNamespaces");
        let namespaces = namespaces.required("name the namespaces whose pods may use the targets");
        let namespaces = namespaces.items(MAX_NAMESPACES).into_iter();
        let namespaces = namespaces.filter_map(|it| it.required("name a namespace").parse(label));
        let targets = spec.get("targets").required("give at least one target");
        let mut names = BTreeSet::new();
        let targets = targets.items(MAX_TARGETS).into_iter();
        Some(Self {
            consumer_namespaces: namespaces.collect(),
            hostname: optional(&spec.get("hostname"), label),
            tag: optional(&spec.get("tag"), tag),
            image: optional(&spec.get("image"), word),
            resources: read_resources(&spec.get("resources")),
            targets: (targets.filter_map(|target| Target::read(target, &mut names))).collect(),
            tailnet: tailnet?,
        })
    }
}

impl Target {
    fn read(target: Field, names: &mut BTreeSet<String>) -> Option<Self> {
        let target = target.required("give name, address and port");
        target.closed(TARGET_FIELDS).then_some(())?;
        let name = target.get("name").required("name the target's Service");
        let name = name.parse(|text| match label(text)? {
            name if !name.starts_with(|first: char| first.is_ascii_lowercase()) => {
                Err("is not the name of a Service; start it with a letter".into())
            }
            name if !names.insert(name.clone()) => {
                Err("is the name of an earlier target; give each its own".into())
            }
            name => Ok(name),
        });
        let address = target.get("address").required("give an address or a name");
        let host = address.parse(host);
        let port = target.get("port").required("give the target's port");
        let port = port.parse(values::port);
        Some(Self {
            protocol: optional(&target.get("protocol"), values::protocol).unwrap_or(Protocol::Tcp),
            aliases: distinct(&target.get("aliases"), values::name),
            name: name?,
            host: host?,
            port: port?,
        })
    }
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

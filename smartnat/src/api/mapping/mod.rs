//! `Mapping`: addresses and ports to a Service.

mod schema;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::schema::definition;
use super::field::Field;
use super::status::GrantedPort;
use super::values;
use crate::compile::plan::{Protocol, Sources, Timeouts};

pub const KIND: &str = "Mapping";
pub const PLURAL: &str = "mappings";

const MAX_ADDRESSES: usize = 64;
const MAX_PORTS: usize = 1024;
const MAX_SOURCES: usize = 10_000;
/// Addresses times ports. `status.ports` lists them all, and must fit in etcd.
const MAX_LISTENERS: usize = 4096;

const ROOT_FIELDS: &[&str] = &["spec", "apiVersion", "kind", "metadata", "status"];
const SPEC_FIELDS: &[&str] = &[
    "addresses",
    "allowedSources",
    "mode",
    "ports",
    "serviceName",
    "timeouts",
];
const PORT_FIELDS: &[&str] = &["port", "protocol", "servicePort"];
const TIMEOUT_FIELDS: &[&str] = &["tcp", "udp"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub generation: i64,
    pub created: Option<Timestamp>,
    /// The error says what is wrong with it.
    pub spec: Result<Spec, String>,
    /// The ports on record as granted, sorted.
    pub recorded: Vec<GrantedPort>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub addresses: Box<[IpAddr]>,
    pub sources: Sources,
    pub service_name: Arc<str>,
    pub ports: Box<[Port]>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub port: u16,
    pub protocol: Protocol,
    pub service_port: u16,
}

impl Spec {
    /// The result is incomplete, and must not be used, if any mistake was found.
    pub fn read(root: &Field) -> Option<Self> {
        root.closed(ROOT_FIELDS);
        let spec = root
            .get("spec")
            .required("give addresses, ports and serviceName");
        spec.closed(SPEC_FIELDS).then_some(())?;

        let addresses = read_addresses(spec.get("addresses"));
        let sources = read_sources(&spec.get("allowedSources"));
        let ports = read_ports(spec.get("ports"));
        if addresses.len() * ports.len() > MAX_LISTENERS {
            spec.get("ports").reject(format!(
                "{} ports on {} addresses are more than {MAX_LISTENERS} in all; split the Mapping",
                ports.len(),
                addresses.len()
            ));
        }
        spec.get("mode").parse(|mode| {
            let known = mode.is_empty() || mode.eq_ignore_ascii_case("service");
            known
                .then_some(())
                .ok_or_else(|| "is not a mode; write service, or leave the field out".into())
        });
        let timeouts = spec.get("timeouts");
        timeouts.closed(TIMEOUT_FIELDS);
        let timeouts = Timeouts {
            tcp: timeouts.get("tcp").parse(values::duration),
            udp: timeouts.get("udp").parse(values::duration),
        };
        let service = spec
            .get("serviceName")
            .required("name a Service in the Mapping's namespace");
        Some(Self {
            addresses: addresses.into(),
            sources,
            service_name: service.parse(values::name)?.into(),
            ports: ports.into(),
            timeouts,
        })
    }

    /// The spec as it was understood, with its defaults filled in.
    pub fn to_json(&self) -> Value {
        let mut spec = json!({
            "addresses": self.addresses,
            "ports": self.ports,
            "serviceName": *self.service_name,
        });
        if let Sources::Only(prefixes) = &self.sources {
            spec["allowedSources"] = prefixes.iter().map(ToString::to_string).collect();
        }
        for (name, timeout) in [("tcp", self.timeouts.tcp), ("udp", self.timeouts.udp)] {
            if let Some(text) = timeout.and_then(format_duration) {
                spec["timeouts"][name] = text.into();
            }
        }
        spec
    }
}

fn read_addresses(list: Field) -> Vec<IpAddr> {
    let public = |text: &str| {
        let address = values::address(text)?;
        match values::unroutable(address) {
            Some(what) => Err(format!("is {what}; use an external address of a NAT node")),
            None => Ok(address),
        }
    };
    let mut addresses = Vec::new();
    let list = list.required("list at least one address of a NAT node");
    for item in list.items(MAX_ADDRESSES) {
        let address = item.required("give an address").parse(public);
        addresses.extend(address.filter(|address| !addresses.contains(address)));
    }
    addresses
}

fn read_sources(list: &Field) -> Sources {
    let items = list.items(MAX_SOURCES);
    if items.is_empty() {
        return Sources::Everyone;
    }
    let prefixes: BTreeSet<_> = items
        .into_iter()
        .filter_map(|item| item.required("give a prefix").parse(values::prefix))
        .collect();
    Sources::Only(Arc::new(prefixes))
}

fn read_ports(list: Field) -> Vec<Port> {
    let mut ports: Vec<Port> = Vec::new();
    for item in list.required("list at least one port").items(MAX_PORTS) {
        let item = item.required("write it like {port: 8080}");
        let Some(new) = read_port(&item) else {
            continue;
        };
        let same = |old: &&Port| (old.port, old.protocol) == (new.port, new.protocol);
        match ports.iter().find(same) {
            None => ports.push(new),
            Some(old) if *old == new => {}
            Some(old) => item.reject(format!(
                "{}/{} already leads to servicePort {}; remove one entry or change its port",
                new.port, new.protocol, old.service_port
            )),
        }
    }
    ports
}

fn read_port(item: &Field) -> Option<Port> {
    item.closed(PORT_FIELDS).then_some(())?;
    let protocol = item.get("protocol").parse(|text| match text {
        "" => Ok(Protocol::Tcp),
        _ => values::protocol(text),
    });
    let service_port = item.get("servicePort").parse(values::port);
    let port = item.get("port").required("give the external port");
    let port = port.parse(values::port)?;
    Some(Port {
        port,
        protocol: protocol.unwrap_or(Protocol::Tcp),
        service_port: service_port.unwrap_or(port),
    })
}

fn format_duration(duration: Duration) -> Option<String> {
    let signed = SignedDuration::try_from(duration).ok()?;
    Some(format!("{signed:#}").replace(' ', ""))
}

#[cfg(test)]
mod tests;

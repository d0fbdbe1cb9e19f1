//! `Mapping`: addresses and ports to a Service.

mod schema;

use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use jiff::SignedDuration;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::schema::definition;
use super::field::Field;
use super::publication::{Access, Publication};
use super::values;
use crate::forwarding::{Limits, Protocol, Timeouts};

const MAX_ADDRESSES: usize = 64;
pub const MAX_PORTS: usize = 1024;
/// Addresses times ports. `status.ports` lists them all, and must fit in etcd.
const MAX_LISTENERS: usize = 4096;

const SPEC_FIELDS: &[&str] = &[
    "addresses",
    "allowedSources",
    "egress",
    "ipPolicies",
    "limits",
    "mode",
    "ports",
    "preserveClientIP",
    "serviceName",
    "timeouts",
];
const PORT_FIELDS: &[&str] = &["port", "endPort", "protocol", "servicePort"];
const TIMEOUT_FIELDS: &[&str] = &["tcp", "udp"];
const LIMIT_FIELDS: [&str; 3] = [
    "maxFlows",
    "newFlowsPerSecond",
    "newFlowsPerSecondPerSource",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub addresses: Box<[IpAddr]>,
    pub ports: Box<[Port]>,
    pub publication: Publication,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    /// `None` is allocated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Above `port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_port: Option<u16>,
    pub protocol: Protocol,
    pub service_port: u16,
}

impl Spec {
    /// The result is incomplete, and must not be used, if any mistake was found.
    pub fn read(root: &Field) -> Option<Self> {
        let spec = root
            .get("spec")
            .required("give addresses, ports and serviceName");
        spec.closed(SPEC_FIELDS).then_some(())?;

        let addresses = read_addresses(spec.get("addresses"));
        let access = Access::read(&spec);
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
        let publication = Publication {
            access,
            timeouts,
            limits: read_limits(&spec.get("limits")),
            preserve_client_ip: spec.get("preserveClientIP").parse(values::boolean),
            egress: spec.get("egress").parse(values::boolean),
            service_name: service.parse(values::name)?.into(),
        };
        Some(Self {
            addresses: addresses.into(),
            ports: ports.into(),
            publication,
        })
    }

    pub fn to_json(&self) -> Value {
        let Publication {
            service_name,
            access,
            timeouts,
            limits,
            preserve_client_ip,
            egress,
        } = &self.publication;
        let mut spec = json!({
            "addresses": self.addresses,
            "ports": self.ports,
            "serviceName": **service_name,
        });
        access.add_to_json(&mut spec);
        for (name, timeout) in [("tcp", timeouts.tcp), ("udp", timeouts.udp)] {
            if let Some(text) = timeout.and_then(format_duration) {
                spec["timeouts"][name] = text.into();
            }
        }
        let limits = [
            limits.max_flows,
            limits.new_flows_per_second,
            limits.new_flows_per_second_per_source,
        ];
        for (name, limit) in LIMIT_FIELDS.into_iter().zip(limits) {
            if let Some(limit) = limit {
                spec["limits"][name] = json!(limit);
            }
        }
        for (name, flag) in [("preserveClientIP", preserve_client_ip), ("egress", egress)] {
            if let Some(flag) = flag {
                spec[name] = json!(flag);
            }
        }
        spec
    }
}

impl Port {
    fn overlaps(&self, other: &Self) -> bool {
        let shares_a_port = self.port.zip(other.port).is_some_and(|(own, others)| {
            own <= other.end_port.unwrap_or(others) && others <= self.end_port.unwrap_or(own)
        });
        self.protocol == other.protocol && shares_a_port
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.port, self.end_port) {
            (Some(first), Some(last)) => write!(f, "{first}-{last}/{}", self.protocol),
            (Some(port), None) => write!(f, "{port}/{}", self.protocol),
            (None, _) => write!(f, "?/{}", self.protocol),
        }
    }
}

fn read_addresses(list: Field) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    let list = list.required("list at least one address of a NAT node");
    for item in list.items(MAX_ADDRESSES) {
        let address = item
            .required("give an address")
            .parse(values::public_address);
        addresses.extend(address.filter(|address| !addresses.contains(address)));
    }
    addresses
}

fn read_limits(limits: &Field) -> Limits {
    limits.closed(&LIMIT_FIELDS);
    let positive = |text: &str| {
        let limit = values::count(text).ok().and_then(NonZeroU32::new);
        limit.ok_or_else(|| {
            format!(
                "is not a limit; write a number from 1 to {}",
                values::MAX_COUNT
            )
        })
    };
    let [flows, rate, rate_per_source] = LIMIT_FIELDS.map(|name| limits.get(name).parse(positive));
    Limits {
        max_flows: flows,
        new_flows_per_second: rate,
        new_flows_per_second_per_source: rate_per_source,
    }
}

fn read_ports(list: Field) -> Vec<Port> {
    let mut ports: Vec<Port> = Vec::new();
    for item in list.required("list at least one port").items(MAX_PORTS) {
        let item = item.required("write it like {port: 8080}");
        let Some(new) = read_port(&item).filter(|new| !ports.contains(new)) else {
            continue;
        };
        match ports.iter().find(|old| old.overlaps(&new)) {
            None => ports.push(new),
            Some(old) => item.reject(format!(
                "{old} already leads to servicePort {}; remove one entry or change its port",
                old.service_port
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
    let [mut first, last, target] = ["port", "endPort", "servicePort"].map(|name| item.get(name));
    if !last.is_absent() {
        first = first.required("give the first port of the range");
    } else if target.is_absent() {
        first = first.required("give the external port, or servicePort to have one allocated");
    }
    let port = first.parse(values::port);
    let end_port = last.parse(|text| match (values::port(text)?, port) {
        (last, Some(first)) if last < first => Err(format!("is below port {first}; swap them")),
        (last, _) => Ok(last),
    });
    Some(Port {
        port,
        end_port: end_port.filter(|last| Some(*last) != port),
        protocol: protocol.unwrap_or(Protocol::Tcp),
        service_port: target.parse(values::port).or(port)?,
    })
}

fn format_duration(duration: Duration) -> Option<String> {
    let signed = SignedDuration::try_from(duration).ok()?;
    Some(format!("{signed:#}").replace(' ', ""))
}

#[cfg(test)]
mod tests;

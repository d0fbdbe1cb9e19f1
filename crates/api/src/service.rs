//! `v1/Service`.

use std::net::IpAddr;

use super::field::Field;
use super::values;
use crate::forwarding::Protocol;

pub const API_VERSION: &str = "v1";

const SPEC_FIELDS: &[&str] = &[
    "ports",
    "type",
    "clusterIP",
    "clusterIPs",
    "ipFamilies",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
    "sessionAffinity",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// Empty for a headless Service.
    pub cluster_ips: Box<[IpAddr]>,
    pub is_external_name: bool,
    /// `sessionAffinity: ClientIP`.
    pub has_affinity: bool,
    pub ports: Box<[NamedPort]>,
}

/// A port of a Service or of an EndpointSlice. The name joins the two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedPort {
    pub name: Box<str>,
    pub protocol: Protocol,
    pub port: u16,
}

impl Service {
    pub fn read(root: &Field) -> Self {
        root.open(&["spec", "metadata"]);
        let spec = root.get("spec");
        spec.open(SPEC_FIELDS);

        let mut fields = vec![spec.get("clusterIP")];
        fields.extend(spec.get("clusterIPs").items(usize::MAX));
        let cluster_ip = |text: &str| match text {
            "" | "None" => Ok(None),
            _ => values::address(text).map(Some),
        };
        let parsed = fields.iter().filter_map(|field| field.parse(cluster_ip));
        let mut cluster_ips: Vec<_> = parsed.flatten().collect();
        cluster_ips.dedup();

        let kind = spec.get("type").text().unwrap_or_default();
        let affinity =
            spec.get("sessionAffinity")
                .parse(|text| match text.to_ascii_lowercase().as_str() {
                    "clientip" => Ok(true),
                    "" | "none" => Ok(false),
                    _ => Err("is not an affinity; write ClientIP or None".into()),
                });
        Self {
            has_affinity: affinity.unwrap_or(false),
            cluster_ips: cluster_ips.into(),
            is_external_name: kind.eq_ignore_ascii_case("ExternalName"),
            ports: NamedPort::read_all(&spec.get("ports")),
        }
    }
}

impl NamedPort {
    pub fn read_all(list: &Field) -> Box<[Self]> {
        let ports = list.items(usize::MAX);
        ports.iter().filter_map(Self::read).collect()
    }

    fn read(field: &Field) -> Option<Self> {
        field.open(&["port", "name", "protocol"]).then_some(())?;
        let protocol = field.get("protocol");
        let port = field.get("port").required("give the port's number");
        Some(Self {
            name: field.get("name").text().unwrap_or_default().into(),
            port: port.parse(values::port)?,
            protocol: match protocol.is_absent() {
                true => Protocol::Tcp,
                false => protocol.parse(values::service_protocol)??,
            },
        })
    }
}

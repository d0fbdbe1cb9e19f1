//! A TailnetGateway's `dns`.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use crate::field::Field;
use crate::format::{self, declare};
use crate::tailnet::values::{address_format, label, service_name, setting, word};
use crate::values;

pub const DNS_PORT: u16 = 53;
/// The label of the zone's own name server.
pub const NAME_SERVER: &str = "ns-smartnat";

const MAX_ZONES: usize = 16;
const MAX_UPSTREAMS: usize = 8;
const MAX_RECORDS: usize = 128;
/// Leaves room for one label.
const MAX_ZONE: usize = 189;

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Dns {
        /// Zones that are forwarded to other servers.
        pub extra_zones: Vec<ExtraZone> =
            ExtraZone::format().list(MAX_ZONES, "give zone and upstreams").or_default(),
        /// The image with CoreDNS, with a version or a digest.
        pub image: String = format::string(pinned_image).required("name an image of CoreDNS"),
        /// The address of that Service, to which the cluster's own DNS can forward the zone.
        pub service_address as "serviceClusterIP": IpAddr =
            address_format().required("give a free address of the cluster's Service range"),
        /// A Service of type ClusterIP for the zone, in the controller's namespace.
        pub service_name: String = format::string(service_name).required("name a Service"),
        /// Names of your own in the zone. No ingress can take one.
        pub static_records: Vec<Record> = Record::format()
            .and_then(check_record)
            .list(MAX_RECORDS, "give name, and address or target")
            .or_default(),
        /// The answer for any other name in the zone.
        pub wildcard_address: Option<IpAddr> = address_format().optional(),
        /// It gets the Tailnet's ingress names and egress aliases that lie in it.
        pub zone: String = format::string(zone).required("give a zone").and_then(check_zone),
    }
}

declare! {
    /// One zone.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct ExtraZone {
        /// The servers that are asked.
        pub upstreams: Vec<SocketAddr> = format::string(upstream)
            .described("An address, with a port unless that is 53.")
            .distinct_list(MAX_UPSTREAMS, "give an address")
            .required("give the addresses of its servers")
            .with("minItems", 1),
        /// The zone's name.
        pub zone: String = format::string(zone).required("give a zone"),
    }
}

declare! {
    /// One record. A name may have several addresses, or one target.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Record {
        /// For an A or AAAA record.
        pub address: Option<IpAddr> = address_format().optional(),
        /// One label, below the zone.
        pub name: String = values::name_format(label).required("give one label"),
        /// For a CNAME record: another whole name in the zone.
        pub target: Option<String> = setting(values::hostname).optional(),
    }
}

pub(super) fn pinned_image(text: &str) -> Result<String, String> {
    let last = text.rsplit('/').next().unwrap_or_default();
    match last.rsplit_once(':') {
        Some((_, version)) if !["", "latest"].contains(&version) => word(text),
        _ => Err("has no version or digest; write one like coredns/coredns:1.12.1".into()),
    }
}

fn zone(text: &str) -> Result<String, String> {
    match values::hostname(text)? {
        zone if zone.len() <= MAX_ZONE => Ok(zone),
        _ => Err(format!("is too long; use up to {MAX_ZONE} characters")),
    }
}

fn upstream(text: &str) -> Result<SocketAddr, String> {
    let bare = || Some(SocketAddr::new(values::address(text).ok()?, DNS_PORT));
    let server = text.parse().ok().or_else(bare);
    (server.filter(|it| it.port() != 0 && values::unroutable(it.ip()).is_none())).ok_or_else(|| {
        "is not a server; write one like 192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:53".into()
    })
}

fn check_record(record: Record, field: &Field) -> Option<Record> {
    if field.get("address").is_absent() == field.get("target").is_absent() {
        field.reject("needs either address or target; give one of the two".into());
    }
    if record.name == NAME_SERVER {
        (field.get("name")).reject_value("is the zone's name server; choose another name");
    }
    Some(record)
}

/// CoreDNS would not start with a zone twice, and resolvers cannot follow a name that has a target
/// and something else.
fn check_zone(zone: String, field: &Field) -> Option<String> {
    let dns = field.root().get("spec").get("dns");
    let name = |it: &Field| crate::field::peek(it.value(), values::hostname);
    let all = |list: &str| {
        let count = dns.get(list).value().as_array().map_or(0, Vec::len);
        (count > 0 && count <= MAX_RECORDS).then(|| dns.get(list).items(MAX_RECORDS))
    };
    let mut zones = BTreeSet::from([zone.clone()]);
    for extra in all("extraZones").iter().flatten().map(|it| it.get("zone")) {
        if name(&extra).is_some_and(|it| !zones.insert(it)) {
            extra.reject_value("is served already; give each zone once");
        }
    }
    let records = all("staticRecords").unwrap_or_default();
    for record in &records {
        let (field, own) = (record.get("target"), name(&record.get("name")));
        let (Some(target), Some(label)) = (name(&field), &own) else {
            continue;
        };
        let namesakes = records.iter().filter(|it| name(&it.get("name")) == own);
        if target != zone && !target.ends_with(&format!(".{zone}")) {
            field.reject_value("is outside the zone; write a whole name that ends in it");
        } else if target == format!("{label}.{zone}") {
            field.reject_value("is the record's own name; write another");
        } else if namesakes.count() > 1 {
            field.reject("cannot go with another record of its name; remove one".into());
        }
    }
    Some(zone)
}

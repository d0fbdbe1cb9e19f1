//! CoreDNS's configuration and the zone's file.
//!
//! All names are in one file, so a CNAME finds an ingress, and the wildcard shadows nothing.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_api::tailnet::gateway::{DNS_PORT, Dns, NAME_SERVER};
use smartnat_api::values;

use crate::text::sha256;

pub const FOLDER: &str = "/etc/coredns";
pub const COREFILE: &str = "Corefile";
pub const ZONE_FILE: &str = "zone";
/// An ingress gets new addresses with each pod.
const TTL: u32 = 30;

pub struct Zone {
    pub corefile: String,
    pub file: String,
    /// CoreDNS loads the file again when this differs. It is a hash, since no server follows this one.
    pub serial: u32,
}

/// Those that no ingress or alias can have.
pub fn own_names(dns: &Dns) -> BTreeSet<String> {
    let labels = dns.static_records.iter().map(|it| it.name.as_str());
    let names = labels
        .chain([NAME_SERVER])
        .map(|it| format!("{it}.{}", dns.zone));
    names.collect()
}

/// `address` is the name server's own. Of `hosts`, it takes those in the zone.
pub fn render<'a>(
    dns: &Dns,
    address: IpAddr,
    hosts: impl Iterator<Item = (&'a str, &'a [IpAddr])>,
) -> Zone {
    let (zone, own) = (&dns.zone, own_names(dns));
    let record = |name: &str, address: &IpAddr| {
        let kind = if address.is_ipv4() { "A" } else { "AAAA" };
        format!("{name}. IN {kind} {address}\n")
    };
    let server = format!("{NAME_SERVER}.{zone}");
    let mut records = BTreeSet::from([record(&server, &address)]);
    records.extend((dns.wildcard_address.iter()).map(|it| record(&format!("*.{zone}"), it)));
    for entry in &dns.static_records {
        let name = format!("{}.{zone}", entry.name);
        records.extend(entry.address.iter().map(|it| record(&name, it)));
        records.extend((entry.target.iter()).map(|it| format!("{name}. IN CNAME {it}.\n")));
    }
    let suffix = format!(".{zone}");
    for (name, addresses) in hosts {
        // One label that is too long would make CoreDNS refuse the whole file.
        let is_sound = values::hostname(name).is_ok_and(|it| it == name);
        if is_sound && (name == zone || name.ends_with(&suffix)) && !own.contains(name) {
            records.extend(addresses.iter().map(|it| record(name, it)));
        }
    }
    let records: String = records.into_iter().collect();
    let serial = u32::from_str_radix(&sha256(&records)[..7], 16).unwrap_or_default() + 1;
    Zone {
        corefile: corefile(dns),
        file: format!(
            "$TTL {TTL}\n{zone}. IN SOA {server}. hostmaster.{zone}. {serial} 3600 600 86400 {TTL}\n\
             {zone}. IN NS {server}.\n{records}"
        ),
        serial,
    }
}

fn corefile(dns: &Dns) -> String {
    let own = format!(
        "{}:{DNS_PORT} {{\n  errors\n  reload 2s 1s\n  file {FOLDER}/{ZONE_FILE} {{\n    reload 1s\n  }}\n}}\n",
        dns.zone
    );
    let others = dns.extra_zones.iter().map(|extra| {
        let upstreams: Vec<_> = extra.upstreams.iter().map(ToString::to_string).collect();
        format!(
            "{}:{DNS_PORT} {{\n  errors\n  cache {TTL}\n  forward . {}\n}}\n",
            extra.zone,
            upstreams.join(" ")
        )
    });
    [own].into_iter().chain(others).collect()
}

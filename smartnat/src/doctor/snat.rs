//! Whether the host or netfilter can pick the same source port as smartnat.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::Result;
use smartnat_common::address::Ip6;
use smartnat_common::maps;
use smartnat_dataplane::{NODE_PORTS, default_ports};

use super::check::Check;
use super::masquerade;
use super::node::Node;
use crate::text::{show_ranges, show_some};

const RESERVED_PORTS: &str = "/proc/sys/net/ipv4/ip_local_reserved_ports";

impl Node {
    pub(super) fn shared_ports(&self, check: &mut Check) -> Result<()> {
        let ephemeral = &self.host.ephemeral_ports;
        let ports = match &self.maps {
            Some(maps) => maps.snat_ports()?,
            None => default_ports(ephemeral),
        };
        let host = show_ranges(std::slice::from_ref(ephemeral));
        if ports.is_empty() {
            check.fail(
                format!("the host's own ports ({host}) leave none"),
                "give --snat-ports, and add them to net.ipv4.ip_local_reserved_ports",
            );
        }
        let reserved = ranges(&fs::read_to_string(RESERVED_PORTS)?);
        let all = || ports.iter().cloned().flatten();
        let is_hosts =
            |port: &u16| ephemeral.contains(port) && !reserved.iter().any(|it| it.contains(port));
        if let shared @ 1.. = all().filter(is_hosts).count()
            && !self.shared_addresses()?.is_some_and(|it| it.is_empty())
        {
            check.warn(
                format!("{shared} are also the host's own ({host}), so its connections to a pod can collide"),
                "add --snat-ports to net.ipv4.ip_local_reserved_ports",
            );
        }
        if all().any(|port| NODE_PORTS.contains(&port)) {
            check.warn(
                "some are NodePorts, whose Services would get late answers",
                format!("leave {} out of --snat-ports", show_ranges(&[NODE_PORTS])),
            );
        }
        check.otherwise_ok(format!("{} are smartnat's alone", show_ranges(&ports)));
        Ok(())
    }

    pub(super) fn masquerade(&self, check: &mut Check) -> Result<()> {
        let shared = self.shared_addresses()?;
        if shared.as_ref().is_some_and(BTreeSet::is_empty) {
            check.ok("source NAT uses no address that netfilter would");
            return Ok(());
        }
        let from = shared.map_or_else(|| "this node's addresses".to_owned(), show_some);
        match show_some(masquerade::chains()?).as_str() {
            "" => check.ok("netfilter has no such rule"),
            chains => check.warn(
                format!("netfilter masquerades in {chains}. Toward the same pod port, it can pick a port that smartnat uses on {from}"),
                "add a spare address to each NAT node, and list them all in --snat-addresses; each node uses its own",
            ),
        }
        Ok(())
    }

    /// The source NAT addresses that the host sends from too. `None` while there is no backend,
    /// because the default address depends on the route to one.
    fn shared_addresses(&self) -> Result<Option<BTreeSet<IpAddr>>> {
        let Some(maps) = &self.maps else {
            return Ok(None);
        };
        let (sets, mut backends) = (self.backend_sets()?, maps.entries(maps::BACKENDS)?);
        backends.retain(|(key, _)| sets.contains(&key.set));
        let (floating, mut frontends) = (self.floating(), self.frontends()?);
        frontends.retain(|(key, _)| {
            let entry = floating.get(&key.address.into());
            entry.is_none_or(|it| it.source == Ip6::default())
        });
        let without_floating_source: BTreeSet<_> =
            frontends.iter().map(|it| it.1.backends).collect();
        let given = [maps.snat_addresses(false)?, maps.snat_addresses(true)?];
        let of_routes = backends
            .iter()
            .filter(|(key, _)| without_floating_source.contains(&key.set))
            .map(|(_, backend)| IpAddr::from(backend.source));
        let shared = of_routes.filter(|source| {
            let given = &given[usize::from(source.is_ipv6())];
            given.is_empty() || given.contains(source)
        });
        Ok((!backends.is_empty()).then(|| shared.collect()))
    }
}

/// Reads a list such as `8080,61000-65535`.
fn ranges(text: &str) -> Vec<RangeInclusive<u16>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).collect()
}

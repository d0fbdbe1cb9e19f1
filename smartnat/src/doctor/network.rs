//! Whether packets can get to the pods and back, and whether there is room for more.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::Result;
use smartnat_common::policy::{Backend, BackendKey, Frontend, FrontendKey, MemberKey};

use super::{Check, Node, masquerade};
use smartnat_dataplane::inspect::{counted, show_ranges, show_some};
use smartnat_dataplane::{Kind, NODE_PORTS, default_ports};

const RESERVED_PORTS: &str = "/proc/sys/net/ipv4/ip_local_reserved_ports";
const CROWDED: f64 = 0.8;

impl Node {
    pub(super) fn forwarding(&self, check: &mut Check) -> Result<()> {
        let used: BTreeSet<_> = self
            .attached()?
            .iter()
            .map(|&(_, ifindex)| ifindex)
            .collect();
        let mut off = BTreeMap::<_, Vec<_>>::new();
        for (ifindex, link) in &self.host.links {
            let matters =
                link.kind != Kind::Loopback && (self.maps.is_none() || used.contains(ifindex));
            if let Some(sysctl) = self.host.forwarding_off(*ifindex).filter(|_| matters) {
                off.entry(sysctl).or_default().push(&link.name);
            }
        }
        for (sysctl, names) in off {
            check.warn(
                format!(
                    "off on {}, so each packet takes the slowest path",
                    show_some(names)
                ),
                format!("sysctl -w {sysctl}=1"),
            );
        }
        check.otherwise_ok("on wherever there is an address");
        Ok(())
    }

    pub(super) async fn routes(&self, check: &mut Check<'_>) -> Result<()> {
        let members = self.maps()?.entries::<MemberKey, u32>("sn_members")?;
        let sets = self.backend_sets()?;
        let pods: BTreeMap<IpAddr, u32> = (members.into_iter())
            .filter(|(key, _)| sets.contains(&key.set))
            .map(|(key, ifindex)| (key.address.into(), ifindex))
            .collect();
        let (mut unrouted, mut moved, mut through) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (&pod, &ifindex) in &pods {
            if self.host.way_to(pod, None).await?.is_none() {
                unrouted.push(pod);
            } else if ifindex == 0 || self.host.way_to(pod, Some(ifindex)).await?.is_none() {
                moved.push(pod);
            } else {
                through.insert(self.host.name_of(ifindex));
            }
        }
        if !unrouted.is_empty() {
            check.fail(
                format!("no route to {}", show_some(unrouted)),
                "add routes to the pod networks, or run the CNI on this node",
            );
        }
        if !moved.is_empty() {
            check.fail(
                format!("the maps have an old route to {}", show_some(moved)),
                "start the agent, or see its log",
            );
        }
        check.otherwise_ok(match pods.len() {
            0 => "no object has a pod yet".to_owned(),
            count => format!(
                "to {} through {}",
                counted(count, "endpoint"),
                show_some(through)
            ),
        });
        Ok(())
    }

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
                "give smartnat a spare address with --snat-addresses",
            ),
        }
        Ok(())
    }

    pub(super) fn capacity(&self, check: &mut Check) -> Result<()> {
        let maps = self.maps()?;
        let (fill, most) = (maps.fill()?, maps.settings()?.max_flows);
        for (family, name, flag) in [(0, "IPv4", "--max-flows"), (1, "IPv6", "--max-flows-v6")] {
            let (fill, most) = (fill[family], most[family]);
            if f64::from(fill) >= CROWDED * f64::from(most) {
                let message = format!("the {name} table holds {fill} of {most} flows");
                check.warn(message, format!("raise {flag}; that ends no flow"));
            }
        }
        let busiest = maps.busiest_pool()?;
        let percent = busiest.map_or(0.0, |(_, share)| 100.0 * share);
        if let Some((pool, _)) = busiest.filter(|(_, share)| *share >= CROWDED) {
            check.warn(
                format!(
                    "{percent:.0}% of the source ports toward {}://{} are in use",
                    pool.protocol, pool.toward
                ),
                "add pods, --snat-addresses or --snat-ports",
            );
        }
        check.otherwise_ok(format!(
            "{} IPv4 and {} IPv6 flows; at most {percent:.0}% of a pod's ports",
            fill[0], fill[1]
        ));
        Ok(())
    }

    /// The sets that clients' packets go to. The others are egress's, or about to be freed.
    fn backend_sets(&self) -> Result<BTreeSet<u32>> {
        let maps = self.maps()?;
        let mut frontends = maps.entries::<FrontendKey, Frontend>("sn_frontends")?;
        frontends.extend(maps.ranges()?);
        let inward = (frontends.iter()).filter(|(key, _)| key.family & FrontendKey::BY_SOURCE == 0);
        Ok(inward.map(|(_, frontend)| frontend.backends).collect())
    }

    /// The source NAT addresses that the host sends from too. `None` while no pod shows which.
    fn shared_addresses(&self) -> Result<Option<BTreeSet<IpAddr>>> {
        let Some(maps) = &self.maps else {
            return Ok(None);
        };
        let (sets, mut backends) = (
            self.backend_sets()?,
            maps.entries::<BackendKey, Backend>("sn_backends")?,
        );
        backends.retain(|(key, _)| sets.contains(&key.set));
        let given = [maps.snat_addresses(false)?, maps.snat_addresses(true)?];
        let of_routes = backends
            .iter()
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

//! Finds the interface on which this node would announce a floating address.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use regex::Regex;
use smartnat_core::floating::{Floating, FloatingPool, Method, Obstacle, Placement};

use super::links::{Kind, Link};
use super::route::{Query, far_away};
use super::state::Host;
use crate::options::Options;

/// Places the addresses of one pool on the node as it is now.
pub struct Placer<'a> {
    host: &'a Host,
    pool: &'a FloatingPool,
    /// The interfaces that `--interfaces` and the pool's `interfaces` both allow.
    allowed: BTreeSet<u32>,
    /// Where routed traffic comes in, the likeliest first: for IPv4, and for IPv6.
    uplinks: [Vec<u32>; 2],
}

impl<'a> Placer<'a> {
    pub fn new(
        host: &'a Host,
        options: &Options,
        floating: &Floating,
        pool: &'a FloatingPool,
    ) -> io::Result<Self> {
        let pattern = pool.interfaces.as_deref().map(Regex::new);
        let matches = |name: &str| match &pattern {
            Some(pattern) => pattern.as_ref().is_ok_and(|it| it.is_match(name)),
            None => true,
        };
        let allowed = (host.links.iter())
            .filter(|(_, link)| carries(link) && options.serves(&link.name) && matches(&link.name));
        let uplinks = match pool.method {
            Method::Layer2 => Default::default(),
            Method::Bgp | Method::Hook => [
                uplinks(host, floating, pool, true)?,
                uplinks(host, floating, pool, false)?,
            ],
        };
        Ok(Self {
            host,
            pool,
            allowed: allowed.map(|(ifindex, _)| *ifindex).collect(),
            uplinks,
        })
    }

    pub fn place(&self, address: IpAddr) -> Result<Placement, Obstacle> {
        self.check_free(address)?;
        let is_source = self.pool.sources.contains(&address);
        let is_layer2 = self.pool.method == Method::Layer2;
        let is_named = self.pool.interfaces.is_some();
        let uplinks = &self.uplinks[usize::from(address.is_ipv6())];
        let mut candidates = Vec::new();
        for (&ifindex, link) in self.host.links.iter().filter(|(_, link)| carries(link)) {
            let subnets = self
                .host
                .addresses
                .iter()
                .filter(|it| it.ifindex == ifindex);
            let subnets = subnets.filter(|it| it.is_in_subnet(address));
            let subnet = subnets.map(|it| it.subnet().prefix_len()).max();
            let uplink = uplinks.iter().position(|it| *it == ifindex);
            let is_allowed = self.allowed.contains(&ifindex);
            // Pods send to a source address on its subnet, wherever the clients come in.
            let is_needed = is_source && subnet.is_some();
            let is_likely = is_named || subnet.is_some() || uplink.is_some();
            if !(is_needed || is_allowed && is_likely) || is_layer2 && link.mac.is_none() {
                continue;
            }
            // Only where the pool names its interfaces may one off the subnet stand in.
            let rank = (
                is_needed || !is_named && subnet.is_some(),
                link.is_running,
                subnet,
                is_allowed,
                uplink.map(Reverse),
                Reverse(ifindex),
            );
            let is_on_link = link.mac.is_some() && (subnet.is_some() || is_layer2);
            candidates.push((rank, ifindex, link, is_on_link));
        }
        let best = candidates.into_iter().max_by_key(|it| it.0);
        let (_, ifindex, link, is_on_link) = best.ok_or_else(|| self.no_interface(address))?;
        Ok(Placement {
            ifindex,
            interface: link.name.clone(),
            has_carrier: link.is_running,
            is_on_link,
        })
    }

    fn check_free(&self, address: IpAddr) -> Result<(), Obstacle> {
        let held = || self.host.held();
        if let Some((_, link)) = held().find(|(it, _)| it.ip == address) {
            return Err(Obstacle::AddressInUse(format!(
                "this node itself has {address} on {}; take it off the interface, or out of the pool",
                link.name
            )));
        }
        for subnet in held().map(|(it, _)| it.subnet()) {
            if let Some(role) = reserved_role(subnet, address) {
                return Err(Obstacle::AddressInUse(format!(
                    "{address} is the {role} address of {subnet}; take it out of the pool"
                )));
            }
        }
        Ok(())
    }

    fn no_interface(&self, address: IpAddr) -> Obstacle {
        Obstacle::NoInterface(match (&self.pool.interfaces, self.pool.method) {
            (Some(pattern), _) => format!(
                "no interface that can carry {address} matches both the pool's interfaces \
                 ({pattern}) and --interfaces; name one that is no port of a bridge or bond, and \
                 for Layer2 has Ethernet"
            ),
            (None, Method::Layer2) => format!(
                "no Ethernet interface that matches --interfaces is on a subnet with {address}; \
                 name the link in the pool's interfaces, or use a nodeSelector"
            ),
            (None, Method::Bgp | Method::Hook) => format!(
                "no interface that matches --interfaces is on a subnet with {address}, leads to a \
                 BGP peer or has the default route; name one in the pool's interfaces"
            ),
        })
    }
}

/// Whether packets from the network reach a hook on it.
fn carries(link: &Link) -> bool {
    link.controller.is_none() && link.kind != Kind::Loopback && !link.kind.is_one_of(&["dummy"])
}

/// The interfaces toward the pool's BGP peers, and then those of the default routes. Within each,
/// this family comes first.
fn uplinks(
    host: &Host,
    floating: &Floating,
    pool: &FloatingPool,
    is_ipv4: bool,
) -> io::Result<Vec<u32>> {
    let is_chosen = |name: &String| pool.bgp.peers.is_empty() || pool.bgp.peers.contains(name);
    let peers = floating.bgp_peers.iter();
    let peers = peers.filter(|(name, _)| pool.method == Method::Bgp && is_chosen(name));
    let mut targets: Vec<_> = peers.map(|(_, peer)| peer.address).collect();
    targets.sort_by_key(|it| it.is_ipv4() != is_ipv4);
    let mut ifindexes = Vec::new();
    for target in targets.into_iter().chain([is_ipv4, !is_ipv4].map(far_away)) {
        let hops = host.hops(&Query::to(target))?;
        ifindexes.extend(hops.into_iter().flatten().map(|hop| hop.ifindex));
    }
    Ok(ifindexes)
}

/// A subnet of two addresses reserves neither (RFC 3021, RFC 6164).
fn reserved_role(subnet: IpNet, address: IpAddr) -> Option<&'static str> {
    if subnet.max_prefix_len() - subnet.prefix_len() < 2 {
        return None;
    }
    match address {
        IpAddr::V4(_) if address == subnet.network() => Some("network"),
        IpAddr::V4(_) if address == subnet.broadcast() => Some("broadcast"),
        IpAddr::V6(_) if address == subnet.network() => Some("routers' anycast"),
        _ => None,
    }
}

//! What the host's own stack needs for a served floating address. It outlives the agent, and puts
//! no address on an interface.
//!
//! - A route to loopback, where the TC program takes the node's own packets to a public address. It
//!   is in the `local` table, which routing daemons do not export.
//! - For an address with a port of the edge, that route is a local one, so that the host takes its
//!   connections and answers from it. Only the owner has it. A standby has no route, and its own
//!   packets go to the owner like a client's.
//! - For IPv6, a proxy neighbour entry. It joins the solicited-node group, without which a NIC or a
//!   switch that snoops MLD would withhold solicitations. An `autojoin` address would join it too,
//!   but after its link has been down once, the kernel can neither add nor remove that again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use smartnat_common::floating::Floating;

use super::neighbours;
use super::route::{self, OWN_PROTOCOL};
use super::state::Host;
use super::tables::Tables;
use crate::netlink::{Attributes, Request, word};

pub(super) const LOOPBACK: u32 = 1;
const NDA_PROTOCOL: u16 = 12;
/// If the host is given the address, the kernel's own route for it comes first.
const METRIC: u32 = 1024;

/// The address, and the interface on which its group is joined.
type Membership = (IpAddr, u32);
/// From an address to the source that its route names. IPv4's route is a local one if it names one.
type Routes = BTreeMap<IpAddr, Option<IpAddr>>;

/// Adds what these entries need, and removes the rest of smartnat's. One failure stops no other.
pub fn sync(
    host: &Host,
    entries: &BTreeMap<IpAddr, Floating>,
    edge: &BTreeSet<IpAddr>,
) -> Result<()> {
    let served = entries.iter().filter(|(_, it)| it.has(Floating::SERVED));
    let public = served.clone().filter(|(_, it)| !it.has(Floating::SOURCE));
    let on_link = served.filter(|(address, it)| {
        address.is_ipv6() && it.has(Floating::ON_LINK) && host.links.contains_key(&it.ifindex)
    });
    let routed = public.filter(|(address, it)| it.is_announced() || !edge.contains(address));
    let routes = routed.map(|(&address, it)| {
        let names_source = address.is_ipv4() && edge.contains(&address);
        (address, names_source.then(|| own_source(host, address, it)))
    });
    let routes = sync_routes(&host.tables.own, &routes.collect());
    let groups = on_link.map(|(address, it)| (*address, it.ifindex));
    routes.and(sync_memberships(&groups.collect()))
}

pub fn has_routes(host: &Host) -> bool {
    !host.tables.own.is_empty()
}

/// Without the address's entry, the host's own sockets would get what is routed to loopback. So the
/// route must go first.
pub fn remove_route(address: IpAddr) -> Result<()> {
    delete_route(address)
        .with_context(|| format!("cannot remove the node's own route to {address}"))
}

pub fn remove_all() -> Result<()> {
    let tables = Tables::load().context("cannot list the routes")?;
    sync_routes(&tables.own, &Routes::new()).and(sync_memberships(&BTreeSet::new()))
}

/// The source of the node's own packets to an IPv4 address that is local. Without one they would
/// come from that address itself, which is in nobody's list of sources.
fn own_source(host: &Host, address: IpAddr, entry: &Floating) -> IpAddr {
    let held = host.held().map(|(it, _)| it).filter(|it| it.ip.is_ipv4());
    let best = held.min_by_key(|it| (!it.primary, it.ifindex != entry.ifindex));
    best.map_or(address, |it| it.ip)
}

fn sync_routes(present: &Routes, desired: &Routes) -> Result<()> {
    let surplus = present.keys().filter(|it| !desired.contains_key(it));
    let removed = surplus.map(|&address| remove_route(address));
    let missing = (desired.iter()).filter(|(address, it)| present.get(address) != Some(it));
    let added = missing.map(|(&address, &source)| {
        add_route(address, source)
            .with_context(|| format!("cannot add the node's own route to {address}"))
    });
    removed.chain(added).fold(Ok(()), Result::and)
}

fn sync_memberships(desired: &BTreeSet<Membership>) -> Result<()> {
    let present = memberships().context("cannot list the proxy neighbours")?;
    let outcomes = present.symmetric_difference(desired).map(|&it| {
        let is_desired = desired.contains(&it);
        let verb = if is_desired { "join" } else { "leave" };
        change_membership(it, is_desired)
            .with_context(|| format!("cannot {verb} the solicited-node group of {}", it.0))
    });
    outcomes.fold(Ok(()), Result::and)
}

/// IPv6 turns an ordinary route to loopback into an unreachable one. IPv4 gets a local route only
/// for the edge, since the host then answers ARP for the address on its other interfaces.
fn add_route(address: IpAddr, source: Option<IpAddr>) -> io::Result<()> {
    let (scope, kind) = match (address, source) {
        (IpAddr::V4(_), None) => (libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST),
        (IpAddr::V4(_), Some(_)) => (libc::RT_SCOPE_HOST, libc::RTN_LOCAL),
        (IpAddr::V6(_), _) => (libc::RT_SCOPE_UNIVERSE, libc::RTN_LOCAL),
    };
    let mut request = route_request(libc::RTM_NEWROUTE, address, scope, kind);
    if let Some(source) = source {
        request.add(libc::RTA_PREFSRC, &octets(source));
    }
    request.change(NLM_F_CREATE | NLM_F_REPLACE)
}

/// It matches a route of any scope and kind.
fn delete_route(address: IpAddr) -> io::Result<()> {
    let (scope, kind) = (libc::RT_SCOPE_NOWHERE, libc::RTN_UNSPEC);
    let request = route_request(libc::RTM_DELROUTE, address, scope, kind);
    apply(&request, false)
}

fn route_request(verb: u16, address: IpAddr, scope: u8, kind: u8) -> Request {
    let family = match address {
        IpAddr::V4(_) => libc::AF_INET,
        IpAddr::V6(_) => libc::AF_INET6,
    };
    let mut header = [0; route::HEADER];
    header[..2].copy_from_slice(&[family as u8, IpNet::from(address).prefix_len()]);
    header[4..8].copy_from_slice(&[libc::RT_TABLE_LOCAL, OWN_PROTOCOL, scope, kind]);
    let mut request = Request::route(verb, &header);
    request.add(libc::RTA_DST, &octets(address));
    request.add(libc::RTA_OIF, &LOOPBACK.to_ne_bytes());
    request.add(libc::RTA_PRIORITY, &METRIC.to_ne_bytes());
    request
}

fn change_membership((address, ifindex): Membership, is_desired: bool) -> io::Result<()> {
    let verbs = [libc::RTM_DELNEIGH, libc::RTM_NEWNEIGH];
    let mut request = Request::route(verbs[usize::from(is_desired)], &proxy_header(ifindex));
    request.add(libc::NDA_DST, &octets(address));
    request.add(NDA_PROTOCOL, &[OWN_PROTOCOL]);
    apply(&request, is_desired)
}

fn memberships() -> io::Result<BTreeSet<Membership>> {
    let request = Request::route(libc::RTM_GETNEIGH, &proxy_header(0));
    request.dump(|all: &mut BTreeSet<_>, payload| {
        let (header, attributes) = Attributes::after::<{ neighbours::HEADER }>(payload)?;
        let is_own = attributes.array(NDA_PROTOCOL) == Some([OWN_PROTOCOL]);
        let address = (attributes.ip(libc::NDA_DST)).filter(|it| is_own && it.is_ipv6());
        all.extend(address.map(|address| (address, word(header, 4))));
        Ok(())
    })
}

fn proxy_header(ifindex: u32) -> [u8; neighbours::HEADER] {
    let mut header = [0; neighbours::HEADER];
    header[0] = libc::AF_INET6 as u8;
    header[4..8].copy_from_slice(&ifindex.to_ne_bytes());
    header[8..10].copy_from_slice(&libc::NUD_PERMANENT.to_ne_bytes());
    header[10] = libc::NTF_PROXY;
    header
}

/// The lists may be a moment old, so finding it done already is no error.
fn apply(request: &Request, is_desired: bool) -> io::Result<()> {
    let (flags, done): (_, &[i32]) = match is_desired {
        true => (NLM_F_CREATE | NLM_F_EXCL, &[libc::EEXIST]),
        false => (0, &[libc::ESRCH, libc::ENOENT, libc::ENODEV]),
    };
    match request.change(flags) {
        Err(error) if error.raw_os_error().is_some_and(|it| done.contains(&it)) => Ok(()),
        outcome => outcome,
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

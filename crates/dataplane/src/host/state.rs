//! A cache of the node's network state, and the netlink events that invalidate it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Instant;
use std::{fs, io};

use anyhow::{Context, Result};
use futures::FutureExt;
use ipnet::IpNet;

use super::addresses::{self, Address};
use super::ipsec::Policies;
use super::links::{self, Kind, Link};
use super::mtus::Mtus;
use super::neighbours::{self, Neighbours};
use super::nexthops::{Nexthops, RTM_DELNEXTHOP, RTM_NEWNEXTHOP};
use super::route::{Entry, Query};
use super::routes::BackendRoutes;
use super::rules::{self, Rule};
use super::tables::Tables;
use crate::netlink::{self, Attributes, Events, Message};

const GROUPS: [u32; 9] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_NEIGH,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_NEXTHOP,
];

/// After reading more routes than this, wait `TABLES_REST` times as long before reading them again.
const MANY_ROUTES: usize = 10_000;
const TABLES_REST: u32 = 20;
/// kube-proxy's IPVS mode and kube-router put every Service's address on these, on every node.
const SERVICE_DEVICES: [&str; 2] = ["kube-ipvs0", "kube-dummy-if"];
const PORT_RANGE: &str = "/proc/sys/net/ipv4/ip_local_port_range";

/// What netlink events have made stale.
#[derive(Debug, Default)]
pub struct Changes {
    /// What [`Host::reload`] reads.
    pub links: bool,
    /// The routes to backends.
    pub routes: bool,
    /// The next hops that flows have cached.
    pub next_hops: bool,
    /// The ifindexes of deleted links.
    pub deleted: BTreeSet<u32>,
    /// Events were lost or could not be decoded, so anything may have changed.
    pub overrun: bool,
}

pub struct Host {
    pub links: BTreeMap<u32, Link>,
    /// All but loopback and link-local ones.
    pub addresses: Vec<Address>,
    /// The interface of each floating address in the plan. Only an agent knows them.
    pub floating: BTreeMap<IpAddr, u32>,
    pub routes: BackendRoutes,
    pub ephemeral_ports: RangeInclusive<u16>,
    /// Why the IPsec policies are unknown. Only a command can lack the right to read them.
    pub ipsec_error: Option<io::Error>,
    pub(super) rules: Vec<Rule>,
    pub(super) nexthops: Nexthops,
    pub(super) tables: Tables,
    /// [`Tables::groups`].
    groups: BTreeMap<u32, u32>,
    mtus: Mtus,
    neighbours: Neighbours,
    stale: Stale,
    next_tables_load: Instant,
    events: Events,
    ipsec_events: Option<Events>,
}

/// What the next reload must read, besides the links and addresses.
#[derive(Default)]
struct Stale {
    tables: bool,
    mtus: bool,
    nexthops: bool,
    rules: bool,
    ipsec: bool,
    /// Something has changed that no reload has reported yet.
    is_unreported: bool,
}

impl Changes {
    pub fn everything() -> Self {
        Self {
            links: true,
            routes: true,
            next_hops: true,
            ..Self::default()
        }
    }
}

impl Host {
    /// Subscribes to the node's changes, and reads its state. It needs a tokio runtime.
    pub fn watch() -> Result<Self> {
        let events = Events::subscribe(libc::NETLINK_ROUTE as isize, &GROUPS);
        let events = events.context("cannot open netlink")?;
        let (ipsec_events, ipsec_error) = match Policies::subscribe() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => (None, Some(error)),
            events => (events.context("cannot watch the IPsec policies")?, None),
        };
        let mut host = Self {
            links: BTreeMap::new(),
            addresses: Vec::new(),
            floating: BTreeMap::new(),
            routes: BackendRoutes::default(),
            ephemeral_ports: ephemeral_ports()
                .with_context(|| format!("cannot read {PORT_RANGE}"))?,
            ipsec_error,
            rules: Vec::new(),
            nexthops: Nexthops::default(),
            tables: Tables::default(),
            groups: BTreeMap::new(),
            mtus: Mtus::default(),
            neighbours: Neighbours::default(),
            stale: Stale::default(),
            next_tables_load: Instant::now(),
            events,
            ipsec_events,
        };
        host.reload(true)?;
        Ok(host)
    }

    /// Reads the links, the addresses and whatever events have made stale, or else `everything`.
    /// Returns whether the routes to pods may have changed. A list that fails keeps its old entries.
    pub fn reload(&mut self, everything: bool) -> Result<bool> {
        // IPsec comes first, so that no other failure keeps a new policy from being obeyed.
        if (everything || self.stale.ipsec) && self.ipsec_events.is_some() {
            let ipsec = Policies::load().context("cannot list the IPsec policies")?;
            self.stale.is_unreported |= ipsec != self.routes.ipsec;
            (self.routes.ipsec, self.stale.ipsec) = (ipsec, false);
        }
        if everything || self.stale.rules {
            self.rules = rules::list().context("cannot list the routing rules")?;
            (self.stale.is_unreported, self.stale.rules) = (true, false);
        }
        if everything || self.stale.nexthops {
            let nexthops = Nexthops::load().context("cannot list the nexthops")?;
            self.stale.is_unreported |= nexthops != self.nexthops;
            (self.nexthops, self.stale.nexthops) = (nexthops, false);
        }
        if everything {
            self.neighbours = Neighbours::load().context("cannot list the neighbours")?;
        }
        let links = links::list().context("cannot list the links")?;
        let mut addresses = addresses::list().context("cannot list the addresses")?;
        if everything || self.stale.tables && self.next_tables_load <= Instant::now() {
            self.reload_tables().context("cannot list the routes")?;
        }
        if everything || self.stale.mtus {
            self.mtus = Mtus::load(&self.nexthops).context("cannot list the routes")?;
            self.stale.mtus = false;
        }
        let routed = self.tables.routed(&self.nexthops);
        addresses::add_routed(&mut addresses, &self.tables);
        addresses::mark_primary(&mut addresses, &links, &self.tables, &routed)?;
        let groups = self.tables.groups(&self.nexthops);
        let changed = (&links, &addresses, &groups) != (&self.links, &self.addresses, &self.groups);
        (self.links, self.addresses, self.groups) = (links, addresses, groups);
        let entrances = self.entrances(&routed);
        let changed = changed || entrances != self.routes.entrances;
        self.routes.entrances = entrances;
        Ok(std::mem::take(&mut self.stale.is_unreported) || changed)
    }

    /// Waits for a relevant event, and records it and the queued events in `changes`. Returns false
    /// if a socket has failed. It is cancel-safe.
    pub async fn next_changes(&mut self, changes: &mut Changes) -> bool {
        let mut matters = false;
        loop {
            let (is_ipsec, event) = match self.next_event().now_or_never() {
                Some(event) => event,
                None if matters => return true,
                None => self.next_event().await,
            };
            let Ok(datagram) = event else {
                return false;
            };
            if is_ipsec {
                (self.stale.ipsec, changes.links, matters) = (true, true, true);
                continue;
            }
            let recorded = datagram.map(|datagram| {
                netlink::messages(&datagram).try_fold(false, |matters, message| {
                    io::Result::Ok(self.record_event(&message?, changes)? || matters)
                })
            });
            match recorded {
                Some(Ok(is_relevant)) => matters |= is_relevant,
                None | Some(Err(_)) => {
                    (changes.overrun, changes.links, matters) = (true, true, true)
                }
            }
        }
    }

    /// The addresses that clients can have been sent to this node for, each with its interface.
    pub fn held(&self) -> impl Iterator<Item = (&Address, &Link)> {
        let all = self.addresses.iter();
        all.filter_map(|address| Some((address, self.links.get(&address.ifindex)?)))
            .filter(|(_, link)| !SERVICE_DEVICES.contains(&link.name.as_str()))
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.held().any(|(it, _)| it.ip == address)
    }

    /// The local routes that are too wide for their addresses to count as the node's.
    pub fn wide_local_routes(&self) -> impl Iterator<Item = IpNet> {
        let prefixes = self.tables.local.iter().map(|(prefix, _)| *prefix);
        prefixes.filter(|it| !addresses::is_small(*it) && addresses::is_routable(it.addr()))
    }

    /// The MTUs of routes, by outgoing interface and destination. The longest prefix applies.
    pub fn route_mtus(&self) -> &BTreeMap<(u32, IpNet), u16> {
        &self.mtus.entries
    }

    /// Interfaces that share a multipath route form a group, named by its lowest ifindex.
    pub fn group(&self, ifindex: u32) -> u32 {
        self.groups.get(&ifindex).copied().unwrap_or(ifindex)
    }

    /// The bridge that this is a port of. A bridge that filters VLANs does not count, because it may
    /// reject a frame that the port has received.
    pub fn bridge_of(&self, ifindex: u32) -> Option<u32> {
        let bridge = self.links.get(&ifindex)?.controller?;
        (self.links.get(&bridge)?.kind
            == Kind::Bridge {
                filters_vlans: false,
            })
        .then_some(bridge)
    }

    /// The sysctl to set if IP forwarding is off on this interface. `bpf_fib_lookup` fails without it.
    pub fn forwarding_off(&self, ifindex: u32) -> Option<&'static str> {
        let name = &self.links.get(&ifindex)?.name;
        let is_off = |family: &str| {
            fs::read_to_string(format!("/proc/sys/net/{family}/conf/{name}/forwarding"))
                .is_ok_and(|value| value.trim() == "0")
        };
        let mut held = self
            .addresses
            .iter()
            .filter(|address| address.ifindex == ifindex);
        held.find_map(|address| match address.ip.is_ipv4() {
            true => is_off("ipv4").then_some("net.ipv4.ip_forward"),
            false => is_off("ipv6").then_some("net.ipv6.conf.all.forwarding"),
        })
    }

    fn forget_tables(&mut self) {
        (self.stale.tables, self.stale.nexthops) = (true, true);
        self.stale.mtus |= !self.mtus.entries.is_empty();
    }

    fn reload_tables(&mut self) -> io::Result<()> {
        let start = Instant::now();
        let mut tables = Tables::load()?;
        // The kernel does not say when a dump of routes has skipped one, so ask before removing.
        for &(prefix, ifindex) in self.tables.local.difference(&tables.local.clone()) {
            let matched = Query::to(prefix.addr()).matched()?;
            if let Some(route) = matched.filter(|it| it.prefix == prefix)
                && route.hops.iter().any(|hop| hop.ifindex == ifindex)
            {
                tables.add(&route);
            }
        }
        (self.tables, self.stale.tables) = (tables, false);
        if self.tables.loaded > MANY_ROUTES {
            self.next_tables_load = start + TABLES_REST * start.elapsed();
        }
        Ok(())
    }

    /// Where each address's clients come in, if a rule cares: on its interface, or on the uplink if
    /// that interface leads nowhere. `routed` is [`Tables::routed`].
    fn entrances(&self, routed: &BTreeMap<(u32, bool), bool>) -> HashMap<IpAddr, u32> {
        let cares = |rule: &Rule| rule.looks_at_entrance() || self.names_clients(rule);
        if !self.rules.iter().any(cares) {
            return HashMap::new();
        }
        let entrances = self.held().map(|(address, link)| {
            let is_inner = link.kind == Kind::Loopback || link.kind.is_one_of(&["dummy"]);
            let mut uplinks = routed
                .iter()
                .filter_map(|(&(ifindex, is_ipv4), &is_default)| {
                    (is_inner && is_default && is_ipv4 == address.ip.is_ipv4()).then_some(ifindex)
                });
            (address.ip, uplinks.next().unwrap_or(address.ifindex))
        });
        entrances.collect()
    }

    /// The next datagram, and whether it is about IPsec.
    async fn next_event(&self) -> (bool, io::Result<Option<Vec<u8>>>) {
        let Some(ipsec) = &self.ipsec_events else {
            return (false, self.events.next().await);
        };
        tokio::select! {
            event = ipsec.next() => (true, event),
            event = self.events.next() => (false, event),
        }
    }

    /// Returns whether the event is relevant.
    fn record_event(&mut self, message: &Message, changes: &mut Changes) -> io::Result<bool> {
        match message.kind {
            libc::RTM_NEWLINK | libc::RTM_DELLINK | libc::RTM_NEWADDR | libc::RTM_DELADDR => {
                if message.kind == libc::RTM_DELLINK {
                    let (header, _) = Attributes::after::<{ links::HEADER }>(message.payload)?;
                    // In the bridge family it means only that a port has left its bridge.
                    if i32::from(header[0]) != libc::AF_BRIDGE {
                        changes.deleted.insert(netlink::word(header, 4));
                    }
                }
                // The kernel removes the IPv4 routes and the nexthops of a link without an event.
                self.forget_tables();
                changes.links = true;
            }
            libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
                let Some(route) = Entry::read(message.payload)? else {
                    return Ok(false);
                };
                let is_new = message.kind == libc::RTM_NEWROUTE;
                changes.links |= match is_new {
                    true => self.tables.add(&route),
                    false => self.tables.remove(&route),
                };
                if route.is_own {
                    return Ok(true);
                }
                self.stale.mtus |= self.mtus.depend_on(&route);
                changes.links |= self.stale.mtus;
                // A new route may have replaced another. The next resync reads the tables again.
                self.stale.tables = true;
                changes.routes |= self.routes.forget_within(route.prefix);
                changes.next_hops = true;
            }
            RTM_NEWNEXTHOP | RTM_DELNEXTHOP => {
                self.forget_tables();
                changes.links = true;
            }
            libc::RTM_NEWRULE | libc::RTM_DELRULE => {
                (self.stale.rules, changes.links) = (true, true)
            }
            libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
                let has_moved =
                    neighbours::read(message.payload)?.is_some_and(|entry| {
                        match message.kind == libc::RTM_NEWNEIGH {
                            true => self.neighbours.update(entry),
                            false => self.neighbours.remove(&entry),
                        }
                    });
                changes.next_hops |= has_moved;
                return Ok(has_moved);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn ephemeral_ports() -> Result<RangeInclusive<u16>> {
    let text = fs::read_to_string(PORT_RANGE)?;
    let (first, last) = text
        .trim()
        .split_once(char::is_whitespace)
        .context("it holds no range")?;
    Ok(first.parse()?..=last.trim().parse()?)
}

//! What the routing tables say about the node as a whole: which interfaces share a route, which lead
//! anywhere, and which addresses are local.
//!
//! A router's tables hold a million routes, so this keeps only their distinct ways out.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use super::nexthops::Nexthops;
use super::route::{self, Entry};

#[derive(Default)]
pub struct Tables {
    exits: BTreeSet<Exit>,
    /// The sources that routes name with `src`.
    pub sources: BTreeSet<IpAddr>,
    /// The prefixes that a `local` route gives to the node, each with its interface.
    pub local: BTreeSet<(IpNet, u32)>,
    /// The floating addresses that smartnat has routed to loopback. The host does not hold them.
    /// The value is the source that the route names.
    pub own: BTreeMap<IpAddr, Option<IpAddr>>,
    pub has_source_prefixes: bool,
    /// The destinations that a table other than main drops, each after its table.
    dropped: BTreeSet<(u32, IpNet)>,
    /// How many routes [`load`](Self::load) has read.
    pub loaded: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Exit {
    is_ipv4: bool,
    is_default: bool,
    nexthop: Option<u32>,
    ifindexes: Vec<u32>,
}

impl Tables {
    pub fn load() -> io::Result<Self> {
        route::dump(|tables: &mut Self, route| {
            tables.loaded += 1;
            tables.add(route);
        })
    }

    /// Returns whether the route says anything new.
    pub fn add(&mut self, route: &Entry) -> bool {
        if route.is_own {
            return self.own.insert(route.prefix.addr(), route.source) != Some(route.source);
        }
        if let Some(local) = local_prefix(route) {
            return self.local.insert(local);
        }
        let drops = [
            libc::RTN_BLACKHOLE,
            libc::RTN_UNREACHABLE,
            libc::RTN_PROHIBIT,
        ];
        if drops.contains(&route.kind) && route.table != u32::from(libc::RT_TABLE_MAIN) {
            self.dropped.insert((route.table, route.prefix));
        }
        if route.kind != libc::RTN_UNICAST || route.is_automatic || route.is_cloned {
            return false;
        }
        let is_first = route.has_source_prefix && !self.has_source_prefixes;
        self.has_source_prefixes |= is_first;
        let is_new_source = route.source.is_some_and(|it| self.sources.insert(it));
        let hops = route.hops.iter().filter(|_| route.nexthop.is_none());
        let is_new_exit = self.exits.insert(Exit {
            is_ipv4: route.prefix.addr().is_ipv4(),
            is_default: route.prefix.prefix_len() == 0,
            nexthop: route.nexthop,
            ifindexes: hops.map(|hop| hop.ifindex).collect(),
        });
        is_first || is_new_source || is_new_exit
    }

    /// Returns whether it was a local route or smartnat's own. Whether another was the last of its
    /// kind, only a new [`load`](Self::load) can tell.
    pub fn remove(&mut self, route: &Entry) -> bool {
        if route.is_own {
            return self.own.remove(&route.prefix.addr()).is_some();
        }
        local_prefix(route).is_some_and(|local| self.local.remove(&local))
    }

    /// Whether this table has a route that drops packets to the address, or has just had one.
    pub fn may_drop(&self, table: u32, to: IpAddr) -> bool {
        let mut prefixes = std::iter::successors(Some(IpNet::from(to)), IpNet::supernet);
        prefixes.any(|prefix| self.dropped.contains(&(table, prefix)))
    }

    /// Interfaces that share a multipath route form a group, named by its lowest ifindex.
    pub fn groups(&self, nexthops: &Nexthops) -> BTreeMap<u32, u32> {
        let mut groups = BTreeMap::new();
        for exit in &self.exits {
            let members: Vec<_> = exit.interfaces(nexthops).collect();
            let group = |ifindex: &u32| groups.get(ifindex).copied().unwrap_or(*ifindex);
            let merging: BTreeSet<_> = members.iter().map(group).collect();
            let Some(&lowest) = merging.first().filter(|_| merging.len() > 1) else {
                continue;
            };
            for group in groups.values_mut().filter(|it| merging.contains(it)) {
                *group = lowest;
            }
            groups.extend(members.into_iter().map(|ifindex| (ifindex, lowest)));
        }
        groups
    }

    /// The interfaces with routes beyond those of their own addresses, by whether the routes are
    /// IPv4. The value says whether one is a default route.
    pub fn routed(&self, nexthops: &Nexthops) -> BTreeMap<(u32, bool), bool> {
        let mut routed = BTreeMap::new();
        for exit in &self.exits {
            for ifindex in exit.interfaces(nexthops) {
                *routed.entry((ifindex, exit.is_ipv4)).or_default() |= exit.is_default;
            }
        }
        routed
    }
}

impl Exit {
    fn interfaces(&self, nexthops: &Nexthops) -> impl Iterator<Item = u32> {
        let hops = self.nexthop.into_iter().flat_map(|id| nexthops.hops(id));
        (hops.map(|hop| hop.ifindex)).chain(self.ifindexes.iter().copied())
    }
}

/// A local route in another table applies only to what a rule sends there, as with TPROXY.
fn local_prefix(route: &Entry) -> Option<(IpNet, u32)> {
    let applies = [libc::RT_TABLE_LOCAL, libc::RT_TABLE_MAIN].map(u32::from);
    let is_of_address =
        route.is_automatic && route.prefix.prefix_len() == route.prefix.max_prefix_len();
    (route.is_local() && applies.contains(&route.table) && !is_of_address).then_some(())?;
    Some((route.prefix, route.hops.first()?.ifindex))
}

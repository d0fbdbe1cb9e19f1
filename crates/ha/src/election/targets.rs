//! The addresses that this node takes part in the election for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use smartnat_core::floating::{Floating, FloatingPool, Method, Obstacle, Placement};

use super::view::weight;

pub type Targets = BTreeMap<IpAddr, Target>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Empty while there is no plan.
    pub pool: Arc<str>,
    /// A hash of the pool's name, which the pinned map keeps.
    pub pool_id: u32,
    pub method: Method,
    pub is_source: bool,
    /// The pool's source addresses of this address's family.
    pub sources: Arc<BTreeSet<IpAddr>>,
    pub placement: Result<Placement, Obstacle>,
    pub link: Link,
}

/// Whether the network would send this node the address's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Down,
    /// The node keeps an address that it has, and takes no other.
    Unknown,
    Up,
}

impl Target {
    /// Every node announces it at once.
    pub fn is_shared(&self) -> bool {
        self.method == Method::Bgp && !self.is_source
    }

    /// ARP and NDP are answered for it.
    pub fn is_on_link(&self) -> bool {
        !self.is_shared() && self.placement.as_ref().is_ok_and(|it| it.is_on_link)
    }

    /// Its neighbours can hear this node, which has lost its link to the pods.
    pub fn is_dead_end(&self) -> bool {
        let has_carrier = self.placement.as_ref().is_ok_and(|it| it.has_carrier);
        self.link == Link::Down && has_carrier && !self.is_source && self.is_on_link()
    }

    pub fn goes_by_bgp(&self) -> bool {
        self.method == Method::Bgp && !self.is_on_link()
    }

    /// A cloud answers ARP for every address, so there a probe proves nothing.
    pub fn can_be_probed(&self) -> bool {
        self.is_on_link() && self.method != Method::Hook
    }
}

/// `session` tells whether a pool has a BGP session to announce on.
pub fn from_plan(
    floating: &Floating,
    placements: &BTreeMap<IpAddr, Result<Placement, Obstacle>>,
    session: impl Fn(&FloatingPool) -> Link,
) -> Targets {
    let mut targets = Targets::new();
    for (name, pool) in &floating.pools {
        let (name, session) = (Arc::<str>::from(&**name), session(pool));
        for is_ipv4 in [true, false] {
            let of_family = |it: &&IpAddr| it.is_ipv4() == is_ipv4;
            // A cloud lets only the node that has an address send from it. So one node has all of a
            // Hook pool, and one source address does for all nodes.
            let most = if pool.method == Method::Hook {
                1
            } else {
                usize::MAX
            };
            let sources = pool.sources.iter().filter(of_family).take(most).copied();
            let sources = Arc::new(sources.collect::<BTreeSet<_>>());
            let placed = sources
                .iter()
                .filter_map(|it| placements.get(it)?.as_ref().ok());
            let reaches_pods = placed.map(|it| it.has_carrier).max().unwrap_or(true);
            let public = pool.addresses.iter().filter(of_family);
            let placed = public.filter_map(|it| placements.get(it)?.as_ref().ok());
            let reaches_clients = match pool.method {
                Method::Bgp => session != Link::Down,
                _ => placed.map(|it| it.has_carrier).max().unwrap_or(true),
            };
            for address in (sources.iter()).chain(pool.addresses.iter().filter(of_family)) {
                let Some(placement) = placements.get(address) else {
                    continue;
                };
                // The replies that a source address draws must go on to the clients.
                let is_up = reaches_pods
                    && reaches_clients
                    && placement.as_ref().is_ok_and(|it| it.has_carrier);
                let mut target = Target {
                    pool: name.clone(),
                    pool_id: weight(Ipv6Addr::UNSPECIFIED.into(), &name) as u32,
                    method: pool.method,
                    is_source: sources.contains(address),
                    sources: sources.clone(),
                    placement: placement.clone(),
                    link: if is_up { Link::Up } else { Link::Down },
                };
                if target.goes_by_bgp() {
                    // The session may run over another interface than the one that has lost carrier.
                    target.link = if reaches_pods && placement.is_ok() {
                        session
                    } else {
                        Link::Down
                    };
                }
                // A source address that pools share is of use while any of them reaches its clients.
                let link = target.link;
                let first = targets.entry(*address).or_insert(target);
                if first.is_source && first.is_on_link() {
                    first.link = first.link.max(link);
                }
            }
        }
    }
    targets
}

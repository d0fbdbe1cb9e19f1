//! A cache of how the node reaches each backend. Netlink events invalidate it.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use smartnat_core::plan::{Listener, Protocol};

use super::ipsec::Policies;

/// For the sets of all pods, which every sync builds anew. Its hasher is faster than the default.
pub type FastSet<T> = HashSet<T, foldhash::fast::RandomState>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// Loopback, for a pod on the host's network.
    pub ifindex: u32,
    pub source: IpAddr,
    /// What keeps every packet from the pod, or its replies from smartnat.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// One of `LWTUNNEL_ENCAP_*`.
    Encapsulation(u16),
    /// The pod is on this node, and Cilium routes it through `cilium_host`.
    CiliumHost,
}

/// The route to another node that has pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WayToWorker {
    /// An Ethernet link.
    pub ifindex: u32,
    /// The source address of the route.
    pub own: IpAddr,
    /// No router is between.
    pub is_neighbour: bool,
    pub mtu: u16,
}

/// What a frontend's packets have in common, whichever pod they go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Traffic {
    pub protocol: Protocol,
    /// How many ports follow the pod's first one.
    pub more_ports: u16,
    pub preserves_client: bool,
    /// The interface that clients come in on, or zero if no rule looks at that.
    pub entrance: u32,
    /// An index into [`FloatingTraffic::sources`].
    pub floating_sources: Option<u16>,
}

/// It is empty on a node without rules and IPsec policies, where nothing looks at it.
#[derive(Default, PartialEq, Eq)]
pub struct FloatingTraffic {
    /// [`Traffic::entrance`] and [`Traffic::floating_sources`] of each public address.
    pub addresses: HashMap<IpAddr, (u32, Option<u16>)>,
    /// The source addresses of each pool that has some.
    pub sources: Vec<Vec<IpAddr>>,
}

/// Why a pod gets none of some traffic, although the node has a route to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: String,
    pub remedy: &'static str,
}

#[derive(Default)]
pub struct BackendRoutes {
    /// `None`: there is no route.
    pub known: HashMap<IpAddr, Option<Route>>,
    pub refusals: HashMap<(SocketAddr, Traffic), Refusal>,
    /// What has been judged, refused or not.
    pub(super) judged: FastSet<(SocketAddr, Traffic)>,
    /// The [`Traffic::entrance`] of each address of the node.
    pub(super) entrances: HashMap<IpAddr, u32>,
    pub(super) floating: FloatingTraffic,
    /// For the node of a pod that is behind a tunnel, or that is to see its clients.
    pub(super) node_links: HashMap<IpAddr, Option<WayToWorker>>,
    /// For such a tunnel: the device that it is bound to.
    pub(super) underlays: HashMap<u32, Option<u32>>,
    pub ipsec: Policies,
}

impl Traffic {
    pub fn ports(&self, pod: SocketAddr) -> RangeInclusive<u16> {
        pod.port()..=pod.port().saturating_add(self.more_ports)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.cause, self.remedy)
    }
}

impl BackendRoutes {
    pub fn get(&self, pod: IpAddr) -> Option<Route> {
        self.known.get(&pod).copied().flatten()
    }

    pub fn traffic(&self, listener: &Listener, preserves_client: bool) -> Traffic {
        let address = &listener.address;
        let held = || (self.entrances.get(address).copied().unwrap_or(0), None);
        let floating = self.floating.addresses.get(address).copied();
        let (entrance, floating_sources) = floating.unwrap_or_else(held);
        Traffic {
            protocol: listener.protocol,
            more_ports: listener.last_port - listener.port,
            preserves_client,
            entrance,
            floating_sources,
        }
    }

    pub fn interfaces(&self) -> impl Iterator<Item = u32> {
        self.known.values().flatten().map(|route| route.ifindex)
    }

    /// The refusals stay until they are judged again, so that only a new one is logged.
    pub fn forget_all(&mut self) {
        self.known.clear();
        self.judged.clear();
        self.node_links.clear();
        self.underlays.clear();
    }

    /// Forgets the backends and nodes in this prefix, and returns whether there were any.
    pub fn forget_within(&mut self, prefix: IpNet) -> bool {
        let before = self.known.len() + self.node_links.len();
        self.node_links.retain(|node, _| !prefix.contains(node));
        self.known.retain(|address, _| !prefix.contains(address));
        let has_forgotten = self.known.len() + self.node_links.len() < before;
        if has_forgotten {
            self.judged.retain(|(pod, _)| !prefix.contains(&pod.ip()));
        }
        has_forgotten
    }
}

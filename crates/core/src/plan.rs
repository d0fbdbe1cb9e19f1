//! What one node should forward. Every kind of resource lowers to this.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ipnet::IpNet;
use litemap::LiteMap;
pub use smartnat_api::forwarding::{Limits, Listener, Protocol, Timeouts};

use crate::edge;
use crate::floating::Floating;
pub use crate::object_ref::ObjectRef;
pub use crate::sources::Sources;

/// The objects with a frontend on this node. No two of their [`Listener`]s overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// After a change of EndpointSlices, the new plan shares the unchanged objects with the old.
    pub objects: BTreeMap<ObjectRef, Arc<ObjectPlan>>,
    /// Addresses of this node whose TCP and UDP ports are dropped unless a frontend has them.
    pub dedicated: BTreeSet<IpAddr>,
    /// Destinations inside the cluster. Egress NAT skips these, and the node's own addresses.
    pub internal: Arc<BTreeSet<IpNet>>,
    /// The cluster's nodes and pod networks. It is empty unless an object wants its clients' addresses.
    pub insiders: Arc<BTreeSet<IpNet>>,
    /// Objects that exist and have no frontend here. Those that had one keep their counters.
    pub idle: Arc<BTreeSet<ObjectRef>>,
    pub floating: Arc<Floating>,
    /// The hosts behind the [`Frontend::Edge`] ports.
    pub edge: Arc<edge::Table>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectPlan {
    /// A sorted list: most objects have one frontend, and a tree would take ten times the memory.
    pub frontends: LiteMap<Listener, Frontend>,
    pub timeouts: Timeouts,
    pub limits: Limits,
    /// From a pod to the public address that its outbound flows are translated to. A flow from one
    /// of the pod's backend ports gets that frontend's public port. No pod is in two objects.
    pub egress: BTreeMap<IpAddr, IpAddr>,
    /// From each pod on another node to that node's address in the same family. It is empty unless
    /// the object's flows leave from a floating source address, or it [`Self::wants_client_ip`].
    pub pod_nodes: BTreeMap<IpAddr, IpAddr>,
    /// The pods on this node. It is empty unless the object [`Self::wants_client_ip`].
    pub local_pods: BTreeSet<IpAddr>,
    /// `externalTrafficPolicy: Local`: the pods that can see their clients serve, or else all do, with
    /// source NAT. Only the dataplane knows which can.
    pub prefers_client_ip: bool,
    /// `None` is the dataplane's default.
    pub affinity_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frontend {
    /// The port stays with its object, and its traffic is dropped.
    Withdrawn,
    Serve {
        sources: Sources,
        backends: Arc<Backends>,
        /// The client's address alone picks the pod, so that all its flows to any port reach one.
        affinity: bool,
        /// No source NAT.
        preserve_client_ip: bool,
    },
    /// A port of the edge, which belongs to an AddressPool or a TunnelBinding. Packets of admitted sources go to
    /// the edge's socket on this node, with no flow and no translation.
    Edge {
        /// The union of the sources of all its hosts.
        sources: Sources,
    },
}

/// The pods behind one frontend, all of the listener's address family.
///
/// Thousands of frontends may share one, so what is asked of it for each frontend is worked out once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backends {
    /// It comes first, so that comparing two different lists does not walk them.
    digest: u64,
    /// Of the addresses in `active`, without their ports.
    pods_digest: u64,
    pod_count: usize,
    highest_port: u16,
    /// Take new flows.
    pub active: BTreeSet<SocketAddr>,
    /// Keep the flows that they have: still in a slice, but not active.
    pub draining: BTreeSet<SocketAddr>,
}

impl Frontend {
    pub fn backends(&self) -> Option<&Arc<Backends>> {
        match self {
            Self::Serve { backends, .. } => Some(backends),
            Self::Withdrawn | Self::Edge { .. } => None,
        }
    }

    pub fn preserves_client_ip(&self) -> bool {
        matches!(
            self,
            Self::Serve {
                preserve_client_ip: true,
                ..
            }
        )
    }

    /// For a NodePort that leads to no pod here. It admits nobody.
    pub fn guard() -> Self {
        static GUARD: LazyLock<Frontend> = LazyLock::new(|| Frontend::Serve {
            sources: Sources::Only(Arc::default()),
            backends: Arc::default(),
            affinity: false,
            preserve_client_ip: false,
        });
        GUARD.clone()
    }
}

impl Backends {
    pub fn new(active: BTreeSet<SocketAddr>, draining: BTreeSet<SocketAddr>) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let mut pods: Vec<_> = active.iter().map(SocketAddr::ip).collect();
        pods.dedup();
        let ports = active.iter().chain(&draining).map(SocketAddr::port);
        Self {
            digest: hasher.hash_one((&active, &draining)),
            pods_digest: hasher.hash_one(&pods),
            pod_count: pods.len(),
            highest_port: ports.max().unwrap_or_default(),
            active,
            draining,
        }
    }

    /// The number of different pods that take new flows in any of `lists`. It takes constant time for
    /// each list if all have the same pods, as the ports of one Service usually do.
    pub fn count_pods<'a>(lists: impl IntoIterator<Item = &'a Self>) -> usize {
        match &*Self::with_different_pods(lists) {
            [only] => only.pod_count,
            several => Self::first_pods(several.iter().copied(), usize::MAX).len(),
        }
    }

    /// The lowest `limit` of the pods that take new flows in any of `lists`.
    pub fn first_pods<'a>(lists: impl IntoIterator<Item = &'a Self>, limit: usize) -> Vec<IpAddr> {
        let mut pods = Vec::new();
        for list in Self::with_different_pods(lists) {
            let mut last = None;
            let all = list.active.iter().map(SocketAddr::ip);
            pods.extend(all.filter(|it| last.replace(*it) != Some(*it)).take(limit));
        }
        pods.sort();
        pods.dedup();
        pods.truncate(limit);
        pods
    }

    /// The ports on which this pod takes new flows.
    pub fn active_of(&self, pod: IpAddr) -> impl Iterator<Item = SocketAddr> {
        self.active.range(sockets_of(pod)).copied()
    }

    pub fn has(&self, pod: IpAddr) -> bool {
        self.active_of(pod).next().is_some()
            || self.draining.range(sockets_of(pod)).next().is_some()
    }

    pub fn highest_port(&self) -> u16 {
        self.highest_port
    }

    fn with_different_pods<'a>(lists: impl IntoIterator<Item = &'a Self>) -> Vec<&'a Self> {
        let mut lists: Vec<_> = lists.into_iter().filter(|it| it.pod_count > 0).collect();
        lists.sort_unstable_by_key(|it| it.pods_digest);
        lists.dedup_by_key(|it| it.pods_digest);
        lists
    }
}

fn sockets_of(pod: IpAddr) -> std::ops::RangeInclusive<SocketAddr> {
    SocketAddr::new(pod, 0)..=SocketAddr::new(pod, u16::MAX)
}

impl Default for Backends {
    fn default() -> Self {
        Self::new(BTreeSet::new(), BTreeSet::new())
    }
}

impl ObjectPlan {
    /// Whether its pods must see their clients' addresses, or should.
    pub fn wants_client_ip(&self) -> bool {
        self.prefers_client_ip || self.frontends.values().any(Frontend::preserves_client_ip)
    }
}

impl Plan {
    /// Whether any pod's outbound flows are translated on this node.
    pub fn has_egress(&self) -> bool {
        self.objects.values().any(|it| !it.egress.is_empty())
    }
}

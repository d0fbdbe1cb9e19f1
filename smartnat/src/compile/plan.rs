//! What one node should forward. Every kind of resource lowers to this.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use litemap::LiteMap;

/// The objects with a frontend on this node. No two of their [`Listener`]s overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Successive plans share those that stay the same.
    pub objects: BTreeMap<ObjectRef, Arc<ObjectPlan>>,
    /// Addresses of this node whose TCP and UDP ports are dropped unless a frontend has them.
    pub dedicated: BTreeSet<IpAddr>,
    /// Destinations inside the cluster, which `egress` leaves alone. So it does the node's own.
    pub internal: Arc<BTreeSet<IpNet>>,
}

/// Names an object; displays as `kind/namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Cow<'static, str>,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectPlan {
    /// Mostly there is one, for which a tree would take ten times the memory.
    pub frontends: LiteMap<Listener, Frontend>,
    pub timeouts: Timeouts,
    pub limits: Limits,
    /// Pods whose own flows leave from an address of this object's frontends, each with that
    /// address. A flow from a port behind one of them leaves from its public port. No pod is in
    /// two objects.
    pub egress: BTreeMap<IpAddr, IpAddr>,
}

/// Each holds on this node, for all of an object's frontends together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_flows: Option<NonZeroU32>,
    pub new_flows_per_second: Option<NonZeroU32>,
    pub new_flows_per_second_per_source: Option<NonZeroU32>,
}

/// The public side of a frontend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Listener {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
    /// `port`, unless this is a range. Later ports keep their offset from the backends' ports, and
    /// that never takes one past 65535.
    pub last_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sources {
    Everyone,
    /// Prefixes of either family, with host bits cleared. An empty set admits nobody.
    Only(Arc<BTreeSet<IpNet>>),
    /// The longest prefix that holds a source says whether it is admitted. With none, it is not.
    Rules(Arc<BTreeMap<IpNet, bool>>),
}

/// The pods behind one frontend, all of the listener's address family.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Backends {
    /// Take new flows.
    pub active: BTreeSet<SocketAddr>,
    /// Keep the flows that they have: still in a slice, but not active.
    pub draining: BTreeSet<SocketAddr>,
}

/// Idle timeouts of established flows. `None` is the dataplane's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    pub tcp: Option<Duration>,
    pub udp: Option<Duration>,
}

impl Timeouts {
    /// The longest timeout that the dataplane's clock can measure.
    pub const MAX: Duration = Duration::from_secs(30 * 24 * 3600);
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let socket = SocketAddr::new(self.address, self.port);
        write!(f, "{}://{socket}", self.protocol)?;
        if self.last_port != self.port {
            write!(f, "-{}", self.last_port)?;
        }
        Ok(())
    }
}

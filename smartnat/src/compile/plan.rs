//! What one node should forward. Every kind of resource lowers to this.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

/// The objects with a frontend on this node. No two of them share a [`Listener`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub objects: BTreeMap<ObjectRef, ObjectPlan>,
}

/// Names an object; displays as `kind/namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectPlan {
    pub frontends: BTreeMap<Listener, Frontend>,
    pub timeouts: Timeouts,
}

/// The public side of a frontend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Listener {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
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
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sources {
    Everyone,
    /// Prefixes of either family, with host bits cleared. An empty set admits nobody.
    Only(Arc<BTreeSet<IpNet>>),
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
        write!(f, "{}://{socket}", self.protocol)
    }
}

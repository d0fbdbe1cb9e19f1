//! The result of compiling one object. It is the same on every node.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use smartnat_api::kind::Id;
use smartnat_api::pool::PoolDetails;
use smartnat_api::status::{GrantedPort, Reason};

use crate::plan::{Backends, Listener};

/// Shared by every grant that has no pods.
pub static NO_BACKENDS: LazyLock<Arc<Backends>> = LazyLock::new(Arc::default);

/// The objects that share a Service divide this many listed pods among them, so that the size of
/// all statuses together does not grow with objects times pods.
const LISTED_PODS_PER_SERVICE: usize = 1 << 18;
/// What each object lists however many share its Service.
const MIN_LISTED_PODS: usize = 64;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Sorted by port.
    pub grants: Vec<Grant>,
    pub service_vip: Option<IpAddr>,
    /// The most severe problem that keeps a port from being served. The other ports are served.
    pub problem: Option<Problem>,
    /// It was allocated a port or an address that no reservation or status records yet.
    pub is_waiting: bool,
    /// Ports on a new address for a LoadBalancer Service or a Mapping with a `pool`, which are
    /// granted once its status has them. Also the port by which such a Mapping remembers an address.
    pub offers: Vec<GrantedPort>,
    pub facts: Facts,
    pub guards: Box<[Guard]>,
    /// For a restricted Service with NodePorts: that they are open on other nodes. For a pool or a
    /// BGPPeer: what of its spec has no effect.
    pub warning: Option<String>,
    /// How many objects use its Service, rounded up to a power of two so that it rarely changes.
    pub sharers: usize,
}

/// A NodePort of a restricted Service, on one public address.
#[derive(Debug, PartialEq, Eq)]
pub struct Guard {
    pub listener: Listener,
    /// The index of the grant that it is served like. Without one, it admits nobody.
    pub grant: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub port: GrantedPort,
    /// The offset of this grant in the claimed range, when only a part of the range is granted.
    pub offset: u16,
    pub backends: Arc<Backends>,
    /// The object keeps the port but it is not served, because a pool that may grant it is invalid.
    pub is_suspended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// Names the field, the value and the remedy.
    pub message: String,
    /// The cause is a missing object, which `validate` reports as a warning only.
    pub is_absence: bool,
}

/// Results that only one kind has, for its status.
#[derive(Debug, Default, PartialEq, Eq)]
pub enum Facts {
    #[default]
    None,
    Adopted,
    Users(Vec<Id>),
    /// For a Mapping that names a port of its Service: the number of each entry's, or 0.
    ServicePorts(Vec<u16>),
    Pool {
        details: Box<PoolDetails>,
        /// Primary addresses, to which `dedicated` does not apply.
        exempt: Vec<IpAddr>,
    },
}

impl Outcome {
    pub fn ports(&self) -> impl Iterator<Item = GrantedPort> {
        self.grants.iter().map(|grant| grant.port)
    }

    /// The ports to record in the status: the granted ones and the offered ones, sorted.
    pub fn record(&self) -> Vec<GrantedPort> {
        let mut ports: Vec<_> = self.ports().chain(self.offers.iter().copied()).collect();
        ports.sort_unstable();
        ports
    }

    /// The most pods that a status or a report may list for this object.
    pub fn listing_limit(&self) -> usize {
        (LISTED_PODS_PER_SERVICE / self.sharers.max(1)).max(MIN_LISTED_PODS)
    }

    /// The lowest of the backends that take new flows, up to [`Self::listing_limit`], and whether
    /// there are more.
    pub fn listed_backends(&self) -> (Vec<SocketAddr>, bool) {
        let limit = self.listing_limit();
        let mut seen = BTreeSet::new();
        let lists = self.grants.iter().map(|grant| &grant.backends);
        let lists = lists.filter(|list| seen.insert(Arc::as_ptr(list)));
        let all: BTreeSet<_> = lists
            .flat_map(|it| it.active.iter().take(limit + 1))
            .collect();
        let has_more = all.len() > limit;
        (all.into_iter().take(limit).copied().collect(), has_more)
    }

    /// Keeps the more severe of `new` and the problem so far.
    pub(super) fn report(&mut self, new: Problem) {
        if (self.problem.as_ref()).is_none_or(|old| new.reason < old.reason) {
            self.problem = Some(new);
        }
    }
}

impl Grant {
    pub(super) fn new(port: GrantedPort, offset: u16) -> Self {
        let backends = NO_BACKENDS.clone();
        Self {
            port,
            offset,
            backends,
            is_suspended: false,
        }
    }
}

impl Problem {
    pub(super) fn new(reason: Reason, message: String) -> Self {
        Self {
            reason,
            message,
            is_absence: false,
        }
    }

    pub(super) fn absence(reason: Reason, message: String) -> Self {
        Self {
            reason,
            message,
            is_absence: true,
        }
    }
}

//! The result of compiling one object. It is the same on every node.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use smartnat_api::kind::Id;
use smartnat_api::mapping::ServicePort;
use smartnat_api::meta::Key;
use smartnat_api::pool::PoolDetails;
use smartnat_api::status::{GrantedPort, Reason};
use smartnat_api::tunnel_account::AccountDetails;

use crate::plan::{Backends, Listener, Protocol};

/// Shared by every grant that has no pods.
pub static NO_BACKENDS: LazyLock<Arc<Backends>> = LazyLock::new(Arc::default);

/// The objects that share a Service divide this many listed pods among them, so that the size of
/// all statuses together does not grow with objects times pods.
const LISTED_PODS_PER_SERVICE: usize = 1 << 18;
/// What each object lists however many share its Service.
const MIN_LISTED_PODS: usize = 64;
/// For one object: the most skipped rules or backends that are kept, and the most bytes of warnings.
const MAX_SKIPPED: usize = 8;
const MAX_WARNING_BYTES: usize = 2048;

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
    /// For a restricted Service with NodePorts: that they are open on other nodes. For other kinds:
    /// what of its spec has no effect.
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
    Hosting(Box<Hosting>),
    Account(AccountDetails),
}

/// What an Ingress, a Tunnel or a Domain has in the edge's table.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hosting {
    /// The keys of the hosts on which it has a route, or of the one that a Domain holds. Sorted.
    pub hosts: Vec<Arc<str>>,
    pub sites: Vec<Arc<EdgeSite>>,
    pub services: Vec<ServiceUse>,
    /// How many pods its Services have.
    pub pods: usize,
    pub has_open_route: bool,
    /// A Domain found its reservation in place.
    pub is_adopted: bool,
    pub skipped_rules: Vec<Problem>,
    pub refused_backends: Vec<Problem>,
    pub missing_backends: Vec<Problem>,
    /// Its problem before pods were looked up, which a change of slices cannot affect.
    pub(super) own_problem: Option<Problem>,
}

/// Where one pool's edge serves.
#[derive(Debug, PartialEq, Eq)]
pub struct EdgeSite {
    pub pool: Arc<str>,
    pub addresses: Vec<IpAddr>,
    /// The same, as clients dial them.
    pub public: Vec<IpAddr>,
    pub http_port: u16,
    pub https_port: u16,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ServiceUse {
    /// The key of its pods in the table.
    pub endpoints: Arc<str>,
    pub service: Key,
    pub port: ServicePort,
    pub protocol: Protocol,
    /// The first field that names it.
    pub field: Arc<str>,
}

impl Hosting {
    /// Call when all its routes are made, with its problem so far.
    pub(super) fn finish(&mut self, problem: Option<Problem>) {
        self.own_problem = problem;
        self.services.sort_by(|a, b| a.endpoints.cmp(&b.endpoints));
        self.services.dedup_by(|a, b| a.endpoints == b.endpoints);
        self.services.shrink_to_fit();
        self.hosts.shrink_to_fit();
        self.sites.shrink_to_fit();
    }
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

    pub fn hosting(&self) -> Option<&Hosting> {
        match &self.facts {
            Facts::Hosting(hosting) => Some(hosting),
            _ => None,
        }
    }

    /// The addresses on which it is served.
    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        let sites = self.hosting().into_iter().flat_map(|it| &it.sites);
        let hosted = sites.flat_map(|it| it.addresses.iter().copied());
        self.ports().map(|it| it.address).chain(hosted).collect()
    }

    pub(super) fn hosting_mut(&mut self) -> &mut Hosting {
        match self.facts {
            Facts::Hosting(ref mut hosting) => hosting,
            _ => {
                self.facts = Facts::Hosting(Box::default());
                self.hosting_mut()
            }
        }
    }

    /// Reports a host or a path that the object does not get.
    pub(super) fn skip_rule(&mut self, problem: Problem) {
        self.report(problem.clone());
        let skipped = &mut self.hosting_mut().skipped_rules;
        skipped.extend((skipped.len() < MAX_SKIPPED).then_some(problem));
    }

    pub(super) fn skip_backend(&mut self, problem: Problem) {
        self.report(problem.clone());
        let skipped = &mut self.hosting_mut().refused_backends;
        skipped.extend((skipped.len() < MAX_SKIPPED).then_some(problem));
    }

    pub(super) fn warn(&mut self, new: String) {
        match &mut self.warning {
            None => self.warning = Some(new),
            Some(all) if all.len() < MAX_WARNING_BYTES => *all += &format!("; {new}"),
            Some(all) if !all.ends_with("; and more") => *all += "; and more",
            Some(_) => {}
        }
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

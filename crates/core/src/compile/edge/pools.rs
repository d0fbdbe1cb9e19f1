//! Which pool's edge serves a host.

use std::collections::BTreeSet;
use std::sync::Arc;

use smartnat_api::kind::Id;
use smartnat_api::object::Object;
use smartnat_api::pool::{self, Edge};
use smartnat_api::routing::HostName;
use smartnat_api::status::{GrantedPort, Reason};
use smartnat_api::tunnel_account::describe;

use crate::compile::{Announcements, EdgeSite, Outcome, Problem, Snapshot};
use crate::plan::Protocol;
use crate::tunnel::Offer;

pub struct EdgePool<'a> {
    pub id: &'a Id,
    /// Of an invalid pool, what could be read.
    spec: Option<&'a pool::Spec>,
    /// An invalid pool keeps its hosts and its base domain, and gains no host.
    is_valid: bool,
    pub base_domain: Option<&'a str>,
    pub site: Arc<EdgeSite>,
    /// Each with whether it is suspended.
    pub ports: Vec<(GrantedPort, bool)>,
    /// At a connector: the gateway can end TLS for its subdomains.
    pub ends_tls: bool,
    auto_assigns: bool,
    /// Why no client can reach its hosts.
    problem: Option<Problem>,
}

pub struct EdgePools<'a> {
    snapshot: &'a Snapshot,
    /// The oldest first.
    pub all: Vec<EdgePool<'a>>,
}

/// One host of one object.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub namespace: &'a str,
    pub object: &'a Object,
    pub name: &'a HostName,
    pub name_field: &'a str,
    pub pool_field: &'a str,
}

impl<'a> EdgePool<'a> {
    fn new(
        snapshot: &'a Snapshot,
        (id, object, outcome): (&'a Id, &'a Object, &Outcome),
        shown: &Announcements,
    ) -> Option<Self> {
        let valid = snapshot.granting_pool(id);
        let spec = valid.or(object.draft.as_ref().map(|it| &it.spec));
        let edge = spec.and_then(|it| it.edge.as_deref());
        let record = object.edge_record.as_ref().filter(|_| valid.is_none());
        if edge.is_none() && record.is_none() && (valid.is_some() || object.recorded.is_empty()) {
            return None;
        }
        let addresses: BTreeSet<_> = outcome.ports().map(|it| it.address).collect();
        let base_domain = record.and_then(|it| it.base_domain.as_deref());
        let base_domain = base_domain.or_else(|| edge?.base_domain.as_deref());
        let site = EdgeSite {
            pool: id.key.name.clone(),
            public: addresses.iter().map(|it| shown.public(*it)).collect(),
            addresses: addresses.into_iter().collect(),
            http_port: edge.map_or(80, |it| it.http_port),
            https_port: edge.map_or(443, |it| it.https_port),
        };
        let mut open = outcome.grants.iter().filter(|it| !it.is_suspended);
        let problem = match (valid, &outcome.problem) {
            (None, _) => Some((Reason::AddressNotAllowed, "is invalid")),
            (_, Some(problem))
                if !open.any(|it| {
                    (it.port.protocol, it.port.port) == (Protocol::Tcp, site.https_port)
                }) =>
            {
                Some((problem.reason, "has no open port for its edge"))
            }
            _ => None,
        };
        Some(Self {
            id,
            spec,
            is_valid: valid.is_some(),
            base_domain,
            ends_tls: false,
            auto_assigns: spec.is_none_or(|it| it.auto_assigns),
            site: Arc::new(site),
            ports: (outcome.grants.iter().map(|it| (it.port, it.is_suspended))).collect(),
            problem: problem
                .map(|(reason, what)| Problem::new(reason, format!("{id} {what}; see its status"))),
        })
    }

    fn offered(id: &'a Id, offer: &'a Offer) -> Self {
        let site = EdgeSite {
            pool: offer.pool.clone(),
            addresses: offer.addresses.clone(),
            public: offer.addresses.clone(),
            http_port: offer.http_port,
            https_port: offer.https_port,
        };
        Self {
            id,
            spec: None,
            is_valid: true,
            base_domain: offer.base_domain.as_deref(),
            site: Arc::new(site),
            ports: Vec::new(),
            ends_tls: offer.has_certificate,
            auto_assigns: offer.auto_assigns,
            problem: None,
        }
    }

    pub fn offer(&self) -> Offer {
        Offer {
            pool: self.site.pool.clone(),
            base_domain: self.base_domain.map(Into::into),
            addresses: self.site.public.clone(),
            http_port: self.site.http_port,
            https_port: self.site.https_port,
            has_certificate: self
                .edge()
                .is_some_and(|it| it.certificate_secret.is_some()),
            auto_assigns: self.auto_assigns,
        }
    }

    pub fn edge(&self) -> Option<&'a Edge> {
        self.spec?.edge.as_deref()
    }

    pub fn announces(&self) -> bool {
        self.spec.is_some_and(pool::Spec::announces)
    }

    /// `field` is where the object would name its pool.
    pub fn problem(&self, field: &str) -> Option<Problem> {
        let problem = self.problem.as_ref()?;
        let message = format!("{field}: {}", problem.message);
        Some(Problem::new(problem.reason, message))
    }

    fn has_served(&self, object: &Object) -> bool {
        object.edge_record.as_ref().is_some_and(|record| {
            record.pools.contains(&self.site.pool)
                || (record.addresses.iter()).any(|it| self.site.public.contains(it))
        })
    }
}

impl<'a> EdgePools<'a> {
    /// `pools` are all AddressPools, the oldest first, once their ports are granted.
    pub fn new<'b>(
        snapshot: &'a Snapshot,
        pools: impl Iterator<Item = (&'a Id, &'a Object, &'b Outcome)>,
        shown: &Announcements,
    ) -> Self {
        let all = pools.filter_map(|it| EdgePool::new(snapshot, it, shown));
        Self {
            snapshot,
            all: all.collect(),
        }
    }

    /// Those of a connector's gateway.
    pub fn offered(snapshot: &'a Snapshot) -> Self {
        let all = snapshot
            .offers
            .iter()
            .map(|(id, it)| EdgePool::offered(id, it));
        Self {
            snapshot,
            all: all.collect(),
        }
    }

    /// Each with its position in `all`. An invalid pool is among them if it may be meant to be.
    pub fn granted_to(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = (usize, &EdgePool<'a>)> + Clone {
        let grantee = self.snapshot.grantee(namespace);
        let all = self.all.iter().enumerate();
        all.filter(move |(_, it)| it.spec.is_none_or(|spec| grantee.has(&it.site.pool, spec)))
    }

    pub fn is_base_domain(&self, name: &str) -> bool {
        self.all.iter().any(|it| it.base_domain == Some(name))
    }

    /// The position of the pool for a host. `wanted` is the pool that is named for it.
    pub fn choose(&self, request: Request, wanted: Option<&str>) -> Result<usize, Problem> {
        let Request {
            namespace,
            object,
            name,
            name_field,
            pool_field,
        } = request;
        let refuse = |message| Problem {
            is_absence: self.all.is_empty(),
            ..Problem::new(Reason::AddressNotAllowed, message)
        };
        let kept = self.all.iter().enumerate();
        let kept = kept.filter(|(_, it)| !it.is_valid && it.has_served(object));
        let mut usable = kept.chain(self.granted_to(namespace));
        let mut home = None;
        if let HostName::Full(name) = name
            && let Some(base) = self.base_above(name)
        {
            let homes = usable.clone().filter(|it| it.1.base_domain == Some(base));
            // Whom an invalid pool is granted to is in doubt.
            let is_held = self.snapshot.last_holder(name) == Some(namespace);
            let homes = homes.filter(|(_, it)| it.is_valid || is_held || it.has_served(object));
            home = homes.min_by_key(|(_, it)| !it.has_served(object));
            if home.is_none() {
                return Err(refuse(format!(
                    "{name_field}: {name} is under the base domain of an AddressPool that is \
                     invalid, or not granted to {}; use another name",
                    describe(namespace)
                )));
            }
        }
        let fits = |it: &EdgePool| matches!(name, HostName::Full(_)) || it.base_domain.is_some();
        let found = match wanted {
            Some(wanted) => usable.find(|(_, it)| &*it.site.pool == wanted),
            None => home.or_else(|| {
                let open = usable
                    .filter(|(_, it)| it.auto_assigns || (!it.is_valid && it.has_served(object)));
                open.min_by_key(|(_, it)| (it.is_valid && !fits(it), !it.has_served(object)))
            }),
        };
        let field = wanted.map_or(name_field, |_| pool_field);
        match (found, wanted) {
            (Some((position, it)), _) if fits(it) && (it.is_valid || it.has_served(object)) => {
                Ok(position)
            }
            // A new host waits for it, and does not go to a pool that may be more public.
            (Some((_, pool)), _) if !pool.is_valid => Err(refuse(format!(
                "{field}: {} is invalid; see its status",
                pool.id
            ))),
            (Some((_, pool)), _) => Err(refuse(format!(
                "{name_field}: {} has no baseDomain for subdomains; give a whole name in \
                 spec.domain, or have spec.edge.baseDomain set on the pool",
                pool.id
            ))),
            (None, Some(wanted)) => Err(refuse(format!(
                "{pool_field}: no AddressPool named \"{wanted}\" has spec.edge and is granted to \
                 {}; correct the name, or ask an administrator for one",
                describe(namespace)
            ))),
            (None, None) => Err(self.none_granted(namespace, name_field)),
        }
    }

    pub fn none_granted(&self, namespace: &str, field: &str) -> Problem {
        let grantee = describe(namespace);
        let message = match self.granted_to(namespace).next() {
            Some((_, manual)) => format!(
                "{field}: every AddressPool with spec.edge that is granted to \
                 {grantee} has autoAssign: false; name one, such as {}",
                manual.site.pool
            ),
            None => format!(
                "{field}: no AddressPool with spec.edge is granted to {grantee}, so no \
                 host can be served; ask an administrator for one"
            ),
        };
        Problem {
            is_absence: self.all.is_empty(),
            ..Problem::new(Reason::AddressNotAllowed, message)
        }
    }

    /// For a host that no pool serves. It is on all, so that no wildcard gets its requests.
    pub fn names(&self) -> Vec<Arc<str>> {
        self.all.iter().map(|it| it.site.pool.clone()).collect()
    }

    /// The longest base domain that the name is under.
    pub fn base_above(&self, name: &str) -> Option<&'a str> {
        let bases = self.all.iter().filter_map(|it| it.base_domain);
        (bases.filter(|base| name.strip_suffix(base).is_some_and(|it| it.ends_with('.'))))
            .max_by_key(|base| base.len())
    }
}

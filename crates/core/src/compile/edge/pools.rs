//! Which pool's edge serves a host.

use std::collections::BTreeSet;
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::pool::{self, Edge};
use smartnat_api::routing::HostName;
use smartnat_api::status::Reason;

use crate::compile::intent::Intent;
use crate::compile::{Announcements, EdgeSite, Problem, Snapshot};

pub struct EdgePool<'a> {
    pub id: &'a Id,
    /// Of an invalid pool, what could be read. Its hosts stay, so that none moves to another pool.
    spec: Option<&'a pool::Spec>,
    pub site: Arc<EdgeSite>,
    /// Why no client can reach its hosts.
    problem: Option<Problem>,
}

pub struct EdgePools<'a> {
    snapshot: &'a Snapshot,
    /// The oldest first, so that a new pool moves no host.
    pub all: Vec<EdgePool<'a>>,
}

impl<'a> EdgePool<'a> {
    fn new(snapshot: &'a Snapshot, intent: &Intent<'a>, shown: &Announcements) -> Option<Self> {
        let (id, object) = (intent.id, intent.object);
        let valid = snapshot.granting_pool(id);
        let spec = valid.or(object.draft.as_ref().map(|it| &it.spec));
        let edge = spec.and_then(|it| it.edge.as_deref());
        if edge.is_none() && (valid.is_some() || object.recorded.is_empty()) {
            return None;
        }
        let addresses: BTreeSet<_> = intent.outcome.ports().map(|it| it.address).collect();
        let site = EdgeSite {
            pool: id.key.name.clone(),
            public: addresses.iter().map(|it| shown.public(*it)).collect(),
            addresses: addresses.into_iter().collect(),
            http_port: edge.map_or(80, |it| it.http_port),
            https_port: edge.map_or(443, |it| it.https_port),
        };
        let has_tls_port = intent.outcome.ports().any(|it| it.port == site.https_port);
        let problem = match (valid, &intent.outcome.problem) {
            (None, _) => Some((Reason::AddressNotAllowed, "is invalid")),
            (_, Some(problem)) if !has_tls_port => {
                Some((problem.reason, "has no port for its edge"))
            }
            _ => None,
        };
        Some(Self {
            id,
            spec,
            site: Arc::new(site),
            problem: problem
                .map(|(reason, what)| Problem::new(reason, format!("{id} {what}; see its status"))),
        })
    }

    pub fn edge(&self) -> Option<&'a Edge> {
        self.spec?.edge.as_deref()
    }

    pub fn base_domain(&self) -> Option<&'a str> {
        self.edge()?.base_domain.as_deref()
    }

    /// `field` is where the object would name its pool.
    pub fn problem(&self, field: &str) -> Option<Problem> {
        let problem = self.problem.as_ref()?;
        let message = format!("{field}: {}", problem.message);
        Some(Problem::new(problem.reason, message))
    }
}

impl<'a> EdgePools<'a> {
    pub fn new(snapshot: &'a Snapshot, intents: &[Intent<'a>], shown: &Announcements) -> Self {
        let pools = intents.iter().filter(|it| it.id.kind == Kind::AddressPool);
        let all = pools.filter_map(|it| EdgePool::new(snapshot, it, shown));
        Self {
            snapshot,
            all: all.collect(),
        }
    }

    /// Each with its position in `all`.
    pub fn granted_to(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = (usize, &EdgePool<'a>)> + Clone {
        let labels = self.snapshot.namespaces.get(namespace);
        let all = self.all.iter().enumerate();
        all.filter(move |(_, it)| it.spec.is_none_or(|spec| spec.selector.selects(labels)))
    }

    pub fn is_base_domain(&self, name: &str) -> bool {
        self.all.iter().any(|it| it.base_domain() == Some(name))
    }

    /// The position of the pool for a host. `fields` are those of its name and of its pool.
    pub fn choose(
        &self,
        namespace: &str,
        (name, wanted): (&HostName, Option<&str>),
        [name_field, pool_field]: [&str; 2],
    ) -> Result<usize, Problem> {
        let refuse = |message| Problem {
            is_absence: self.all.is_empty(),
            ..Problem::new(Reason::AddressNotAllowed, message)
        };
        let mut granted = self.granted_to(namespace);
        let mut home = None;
        if let HostName::Full(name) = name
            && let Some(base) = self.base_above(name)
        {
            home = granted
                .clone()
                .find(|(_, it)| it.base_domain() == Some(base));
            if home.is_none() {
                return Err(refuse(format!(
                    "{name_field}: {name} is under the base domain of an AddressPool that is not \
                     granted to namespace {namespace}; use another name"
                )));
            }
        }
        let fits =
            |pool: &EdgePool| matches!(name, HostName::Full(_)) || pool.base_domain().is_some();
        let found = match wanted {
            Some(wanted) => granted.find(|(_, it)| &*it.site.pool == wanted),
            None => {
                let open = granted.filter(|(_, it)| it.spec.is_none_or(|it| it.auto_assigns));
                home.or_else(|| open.min_by_key(|(_, it)| !fits(it)))
            }
        };
        match (found, wanted) {
            (Some((position, pool)), _) if fits(pool) => Ok(position),
            (Some((_, pool)), _) => Err(refuse(format!(
                "{name_field}: {} has no baseDomain for subdomains; give a whole name in \
                 spec.domain, or have spec.edge.baseDomain set on the pool",
                pool.id
            ))),
            (None, Some(wanted)) => Err(refuse(format!(
                "{pool_field}: no AddressPool named \"{wanted}\" has spec.edge and is granted to \
                 namespace {namespace}; correct the name, or ask an administrator for one"
            ))),
            (None, None) => Err(self.none_granted(namespace, name_field)),
        }
    }

    pub fn none_granted(&self, namespace: &str, field: &str) -> Problem {
        let message = match self.granted_to(namespace).next() {
            Some((_, manual)) => format!(
                "{field}: every AddressPool with spec.edge that is granted to namespace \
                 {namespace} has autoAssign: false; name one, such as {}",
                manual.site.pool
            ),
            None => format!(
                "{field}: no AddressPool with spec.edge is granted to namespace {namespace}, so no \
                 host can be served; ask an administrator for one"
            ),
        };
        Problem {
            is_absence: self.all.is_empty(),
            ..Problem::new(Reason::AddressNotAllowed, message)
        }
    }

    /// The longest base domain that the name is under.
    fn base_above(&self, name: &str) -> Option<&'a str> {
        let bases = self.all.iter().filter_map(EdgePool::base_domain);
        (bases.filter(|base| name.strip_suffix(base).is_some_and(|it| it.ends_with('.'))))
            .max_by_key(|base| base.len())
    }
}

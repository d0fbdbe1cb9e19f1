//! Which addresses a namespace may use.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_api::kind::Kind;
use smartnat_api::status::Reason;
use smartnat_api::{pool, values};

use super::announcers::Announcers;
use super::{Problem, Snapshot};

#[derive(Clone, Copy)]
pub struct NamedPool<'a> {
    pub name: &'a str,
    pub spec: &'a pool::Spec,
}

/// Where to look for a free port.
#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    /// An address that a node holds.
    Held(IpAddr, NamedPool<'a>),
    /// Any address of an announcing pool. There may be too many to list.
    Announced(NamedPool<'a>),
}

pub struct Pools<'a> {
    snapshot: &'a Snapshot,
    /// Sorted by name.
    valid: Vec<NamedPool<'a>>,
    /// Whether an address must come from a pool. An invalid pool counts too, so that a mistake in
    /// the only pool does not open every address.
    needs_grant: bool,
    pub has_invalid: bool,
    /// The addresses of live nodes as `(is_primary, address)`, so primary addresses sort last.
    held: BTreeSet<(bool, IpAddr)>,
    pub announcers: Announcers<'a>,
}

impl<'a> Candidate<'a> {
    pub fn pool(self) -> NamedPool<'a> {
        let (Self::Held(_, pool) | Self::Announced(pool)) = self;
        pool
    }
}

impl<'a> Pools<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let valid = snapshot.of_kind(Kind::AddressPool);
        let valid = valid.filter_map(|(id, _)| {
            let (name, spec) = (&*id.key.name, snapshot.granting_pool(id)?);
            Some(NamedPool { name, spec })
        });
        let valid: Vec<_> = valid.collect();
        let nodes = || snapshot.nodes.values();
        let is_primary = |address| nodes().any(|node| node.primary_addresses.contains(address));
        let held = nodes().flat_map(|node| &node.addresses);
        Self {
            snapshot,
            has_invalid: snapshot.of_kind(Kind::AddressPool).count() > valid.len(),
            valid,
            announcers: Announcers::new(snapshot),
            needs_grant: snapshot.settings.require_pool
                || snapshot.of_kind(Kind::AddressPool).next().is_some(),
            held: (held
                .filter(|it| !snapshot.is_cluster_ip(**it) && values::unroutable(**it).is_none()))
            .map(|address| (is_primary(address), *address))
            .collect(),
        }
    }

    /// The pool whose range, quota and `allowEgress` apply: the first by name that grants it.
    pub fn governing(&self, namespace: &str, address: IpAddr) -> Option<NamedPool<'a>> {
        self.granted_to(namespace)
            .find(|pool| pool.spec.contains(address))
    }

    /// Checks that the namespace may use the address, and returns the pool that grants it.
    /// `None` means that there are no pools, so no grant is needed.
    pub fn grant(
        &self,
        kind: Kind,
        namespace: &str,
        address: IpAddr,
    ) -> Result<Option<NamedPool<'a>>, Problem> {
        let refuse = |why: String| {
            let message = format!("{}: {address} {why}", kind.address_field());
            Err(Problem::new(Reason::AddressNotAllowed, message))
        };
        if self.snapshot.is_cluster_ip(address) {
            return refuse(
                "is the ClusterIP of a Service; use an external address of a NAT node".into(),
            );
        }
        match self.governing(namespace, address) {
            None if let Some(own) = self.behind(namespace, address) => refuse(format!(
                "is the public side of {own} in an AddressPool's externalAddresses; write {own}"
            )),
            None if self.needs_grant => refuse(format!(
                "is not granted to namespace {namespace} by a valid AddressPool; use an address \
                 that is, or ask an administrator for this one"
            )),
            pool => Ok(pool),
        }
    }

    /// The addresses to allocate on, in order of preference. An empty list is an error. A pool with
    /// `autoAssign: false` counts only if `name` names it.
    pub fn candidates(
        &self,
        field: &str,
        namespace: &str,
        name: Option<&str>,
    ) -> Result<Vec<Candidate<'a>>, Problem> {
        let is_wanted = |it: &NamedPool| name.map_or(it.spec.auto_assigns, |name| name == it.name);
        let pools: Vec<_> = self.granted_to(namespace).filter(is_wanted).collect();
        let Some(first) = pools.first() else {
            return Err(match self.granted_to(namespace).next() {
                Some(manual) if name.is_none() => Problem::new(
                    Reason::AddressNotAllowed,
                    format!(
                        "{field}: every AddressPool that is granted to namespace {namespace} has \
                         autoAssign: false; name one, such as {}, or ask for one of its addresses",
                        manual.name
                    ),
                ),
                _ => self.none_granted(field, namespace, name),
            });
        };
        let held = |wants_primary: bool| {
            let held = self.held.iter().filter(move |it| it.0 == wants_primary);
            let held = held.filter(|it| self.announcers.of(it.1).is_none());
            held.filter_map(|&(_, address)| {
                let mut plain = pools.iter().filter(|pool| !pool.spec.announces());
                let pool = plain.find(|pool| pool.spec.contains(address))?;
                Some(Candidate::Held(address, *pool))
            })
        };
        let announced = pools.iter().filter(|it| self.announcers.has_nodes(it.name));
        let announced = announced.map(|pool| Candidate::Announced(*pool));
        let all: Vec<_> = held(false).chain(announced).chain(held(true)).collect();
        if all.is_empty() {
            if let Some(pool) = pools.iter().find(|it| it.spec.announces()) {
                let why = self
                    .snapshot
                    .why_no_node(pool.name, &pool.spec.announcement);
                return Err(Problem::new(
                    Reason::NoEligibleNode,
                    format!("{field}: {why}"),
                ));
            }
            let message = format!(
                "{field}: no NAT node holds an address of AddressPool {}; add one to an interface \
                 that an agent's --interfaces matches",
                first.name
            );
            return Err(Problem::new(Reason::AddressNotOnAnyNode, message));
        }
        Ok(all)
    }

    /// The addresses of a candidate in ascending order, from `start` on.
    pub fn addresses(
        &self,
        candidate: Candidate<'a>,
        start: Option<IpAddr>,
    ) -> impl Iterator<Item = IpAddr> {
        let (held, mut blocks) = match candidate {
            Candidate::Held(address, _) => (Some(address), Vec::new()),
            Candidate::Announced(pool) => (None, pool.spec.addresses.to_vec()),
        };
        blocks.sort_unstable_by_key(|it| it.first());
        let floating = (blocks.into_iter()).flat_map(move |it| self.announcers.usable(it, start));
        (held.into_iter()).chain(
            floating.filter(|it| {
                !self.announcers.refuses(*it) && !self.snapshot.contested.contains(it)
            }),
        )
    }

    pub fn none_granted(&self, field: &str, namespace: &str, name: Option<&str>) -> Problem {
        let named = name
            .map(|name| format!(" named \"{name}\""))
            .unwrap_or_default();
        let message = format!(
            "{field}: no valid AddressPool{named} is granted to namespace {namespace}, so nothing \
             can be allocated; ask an administrator for one"
        );
        Problem {
            is_absence: !self.needs_grant,
            ..Problem::new(Reason::AddressNotAllowed, message)
        }
    }

    /// The pool's addresses on live nodes, each with whether it is a primary one.
    pub fn addresses_on_nodes(&self, pool: &pool::Spec) -> impl Iterator<Item = (bool, IpAddr)> {
        self.held
            .iter()
            .copied()
            .filter(|(_, address)| pool.contains(*address))
    }

    /// The addresses on live nodes that a valid pool has.
    pub fn pooled(&self) -> impl Iterator<Item = IpAddr> {
        let held = self.held.iter().map(|(_, address)| *address);
        held.filter(|address| self.valid.iter().any(|it| it.spec.contains(*address)))
    }

    /// The `local` addresses whose unmapped ports are dropped. A primary address is never one: the
    /// host's own connections, and SSH to it, need their ports.
    pub fn dedicated(&self, local: &BTreeSet<IpAddr>) -> BTreeSet<IpAddr> {
        let pools = self.snapshot.of_kind(Kind::AddressPool);
        let prefixes: Vec<_> = pools.flat_map(|(_, pool)| &pool.dedicated).collect();
        (self.held.iter())
            .filter(|(is_primary, address)| !is_primary && local.contains(address))
            .map(|(_, address)| *address)
            .filter(|address| prefixes.iter().any(|net| net.contains(address)))
            .collect()
    }

    /// The address of a pool of the namespace that is shown as `public`.
    fn behind(&self, namespace: &str, public: IpAddr) -> Option<IpAddr> {
        let mut pairs = (self.granted_to(namespace)).flat_map(|it| &it.spec.external_addresses);
        pairs.find_map(|(own, shown)| (*shown == public && *own != public).then_some(*own))
    }

    fn granted_to(&self, namespace: &str) -> impl Iterator<Item = NamedPool<'a>> {
        let labels = self.snapshot.namespaces.get(namespace);
        (self.valid.iter().copied()).filter(move |pool| pool.spec.selector.selects(labels))
    }
}

//! Which addresses a namespace may use.

mod candidates;
mod occupancy;

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_api::kind::Kind;
use smartnat_api::status::Reason;
use smartnat_api::tunnel_account;
use smartnat_api::{pool, values};

pub use self::candidates::Candidate;
use self::occupancy::Occupancy;
pub use self::occupancy::Use;
use super::announcers::Announcers;
use super::{Problem, Snapshot};

#[derive(Clone, Copy)]
pub struct NamedPool<'a> {
    pub name: &'a str,
    pub spec: &'a pool::Spec,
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
    pub occupancy: Occupancy<'a>,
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
            occupancy: Occupancy::default(),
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
            _ if kind == Kind::AddressPool => Ok(None),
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

    /// Checks that a valid pool of this name is granted to the namespace.
    pub fn check_named(&self, field: &str, namespace: &str, name: &str) -> Result<(), Problem> {
        match self.granted_to(namespace).any(|it| it.name == name) {
            true => Ok(()),
            false => Err(self.none_granted(field, namespace, Some(name))),
        }
    }

    pub fn none_granted(&self, field: &str, namespace: &str, name: Option<&str>) -> Problem {
        let named = name
            .map(|name| format!(" named \"{name}\""))
            .unwrap_or_default();
        let grantee = tunnel_account::describe(namespace);
        let message = format!(
            "{field}: no valid AddressPool{named} is granted to {grantee}, so nothing \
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
        let grantee = self.snapshot.grantee(namespace);
        (self.valid.iter().copied()).filter(move |pool| grantee.has(pool.name, pool.spec))
    }
}

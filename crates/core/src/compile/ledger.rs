//! Who holds which ports so far, and whether one more can be had.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::pools::{Pool, Pools};
use super::request::Request;
use super::{Facts, Problem, Snapshot};
use crate::plan::{Listener, Protocol};
use smartnat_api::details::PoolDetails;
use smartnat_api::kind::Id;
use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

pub struct Ledger<'a> {
    pub snapshot: &'a Snapshot,
    pub pools: Pools<'a>,
    /// By first port, with the last. None overlap.
    held: BTreeMap<(IpAddr, Protocol, u16), (u16, Holder<'a>)>,
    /// By pool and namespace.
    usage: BTreeMap<(&'a str, &'a str), u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Holder<'a> {
    pub id: &'a Id,
    pub namespace: &'a str,
    /// Which of the object's claims. `None` for a port that it is being offered.
    pub claim: Option<usize>,
}

impl<'a> Holder<'a> {
    pub fn new(request: &Request<'a>, claim: Option<usize>) -> Self {
        Self {
            id: request.id,
            namespace: request.namespace(),
            claim,
        }
    }
}

impl<'a> Ledger<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            pools: Pools::new(snapshot),
            held: BTreeMap::new(),
            usage: BTreeMap::new(),
        }
    }

    /// Checks all but the quota.
    pub fn check(&self, holder: Holder, listener: Listener) -> Result<(), Problem> {
        let kind = holder.id.kind;
        let field = kind.port_field();
        self.pools.grant(kind, holder.namespace, listener.address)?;
        for (name, node) in &self.snapshot.nodes {
            if let Some(why) = node.protection(listener) {
                let message =
                    format!("{field}: {listener} is on a primary address of {name} and {why}");
                return Err(Problem::new(Reason::ProtectedPort, message));
            }
        }
        let mut others = self.overlapping(listener);
        let Some((taken, other)) = others.find(|(_, it)| *it != holder || it.claim.is_none())
        else {
            return Ok(());
        };
        let message = format!(
            "{field}: {taken} belongs to {}; choose another port or address",
            other.id
        );
        Err(Problem::new(Reason::PortConflict, message))
    }

    /// Whether nobody holds the port, and no host needs it.
    pub fn is_free(&self, listener: Listener) -> bool {
        let mut nodes = self.snapshot.nodes.values();
        self.overlapping(listener).next().is_none()
            && nodes.all(|node| node.protection(listener).is_none())
    }

    pub fn check_quota(&self, holder: Holder, address: IpAddr, more: u64) -> Result<(), Problem> {
        let namespace = holder.namespace;
        let Some(Pool { name, spec }) = self.pools.governing(namespace, address) else {
            return Ok(());
        };
        let used = self.usage.get(&(name, namespace)).copied().unwrap_or(0);
        match spec.quota {
            Some(quota) if used + more > quota.into() => Err(Problem::new(
                Reason::QuotaExceeded,
                format!(
                    "{}: {more} more would take namespace {namespace} over the {quota} ports that \
                     AddressPool {name} allows it; free some, or have maxPortsPerNamespace raised",
                    holder.id.kind.port_field()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Call after [`Self::check`]. It replaces the parts of `listener` that the holder had.
    pub fn take(&mut self, holder: Holder<'a>, listener: Listener) {
        let key = |it: Listener| (it.address, it.protocol, it.port);
        let parts: Vec<_> = self.overlapping(listener).map(|(part, _)| part).collect();
        let mut more = size(listener);
        for part in parts {
            self.held.remove(&key(part));
            more = more.saturating_sub(size(part));
        }
        self.held
            .insert(key(listener), (listener.last_port, holder));
        if let Some(pool) = self.pools.governing(holder.namespace, listener.address) {
            *self.usage.entry((pool.name, holder.namespace)).or_default() += more;
        }
    }

    pub fn describe_pools(&self, requests: &mut [Request]) {
        for request in requests {
            let Some(Spec::Pool(spec)) = request.spec else {
                continue;
            };
            let name = &*request.id.key.name;
            let usage = self.usage.range((name, "")..);
            let namespaces: BTreeMap<_, _> = (usage.take_while(|((pool, _), _)| *pool == name))
                .map(|((_, namespace), used)| (namespace.to_string(), *used))
                .collect();
            let held = || self.pools.held_of(spec);
            let exempt = held().filter(|(is_primary, _)| *is_primary && spec.is_dedicated);
            request.outcome.facts = Facts::Pool {
                exempt: exempt.map(|(_, address)| address).collect(),
                details: Box::new(PoolDetails {
                    addresses: held().map(|(_, address)| address).collect(),
                    ports: format!("{}-{}", spec.ports.start(), spec.ports.end()),
                    used_ports: namespaces.values().sum(),
                    namespaces,
                }),
            };
        }
    }

    fn overlapping(&self, listener: Listener) -> impl Iterator<Item = (Listener, Holder<'a>)> {
        let Listener {
            address, protocol, ..
        } = listener;
        let below = (address, protocol, 0)..=(address, protocol, listener.last_port);
        (self.held.range(below).rev())
            .take_while(move |(_, (last_port, _))| *last_port >= listener.port)
            .map(move |(&(_, _, port), &(last_port, holder))| {
                (
                    Listener {
                        port,
                        last_port,
                        ..listener
                    },
                    holder,
                )
            })
    }
}

pub fn size(listener: Listener) -> u64 {
    u64::from(listener.last_port - listener.port) + 1
}

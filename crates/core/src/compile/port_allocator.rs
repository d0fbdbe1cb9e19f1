//! Tracks which object holds which public ports during one compilation, and checks new claims
//! against other objects, the hosts' own ports and the pools' quotas.

use std::collections::BTreeMap;
use std::net::IpAddr;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::Reason;

use super::pools::{NamedPool, Pools};
use super::{Problem, Snapshot};
use crate::plan::{Listener, Protocol};

pub struct PortAllocator<'a> {
    pub snapshot: &'a Snapshot,
    pub pools: Pools<'a>,
    /// Port ranges by their first port, each with its last port and its claimant. None overlap.
    held: BTreeMap<(IpAddr, Protocol, u16), (u16, Claimant<'a>)>,
    /// The number of ports held, by pool and namespace.
    usage: BTreeMap<(&'a str, &'a str), u64>,
}

/// The object that holds a port, or wants one.
#[derive(Clone, Copy, PartialEq)]
pub struct Claimant<'a> {
    pub id: &'a Id,
    pub namespace: &'a str,
    /// The index into the object's claims. `None` for a port that is newly allocated to it.
    pub claim: Option<usize>,
}

impl<'a> PortAllocator<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            pools: Pools::new(snapshot),
            held: BTreeMap::new(),
            usage: BTreeMap::new(),
        }
    }

    /// Checks that the claimant may have `listener`. The quota is a separate check.
    pub fn check(&self, claimant: Claimant, listener: Listener) -> Result<(), Problem> {
        let kind = claimant.id.kind;
        let field = kind.port_field();
        self.pools
            .grant(kind, claimant.namespace, listener.address)?;
        self.check_unlocked(claimant, listener.address)?;
        for (name, node) in &self.snapshot.nodes {
            if let Some(why) = node.protection(listener) {
                let message = match node.primary_addresses.contains(&listener.address) {
                    true => {
                        format!("{field}: {listener} is on a primary address of {name} and {why}")
                    }
                    false => format!("{field}: {listener} is on an address of {name} and {why}"),
                };
                return Err(Problem::new(Reason::ProtectedPort, message));
            }
        }
        let mut others = self.overlapping(listener);
        let Some((taken, other)) = others.find(|(_, it)| *it != claimant || it.claim.is_none())
        else {
            return Ok(());
        };
        let message = format!(
            "{field}: {taken} belongs to {}; choose another port or address",
            other.id
        );
        Err(Problem::new(Reason::PortConflict, message))
    }

    /// Whether the port is vacant, and no Service has its address to itself.
    pub fn is_free(&self, listener: Listener) -> bool {
        self.pools.occupancy.locked_by(listener.address).is_none() && self.is_vacant(listener)
    }

    /// Whether nobody holds the port, and no host needs it.
    pub fn is_vacant(&self, listener: Listener) -> bool {
        let mut nodes = self.snapshot.nodes.values();
        self.overlapping(listener).next().is_none()
            && nodes.all(|node| node.protection(listener).is_none())
    }

    /// Checks that the claimant may have `more` ports on the address. It may have none on an address
    /// that a Service has to itself.
    pub fn check_quota(
        &self,
        claimant: Claimant,
        address: IpAddr,
        more: u64,
    ) -> Result<(), Problem> {
        self.check_unlocked(claimant, address)?;
        let namespace = claimant.namespace;
        let Some(NamedPool { name, spec }) = self.pools.governing(namespace, address) else {
            return Ok(());
        };
        let used = self.usage.get(&(name, namespace)).copied().unwrap_or(0);
        match spec.quota {
            Some(quota) if used + more > quota.into() => Err(Problem::new(
                Reason::QuotaExceeded,
                format!(
                    "{}: {more} more would take namespace {namespace} over the {quota} ports that \
                     AddressPool {name} allows it; free some, or have maxPortsPerNamespace raised",
                    claimant.id.kind.port_field()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Call after [`Self::check`]. Smaller ranges inside `listener` that the claimant held are replaced.
    pub fn take(&mut self, claimant: Claimant<'a>, listener: Listener) {
        let key = |it: Listener| (it.address, it.protocol, it.port);
        let parts: Vec<_> = self.overlapping(listener).map(|(part, _)| part).collect();
        let mut more = size(listener);
        for part in parts {
            self.held.remove(&key(part));
            more = more.saturating_sub(size(part));
        }
        self.held
            .insert(key(listener), (listener.last_port, claimant));
        (self.pools.occupancy).add(listener.address, claimant.id, claimant.namespace);
        if claimant.id.kind != Kind::AddressPool
            && let Some(pool) = self.pools.governing(claimant.namespace, listener.address)
        {
            *self
                .usage
                .entry((pool.name, claimant.namespace))
                .or_default() += more;
        }
    }

    /// The number of ports that each namespace holds in a pool.
    pub fn usage_of(&self, pool: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
        (self.usage.range((pool, "")..))
            .take_while(move |((name, _), _)| *name == pool)
            .map(|(&(_, namespace), &used)| (namespace, used))
    }

    fn check_unlocked(&self, claimant: Claimant, address: IpAddr) -> Result<(), Problem> {
        let holder = self.pools.occupancy.locked_by(address);
        let Some(holder) = holder.filter(|it| *it != claimant.id) else {
            return Ok(());
        };
        let field = claimant.id.kind.address_field();
        let message = format!("{field}: {holder} has {address} to itself; use another address");
        Err(Problem::new(Reason::PortConflict, message))
    }

    fn overlapping(&self, listener: Listener) -> impl Iterator<Item = (Listener, Claimant<'a>)> {
        let Listener {
            address, protocol, ..
        } = listener;
        let below = (address, protocol, 0)..=(address, protocol, listener.last_port);
        (self.held.range(below).rev())
            .take_while(move |(_, (last_port, _))| *last_port >= listener.port)
            .map(move |(&(_, _, port), &(last_port, claimant))| {
                (
                    Listener {
                        port,
                        last_port,
                        ..listener
                    },
                    claimant,
                )
            })
    }
}

pub fn size(listener: Listener) -> u64 {
    u64::from(listener.last_port - listener.port) + 1
}

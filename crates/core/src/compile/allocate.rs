//! Picks a free port from a pool for each [`PortRequest`].

use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use smartnat_api::kind::Kind;
use smartnat_api::reservation;
use smartnat_api::status::{GrantedPort, Reason};

use super::Problem;
use super::intent::{Intent, PortRequest};
use super::pools::{Candidate, NamedPool};
use super::port_allocator::{Claimant, PortAllocator};
use super::reservations::{self, Change};
use crate::plan::Protocol;

struct Search<'a, 'b> {
    allocator: &'b PortAllocator<'a>,
    /// The pools, addresses and protocols that are known to have no free port.
    full: &'b mut HashSet<(&'a str, IpAddr, Protocol)>,
    /// The addresses of the pools' edges.
    edges: &'b BTreeSet<IpAddr>,
}

pub fn ports<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) -> Vec<Change> {
    let mut full = HashSet::new();
    let mut changes = Vec::new();
    let pools = intents.iter().filter(|it| it.id.kind == Kind::AddressPool);
    let edge_ports =
        pools.flat_map(|it| it.outcome.ports().chain(it.object.recorded.iter().copied()));
    let edges = &edge_ports.map(|it| it.address).collect();
    for intent in intents.iter_mut().filter(|it| !it.port_requests.is_empty()) {
        let claimant = intent.claimant(None);
        let mut siblings: Vec<_> = intent.outcome.ports().filter(|it| it.allocated).collect();
        for &request in &intent.port_requests {
            let full = &mut full;
            let mut search = Search {
                allocator,
                full,
                edges,
            };
            match search.find(claimant, request, &siblings) {
                Ok(port) => {
                    allocator.take(claimant, port.listener());
                    siblings.push(port);
                    let name = request.service_port_name;
                    changes.push(Change::Create(reservations::desired(
                        intent, port, name, false,
                    )));
                    intent.outcome.is_waiting = true;
                }
                Err(problem) => intent.outcome.report(problem),
            }
        }
    }
    changes
}

impl<'a> Search<'a, '_> {
    fn find(
        &mut self,
        claimant: Claimant,
        request: PortRequest,
        siblings: &[GrantedPort],
    ) -> Result<GrantedPort, Problem> {
        let allocator = self.allocator;
        let (pools, kind) = (&allocator.pools, claimant.id.kind);
        let field = request.pool.map_or(kind.address_field(), |_| "spec.pool");
        let candidates = match request.address {
            Some(address) => {
                let pool = pools.grant(kind, claimant.namespace, address)?;
                let none = || pools.none_granted(kind.port_field(), claimant.namespace, None);
                vec![Candidate::Held(address, pool.ok_or_else(none)?)]
            }
            None => pools.candidates(field, claimant.namespace, request.pool)?,
        };
        // Connectors dial an edge's address, so the node that has it also has their sessions.
        for &address in self.edges.iter().filter(|_| kind == Kind::TunnelBinding) {
            for &candidate in &candidates {
                if pools.addresses(candidate, Some(address)).next() == Some(address)
                    && let Ok(port) =
                        self.find_on(claimant, request, address, candidate.pool(), siblings)
                {
                    return Ok(port);
                }
            }
        }
        let mut refusal = None;
        for candidate in candidates {
            for address in pools.addresses(candidate, None) {
                match self.find_on(claimant, request, address, candidate.pool(), siblings) {
                    Ok(port) => return Ok(port),
                    Err(problem) => {
                        // Only what is held on an address ends with it. A prefix may have no end.
                        let is_local =
                            matches!(problem.reason, Reason::PortConflict | Reason::PoolExhausted);
                        refusal.get_or_insert(problem);
                        if !is_local {
                            break;
                        }
                    }
                }
            }
        }
        Err(refusal.unwrap_or_else(|| pools.none_granted(field, claimant.namespace, request.pool)))
    }

    fn find_on(
        &mut self,
        claimant: Claimant,
        request: PortRequest,
        address: IpAddr,
        pool: NamedPool<'a>,
        siblings: &[GrantedPort],
    ) -> Result<GrantedPort, Problem> {
        let allocator = self.allocator;
        allocator.check_quota(claimant, address, 1)?;
        let at = |port| GrantedPort {
            allocated: true,
            ..GrantedPort::new(address, request.protocol, port, request.service_port)
        };
        // A reservation is named after its port. One that is invalid or about to be deleted holds no
        // port, but its name would block the new one.
        let has_free_name = |port: &GrantedPort| {
            !(allocator.snapshot.objects).contains_key(&reservation::id(port.listener()))
        };
        let field = claimant.id.kind.port_field();
        if let Some(port) = request.port.map(at) {
            allocator.check(claimant, port.listener())?;
            return Some(port).filter(has_free_name).ok_or_else(|| {
                let (listener, id) = (port.listener(), reservation::id(port.listener()));
                let message = format!("{field}: {listener} belongs to {id}; choose another port");
                Problem::new(Reason::PortConflict, message)
            });
        }

        let (first, last) = (*pool.spec.ports.start(), *pool.spec.ports.end());
        let range = (pool.name, address, request.protocol);
        if !self.full.contains(&range) {
            // A Mapping has the same number on all its addresses, where that is free.
            let twins = siblings.iter().filter(|it| {
                it.service_port == request.service_port && pool.spec.ports.contains(&it.port)
            });
            let start = first + (seed(claimant, request) % (u64::from(last - first) + 1)) as u16;
            let former = request
                .former_port
                .filter(|it| pool.spec.ports.contains(it));
            let numbers = (former.into_iter())
                .chain(twins.map(|it| it.port))
                .chain(start..=last)
                .chain(first..start);
            let mut free = numbers
                .map(at)
                .filter(|it| allocator.is_free(it.listener()));
            if let Some(port) = free.find(has_free_name) {
                return Ok(port);
            }
            self.full.insert(range);
        }
        let message = format!(
            "{field}: AddressPool {} has no free {} port in {first}-{last}; free one, or have \
             the pool given more ports or addresses",
            pool.name, request.protocol
        );
        Err(Problem::new(Reason::PoolExhausted, message))
    }
}

/// Where the search starts: a hash of the object. Two leaders then pick the same port, and a port
/// that was just freed, which clients may still dial, is unlikely to be given out next.
fn seed(claimant: Claimant, request: PortRequest) -> u64 {
    let mut hasher = DefaultHasher::new();
    (claimant.id, request.service_port).hash(&mut hasher);
    hasher.finish()
}

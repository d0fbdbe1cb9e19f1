//! Finds a free port for each wish.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use super::Problem;
use super::ledger::{Holder, Ledger};
use super::pools::Pool;
use super::request::{Request, Wish};
use super::reservations::{self, Change};
use crate::plan::Protocol;
use smartnat_api::reservation;
use smartnat_api::status::{GrantedPort, Reason};

struct Allocator<'a, 'b> {
    ledger: &'b mut Ledger<'a>,
    /// Searched in vain already.
    full: HashSet<(&'a str, IpAddr, Protocol)>,
}

pub fn ports<'a>(requests: &mut [Request<'a>], ledger: &mut Ledger<'a>) -> Vec<Change> {
    let mut allocator = Allocator {
        ledger,
        full: HashSet::new(),
    };
    let mut changes = Vec::new();
    for request in requests.iter_mut().filter(|it| !it.wishes.is_empty()) {
        let holder = Holder::new(request, None);
        let mut siblings: Vec<_> = request.outcome.ports().filter(|it| it.allocated).collect();
        for &wish in &request.wishes {
            match allocator.find(holder, wish, &siblings) {
                Ok(port) => {
                    allocator.ledger.take(holder, port.listener());
                    siblings.push(port);
                    changes.push(Change::Create(reservations::record(request, port, false)));
                    request.outcome.is_waiting = true;
                }
                Err(problem) => request.outcome.report(problem),
            }
        }
    }
    changes
}

impl<'a> Allocator<'a, '_> {
    fn find(
        &mut self,
        holder: Holder,
        wish: Wish,
        siblings: &[GrantedPort],
    ) -> Result<GrantedPort, Problem> {
        let (pools, kind) = (&self.ledger.pools, holder.id.kind);
        let places = match wish.address {
            Some(address) => {
                let pool = pools.grant(kind, holder.namespace, address)?;
                let none = || pools.none_granted(kind.port_field(), holder.namespace, None);
                vec![(address, pool.ok_or_else(none)?)]
            }
            None => pools.candidates(kind.address_field(), holder.namespace, wish.pool)?,
        };
        let mut refusal = None;
        for (address, pool) in places {
            match self.find_on(holder, wish, address, pool, siblings) {
                Ok(port) => return Ok(port),
                Err(problem) => drop(refusal.get_or_insert(problem)),
            }
        }
        let pools = &self.ledger.pools;
        Err(refusal.unwrap_or_else(|| {
            pools.none_granted(kind.address_field(), holder.namespace, wish.pool)
        }))
    }

    fn find_on(
        &mut self,
        holder: Holder,
        wish: Wish,
        address: IpAddr,
        pool: Pool<'a>,
        siblings: &[GrantedPort],
    ) -> Result<GrantedPort, Problem> {
        let ledger = &*self.ledger;
        ledger.check_quota(holder, address, 1)?;
        let at = |port| GrantedPort {
            allocated: true,
            ..GrantedPort::new(address, wish.protocol, port, wish.service_port)
        };
        // One that is invalid, or about to be deleted, holds no port and still has the name.
        let is_unnamed = |port: &GrantedPort| {
            !(ledger.snapshot.objects).contains_key(&reservation::id(port.listener()))
        };
        let field = holder.id.kind.port_field();
        if let Some(port) = wish.port.map(at) {
            ledger.check(holder, port.listener())?;
            return Some(port).filter(is_unnamed).ok_or_else(|| {
                let (listener, id) = (port.listener(), reservation::id(port.listener()));
                let message = format!("{field}: {listener} belongs to {id}; choose another port");
                Problem::new(Reason::PortConflict, message)
            });
        }

        let (first, last) = (*pool.spec.ports.start(), *pool.spec.ports.end());
        let place = (pool.name, address, wish.protocol);
        if !self.full.contains(&place) {
            // A Mapping has the same number on all its addresses, where that is free.
            let twins = siblings.iter().filter(|it| {
                it.service_port == wish.service_port && pool.spec.ports.contains(&it.port)
            });
            let start = first + (seed(holder, wish) % (u64::from(last - first) + 1)) as u16;
            let numbers = twins
                .map(|it| it.port)
                .chain(start..=last)
                .chain(first..start);
            let mut free = numbers.map(at).filter(|it| ledger.is_free(it.listener()));
            if let Some(port) = free.find(is_unnamed) {
                return Ok(port);
            }
            self.full.insert(place);
        }
        let message = format!(
            "{field}: AddressPool {} has no free {} port in {first}-{last}; free one, or have \
             the pool given more ports or addresses",
            pool.name, wish.protocol
        );
        Err(Problem::new(Reason::PoolExhausted, message))
    }
}

/// Two leaders pick the same port for one wish, and a port that was just freed, which clients may
/// still dial, is not the next one to be given out.
fn seed(holder: Holder, wish: Wish) -> u64 {
    let mut hasher = DefaultHasher::new();
    (holder.id, wish.service_port).hash(&mut hasher);
    hasher.finish()
}

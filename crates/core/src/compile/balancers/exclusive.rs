//! Services that ask for an address to themselves.
//!
//! Such a Service locks an address on which it is alone, and nothing else is then granted a port
//! there. It takes nothing from an object that was there first.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_api::foreign::EXCLUSIVE_ANNOTATION;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::Reason;

use crate::compile::intent::Intent;
use crate::compile::port_allocator::PortAllocator;
use crate::compile::{Problem, Snapshot};

/// It does not depend on a valid spec, so that a mistake does not let others onto the address.
pub fn is_asked(id: &Id, snapshot: &Snapshot) -> bool {
    id.kind == Kind::Service && snapshot.service(&id.key).is_some_and(|it| it.is_exclusive)
}

/// Does nothing unless the object asks for it, holds a port there, and is alone.
pub fn lock<'a>(intent: &Intent<'a>, address: IpAddr, allocator: &mut PortAllocator<'a>) {
    if is_asked(intent.id, allocator.snapshot) {
        allocator.pools.occupancy.lock(address, intent.id);
    }
}

/// Call before any lock. An object that still wants an address of its record counts as a user also
/// while it holds no port there, so that it can change all its ports at once.
pub fn count_recorded<'a>(intents: &[Intent<'a>], allocator: &mut PortAllocator<'a>) {
    if !intents.iter().any(|it| is_asked(it.id, allocator.snapshot)) {
        return;
    }
    let pools = &mut allocator.pools;
    for intent in intents {
        let (id, namespace, recorded) = (intent.id, intent.namespace(), &intent.object.recorded);
        let wanted = (intent.claims.iter().map(|it| it.port.address))
            .chain(intent.port_requests.iter().filter_map(|it| it.address))
            .chain(intent.pool_addresses.iter().copied());
        for address in BTreeSet::from_iter(wanted) {
            let is_recorded = (recorded.binary_search_by_key(&address, |it| it.address)).is_ok();
            if is_recorded && pools.grant(id.kind, namespace, address).is_ok() {
                pools.occupancy.add(address, id, namespace);
            }
        }
    }
}

/// Locks each address that it claims and is alone on.
pub fn lock_claimed<'a>(intent: &Intent<'a>, allocator: &mut PortAllocator<'a>) {
    if is_asked(intent.id, allocator.snapshot) {
        for claim in &intent.claims {
            (allocator.pools.occupancy).lock(claim.port.address, intent.id);
        }
    }
}

/// Checks that the object does not ask to be alone on an address that another uses.
pub fn check(intent: &Intent, address: IpAddr, allocator: &PortAllocator) -> Result<(), Problem> {
    let other = allocator.pools.occupancy.other_user(address, intent.id);
    let Some(other) = other.filter(|_| is_asked(intent.id, allocator.snapshot)) else {
        return Ok(());
    };
    let message = format!(
        "metadata.annotations.{EXCLUSIVE_ANNOTATION}: {other} also uses {address}; move that \
         object, or ask for an unused address in spec.loadBalancerIP"
    );
    Err(Problem::new(Reason::PortConflict, message))
}

/// One problem for each address that it was on with others before it asked to be alone.
pub fn intruders(intent: &Intent, allocator: &PortAllocator) -> Vec<Problem> {
    let addresses: BTreeSet<_> = intent.outcome.ports().map(|it| it.address).collect();
    let problems = addresses.into_iter().map(|it| check(intent, it, allocator));
    problems.filter_map(Result::err).collect()
}

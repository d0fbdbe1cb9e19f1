//! Finds an address for each LoadBalancer Service.
//!
//! An address that a Service asks for, has in its record, or adopts is a claim, which `grants` decides.
//! The other Services are offered one: that of their sharing key, or else one that is free.

pub mod adoption;
pub mod exclusive;
mod search;
mod sharing;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use smartnat_api::balancer::{self, Family};
use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

use self::search::Search;
use self::sharing::Groups;
use super::Problem;
use super::balancer_ports::ports;
use super::intent::Intent;
use super::pools::NamedPool;
use super::port_allocator::PortAllocator;

pub fn offer_addresses<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) {
    let mut placer = Placer::new(intents, allocator);
    for intent in intents {
        let Some(Spec::Service(spec)) = intent.spec else {
            continue;
        };
        let (claimant, mut refusal) = (intent.claimant(None), None);
        let missing = missing_families(intent, spec, allocator);
        let is_empty_handed = missing.len() == spec.families.len();
        for family in missing {
            match placer.find(intent, spec, family, allocator) {
                Ok(address) => {
                    ports(spec, address).for_each(|port| allocator.take(claimant, port.listener()));
                    exclusive::lock(intent, address, allocator);
                    keep_apart(spec, address, allocator);
                    placer.groups.add(intent.id, spec, address);
                    intent.outcome.offers.extend(ports(spec, address));
                    intent.outcome.is_waiting = true;
                }
                Err(problem) => drop(refusal.get_or_insert(explain(spec, family, problem))),
            }
        }
        // Unless it requires both, a dual-stack Service makes do with one family.
        let falls_short = spec.requires_both || !intent.outcome.is_waiting;
        if let Some(problem) = refusal.filter(|_| is_empty_handed && falls_short) {
            intent.outcome.report(problem);
        }
    }
}

/// Call once the claims are decided. What a Service with ports lacks is reported here, and not with
/// the offers, because an incremental compilation starts from the problems that are known by now.
pub fn check_requests<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) {
    for intent in intents.iter() {
        adoption::set_aside(intent, allocator);
        if let Ok(Spec::Service(spec)) = &intent.object.spec {
            (intent.outcome.ports()).for_each(|it| keep_apart(spec, it.address, allocator));
        }
    }
    let mut placer = None;
    for index in 0..intents.len() {
        let intent = &intents[index];
        let Some(Spec::Service(spec)) = intent.spec else {
            continue;
        };
        let mut problems = exclusive::intruders(intent, allocator);
        if !intent.claims.is_empty() {
            problems.extend(check_pool(spec, intent.namespace(), allocator).err());
        }
        if spec.requires_both
            && let [family] = missing_families(intent, spec, allocator)[..]
        {
            let placer = placer.get_or_insert_with(|| Placer::new(intents, allocator));
            let refusal = placer.find(intent, spec, family, allocator).err();
            problems.extend(refusal.map(|it| explain(spec, family, it)));
        }
        for problem in problems {
            intents[index].outcome.report(problem);
        }
    }
}

/// Checks that a claim on an address that is new to a Service agrees with its other requests.
pub fn check_new_claim(
    intent: &Intent,
    address: IpAddr,
    allocator: &PortAllocator,
) -> Result<(), Problem> {
    match intent.spec {
        Some(Spec::Service(spec))
            if (intent.object.recorded.iter()).all(|it| it.address != address) =>
        {
            check_pool(spec, intent.namespace(), allocator)?;
            exclusive::check(intent, address, allocator)
        }
        _ => Ok(()),
    }
}

/// Names the annotation that asks for `address` in a problem that names `spec.loadBalancerIP`.
pub fn name_request(intent: &Intent, address: IpAddr, mut problem: Problem) -> Problem {
    if let Some(Spec::Service(spec)) = intent.spec
        && let Some(request) = (spec.placement.addresses.iter()).find(|it| it.wanted == address)
        && let Some(rest) = problem.message.strip_prefix(intent.id.kind.address_field())
    {
        problem.message = format!("{}{rest}", request.origin.path);
    }
    problem
}

struct Placer<'a> {
    groups: Groups<'a>,
    search: Search<'a>,
}

impl<'a> Placer<'a> {
    fn new(intents: &[Intent<'a>], allocator: &PortAllocator) -> Self {
        Self {
            groups: Groups::new(intents, allocator),
            search: Search::default(),
        }
    }

    fn find(
        &mut self,
        intent: &Intent<'a>,
        spec: &'a balancer::Spec,
        family: Family,
        allocator: &PortAllocator<'a>,
    ) -> Result<IpAddr, Problem> {
        let claimant = intent.claimant(None);
        let home = home_pool(intent, spec, allocator)?;
        let shared = self.groups.join(claimant, spec, family, home, allocator);
        shared.unwrap_or_else(|| self.search.find(claimant, spec, family, home, allocator))
    }
}

/// The pool of the address that a Service without a class shows, holds or asks for. Its other family
/// must come from there too, as under MetalLB: that pool may be all that keeps it private.
fn home_pool<'a>(
    intent: &Intent,
    spec: &balancer::Spec,
    allocator: &PortAllocator<'a>,
) -> Result<Option<NamedPool<'a>>, Problem> {
    if spec.has_class || spec.pool().is_some() {
        return Ok(None);
    }
    let Some(address) = own_addresses(intent, allocator).next() else {
        return Ok(None);
    };
    let namespace = intent.namespace();
    let pool = allocator.pools.governing(namespace, address);
    pool.map(Some).ok_or_else(|| {
        let message = format!(
            "spec.ipFamilies: both addresses come from one pool, and no valid AddressPool grants \
             {address} to namespace {namespace}; add it to a pool"
        );
        Problem::absence(Reason::AddressNotAllowed, message)
    })
}

/// Those that it claims, and then those that it waits to adopt.
fn own_addresses(intent: &Intent, allocator: &PortAllocator) -> impl Iterator<Item = IpAddr> {
    let claimed = intent.claims.iter().map(|claim| claim.port.address);
    claimed.chain(adoption::shown(intent, allocator.snapshot))
}

/// The families in which it neither claims an address nor waits to adopt one.
fn missing_families(
    intent: &Intent,
    spec: &balancer::Spec,
    allocator: &PortAllocator,
) -> Vec<Family> {
    let mut families = spec.families.clone();
    for address in own_addresses(intent, allocator) {
        families.remove(&Family::of(address));
    }
    Vec::from_iter(families)
}

/// Checks that the pool which the Service names, if any, is one that its namespace may use.
fn check_pool(
    spec: &balancer::Spec,
    namespace: &str,
    allocator: &PortAllocator,
) -> Result<(), Problem> {
    let mut named = spec.placement.pool.iter();
    named.try_for_each(|it| (allocator.pools).check_named(&it.origin.path, namespace, &it.wanted))
}

/// Others are placed on the address of such a Service only when nothing else is left.
fn keep_apart(spec: &balancer::Spec, address: IpAddr, allocator: &mut PortAllocator) {
    if spec.prefers_unused() {
        allocator.pools.occupancy.treat_as_shared(address);
    }
}

fn explain(spec: &balancer::Spec, family: Family, mut problem: Problem) -> Problem {
    if spec.requires_both {
        let name = family.name();
        problem.message += &format!("; it has no {name} address, and RequireDualStack needs one");
    }
    problem
}

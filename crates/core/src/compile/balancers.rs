//! Finds an address for each LoadBalancer Service.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};

use smartnat_api::balancer::{self, Family};
use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

use super::Problem;
use super::balancer_ports::ports;
use super::intent::Intent;
use super::pools::Candidate;
use super::port_allocator::{Claimant, PortAllocator};
use crate::plan::Protocol;

/// By pool, family and ports, the address below which an announcing pool has them all taken. Without
/// it, a thousand new Services with one port would take half a million tries.
type Progress<'a> = HashMap<(&'a str, bool, &'a BTreeSet<(Protocol, u16)>), IpAddr>;

pub fn offer_addresses<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) {
    let mut progress = Progress::new();
    for intent in intents {
        let Some(Spec::Service(spec)) = intent.spec else {
            continue;
        };
        let claimant = intent.claimant(None);
        let mut refusal = None;
        for &family in &spec.families {
            let mut claimed = intent.claims.iter().map(|claim| claim.port.address);
            if claimed.any(|address| Family::of(address) == family) {
                continue;
            }
            match find(spec, family, claimant, allocator, &mut progress) {
                Ok(address) => {
                    ports(spec, address).for_each(|port| allocator.take(claimant, port.listener()));
                    intent.outcome.offers.extend(ports(spec, address));
                    intent.outcome.is_waiting = true;
                }
                Err(problem) => drop(refusal.get_or_insert(problem)),
            }
        }
        // A dual-stack Service is served even if the pools have only one of its families.
        let has_address = intent.outcome.is_waiting || !intent.claims.is_empty();
        if let Some(problem) = refusal.filter(|_| !has_address) {
            intent.outcome.report(problem);
        }
    }
}

fn find<'a>(
    spec: &'a balancer::Spec,
    family: Family,
    claimant: Claimant,
    allocator: &PortAllocator<'a>,
    progress: &mut Progress<'a>,
) -> Result<IpAddr, Problem> {
    let field = match &spec.placement.pool {
        Some(pool) => pool.origin.path.clone(),
        None => "spec.loadBalancerClass".into(),
    };
    let candidates = (allocator.pools).candidates(&field, claimant.namespace, spec.pool())?;
    let mut over_quota = None;
    let mut is_announced = false;
    for candidate in candidates {
        let is_ipv6 = family == Family::V6;
        let key = (candidate.pool().name, is_ipv6, &spec.ports);
        let lowest = is_ipv6.then_some(Ipv6Addr::UNSPECIFIED.into());
        let addresses =
            (allocator.pools).addresses(candidate, progress.get(&key).copied().or(lowest));
        let free = (addresses.take_while(|it| Family::of(*it) == family))
            .find(|address| ports(spec, *address).all(|it| allocator.is_free(it.listener())));
        if let Candidate::Announced(_) = candidate {
            is_announced = true;
            progress.extend(free.map(|address| (key, address)));
        }
        let Some(address) = free else {
            continue;
        };
        match allocator.check_quota(claimant, address, spec.ports.len() as u64) {
            Ok(()) => return Ok(address),
            Err(problem) => over_quota = Some(problem),
        }
    }
    Err(over_quota.unwrap_or_else(|| {
        let wanted = spec.ports.iter().take(8);
        let wanted: Vec<_> = wanted
            .map(|(protocol, port)| format!("{port}/{protocol}"))
            .collect();
        let held = if is_announced {
            ""
        } else {
            " and held by a NAT node"
        };
        let message = format!(
            "spec.ports: no {} address that is granted to namespace {}{held} has \
             [{}] free; change the ports, or have an address added to a pool",
            family.name(),
            claimant.namespace,
            wanted.join(", ")
        );
        Problem::new(Reason::PoolExhausted, message)
    }))
}

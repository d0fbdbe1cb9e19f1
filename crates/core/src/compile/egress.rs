//! Decides which address each pod's own flows leave from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

use super::Problem;
use super::frontends::Plans;
use super::intent::Intent;
use super::port_allocator::PortAllocator;
use crate::floating::Method;

pub fn assign<'a>(
    intents: &mut [Intent<'a>],
    plans: &mut Plans<'a>,
    allocator: &PortAllocator,
    local: &BTreeSet<IpAddr>,
) {
    let snapshot = allocator.snapshot;
    // A pod with a node's address is a hostNetwork one, and its flows are the node's.
    let hosts: HashSet<_> = snapshot.host_addresses().collect();
    let mut owners = HashMap::new();
    // The object that first came to each list. Its pods all have owners since then.
    let mut first_users = HashMap::new();
    for intent in intents {
        let Some(publication) = intent.spec.and_then(Spec::publication) else {
            continue;
        };
        if !snapshot.settings.wants_egress(publication) {
            continue;
        }
        let (mut refusal, mut routed, mut conflict) = (None, None, None);
        for grant in &intent.outcome.grants {
            let address = grant.port.address;
            let announcer = allocator.pools.announcers.of(address);
            if let Some(pool) = announcer.filter(|it| it.method == Method::Bgp) {
                routed = routed.or(publication.egress.map(|_| (address, pool.name)));
                continue;
            }
            let pool = allocator.pools.governing(intent.namespace(), address);
            if let Some(pool) = pool.filter(|pool| !pool.spec.allows_egress) {
                // Only an explicit `egress: true` is an error. The agent's default does not apply.
                refusal = refusal.or(publication.egress.map(|_| (address, pool.name)));
                continue;
            }
            let mut plan = plans
                .get_mut(intent.id)
                .filter(|_| local.contains(&address));
            let pods = grant.backends.active.iter().chain(&grant.backends.draining);
            let pods = pods.map(|it| it.ip()).filter(|pod| !hosts.contains(pod));
            let first_user = first_users.entry(Arc::as_ptr(&grant.backends));
            let is_taken = *first_user.or_insert(intent.id) != intent.id;
            for pod in pods.take(if is_taken { 1 } else { usize::MAX }) {
                let owner = *owners.entry(pod).or_insert(intent.id);
                if owner != intent.id {
                    conflict = conflict.or(Some((pod, owner)));
                } else if let Some(plan) = &mut plan {
                    plan.egress.entry(pod).or_insert(address);
                }
            }
        }
        if let Some((address, pool)) = routed {
            let message = format!(
                "spec.egress: AddressPool {pool} announces {address} by BGP, so replies could \
                 reach any node; turn egress off, or use an address of another pool"
            );
            (intent.outcome).report(Problem::new(Reason::AddressNotAllowed, message));
        }
        if let Some((address, pool)) = refusal {
            let message = format!(
                "spec.egress: AddressPool {pool} does not allow egress from {address}; turn it \
                 off, or have allowEgress set on the pool"
            );
            (intent.outcome).report(Problem::new(Reason::AddressNotAllowed, message));
        }
        if let Some((pod, owner)) = conflict {
            let message = format!(
                "spec.egress: pod {pod} already leaves through {owner}; turn egress off on one of \
                 the two"
            );
            (intent.outcome).report(Problem::new(Reason::EgressConflict, message));
        }
    }
}

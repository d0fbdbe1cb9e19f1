//! Decides which address each pod's own flows leave from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use super::Problem;
use super::ledger::Ledger;
use super::request::Request;
use super::serve::Plans;
use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

/// Returns whether any pod leaves from a `local` address.
pub fn assign<'a>(
    requests: &mut [Request<'a>],
    plans: &mut Plans<'a>,
    ledger: &Ledger,
    local: &BTreeSet<IpAddr>,
) -> bool {
    let snapshot = ledger.snapshot;
    // A pod with a node's address is a hostNetwork one, and its flows are the node's.
    let hosts: HashSet<_> = snapshot.host_addresses().collect();
    let mut owners = HashMap::new();
    for request in requests {
        let Some(publication) = request.spec.and_then(Spec::publication) else {
            continue;
        };
        if !publication.egress.unwrap_or(snapshot.settings.egress) {
            continue;
        }
        let (mut refusal, mut conflict) = (None, None);
        for grant in &request.outcome.grants {
            let address = grant.port.address;
            let pool = ledger.pools.governing(request.namespace(), address);
            if let Some(pool) = pool.filter(|pool| !pool.spec.allows_egress) {
                // The agent's default holds only where it is allowed.
                refusal = refusal.or(publication.egress.map(|_| (address, pool.name)));
                continue;
            }
            let mut plan = plans
                .get_mut(request.id)
                .filter(|_| local.contains(&address));
            let pods = grant.backends.active.iter().chain(&grant.backends.draining);
            for pod in pods.map(|it| it.ip()).filter(|pod| !hosts.contains(pod)) {
                let owner = *owners.entry(pod).or_insert(request.id);
                if owner != request.id {
                    conflict = conflict.or(Some((pod, owner)));
                } else if let Some(plan) = &mut plan {
                    plan.egress.entry(pod).or_insert(address);
                }
            }
        }
        if let Some((address, pool)) = refusal {
            let message = format!(
                "spec.egress: AddressPool {pool} does not allow egress from {address}; turn it \
                 off, or have allowEgress set on the pool"
            );
            (request.outcome).report(Problem::new(Reason::AddressNotAllowed, message));
        }
        if let Some((pod, owner)) = conflict {
            let message = format!(
                "spec.egress: pod {pod} already leaves through {owner}; turn egress off on one of \
                 the two"
            );
            (request.outcome).report(Problem::new(Reason::EgressConflict, message));
        }
    }
    plans.values().any(|plan| !plan.egress.is_empty())
}

//! Finds an address for each LoadBalancer Service.

use std::net::IpAddr;

use super::ledger::{Holder, Ledger};
use super::request::Request;
use super::{Problem, Snapshot};
use smartnat_api::balancer::{self, Family, POOL_ANNOTATION};
use smartnat_api::object::{Object, Spec};
use smartnat_api::status::{GrantedPort, Reason};

/// Its ports on the address that it names, and on those that it has been given.
pub fn claims(
    spec: &balancer::Spec,
    object: &Object,
    snapshot: &Snapshot,
) -> impl Iterator<Item = GrantedPort> {
    let addresses = spec.families.iter().filter_map(|&family| {
        let given = object.recorded.iter().map(|port| port.address);
        let given = given.filter(|it| !snapshot.pool_excludes(spec.pool.as_deref(), *it));
        (spec.address.into_iter().chain(given)).find(|address| Family::of(*address) == family)
    });
    addresses.flat_map(|address| ports(spec, address))
}

pub fn offer_addresses<'a>(requests: &mut [Request<'a>], ledger: &mut Ledger<'a>) {
    for request in requests {
        let Some(Spec::Balancer(spec)) = request.spec else {
            continue;
        };
        let holder = Holder::new(request, None);
        let mut refusal = None;
        for &family in &spec.families {
            let mut claimed = request.claims.iter().map(|claim| claim.port.address);
            if claimed.any(|address| Family::of(address) == family) {
                continue;
            }
            match find(spec, family, holder, ledger) {
                Ok(address) => {
                    ports(spec, address).for_each(|port| ledger.take(holder, port.listener()));
                    request.outcome.offers.extend(ports(spec, address));
                    request.outcome.is_waiting = true;
                }
                Err(problem) => drop(refusal.get_or_insert(problem)),
            }
        }
        // A dual-stack Service makes do with the family that the pools have.
        let has_address = request.outcome.is_waiting || !request.claims.is_empty();
        if let Some(problem) = refusal.filter(|_| !has_address) {
            request.outcome.report(problem);
        }
    }
}

fn find(
    spec: &balancer::Spec,
    family: Family,
    holder: Holder,
    ledger: &Ledger,
) -> Result<IpAddr, Problem> {
    let field = match spec.pool {
        Some(_) => format!("metadata.annotations.{POOL_ANNOTATION}"),
        None => "spec.loadBalancerClass".into(),
    };
    let places = (ledger.pools).candidates(&field, holder.namespace, spec.pool.as_deref())?;
    let mut over_quota = None;
    for (address, _) in places {
        if Family::of(address) != family
            || !ports(spec, address).all(|it| ledger.is_free(it.listener()))
        {
            continue;
        }
        match ledger.check_quota(holder, address, spec.ports.len() as u64) {
            Ok(()) => return Ok(address),
            Err(problem) => over_quota = Some(problem),
        }
    }
    Err(over_quota.unwrap_or_else(|| {
        let wanted = spec.ports.iter().take(8);
        let wanted: Vec<_> = wanted
            .map(|(protocol, port)| format!("{port}/{protocol}"))
            .collect();
        let message = format!(
            "spec.ports: no {} address that is granted to namespace {} and held by a NAT node has \
             [{}] free; change the ports, or have an address added to a pool",
            family.name(),
            holder.namespace,
            wanted.join(", ")
        );
        Problem::new(Reason::PoolExhausted, message)
    }))
}

fn ports(spec: &balancer::Spec, address: IpAddr) -> impl Iterator<Item = GrantedPort> {
    (spec.ports.iter())
        .map(move |&(protocol, port)| GrantedPort::new(address, protocol, port, port))
}

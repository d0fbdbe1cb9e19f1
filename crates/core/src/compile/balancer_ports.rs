//! The public ports of a LoadBalancer Service.

use std::net::IpAddr;

use smartnat_api::balancer::{self, Family};
use smartnat_api::foreign::{self, POOL_ANNOTATION};
use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::object::Object;
use smartnat_api::status::{GrantedPort, Reason};

use super::{Problem, Snapshot};

const MAX_DOUBTS_NAMED: usize = 8;

/// Refuses a Service that another load balancer might have kept from someone whom smartnat would admit,
/// and one that asks for an address outside the pool that it names.
pub fn check_restrictions(spec: &balancer::Spec, snapshot: &Snapshot) -> Result<(), Problem> {
    if let Some(first) = spec.doubts.first() {
        let more = match spec.doubts.len() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        let message = format!(
            "{}: {}{more} may restrict who gets in and smartnat cannot honour it, so the Service \
             is closed; list its clients in loadBalancerSourceRanges, then {}",
            first.path,
            first.value,
            foreign::remedy(spec.doubts.iter().take(MAX_DOUBTS_NAMED))
        );
        return Err(Problem::new(Reason::UnknownRestriction, message));
    }
    // Another product's pool may be a private one, so the Service may not stay on an older address.
    let pool = spec.placement.pool.as_ref();
    if let Some(pool) = pool.filter(|it| it.origin.key != POOL_ANNOTATION)
        && !(snapshot.objects).contains_key(&Kind::AddressPool.id(Key::new("", &pool.wanted)))
    {
        let message = format!(
            "{}: there is no AddressPool {}, so the Service is closed; create one, or else {}",
            pool.origin.path,
            pool.origin.value,
            foreign::remedy([&pool.origin])
        );
        return Err(Problem::absence(Reason::UnknownRestriction, message));
    }
    let mut asked = spec.placement.addresses.iter();
    asked.try_for_each(|it| check_in_pool(spec, it.wanted, &it.origin.key, snapshot))
}

/// Checks that the pool which the Service names has `address`. `source` says where that comes from.
pub fn check_in_pool(
    spec: &balancer::Spec,
    address: IpAddr,
    source: &str,
    snapshot: &Snapshot,
) -> Result<(), Problem> {
    let pool = spec.placement.pool.as_ref();
    let Some(pool) = pool.filter(|_| snapshot.pool_excludes(spec.pool(), address)) else {
        return Ok(());
    };
    let message = format!(
        "{}: AddressPool {} does not have {address} ({source}); name the pool that has it, or none",
        pool.origin.path, pool.wanted
    );
    Err(Problem::new(Reason::AddressNotAllowed, message))
}

/// The ports on the address that the Service asks for, or else on the one in its status.
pub fn claims(
    spec: &balancer::Spec,
    object: &Object,
    snapshot: &Snapshot,
) -> impl Iterator<Item = GrantedPort> {
    let addresses = spec.families.iter().filter_map(|&family| {
        let given = object.recorded.iter().map(|port| port.address);
        let given = given.filter(|it| !snapshot.pool_excludes(spec.pool(), *it));
        (spec.addresses().chain(given)).find(|address| Family::of(*address) == family)
    });
    addresses.flat_map(|address| ports(spec, address))
}

pub fn ports(spec: &balancer::Spec, address: IpAddr) -> impl Iterator<Item = GrantedPort> {
    (spec.ports.iter())
        .map(move |&(protocol, port)| GrantedPort::new(address, protocol, port, port))
}

//! The public ports of a LoadBalancer Service.

use std::net::IpAddr;

use smartnat_api::balancer::{self, Family};
use smartnat_api::object::Object;
use smartnat_api::status::GrantedPort;

use super::Snapshot;

/// The ports on the address that the Service asks for, or else on the one in its status.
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

pub fn ports(spec: &balancer::Spec, address: IpAddr) -> impl Iterator<Item = GrantedPort> {
    (spec.ports.iter())
        .map(move |&(protocol, port)| GrantedPort::new(address, protocol, port, port))
}

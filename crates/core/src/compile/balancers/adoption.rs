//! Takes over the address that another load balancer gave a Service without a class.
//!
//! Until a pool grants that address the Service waits. It is offered no other, and its status is
//! left as it is, so pools and Services may arrive in any order.

use std::net::IpAddr;

use smartnat_api::balancer::Family;
use smartnat_api::kind::Kind;
use smartnat_api::object::Spec;
use smartnat_api::status::{GrantedPort, Reason};

use crate::compile::intent::{Claim, Intent};
use crate::compile::port_allocator::PortAllocator;
use crate::compile::{Problem, Snapshot};

/// The addresses that its status shows, unless its record or a request of its own replaces them.
pub fn shown(intent: &Intent, snapshot: &Snapshot) -> Vec<IpAddr> {
    let is_current = |address: &IpAddr| {
        let is_rival = |other| Family::of(other) == Family::of(*address);
        match intent.spec {
            Some(Spec::Service(spec)) => {
                spec.families.contains(&Family::of(*address))
                    && spec.addresses().all(|it| it == *address || !is_rival(it))
                    && !snapshot.pool_excludes(spec.pool(), *address)
            }
            _ => true,
        }
    };
    foreign(intent, snapshot).filter(is_current).collect()
}

/// Call once the claims are decided. Clients may still dial an address that stays in the status,
/// whatever the reason why the Service holds no port there.
pub fn set_aside<'a>(intent: &Intent<'a>, allocator: &mut PortAllocator<'a>) {
    for address in foreign(intent, allocator.snapshot) {
        if intent.outcome.ports().all(|it| it.address != address) {
            (allocator.pools.occupancy).set_aside(address, intent.namespace());
        }
    }
}

/// Adds the claims on the addresses that can be adopted, and returns those addresses. A Service that
/// is closed claims its ports too, so that it has them when it is opened.
pub fn claim<'a>(intent: &mut Intent<'a>, allocator: &mut PortAllocator<'a>) -> Vec<IpAddr> {
    let (shown, namespace) = (shown(intent, allocator.snapshot), intent.namespace());
    let mut adopted = Vec::new();
    for family in [Family::V4, Family::V6] {
        // Some load balancers show the address of every node.
        let mut all = (shown.iter().copied()).filter(|it| Family::of(*it) == family);
        let Some(first) = all.clone().next() else {
            continue;
        };
        (intent.claims).retain(|it| Family::of(it.port.address) != family);
        let Some(address) = all.find(|it| allocator.pools.governing(namespace, *it).is_some())
        else {
            intent.outcome.report(not_granted(namespace, first));
            continue;
        };
        let service = allocator.snapshot.service(&intent.id.key);
        let ports = service.into_iter().flat_map(|it| &it.ports);
        let ports = ports.map(|it| GrantedPort::new(address, it.protocol, it.port, it.port));
        let mut ports = Vec::from_iter(ports);
        ports.sort_unstable();
        ports.dedup();
        intent.claims.extend(ports.into_iter().map(|port| Claim {
            port,
            reservation: None,
            refusal: None,
        }));
        adopted.push(address);
    }
    adopted
}

/// The addresses of another load balancer in its status, in the families that its record lacks.
fn foreign(intent: &Intent, snapshot: &Snapshot) -> impl Iterator<Item = IpAddr> {
    let service = (intent.id.kind == Kind::Service).then(|| snapshot.service(&intent.id.key));
    let shown = service.flatten().into_iter().flat_map(|it| &it.shown);
    shown.copied().filter(|address| {
        (intent.object.recorded.iter()).all(|it| Family::of(it.address) != Family::of(*address))
    })
}

fn not_granted(namespace: &str, address: IpAddr) -> Problem {
    let message = format!(
        "status.loadBalancer: shows {address}, which no valid AddressPool grants to namespace \
         {namespace}, so it is not adopted yet; add it to a pool, or ask for another address or pool"
    );
    Problem::absence(Reason::AddressNotAllowed, message)
}

//! Grants each pool the ports of its edge.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv6Addr};

use smartnat_api::kind::Kind;
use smartnat_api::pool::Edge;
use smartnat_api::status::{GrantedPort, Reason};

use super::Problem;
use super::intent::Intent;
use super::outcome::Grant;
use super::pools::{Candidate, NamedPool};
use super::port_allocator::{Claimant, PortAllocator};
use crate::plan::Protocol;

/// How many addresses of one family are tried for a default. A prefix may have no end.
const MAX_TRIED: usize = 4096;

/// Call after the ports that objects hold already are kept, and before any new claim.
pub fn claim<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) {
    let mut pools: Vec<_> = (0..intents.len())
        .filter(|it| intents[*it].id.kind == Kind::AddressPool)
        .collect();
    pools.sort_by_key(|it| intents[*it].object.recorded.is_empty());
    for index in pools {
        let intent = &intents[index];
        let (claimant, recorded) = (intent.claimant(Some(0)), &intent.object.recorded);
        let spec = allocator.snapshot.granting_pool(intent.id);
        let wanted = match spec.map(|spec| (spec, spec.edge.as_deref())) {
            // An invalid pool keeps its ports, closed.
            None => recorded.clone(),
            Some((_, None)) => continue,
            Some((spec, Some(edge))) => {
                let name = &*intent.id.key.name;
                let mut addresses = BTreeSet::from_iter(edge.addresses.iter().copied());
                if addresses.is_empty() {
                    let pool = NamedPool { name, spec };
                    addresses = defaults(pool, edge, index, intents, allocator);
                }
                if addresses.is_empty() {
                    intents[index].outcome.report(Problem::new(
                        Reason::AddressNotOnAnyNode,
                        "spec.edge: no NAT node holds or announces an address of the pool; add one \
                         to an interface that an agent's --interfaces matches"
                            .into(),
                    ));
                }
                let quic = addresses
                    .iter()
                    .filter(|_| allocator.snapshot.takes_connectors(name));
                let quic = quic.map(|it| {
                    GrantedPort::new(*it, Protocol::Udp, edge.https_port, edge.https_port)
                });
                let mut all =
                    Vec::from_iter(addresses.iter().flat_map(|it| ports(edge, *it)).chain(quic));
                all.sort_unstable();
                all
            }
        };
        let outcome = &mut intents[index].outcome;
        let unreadable = allocator.snapshot.unreadable_kinds.first();
        if let Some(kind) = unreadable.filter(|_| !wanted.is_empty()) {
            let message = format!(
                "spec.edge: its ports are closed, since this process may not list the kind {kind}; \
                 upgrade the Helm chart, or apply the roles of this release"
            );
            outcome.report(Problem::new(Reason::Unservable, message));
        }
        for port in wanted {
            if let Err(problem) = allocator.check(claimant, port.listener()) {
                match port.protocol {
                    Protocol::Tcp => outcome.report(problem),
                    Protocol::Udp => {
                        outcome.warn(format!("connectors cannot use QUIC: {}", problem.message))
                    }
                }
                continue;
            }
            allocator.take(claimant, port.listener());
            outcome.grants.push(Grant {
                is_suspended: spec.is_none() || unreadable.is_some(),
                ..Grant::new(port, 0)
            });
        }
    }
}

fn ports(edge: &Edge, address: IpAddr) -> [GrantedPort; 2] {
    [edge.http_port, edge.https_port].map(|it| GrantedPort::new(address, Protocol::Tcp, it, it))
}

/// For each family: the address on record, or else the first whose ports nothing else has or wants.
fn defaults<'a>(
    pool: NamedPool<'a>,
    edge: &Edge,
    own: usize,
    intents: &[Intent<'a>],
    allocator: &PortAllocator<'a>,
) -> BTreeSet<IpAddr> {
    let claimant: Claimant = intents[own].claimant(Some(0));
    let of_family = |is_ipv6: bool| {
        let mut recorded = intents[own].object.recorded.iter().map(|it| it.address);
        if let Some(kept) = recorded.find(|it| it.is_ipv6() == is_ipv6 && pool.spec.contains(*it)) {
            return Some(kept);
        }
        let candidates = candidates(pool, is_ipv6, allocator);
        candidates.first()?;
        let claims = intents.iter().flat_map(|it| &it.claims);
        let claims = claims.map(|it| it.port.listener()).filter(|it| {
            let is_inside = |port| (it.port..=it.last_port).contains(&port);
            it.protocol == Protocol::Tcp
                && (is_inside(edge.http_port) || is_inside(edge.https_port))
        });
        let wanted: HashSet<_> = claims.map(|it| it.address).collect();
        let is_free = |address: &&IpAddr| {
            (ports(edge, **address).iter())
                .all(|it| allocator.check(claimant, it.listener()).is_ok())
        };
        let mut free = candidates.iter().filter(is_free);
        let unwanted = free.clone().find(|it| !wanted.contains(it));
        unwanted
            .or_else(|| free.next())
            .or(candidates.first())
            .copied()
    };
    [false, true].into_iter().filter_map(of_family).collect()
}

/// In order of preference: a node's primary address, or an announced one that is in use, comes last.
fn candidates<'a>(
    pool: NamedPool<'a>,
    is_ipv6: bool,
    allocator: &PortAllocator<'a>,
) -> Vec<IpAddr> {
    let pools = &allocator.pools;
    let is_of_family = |address: &IpAddr| address.is_ipv6() == is_ipv6;
    if !pool.spec.announces() {
        let held = pools
            .addresses_on_nodes(pool.spec)
            .map(|(_, address)| address);
        let held = held.filter(|it| pools.announcers.of(*it).is_none());
        return held.filter(is_of_family).collect();
    }
    let start = is_ipv6.then_some(Ipv6Addr::UNSPECIFIED.into());
    let all = [Candidate::Unused(pool), Candidate::Announced(pool)].into_iter();
    all.flat_map(|it| {
        pools
            .addresses(it, start)
            .take_while(is_of_family)
            .take(MAX_TRIED)
    })
    .collect()
}

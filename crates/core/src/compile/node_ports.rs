//! Guards the NodePorts of restricted LoadBalancer Services.
//!
//! kube-proxy serves a NodePort on a node's addresses and applies no source ranges to it. On a public
//! address, that is a way around them.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use smartnat_api::kind::Kind;
use smartnat_api::object::Spec;
use smartnat_api::service::NodePort;

use super::intent::Intent;
use super::outcome::{Guard, Outcome};
use super::port_allocator::PortAllocator;
use crate::plan::Listener;

/// The most guards, over all Services, on addresses that are not the Service's own. Each is a
/// frontend, and Services times addresses of them would crowd out the ports that are published.
const MAX_ELSEWHERE: usize = 4096;
const MAX_NAMED: usize = 4;

/// Call after the ports are granted. A guard yields to any object that has its port.
pub fn guard(intents: &mut [Intent], allocator: &PortAllocator) {
    let mut public = None;
    let (mut taken, mut room) = (HashSet::new(), MAX_ELSEWHERE);
    for index in 0..intents.len() {
        let intent = &intents[index];
        let service = (intent.id.kind == Kind::Service).then_some(&intent.id.key);
        let service = service.and_then(|key| allocator.snapshot.service(key));
        let node_ports = service.map_or(&[][..], |it| &it.node_ports);
        let keeps_out = |address: &IpAddr| match intent.spec {
            Some(Spec::Service(spec)) => spec.keeps_someone_from(*address),
            _ => true,
        };
        let is_restricted = match intent.spec {
            Some(Spec::Service(spec)) => spec.is_restricted(),
            _ => true,
        };
        if node_ports.is_empty() || !is_restricted {
            continue;
        }

        let (open, dedicated) = public.get_or_insert_with(|| addresses(intents, allocator));
        let own: BTreeSet<_> = intent.outcome.ports().map(|it| it.address).collect();
        let elsewhere = open.difference(&own).filter(|it| keeps_out(it));
        let elsewhere: Vec<_> = elsewhere.take(room / node_ports.len()).collect();
        room -= elsewhere.len() * node_ports.len();
        let guarded = own.difference(dedicated).filter(|it| keeps_out(it));
        let guards = guarded.chain(elsewhere).flat_map(|&address| {
            let guard = move |port| guard_of(port, address, &intent.outcome);
            node_ports.iter().map(guard)
        });
        let guards =
            guards.filter(|it| allocator.is_vacant(it.listener) && taken.insert(it.listener));
        let guards = guards.collect();

        let outcome = &mut intents[index].outcome;
        outcome.guards = guards;
        outcome.warning = Some(warning(node_ports));
    }
}

/// The addresses of pools and of granted ports: those whose unmapped ports reach the host, and the
/// dedicated and announced ones, which need no guard.
fn addresses(
    intents: &[Intent],
    allocator: &PortAllocator,
) -> (BTreeSet<IpAddr>, BTreeSet<IpAddr>) {
    let ports = intents.iter().flat_map(|it| it.outcome.ports());
    let granted = ports.map(|it| it.address);
    let all: BTreeSet<_> = granted.chain(allocator.pools.pooled()).collect();
    let mut dedicated = allocator.pools.dedicated(&all);
    let announcers = &allocator.pools.announcers;
    let is_announced = |it: IpAddr| announcers.of(it).is_some() && !announcers.refuses(it);
    dedicated.extend(all.iter().filter(|it| is_announced(**it)));
    (&all - &dedicated, dedicated)
}

fn guard_of(node_port: &NodePort, address: IpAddr, outcome: &Outcome) -> Guard {
    let listener = |port| Listener {
        address,
        protocol: node_port.protocol,
        port,
        last_port: port,
    };
    let grant = node_port.service_port.and_then(|port| {
        let grants = &outcome.grants;
        let found = grants.binary_search_by_key(&listener(port), |it| it.port.listener());
        found.ok()
    });
    Guard {
        listener: listener(node_port.port),
        grant,
    }
}

fn warning(node_ports: &[NodePort]) -> String {
    let named = node_ports.iter().take(MAX_NAMED);
    let named: Vec<_> = named
        .map(|it| format!("{}/{}", it.port, it.protocol))
        .collect();
    let more = match node_ports.len() - named.len() {
        0 => String::new(),
        more => format!("+{more}"),
    };
    let remedy = match node_ports.iter().any(|it| it.service_port.is_some()) {
        true => "set allocateLoadBalancerNodePorts: false and remove each nodePort",
        false => "it serves only health checks, and goes with externalTrafficPolicy: Local",
    };
    format!(
        "NodePort {}{more} is guarded on smartnat's public addresses only, and admits everyone on \
         other nodes and addresses; {remedy}",
        named.join(",")
    )
}

//! Decides which object holds each port.
//!
//! Every port is decided on its own, so a refusal of one never moves another, and nodes that know
//! only their own addresses agree with the controller about those.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;

use super::plan::Listener;
use super::{Problem, Snapshot};
use crate::api::mapping::Mapping;
use crate::api::meta::Key;
use crate::api::status::{GrantedPort, Reason};

pub struct Grants<'a> {
    snapshot: &'a Snapshot,
    winners: HashMap<Listener, Claimant<'a>>,
}

#[derive(Clone, Copy)]
struct Claimant<'a> {
    key: &'a Key,
    mapping: &'a Mapping,
}

/// The ports that an object asks for. One that is invalid asks for those it already has.
pub fn claims(mapping: &Mapping) -> impl Iterator<Item = GrantedPort> {
    let asked = mapping.spec.iter().flat_map(|spec| {
        spec.addresses.iter().flat_map(|&address| {
            spec.ports.iter().map(move |port| GrantedPort {
                address,
                protocol: port.protocol,
                port: port.port,
                service_port: port.service_port,
            })
        })
    });
    let kept = mapping.recorded.iter().filter(|_| mapping.spec.is_err());
    asked.chain(kept.copied())
}

impl<'a> Grants<'a> {
    pub fn decide(snapshot: &'a Snapshot) -> Self {
        let mut winners = HashMap::with_capacity(snapshot.mappings.len());
        for (key, mapping) in &snapshot.mappings {
            let claimant = Claimant { key, mapping };
            for listener in claims(mapping).map(|port| port.listener()) {
                winners
                    .entry(listener)
                    .and_modify(|winner: &mut Claimant| {
                        if claimant.rank(listener) < winner.rank(listener) {
                            *winner = claimant;
                        }
                    })
                    .or_insert(claimant);
            }
        }
        Self { snapshot, winners }
    }

    /// Why the object does not get a port that it claims.
    pub fn refusal(&self, key: &Key, listener: Listener) -> Option<Problem> {
        if self.snapshot.is_cluster_ip(listener.address) {
            return Some(Problem::new(
                Reason::AddressNotAllowed,
                format!(
                    "spec.addresses: {} is the ClusterIP of a Service; use an external address \
                     of a NAT node",
                    listener.address
                ),
            ));
        }
        for (name, node) in &self.snapshot.nodes {
            if let Some(why) = node.protection(listener) {
                return Some(Problem::new(
                    Reason::ProtectedPort,
                    format!("spec.ports: {listener} is on a primary address of {name} and {why}"),
                ));
            }
        }
        let winner = self.winners.get(&listener)?.key;
        (winner != key).then(|| {
            Problem::new(
                Reason::PortConflict,
                format!(
                    "spec.ports: {listener} belongs to Mapping {winner}; choose another port or \
                     address"
                ),
            )
        })
    }
}

impl Claimant<'_> {
    /// The lowest wins: the holder, then the oldest, then the first by name.
    fn rank(&self, listener: Listener) -> impl Ord {
        let recorded = &self.mapping.recorded;
        let is_new = recorded
            .binary_search_by_key(&listener, GrantedPort::listener)
            .is_err();
        let created = self.mapping.created.unwrap_or(Timestamp::MAX);
        (is_new, created, &self.key.name, &self.key.namespace)
    }
}

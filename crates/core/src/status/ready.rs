//! The reason and the message of an object's Ready condition.

use std::collections::BTreeSet;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Object;
use smartnat_api::status::{NodeStatus, Reason};

use super::details::list_briefly;
use crate::compile::{Facts, Outcome};
use crate::index::Index;

impl Index {
    /// `None` while a port is not recorded yet, or no node has reported on this generation.
    pub(super) fn readiness(
        &self,
        id: &Id,
        object: &Object,
        outcome: &Outcome,
        entries: &[NodeStatus],
    ) -> Option<(String, String)> {
        if let Some(problem) = &outcome.problem {
            return Some((problem.reason.to_string(), problem.message.clone()));
        }
        if outcome.is_waiting {
            return None;
        }
        let (reason, message) = match id.kind {
            Kind::Mapping | Kind::Tunnel | Kind::Service => {
                return self.forwarding_readiness(id.kind, object, outcome, entries);
            }
            Kind::TcpEndpoint => (
                Reason::Reserved,
                format!("holds {}", outcome.ports().next()?.listener()),
            ),
            Kind::PortReservation => (
                Reason::Reserved,
                format!("held for namespace {}", object.reservation()?.namespace),
            ),
            Kind::IpPolicy => (Reason::Accepted, "the rules are valid".into()),
            Kind::AddressPool => (Reason::Accepted, pool_message(&outcome.facts)?),
        };
        Some((reason.to_string(), message))
    }

    fn forwarding_readiness(
        &self,
        kind: Kind,
        object: &Object,
        outcome: &Outcome,
        entries: &[NodeStatus],
    ) -> Option<(String, String)> {
        let addresses: BTreeSet<_> = outcome.ports().map(|port| port.address).collect();
        let nodes = &self.snapshot.nodes;
        let is_held = |address| nodes.values().any(|node| node.addresses.contains(address));
        let unheld: Vec<_> = addresses.iter().filter(|it| !is_held(it)).collect();
        let unheld_text = list_briefly(unheld.iter(), 4);
        if unheld.len() == addresses.len() {
            let message = format!(
                "{}: no NAT node holds {unheld_text}; add the address to an interface that an \
                 agent's --interfaces matches",
                kind.address_field()
            );
            return Some((Reason::AddressNotOnAnyNode.to_string(), message));
        }

        if !kind.stores_nodes() {
            let message = format!("has {}", list_briefly(addresses.iter(), 4));
            return Some((Reason::Assigned.to_string(), message));
        }

        let programmed = Reason::Programmed.to_string();
        let (good, bad): (Vec<_>, Vec<_>) = (entries.iter())
            .filter(|entry| entry.observed_generation == object.generation)
            .filter(|entry| addresses.iter().any(|it| self.holds(&entry.name, *it)))
            .partition(|entry| entry.reason == programmed);
        if good.is_empty() {
            let entry = bad.first()?;
            let message = format!("on {}: {}", entry.name, entry.message);
            return Some((entry.reason.clone(), message));
        }
        let names = list_briefly(good.iter().map(|entry| &entry.name), 4);
        let mut message = format!("served by {names}");
        if let Some(entry) = bad.first() {
            message += &format!("; {} reports {}", entry.name, entry.reason);
        }
        if !unheld.is_empty() {
            message += &format!("; no NAT node holds {unheld_text}");
        }
        Some((programmed, message))
    }
}

fn pool_message(facts: &Facts) -> Option<String> {
    let Facts::Pool { details, exempt } = facts else {
        return None;
    };
    let mut message = match details.addresses.len() {
        0 => "no NAT node holds one of its addresses yet".into(),
        _ => format!(
            "NAT nodes hold {}",
            list_briefly(details.addresses.iter(), 4)
        ),
    };
    if !exempt.is_empty() {
        let exempt = list_briefly(exempt.iter(), 4);
        message += &format!("; dedicated does not apply to the primary address {exempt}");
    }
    Some(message)
}

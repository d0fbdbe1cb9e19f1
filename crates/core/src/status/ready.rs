//! The reason and the message of an object's Ready condition.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Object;
use smartnat_api::status::{NodeStatus, Reason};

use super::details::list_briefly;
use crate::compile::{Facts, Outcome};
use crate::index::Index;

/// What one node that holds an address of an object says about it.
struct Report<'a> {
    node: &'a str,
    reason: &'a str,
    message: &'a str,
}

impl Index {
    /// `None` while a port is not recorded yet, or no node has reported on this generation.
    pub(super) fn readiness(
        &self,
        id: &Id,
        object: &Object,
        outcome: &Outcome,
        entries: &[NodeStatus],
        is_pending: bool,
    ) -> Option<(String, String)> {
        if let Some(problem) = &outcome.problem {
            return Some((problem.reason.to_string(), problem.message.clone()));
        }
        if outcome.is_waiting || (is_pending && !id.kind.stores_nodes()) {
            return None;
        }
        let (reason, message) = match id.kind {
            Kind::Mapping | Kind::Tunnel | Kind::Service => {
                return self.forwarding_readiness(id, object, outcome, entries);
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
            Kind::BgpPeer => (Reason::Accepted, "the settings are valid".into()),
            Kind::AddressPool => (Reason::Accepted, pool_message(&outcome.facts)?),
        };
        Some((reason.to_string(), message))
    }

    pub(super) fn on_no_node(&self, addresses: &BTreeSet<IpAddr>) -> Vec<IpAddr> {
        let nodes = &self.snapshot.nodes;
        let is_held = |address| nodes.values().any(|node| node.addresses.contains(address));
        let unheld = addresses.iter().filter(|it| !is_held(*it));
        unheld.copied().collect()
    }

    fn forwarding_readiness(
        &self,
        id: &Id,
        object: &Object,
        outcome: &Outcome,
        entries: &[NodeStatus],
    ) -> Option<(String, String)> {
        let addresses: BTreeSet<_> = outcome.ports().map(|port| port.address).collect();
        let nodes = &self.snapshot.nodes;
        let unheld = self.on_no_node(&addresses);
        let unheld_text = list_briefly(unheld.iter(), 4);
        if unheld.len() == addresses.len() {
            let message = format!(
                "{}: no NAT node holds {unheld_text}; add the address to an interface that an \
                 agent's --interfaces matches",
                id.kind.address_field()
            );
            return Some((Reason::AddressNotOnAnyNode.to_string(), message));
        }

        let programmed = Reason::Programmed.to_string();
        let holders =
            (nodes.keys()).filter(|node| addresses.iter().any(|it| self.holds(node, *it)));
        let reports = holders.filter_map(|node| {
            let entry = entries.iter().find(|entry| entry.name == *node);
            let (reason, message) = match entry {
                Some(entry) if entry.observed_generation == object.generation => {
                    (entry.reason.as_str(), entry.message.as_str())
                }
                _ if id.kind.stores_nodes() => return None,
                // A node reports only the Services that it cannot serve.
                _ => match self.faults.get(node).and_then(|it| it.of(&id.key)) {
                    Some(cause) => (cause.reason.as_str(), cause.message.as_str()),
                    None => (programmed.as_str(), ""),
                },
            };
            Some(Report {
                node,
                reason,
                message,
            })
        });
        let (good, bad): (Vec<_>, Vec<_>) = reports.partition(|it| it.reason == programmed);
        if good.is_empty() {
            let report = bad.first()?;
            let message = format!("on {}: {}", report.node, report.message);
            return Some((report.reason.into(), message));
        }
        let (reason, mut message) = match id.kind.stores_nodes() {
            true => {
                let names = list_briefly(good.iter().map(|report| report.node), 4);
                (Reason::Programmed, format!("served by {names}"))
            }
            false => {
                let addresses = list_briefly(addresses.iter(), 4);
                (Reason::Assigned, format!("has {addresses}"))
            }
        };
        if let Some(report) = bad.first() {
            message += &format!("; {} reports {}", report.node, report.reason);
        }
        if !unheld.is_empty() {
            message += &format!("; no NAT node holds {unheld_text}");
        }
        Some((reason.to_string(), message))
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

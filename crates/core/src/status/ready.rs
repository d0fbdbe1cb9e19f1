//! The reason and the message of an object's Ready condition.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Object;
use smartnat_api::status::{NodeStatus, Reason};

use super::details::list_briefly;
use crate::compile::{Facts, Outcome};
use crate::entries::Availability;
use crate::index::Index;
use crate::service_faults::ServiceFaults;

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
        let is_published = matches!(
            id.kind,
            Kind::Tunnel | Kind::Ingress | Kind::Domain | Kind::TcpEndpoint
        );
        if is_published && self.snapshot.settings.is_connector {
            return self.connector_readiness(id, object, entries);
        }
        if let Some(problem) = &outcome.problem {
            let message = problem.message.clone() + self.held_over(id);
            return Some((problem.reason.to_string(), message));
        }
        if outcome.is_waiting || (is_pending && !id.kind.stores_nodes()) {
            return None;
        }
        let (reason, message) = match id.kind {
            Kind::TunnelBinding if !object.binding()?.is_served() => (
                Reason::Reserved,
                format!("held for account {}", object.binding()?.account),
            ),
            Kind::TunnelAccount => (Reason::Accepted, "connectors may use its keys".into()),
            Kind::Mapping | Kind::Tunnel | Kind::Service | Kind::Ingress | Kind::TunnelBinding => {
                return self.forwarding_readiness(id, object, outcome, entries);
            }
            Kind::TcpEndpoint => {
                let mut listener = outcome.ports().next()?.listener();
                listener.address = self.compiled.announcements.public(listener.address);
                (Reason::Reserved, format!("holds {listener}"))
            }
            Kind::PortReservation => (
                Reason::Reserved,
                format!("held for namespace {}", object.reservation()?.namespace),
            ),
            Kind::Domain => (
                Reason::Reserved,
                format!("holds {}", outcome.hosting()?.hosts.first()?),
            ),
            Kind::DomainReservation => (
                Reason::Reserved,
                format!(
                    "held for namespace {}",
                    object.domain_reservation()?.namespace
                ),
            ),
            Kind::IpPolicy | Kind::TrafficPolicy => {
                (Reason::Accepted, "the rules are valid".into())
            }
            Kind::BgpPeer => (Reason::Accepted, "the settings are valid".into()),
            Kind::AddressPool
                if self
                    .compiled
                    .announcements
                    .pools
                    .contains_key(&*id.key.name) =>
            {
                (Reason::Accepted, "the settings are valid".into())
            }
            Kind::AddressPool => (Reason::Accepted, pool_message(&outcome.facts)?),
        };
        Some((reason.to_string(), message))
    }

    pub(super) fn on_no_node(&self, addresses: &BTreeSet<IpAddr>) -> Vec<IpAddr> {
        let nodes = &self.snapshot.nodes;
        let is_held = |address| nodes.values().any(|node| node.addresses.contains(address));
        let unheld = addresses
            .iter()
            .filter(|it| match self.floating.availability(**it) {
                Some(availability) => matches!(availability, Availability::Blocked(..)),
                None => !is_held(*it),
            });
        unheld.copied().collect()
    }

    /// `None` while the node has yet to say whether it serves objects of this kind.
    fn lease_report(&self, node: &str, kind: Kind) -> Option<Option<&ServiceFaults>> {
        let report = self.faults.get(node);
        match kind {
            Kind::Ingress => report?.ingresses().map(Some),
            _ => Some(report),
        }
    }

    /// What to add to the errors of an object that is still in force.
    fn held_over(&self, id: &Id) -> &'static str {
        match id.kind {
            _ if !self.snapshot.is_held_over(id) => "",
            Kind::AddressPool if self.snapshot.granting_pool(id).is_none() => {
                "; its ports are closed, and its addresses are announced as before"
            }
            _ => "; its last valid spec stays in force until the agents restart",
        }
    }

    /// Whether the announcement of an address has yet to begin, or its owner to program the object.
    fn awaits_announcement(
        &self,
        id: &Id,
        object: &Object,
        entries: &[NodeStatus],
        address: IpAddr,
    ) -> bool {
        let has_reported = |node: &String| {
            let mut entries = entries.iter().filter(|it| it.name == *node);
            !self.snapshot.nodes.contains_key(node)
                || entries.any(|it| it.observed_generation == object.generation)
        };
        match self.floating.availability(address) {
            Some(Availability::Announced(owners)) => {
                id.kind.stores_nodes() && !owners.iter().all(has_reported)
            }
            availability => availability == Some(&Availability::Pending),
        }
    }

    /// An owner's report, if each address has known owners and all have a fault. A standby gets no traffic.
    fn fault_of_owners<'a, 'b>(
        &self,
        addresses: &BTreeSet<IpAddr>,
        faults: &'a [Report<'b>],
    ) -> Option<&'a Report<'b>> {
        let mut first = None;
        for address in addresses {
            let owners = match self.floating.availability(*address)? {
                Availability::Announced(owners) if !owners.is_empty() => owners,
                _ => return None,
            };
            for owner in owners {
                let fault = faults.iter().find(|it| it.node == owner.as_str())?;
                first = first.or(Some(fault));
            }
        }
        first
    }

    fn forwarding_readiness(
        &self,
        id: &Id,
        object: &Object,
        outcome: &Outcome,
        entries: &[NodeStatus],
    ) -> Option<(String, String)> {
        let addresses = outcome.addresses();
        let field = match outcome.hosting() {
            Some(_) => "the edge of its AddressPool",
            None => id.kind.address_field(),
        };
        let (nodes, announcements) = (&self.snapshot.nodes, &self.compiled.announcements);
        let unheld = self.on_no_node(&addresses);
        let mut floating = unheld
            .iter()
            .filter_map(|it| self.floating.availability(*it));
        if let Some(Availability::Blocked(reason, why)) = floating.next() {
            let message = format!("{field}: {why}");
            return Some((reason.to_string(), message));
        }
        let unheld_text = list_briefly(unheld.iter(), 4);
        if unheld.len() == addresses.len() {
            let message = format!(
                "{field}: no NAT node holds {unheld_text}; add the address to an interface that an \
                 agent's --interfaces matches"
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
                // A node reports only the Services and Ingresses that it cannot serve.
                _ => match self
                    .lease_report(node, id.kind)?
                    .and_then(|it| it.of(&id.key))
                {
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
        let at_owner = self.fault_of_owners(&addresses, &bad);
        if good.is_empty() || at_owner.is_some() {
            let report = at_owner.or(bad.first())?;
            let message = format!("on {}: {}", report.node, report.message);
            return Some((report.reason.into(), message));
        }
        if (addresses.iter()).any(|it| self.awaits_announcement(id, object, entries, *it)) {
            return None;
        }
        // The message names no node of a pool, or a node's coming and going would rewrite every status.
        let pool = addresses.iter().find_map(|it| announcements.pool_of(*it));
        let (reason, mut message) = match id.kind != Kind::Service {
            true if let Some((name, _)) = pool => (
                Reason::Programmed,
                format!("served by the nodes of AddressPool {name}"),
            ),
            true => {
                let names = list_briefly(good.iter().map(|report| report.node), 4);
                (Reason::Programmed, format!("served by {names}"))
            }
            false => {
                let addresses =
                    list_briefly(addresses.iter().map(|it| announcements.public(*it)), 4);
                (Reason::Assigned, format!("has {addresses}"))
            }
        };
        if let Some(report) = good.iter().find(|it| !it.message.is_empty()) {
            message += &format!("; certificate: {}", report.message);
        }
        let lasting = [Reason::CapacityExceeded, Reason::Unservable].map(Some);
        let mut bad = bad.iter();
        if let Some(report) =
            bad.find(|it| pool.is_none() || lasting.contains(&Reason::named(it.reason)))
        {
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

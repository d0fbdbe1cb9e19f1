//! The condition that says whether the pods of a `Local` Service see their clients.

use std::collections::BTreeSet;

use smartnat_api::kind::{Id, Kind};

use super::condition::{CLIENT_IP_PRESERVED, Observation};
use crate::compile::{Outcome, object_ref};
use crate::entries::Availability;
use crate::index::Index;
use crate::report::HiddenClients;

const SOURCE_NAT: &str = "SourceNAT";
const SOME_PODS: &str = "SomePodsUnused";

pub fn reason(hidden: &HiddenClients) -> &'static str {
    match hidden.uses_source_nat {
        true => SOURCE_NAT,
        false => SOME_PODS,
    }
}

impl Index {
    /// Only a Service that asks for it and has a ready pod gets the condition.
    pub(super) fn client_ip_condition(
        &self,
        id: &Id,
        outcome: &Outcome,
        is_pending: bool,
    ) -> Option<(&'static str, Option<Observation<String>>)> {
        let service = (id.kind == Kind::Service).then(|| self.snapshot.service(&id.key))??;
        let has_pod = (outcome.grants.iter()).any(|it| !it.backends.active.is_empty());
        (service.is_policy_local && has_pod).then_some(())?;

        // Without a cluster, an agent has no report but its own.
        let (nodes, unheard): (Vec<_>, Vec<_>) = (self.carriers(outcome).into_iter())
            .partition(|it| self.snapshot.nodes.contains_key(*it));
        let reports = nodes.iter().filter_map(|&node| {
            let (reason, why) = if self.is_local(node) {
                let programmed = self.local.as_ref()?.programmed.as_ref()?;
                let hidden = programmed.hidden_clients.get(&object_ref(id))?;
                (reason(hidden), &hidden.why)
            } else {
                let cause = self.faults.get(node)?.hidden_clients_of(&id.key)?;
                (cause.reason.as_str(), &cause.message)
            };
            Some((reason == SOME_PODS, node, why))
        });
        let observation = match reports.min() {
            _ if is_pending => None,
            _ if nodes.is_empty() => (unheard.first()).map(|node| {
                Observation::pending(&format!("{node} has the address; see the status there"))
            }),
            None => Some(Observation::yes(
                "AllPods",
                "its pods see their clients".into(),
            )),
            Some((true, node, why)) => Some(Observation::yes(
                SOME_PODS,
                format!(
                    "{node} sends new connections only to the pods that see their clients: {why}"
                ),
            )),
            Some((false, node, why)) => Some(Observation::no(
                SOURCE_NAT,
                format!("its pods see an address of {node}: {why}"),
            )),
        };
        Some((CLIENT_IP_PRESERVED, observation))
    }

    /// The nodes that get the object's traffic. A standby gets none.
    fn carriers(&self, outcome: &Outcome) -> BTreeSet<&str> {
        let addresses: BTreeSet<_> = outcome.ports().map(|it| it.address).collect();
        let mut nodes = BTreeSet::new();
        for address in addresses {
            match self.floating.availability(address) {
                Some(Availability::Announced(owners)) if !owners.is_empty() => {
                    nodes.extend(owners.iter().map(String::as_str));
                }
                Some(Availability::Pending | Availability::Blocked(..)) => {}
                _ => {
                    let all = self.snapshot.nodes.keys().map(String::as_str);
                    nodes.extend(all.filter(|node| self.holds(node, address)));
                }
            }
        }
        nodes
    }
}

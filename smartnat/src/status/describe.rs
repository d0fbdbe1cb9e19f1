//! The status of one object, as this process sees it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::overview::{list_briefly, overview};
use super::view::View;
use crate::api::API_VERSION;
use crate::api::mapping::{self, Mapping};
use crate::api::meta::Key;
use crate::api::status::{Condition, Counters, InterfaceStatus, NodeStatus, READY, Reason, Status};
use crate::compile::{Outcome, object_ref};
use crate::dataplane::report::{self, Fault, Hook, NodeState};

pub struct Description {
    pub status: Status,
    /// The dataplane has not caught up, so this node's entry is still the earlier one.
    pub is_pending: bool,
}

enum OwnEntry {
    NotServed,
    Pending,
    Current(Box<NodeStatus>),
}

impl View {
    /// `entries` and `ready` are from the object's earlier status. `None` if it does not exist.
    pub fn describe(
        &self,
        key: &Key,
        entries: &[NodeStatus],
        ready: Option<&Condition>,
    ) -> Option<Description> {
        let mapping = self.snapshot.mappings.get(key)?;
        let outcome = self.compiled.outcomes.get(key)?;

        let earlier = entries.iter().find(|entry| self.is_local(&entry.name));
        let own = self.own_entry(key, mapping, outcome, earlier);
        let is_pending = matches!(own, OwnEntry::Pending);
        let mut nodes: Vec<_> = (entries.iter())
            .filter(|entry| self.snapshot.nodes.contains_key(&entry.name))
            .filter(|entry| is_pending || !self.is_local(&entry.name))
            .cloned()
            .collect();
        if let OwnEntry::Current(entry) = own {
            nodes.push(*entry);
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));

        let mut counters = Counters::default();
        nodes.iter().for_each(|node| counters.add(&node.counters));
        let condition = match self.verdict(mapping, outcome, &nodes) {
            Some((reason, message)) => Some(condition(reason, message, mapping, ready)),
            None => ready.cloned(),
        };
        let status = Status {
            overview: overview(mapping, outcome, |address| {
                nodes.iter().any(|node| self.serves(node, address))
            }),
            conditions: condition.into_iter().collect(),
            counters,
            nodes,
        };
        Some(Description { status, is_pending })
    }

    /// The whole object, with its spec as it was understood.
    pub fn to_json(&self, key: &Key, status: &Status) -> Value {
        let mut object = json!({
            "apiVersion": API_VERSION,
            "kind": mapping::KIND,
            "metadata": {"namespace": *key.namespace, "name": *key.name},
            "status": status,
        });
        if let Some(mapping) = self.snapshot.mappings.get(key) {
            object["metadata"]["generation"] = mapping.generation.into();
            if let Ok(spec) = &mapping.spec {
                object["spec"] = spec.to_json();
            }
        }
        object
    }

    fn own_entry(
        &self,
        key: &Key,
        mapping: &Mapping,
        outcome: &Outcome,
        earlier: Option<&NodeStatus>,
    ) -> OwnEntry {
        let object = object_ref(key);
        let (Some(local), Some(wanted)) = (&self.local, self.compiled.plan.objects.get(&object))
        else {
            return OwnEntry::NotServed;
        };
        let programmed = local.programmed.as_ref();
        let programmed = programmed.filter(|it| it.plan.objects.get(&object) == Some(wanted));
        let (reason, message) = match (programmed, &local.error) {
            (None, None) => return OwnEntry::Pending,
            (None, Some(error)) => (Reason::NotProgrammed, error.as_str()),
            (Some(programmed), _) => match (programmed.faults.get(&object), &outcome.problem) {
                (Some(Fault::CapacityExceeded(why)), _) => (Reason::CapacityExceeded, why.as_str()),
                (_, Some(problem)) => (problem.reason, problem.message.as_str()),
                (Some(Fault::NoRoute(why)), None) => (Reason::NoReadyEndpoints, why.as_str()),
                (None, None) => (Reason::Programmed, ""),
            },
        };
        let counters = self.counters.get(&object).map(Counters::from);
        let counters = counters.or_else(|| earlier.map(|entry| entry.counters.clone()));
        OwnEntry::Current(Box::new(NodeStatus {
            name: self.node_name.clone(),
            observed_generation: mapping.generation,
            reason: reason.to_string(),
            message: message.to_owned(),
            interfaces: interfaces(local, outcome),
            counters: counters.unwrap_or_default(),
        }))
    }

    /// The reason and message of Ready. `None` while no node has reported on this generation.
    fn verdict(
        &self,
        mapping: &Mapping,
        outcome: &Outcome,
        entries: &[NodeStatus],
    ) -> Option<(String, String)> {
        if let Some(problem) = &outcome.problem {
            return Some((problem.reason.to_string(), problem.message.clone()));
        }
        let addresses: BTreeSet<_> = outcome.ports().map(|port| port.address).collect();
        let nodes = &self.snapshot.nodes;
        let is_held = |address| nodes.values().any(|node| node.addresses.contains(address));
        let unheld: Vec<_> = addresses.iter().filter(|it| !is_held(it)).collect();
        let unheld_text = list_briefly(unheld.iter(), 4);
        if unheld.len() == addresses.len() {
            let message = format!(
                "spec.addresses: no NAT node holds {unheld_text}; add the address to an interface \
                 that an agent's --interfaces matches"
            );
            return Some((Reason::AddressNotOnAnyNode.to_string(), message));
        }

        let programmed = Reason::Programmed.to_string();
        let (good, bad): (Vec<_>, Vec<_>) = (entries.iter())
            .filter(|entry| entry.observed_generation == mapping.generation)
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

    fn holds(&self, node: &str, address: IpAddr) -> bool {
        let node = self.snapshot.nodes.get(node);
        node.is_some_and(|node| node.addresses.contains(&address))
    }

    fn serves(&self, entry: &NodeStatus, address: IpAddr) -> bool {
        let unserved = [Reason::CapacityExceeded, Reason::NotProgrammed];
        self.holds(&entry.name, address) && unserved.iter().all(|it| it.to_string() != entry.reason)
    }
}

fn condition(
    reason: String,
    message: String,
    mapping: &Mapping,
    earlier: Option<&Condition>,
) -> Condition {
    let is_ready = reason == Reason::Programmed.to_string();
    let status = if is_ready { "True" } else { "False" };
    Condition {
        r#type: READY.into(),
        status: status.into(),
        reason,
        message,
        observed_generation: mapping.generation,
        last_transition_time: match earlier {
            Some(earlier) if earlier.status == status => earlier.last_transition_time.clone(),
            _ => format!("{:.0}", Timestamp::now()),
        },
    }
}

fn interfaces(local: &NodeState, outcome: &Outcome) -> Vec<InterfaceStatus> {
    let names: BTreeSet<_> = (outcome.ports())
        .filter_map(|port| Some(&local.addresses.get(&port.address)?.interface))
        .collect();
    let used = local
        .interfaces
        .iter()
        .filter(|it| names.contains(&it.name));
    used.map(|interface| InterfaceStatus {
        name: interface.name.clone(),
        mode: match interface.hook {
            Hook::Xdp => "xdp".into(),
            Hook::Tc => "tc".into(),
        },
        reason: interface.reason.clone(),
    })
    .collect()
}

impl From<&report::Counters> for Counters {
    fn from(counters: &report::Counters) -> Self {
        let dropped = counters.dropped.iter();
        Self {
            packets_in: counters.packets_in,
            packets_out: counters.packets_out,
            bytes_in: counters.bytes_in,
            bytes_out: counters.bytes_out,
            flows_active: counters.flows_active,
            flows_total: counters.flows_total,
            packets_xdp: counters.packets_xdp,
            packets_tc: counters.packets_tc,
            dropped: dropped.map(|(why, n)| ((*why).into(), *n)).collect(),
        }
    }
}

//! The status of one object, as this process sees it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Object;
use smartnat_api::status::{
    Condition, Counters, HealthStatus, InterfaceStatus, NodeStatus, READY, Reason, RecentDrop,
    Status,
};
use smartnat_api::{Details, balancer};

use super::condition::{self, Observation};
use super::details::details;
use super::edge::{self, Verdict};
use crate::compile::{Hosting, Outcome, object_ref};
use crate::entries::Availability;
use crate::index::Index;
use crate::plan::{ObjectPlan, ObjectRef};
use crate::report::{self, Fault, NodeState};

pub struct Description {
    pub status: Status,
    /// The dataplane has not caught up, so this node's entry is still the earlier one.
    pub is_pending: bool,
}

pub struct Outline {
    /// Of Ready. `None` if the condition stays as it is.
    pub reason: Option<String>,
    pub addresses_on_no_node: usize,
    /// `None` unless this node probes for the object.
    pub health_check: Option<Box<HealthStatus>>,
    pub is_pending: bool,
}

pub(super) enum OwnEntry {
    NotServed,
    Pending,
    Current(Box<NodeStatus>),
}

impl Index {
    /// `entries` and `earlier` are from the object's earlier status. `None` if it does not exist.
    pub fn describe(
        &self,
        id: &Id,
        entries: &[NodeStatus],
        earlier: &[Condition],
        now: Timestamp,
    ) -> Option<Description> {
        let object = self.snapshot.objects.get(id)?;
        let outcome = self.compiled.outcomes.get(id)?;

        let (nodes, is_pending) = self.entries(id, object, outcome, entries);
        let mut counters = Counters::default();
        nodes.iter().for_each(|node| counters.add(&node.counters));
        if self.has_replicas(object, outcome) {
            // Each node counts its copies of the others' flows too.
            let open = nodes.iter().map(|node| node.counters.flows_active);
            counters.flows_active = open.max().unwrap_or(0);
        }
        self.add_gateway_drops(id, &mut counters);
        let readiness = self.readiness(id, object, outcome, &nodes, is_pending);
        let ready = readiness.map(|(reason, mut message)| {
            message.extend(outcome.warning.iter().map(|it| format!("; {it}")));
            Observation {
                is_true: Some(Reason::is_ready(&reason)),
                reason,
                message,
            }
        });
        let announcements = &self.compiled.announcements;
        let mut details = details(id.kind, object, outcome, announcements, |address| {
            nodes.iter().any(|node| self.serves(node, address))
        });
        if self.snapshot.settings.is_connector {
            self.complete_from_gateway(id, (object, outcome), &mut details);
        }
        let mut observations = vec![(READY, ready)];
        observations.extend(self.other_conditions(id, outcome));
        observations.extend(self.client_ip_condition(id, outcome, is_pending));
        let has_edge = id.kind == Kind::AddressPool && !outcome.grants.is_empty();
        if has_edge {
            observations.push((
                condition::EDGE_RUNNING,
                self.edge_condition(outcome, &nodes),
            ));
        }
        match &mut details {
            Details::AddressPool(pool) => self.complete_pool(&id.key.name, pool),
            Details::BgpPeer(peer) => peer.nodes = self.sessions(&id.key.name),
            Details::Domain(domain) => observations.extend(self.complete_domain(id, domain, now)),
            _ => {}
        }
        let conditions = observations.into_iter().filter_map(|(name, it)| match it {
            Some(it) => Some(condition::new(name, it, object.generation, earlier, now)),
            None => earlier.iter().find(|it| it.r#type == name).cloned(),
        });
        let (nodes, edge_nodes) = match id.kind {
            Kind::AddressPool => (Vec::new(), nodes),
            _ => (nodes, Vec::new()),
        };
        let status = Status {
            details,
            conditions: conditions.collect(),
            counters: (id.kind.forwards() || has_edge).then_some(counters),
            nodes,
            edge_nodes,
        };
        Some(Description { status, is_pending })
    }

    /// A part of what [`Self::describe`] would give, without the cost of the rest.
    pub fn outline(&self, id: &Id, entries: &[NodeStatus]) -> Option<Outline> {
        let object = self.snapshot.objects.get(id)?;
        let outcome = self.compiled.outcomes.get(id)?;
        let (nodes, is_pending) = self.entries(id, object, outcome, entries);
        let readiness = self.readiness(id, object, outcome, &nodes, is_pending);
        let addresses = Some(outcome)
            .filter(|_| id.kind.forwards())
            .map(Outcome::addresses);
        let addresses = addresses.unwrap_or_default();
        Some(Outline {
            reason: readiness.map(|(reason, _)| reason),
            addresses_on_no_node: self.on_no_node(&addresses).len(),
            health_check: self.health.verdict(id).map(|it| it.status.clone().into()),
            is_pending,
        })
    }

    /// The whole object, with its spec as it was understood.
    pub fn to_json(&self, id: &Id, status: &Status) -> Value {
        let mut json = json!({
            "apiVersion": id.kind.api_version(),
            "kind": id.kind,
            "metadata": {"name": *id.key.name},
            "status": status,
        });
        if id.kind.is_namespaced() {
            json["metadata"]["namespace"] = json!(*id.key.namespace);
        }
        if let Some(object) = self.snapshot.objects.get(id) {
            json["metadata"]["generation"] = object.generation.into();
            if let Ok(spec) = &object.spec {
                json["spec"] = spec.to_json();
            }
        }
        json
    }

    /// Whether the nodes copy the object's flows. One that leaves from a node's own address stays there.
    fn has_replicas(&self, object: &Object, outcome: &Outcome) -> bool {
        let publication = object.spec.as_ref().ok().and_then(|it| it.publication());
        let preserves = (publication.and_then(|it| it.preserve_client_ip))
            .unwrap_or(self.snapshot.settings.preserve_client_ip);
        let announcements = &self.compiled.announcements;
        let mut pools = (outcome.ports()).filter_map(|it| announcements.pool_of(it.address));
        pools.any(|(_, pool)| preserves || !pool.sources.is_empty())
    }

    /// The entries of the live nodes, and whether this node's is still the earlier one.
    fn entries(
        &self,
        id: &Id,
        object: &Object,
        outcome: &Outcome,
        entries: &[NodeStatus],
    ) -> (Vec<NodeStatus>, bool) {
        let earlier = entries.iter().find(|entry| self.is_local(&entry.name));
        let own = self.own_entry(id, object, outcome, earlier);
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
        (nodes, is_pending)
    }

    pub(super) fn own_entry(
        &self,
        id: &Id,
        object: &Object,
        outcome: &Outcome,
        earlier: Option<&NodeStatus>,
    ) -> OwnEntry {
        if self.snapshot.settings.is_connector {
            return self.connector_entry(id, object);
        }
        match self.node_entry(id, object, outcome, earlier) {
            OwnEntry::Current(entry) if id.kind == Kind::TunnelBinding => {
                self.complete_binding(id, entry)
            }
            entry => entry,
        }
    }

    fn node_entry(
        &self,
        id: &Id,
        object: &Object,
        outcome: &Outcome,
        earlier: Option<&NodeStatus>,
    ) -> OwnEntry {
        let name = object_ref(id);
        let Some(local) = &self.local else {
            return OwnEntry::NotServed;
        };
        if let Some(hosting) = outcome.hosting().filter(|_| outcome.grants.is_empty()) {
            return self.hosting_entry(id, object, (outcome, hosting), local, earlier);
        }
        let (counters, recent_drops) = match (self.counters.get(&name), earlier) {
            (Some(read), _) => (read.into(), read.recent.iter().map(Into::into).collect()),
            (None, Some(entry)) => (entry.counters.clone(), entry.recent_drops.clone()),
            (None, None) => Default::default(),
        };
        let has_counted = counters != Counters::default();
        let verdict = self.health.verdict(id);
        let entry = |reason: Reason, message: &str| {
            OwnEntry::Current(Box::new(NodeStatus {
                name: self.node_name.clone(),
                observed_generation: object.generation,
                reason: reason.to_string(),
                message: message.to_owned(),
                interfaces: interfaces(local, outcome),
                counters,
                recent_drops,
                health_check: verdict.map(|it| it.status.clone().into()),
            }))
        };
        let Some(wanted) = self.served_here(&name, local) else {
            return match &outcome.problem {
                // The entry stays through a refusal, or the object's totals would fall to zero.
                Some(problem) if has_counted && problem.reason.refuses_ports() => {
                    entry(problem.reason, &problem.message)
                }
                _ => OwnEntry::NotServed,
            };
        };
        // A port is not reserved yet. If this node reported now, the leader could set Ready as soon
        // as the reservation exists, before the port is programmed. An offer cannot wait like that:
        // it is recorded by the very write of the status.
        let awaits_reservation = outcome.is_waiting && outcome.offers.is_empty();
        if awaits_reservation && outcome.problem.is_none() && id.kind.stores_nodes() {
            return OwnEntry::Pending;
        }
        let programmed = local.programmed.as_ref();
        let programmed = programmed.filter(|it| it.plan.objects.get(&name) == Some(wanted));
        let (reason, message) = match (programmed, &local.error) {
            (None, None) => return OwnEntry::Pending,
            (None, Some(error)) => (Reason::NotProgrammed, error.as_str()),
            (Some(programmed), _) => match (programmed.faults.get(&name), &outcome.problem) {
                (Some(Fault::CapacityExceeded(why)), _) => (Reason::CapacityExceeded, why.as_str()),
                (Some(Fault::Unservable(why)), _) => (Reason::Unservable, why.as_str()),
                _ if id.kind == Kind::AddressPool && !self.edge.is_known => {
                    return OwnEntry::Pending;
                }
                _ if id.kind == Kind::AddressPool && self.edge.state.is_none() => {
                    (Reason::EdgeNotRunning, edge::NOT_RUNNING)
                }
                (_, Some(problem)) => (problem.reason, problem.message.as_str()),
                (Some(Fault::NoRoute(why)), None) => (Reason::NoReadyEndpoints, why.as_str()),
                (None, None) => match verdict.filter(|it| it.fails_open) {
                    Some(it) => (Reason::HealthCheckFailed, it.status.message.as_str()),
                    None => (Reason::Programmed, ""),
                },
            },
        };
        entry(reason, message)
    }

    fn hosting_entry(
        &self,
        id: &Id,
        object: &Object,
        (outcome, hosting): (&Outcome, &Hosting),
        local: &NodeState,
        earlier: Option<&NodeStatus>,
    ) -> OwnEntry {
        if !id.kind.forwards() {
            return OwnEntry::NotServed;
        }
        let (reason, message) = match (self.edge_verdict(id, hosting, local), &outcome.problem) {
            (Verdict::NotServed, _) => return OwnEntry::NotServed,
            (Verdict::Pending, _) => return OwnEntry::Pending,
            (_, Some(problem)) => (problem.reason, problem.message.as_str()),
            (Verdict::Settled(reason, message), None) => (reason, message),
        };
        let counters = match (self.edge.counters.get(&object_ref(id)), earlier) {
            (Some(read), _) => read.into(),
            (None, Some(entry)) => Counters {
                flows_active: 0,
                ..entry.counters.clone()
            },
            (None, None) => (&crate::edge::EdgeCounters::default()).into(),
        };
        OwnEntry::Current(Box::new(NodeStatus {
            name: self.node_name.clone(),
            observed_generation: object.generation,
            reason: reason.to_string(),
            message: message.to_owned(),
            counters,
            ..NodeStatus::default()
        }))
    }

    /// The object's part of the plan, if this node has one of its addresses.
    pub(super) fn served_here(
        &self,
        name: &ObjectRef,
        local: &NodeState,
    ) -> Option<&Arc<ObjectPlan>> {
        // The plan keeps an address for a while after it has left.
        let floating = &self.compiled.plan.floating;
        self.health.plan.objects.get(name).filter(|wanted| {
            (wanted.frontends.keys()).any(|it| {
                local.addresses.contains_key(&it.address) || floating.pool_of(it.address).is_some()
            })
        })
    }

    /// The conditions beside Ready, each with its type. One that is `None` stays as it is.
    fn other_conditions(
        &self,
        id: &Id,
        outcome: &Outcome,
    ) -> Vec<(&'static str, Option<Observation<String>>)> {
        let external = &self.compiled.announcements.external;
        match id.kind {
            Kind::AddressPool => self.pool_conditions(&id.key.name),
            Kind::BgpPeer => vec![self.session_condition(&id.key.name)],
            Kind::Service if !external.is_empty() => {
                let addresses = outcome.record().into_iter().map(|it| it.address);
                let pairs: BTreeSet<_> = addresses
                    .filter_map(|it| Some((it, *external.get(&it)?)))
                    .collect();
                let record = (!pairs.is_empty()).then(|| {
                    let observation =
                        Observation::yes("ExternalAddresses", balancer::translation(pairs));
                    (balancer::TRANSLATED, Some(observation))
                });
                Vec::from_iter(record)
            }
            _ => Vec::new(),
        }
    }

    /// Whether the node has the address on an interface, or may announce it.
    pub(super) fn holds(&self, node: &str, address: IpAddr) -> bool {
        if let Some((_, pool)) = self.compiled.announcements.pool_of(address) {
            return pool.addresses.contains(&address) && pool.nodes.contains(node);
        }
        let node = self.snapshot.nodes.get(node);
        node.is_some_and(|node| node.addresses.contains(&address))
    }

    fn serves(&self, entry: &NodeStatus, address: IpAddr) -> bool {
        let unserved = [
            Reason::CapacityExceeded,
            Reason::Unservable,
            Reason::NotProgrammed,
        ];
        let is_blocked = matches!(
            self.floating.availability(address),
            Some(Availability::Blocked(..))
        );
        !is_blocked
            && self.holds(&entry.name, address)
            && unserved.iter().all(|it| it.to_string() != entry.reason)
    }
}

fn interfaces(local: &NodeState, outcome: &Outcome) -> Vec<InterfaceStatus> {
    let names: BTreeSet<_> = (outcome.ports())
        .filter_map(|port| match local.placements.get(&port.address) {
            Some(placement) => Some(&placement.as_ref().ok()?.interface),
            None => Some(&local.addresses.get(&port.address)?.interface),
        })
        .collect();
    let used = local
        .interfaces
        .iter()
        .filter(|it| names.contains(&it.name));
    used.map(|interface| InterfaceStatus {
        name: interface.name.clone(),
        mode: interface.hook.name().into(),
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
            ..Self::default()
        }
    }
}

impl From<&report::RecentDrop> for RecentDrop {
    fn from(drop: &report::RecentDrop) -> Self {
        Self {
            time: drop.time.to_string(),
            source: drop.source.to_string(),
            destination: drop.destination.to_string(),
            protocol: report::protocol_name(drop.protocol),
            reason: drop.reason.to_owned(),
        }
    }
}

//! What this node's edge means for the status of pools, Ingresses and Tunnels.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::{Counters, NodeStatus, Reason};

use super::condition::Observation;
use super::details::list_briefly;
use crate::compile::{Hosting, Outcome, differing, object_id, object_ref};
use crate::edge::{EdgeCounters, EdgeState, Table};
use crate::index::Index;
use crate::plan::{Frontend, ObjectRef};
use crate::report::{Fault, NodeState};

pub const NOT_RUNNING: &str = "no edge is connected to the agent; run smartnat edge on this node";

/// What this node says about an object with hosts.
pub enum Verdict<'a> {
    NotServed,
    Pending,
    Settled(Reason, &'a str),
}

impl Index {
    /// `None` while this node has no edge. Until the first call, every status stays as it is.
    pub fn set_edge(&mut self, state: Option<Arc<EdgeState>>) {
        let challenged = state.as_ref().map(|it| it.challenged_pools.clone());
        let challenged = challenged.unwrap_or_default();
        self.is_stale |= self.snapshot.challenged_pools != challenged;
        self.snapshot.challenged_pools = challenged;
        self.edge.is_known = true;
        self.release_pending();
        let old = std::mem::replace(&mut self.edge.state, state.clone());
        let (Some(old), Some(new)) = (old, state) else {
            return self.touch_hosting();
        };
        let faulty = differing(&old.faults, &new.faults).filter_map(object_id);
        let mut ids: Vec<_> = faulty.collect();
        let reported: HashSet<_> = differing(&old.hosts, &new.hosts).collect();
        if !reported.is_empty() {
            let users = self.compiled.outcomes.iter().filter(|(_, outcome)| {
                (outcome.hosting())
                    .is_some_and(|it| it.hosts.iter().any(|it| reported.contains(it)))
            });
            ids.extend(users.map(|(id, _)| id.clone()));
        }
        if !Arc::ptr_eq(&old.table, &new.table) {
            let domains = self.snapshot.of_kind(Kind::Domain).map(|(id, _)| id);
            ids.extend(
                domains
                    .filter(|id| self.is_new_at_edge(id, &old.table, &new.table))
                    .cloned(),
            );
        }
        ids.into_iter().for_each(|id| self.touch(id));
    }

    /// The totals of this node's edges since the agent started.
    pub fn set_edge_counters(&mut self, counters: BTreeMap<ObjectRef, EdgeCounters>) {
        let old = std::mem::replace(&mut self.edge.counters, counters);
        let ids: Vec<_> = (differing(&old, &self.edge.counters).filter_map(object_id)).collect();
        ids.into_iter().for_each(|id| self.touch(id));
    }

    fn is_new_at_edge(&self, id: &Id, old: &Table, new: &Table) -> bool {
        let hosting = self.compiled.outcomes.get(id).and_then(Outcome::hosting);
        let mut hosts = hosting.into_iter().flat_map(|it| &it.hosts);
        hosts.any(|it| old.hosts.contains_key(it) != new.hosts.contains_key(it))
    }

    pub(super) fn edge_verdict<'a>(
        &'a self,
        id: &Id,
        hosting: &Hosting,
        local: &'a NodeState,
    ) -> Verdict<'a> {
        let plan = &self.health.plan;
        let mut is_served = false;
        for site in &hosting.sites {
            let pool = ObjectRef {
                kind: Kind::AddressPool.name().into(),
                namespace: Arc::default(),
                name: site.pool.clone(),
            };
            let Some(wanted) = self.served_here(&pool, local) else {
                continue;
            };
            is_served |= (wanted.frontends.values()).any(|it| *it != Frontend::Withdrawn);
            let programmed = local.programmed.as_ref();
            let programmed = programmed.filter(|it| it.plan.objects.get(&pool) == Some(wanted));
            return match (programmed.map(|it| it.faults.get(&pool)), &local.error) {
                (None, None) => Verdict::Pending,
                (None, Some(error)) => Verdict::Settled(Reason::NotProgrammed, error),
                (Some(Some(Fault::CapacityExceeded(why))), _) => {
                    Verdict::Settled(Reason::CapacityExceeded, why)
                }
                (Some(Some(Fault::Unservable(why))), _) => {
                    Verdict::Settled(Reason::Unservable, why)
                }
                (Some(_), _) => continue,
            };
        }
        let edge = match &self.edge.state {
            _ if !is_served => return Verdict::NotServed,
            _ if !self.edge.is_known => return Verdict::Pending,
            None => return Verdict::Settled(Reason::EdgeNotRunning, NOT_RUNNING),
            Some(edge) => edge,
        };
        let (loaded, wanted) = (&edge.table, &plan.edge);
        let mut services = hosting.services.iter().map(|it| &it.endpoints);
        let is_loaded = Arc::ptr_eq(loaded, wanted)
            || (loaded.site == wanted.site
                && (hosting.hosts.iter()).all(|it| loaded.hosts.get(it) == wanted.hosts.get(it))
                && services.all(|it| loaded.endpoints.get(it) == wanted.endpoints.get(it)));
        match edge.faults.get(&object_ref(id)) {
            _ if !is_loaded => Verdict::Pending,
            Some(fault) => Verdict::Settled(reason_of(&fault.reason), &fault.message),
            None => {
                let mut reports = hosting.hosts.iter().filter_map(|it| edge.hosts.get(it));
                let trouble = reports.find_map(|it| it.acme.as_deref());
                Verdict::Settled(Reason::Programmed, trouble.unwrap_or_default())
            }
        }
    }

    /// `None` while it stays as it is.
    pub(super) fn edge_condition(
        &self,
        outcome: &Outcome,
        entries: &[NodeStatus],
    ) -> Option<Observation<String>> {
        let nodes = self.snapshot.nodes.keys();
        let holders = nodes.filter(|node| outcome.ports().any(|it| self.holds(node, it.address)));
        let (mut running, mut lacking) = (Vec::new(), Vec::new());
        for node in holders {
            let entry = entries.iter().find(|it| it.name == *node);
            match entry.map(|it| Reason::named(&it.reason)) {
                Some(Some(Reason::EdgeNotRunning)) => lacking.push(node),
                Some(_) => running.push(node),
                None => {}
            }
        }
        if !lacking.is_empty() {
            let nodes = list_briefly(lacking.iter(), 4);
            let message = format!("no edge runs on {nodes}; run smartnat edge there");
            return Some(Observation::no(Reason::EdgeNotRunning, message));
        }
        let message = format!("an edge runs on {}", list_briefly(running.iter(), 4));
        (!running.is_empty()).then(|| Observation::yes("Running", message))
    }
}

/// A later edge may know more reasons.
pub(super) fn reason_of(name: &str) -> Reason {
    let named = Reason::named(name).filter(|_| !Reason::is_ready(name));
    named.unwrap_or(Reason::Invalid)
}

impl From<&EdgeCounters> for Counters {
    fn from(counters: &EdgeCounters) -> Self {
        let classes = (1..)
            .zip(counters.responses)
            .filter(|(_, count)| *count > 0);
        Self {
            bytes_in: counters.bytes_in,
            bytes_out: counters.bytes_out,
            flows_active: counters.active,
            flows_total: counters.total,
            dropped: counters.refused.clone(),
            requests: Some(counters.responses.into_iter().fold(0, u64::saturating_add)),
            responses: classes
                .map(|(class, it)| (format!("{class}xx"), it))
                .collect(),
            ..Self::default()
        }
    }
}

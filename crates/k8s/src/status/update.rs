//! Compares a compiled object's status with the stored one, and writes this process's share of the
//! difference.
//!
//! Every write names the resource version that it was decided on, so none can undo a newer one or
//! land on a new object of the same name.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};
use smartnat_api::Details;
use smartnat_api::kind::Id;
use smartnat_api::status::{Condition, NodeStatus, Status};
use smartnat_core::index::Index;
use smartnat_core::status::condition;

use super::writer::{LEADER_MANAGER, Precondition, Subject, Writer};
use super::{moves, transition};
use crate::client::{Failure, request};
use crate::lease;
use crate::stored::{self, Stored};
use crate::trimmed::Trimmed;

const NODES: &str = "nodes";

#[derive(Debug, Default)]
pub struct Update {
    /// In order. Each is made on the version that the one before it left.
    pub writes: Vec<Write>,
    /// Something other than counters, recent drops and dead nodes' entries has changed.
    pub is_urgent: bool,
    /// The new Ready condition, if its reason is new.
    pub event: Option<Condition>,
    /// The same for the other conditions.
    pub other_events: Vec<Condition>,
    /// Which addresses of a pool have moved.
    pub moves: Option<String>,
}

#[derive(Debug)]
pub enum Write {
    RemoveFinalizer(usize),
    /// A list of the status, and positions in it, the highest first.
    RemoveEntries(&'static str, Vec<usize>),
    /// The node's name, and the lists with its entry in each.
    OwnEntry(String, Value),
    /// Everything but the nodes' entries.
    Shared(Box<Status>),
    /// Replaces what a leader has written with this, and leaves what another controller has.
    Disown(Value),
}

impl Update {
    pub fn new(
        index: &Index,
        id: &Id,
        stored: &Stored,
        mut desired: Status,
        is_leader: bool,
    ) -> Self {
        let mut update = Self::default();
        // Nothing else is written, since removing the finalizer may delete the object.
        if let Some(position) = stored.old_finalizer.filter(|_| is_leader) {
            update.push(Write::RemoveFinalizer(position), true);
            return update;
        }

        if !id.kind.stores_nodes() {
            (desired.nodes, desired.counters) = (Vec::new(), None);
        }
        if let Details::Service(details) = &mut desired.details {
            details.summary = None;
            if let Some(foreign) = &stored.kept {
                details.load_balancer.keep(foreign);
            }
        }
        if let Details::Ingress(details) = &mut desired.details {
            (details.summary, desired.conditions) = (None, Vec::new());
        }
        // One apply replaces all that its manager has written, so it has the node's entry in each list.
        let mut own = Map::new();
        let mut is_own_urgent = None;
        let mut nodes = std::mem::take(&mut desired.nodes);
        nodes.append(&mut desired.edge_nodes);
        let is_own = |entry: &&NodeStatus| index.is_local(&entry.name);
        let (old, new) = (stored.nodes.iter().find(is_own), nodes.iter().find(is_own));
        let names = stored.nodes.iter().map(|entry| &*entry.name);
        let removed = departed(names, |name| {
            (is_leader || index.is_local(name)) && nodes.iter().all(|kept| kept.name != name)
        });
        let list = id.kind.entries_field();
        if !removed.is_empty() {
            let is_urgent = old.is_some() && new.is_none();
            update.push(Write::RemoveEntries(list, removed), is_urgent);
        }
        if let Some(new) = new.filter(|new| old != Some(new)) {
            is_own_urgent = Some(old.is_none_or(|old| {
                *old != NodeStatus {
                    counters: old.counters.clone(),
                    recent_drops: old.recent_drops.clone(),
                    ..new.clone()
                }
            }));
        }
        if let Some(announced) = &stored.announced {
            let old = stored::take_entries(&mut announced.clone());
            let new = stored::take_entries(&mut desired.details);
            update.remove_entries(index, &old, &new, is_leader);
            if let Some(entry) = new.into_iter().find(|it| index.is_local(&it.0)) {
                // These entries have no counters, so every change is urgent.
                is_own_urgent = (!old.contains(&entry)).then_some(true).or(is_own_urgent);
                own.insert(NODES.into(), json!([entry.1]));
            }
        }
        if let Some(is_urgent) = is_own_urgent {
            own.extend(new.map(|it| (list.into(), json!([it]))));
            update.push(
                Write::OwnEntry(index.node_name.clone(), own.into()),
                is_urgent,
            );
        }

        if is_leader {
            let (old, new) = (&stored.conditions, &desired.conditions);
            let is_urgent = old.len() != new.len()
                || new.iter().any(|it| !old.contains(it))
                || !stored.has_details(&desired.details);
            update.other_events = transition::others(old, new).cloned().collect();
            // One cause may turn several conditions.
            (update.other_events).dedup_by(|a, b| a.message == b.message);
            if let Details::AddressPool(pool) = &desired.details {
                update.moves = moves::note(stored.owners(), &pool.owners);
            }
            let (old, new) = (stored.ready(), condition::ready(new));
            let event = transition::with_new_reason(old, new);
            update.event = event
                .filter(|new| transition::is_reported(id, new))
                .cloned();
            if is_urgent
                || desired
                    .counters
                    .as_ref()
                    .is_some_and(|it| *it != stored.counters)
            {
                update.push(Write::Shared(Box::new(desired)), is_urgent);
            }
        }
        update
    }

    /// For a Service or an Ingress that is no longer smartnat's.
    pub fn disown(stored: &Stored) -> Self {
        let mut update = Self::default();
        update.push(Write::Disown(stored::released_status(stored)), true);
        update
    }

    /// Returns the object's resource version after the last write.
    pub async fn send(
        &self,
        writer: &Writer,
        subject: &Subject,
        mut version: String,
    ) -> Result<String, Failure> {
        for write in &self.writes {
            let written = write.send(writer, subject, &version).await?;
            version = written.resource_version().unwrap_or_default();
        }
        for condition in self.event.iter().chain(&self.other_events) {
            writer.report(subject, condition).await;
        }
        if let Some(note) = &self.moves {
            writer.report_move(subject, note).await;
        }
        Ok(version)
    }

    /// For the entries in the details of a pool, a BGPPeer or a Domain.
    fn remove_entries(
        &mut self,
        index: &Index,
        old: &[(String, Value)],
        new: &[(String, Value)],
        is_leader: bool,
    ) {
        let removed = departed(old.iter().map(|it| &*it.0), |name| {
            (is_leader || index.is_local(name)) && new.iter().all(|kept| kept.0 != name)
        });
        if !removed.is_empty() {
            self.push(Write::RemoveEntries(NODES, removed), true);
        }
    }

    fn push(&mut self, write: Write, is_urgent: bool) {
        self.writes.push(write);
        self.is_urgent |= is_urgent;
    }
}

impl Write {
    async fn send(
        &self,
        writer: &Writer,
        subject: &Subject,
        version: &str,
    ) -> Result<Trimmed<()>, Failure> {
        let (name, params) = (&subject.key.name, PatchParams::default());
        let unchanged = Precondition::ResourceVersion(version);
        match self {
            Self::RemoveFinalizer(position) => {
                let patch = removal(version, "/metadata/finalizers", &[*position])?;
                request(subject.api(&writer.client).patch(name, &params, &patch)).await
            }
            Self::RemoveEntries(list, positions) => {
                let patch = removal(version, &format!("/status/{list}"), positions)?;
                request(
                    subject
                        .api(&writer.client)
                        .patch_status(name, &params, &patch),
                )
                .await
            }
            Self::OwnEntry(node, status) => {
                let manager = lease::node::lease_name(node);
                writer.apply(subject, &manager, unchanged, status).await
            }
            Self::Disown(rest) => (writer.apply(subject, LEADER_MANAGER, unchanged, rest)).await,
            Self::Shared(status) => {
                writer
                    .apply(subject, LEADER_MANAGER, unchanged, status)
                    .await
            }
        }
    }
}

/// The positions of the entries to remove, the highest first.
fn departed<'a>(
    names: impl Iterator<Item = &'a str>,
    is_gone: impl Fn(&str) -> bool,
) -> Vec<usize> {
    let gone = names.enumerate().filter(|(_, name)| is_gone(name));
    let mut positions: Vec<_> = gone.map(|(position, _)| position).collect();
    positions.reverse();
    positions
}

/// A JSON patch, since an apply can remove only what no other manager has touched.
fn removal(version: &str, list: &str, positions: &[usize]) -> kube::Result<Patch<Value>> {
    let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
    let remove = |position| json!({"op": "remove", "path": format!("{list}/{position}")});
    let operations = std::iter::once(guard).chain(positions.iter().map(remove));
    let patch = serde_json::from_value(operations.collect());
    patch.map(Patch::Json).map_err(kube::Error::SerdeError)
}

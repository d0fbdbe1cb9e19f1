//! Compares a status with the stored one, and decides what this process writes.

use super::is_news;
use crate::source::stored::Stored;
use smartnat_api::details::Details;
use smartnat_api::kind::Id;
use smartnat_api::status::{Condition, NodeStatus, Status};
use smartnat_core::status::index::Index;

#[derive(Debug, Default)]
pub struct Update {
    /// In order. Each is made on the version that the one before it left.
    pub writes: Vec<Write>,
    /// Something other than counters, recent drops and dead nodes' entries has changed.
    pub is_urgent: bool,
    /// The new condition, if its reason is new.
    pub event: Option<Condition>,
}

#[derive(Debug)]
pub enum Write {
    RemoveFinalizer(usize),
    /// Positions in `status.nodes`, the highest first.
    RemoveEntries(Vec<usize>),
    OwnEntry(Box<NodeStatus>),
    /// Everything but `status.nodes`.
    Shared(Box<Status>),
}

impl Update {
    pub fn new(
        index: &Index,
        id: &Id,
        stored: &Stored,
        mut wanted: Status,
        is_leader: bool,
    ) -> Self {
        let mut update = Self::default();
        // Alone, since the object may be gone afterwards.
        if let Some(position) = stored.old_finalizer.filter(|_| is_leader) {
            update.push(Write::RemoveFinalizer(position), true);
            return update;
        }

        if !id.kind.stores_nodes() {
            (wanted.nodes, wanted.counters) = (Vec::new(), None);
        }
        if let Details::Balancer(details) = &mut wanted.details {
            details.summary = None;
        }
        let nodes = std::mem::take(&mut wanted.nodes);
        let is_own = |entry: &&NodeStatus| index.is_local(&entry.name);
        let (old, new) = (stored.nodes.iter().find(is_own), nodes.iter().find(is_own));
        let removed: Vec<_> = (stored.nodes.iter().enumerate().rev())
            .filter(|(_, entry)| is_leader || is_own(entry))
            .filter(|(_, entry)| nodes.iter().all(|kept| kept.name != entry.name))
            .map(|(position, _)| position)
            .collect();
        if !removed.is_empty() {
            let is_urgent = old.is_some() && new.is_none();
            update.push(Write::RemoveEntries(removed), is_urgent);
        }
        if let Some(new) = new.filter(|new| old != Some(new)) {
            let is_urgent = old.is_none_or(|old| {
                *old != NodeStatus {
                    counters: old.counters.clone(),
                    recent_drops: old.recent_drops.clone(),
                    ..new.clone()
                }
            });
            update.push(Write::OwnEntry(Box::new(new.clone())), is_urgent);
        }

        if is_leader {
            let (old, new) = (stored.ready.as_ref(), wanted.conditions.first());
            let is_urgent = old != new || !stored.has_details(&wanted.details);
            let is_new = |new: &&Condition| old.is_none_or(|old| old.reason != new.reason);
            update.event = new.filter(is_new).filter(|new| is_news(id, new)).cloned();
            if is_urgent
                || wanted
                    .counters
                    .as_ref()
                    .is_some_and(|it| *it != stored.counters)
            {
                update.push(Write::Shared(Box::new(wanted)), is_urgent);
            }
        }
        update
    }

    fn push(&mut self, write: Write, is_urgent: bool) {
        self.writes.push(write);
        self.is_urgent |= is_urgent;
    }
}

//! Records granted ports and reservations in the index itself, for a host without an API server.
//!
//! In a cluster the leader writes them to the API server instead, and the watches bring them back.

use std::mem;

use smartnat_api::kind::Kind;
use smartnat_api::object::Object;

use crate::compile::Facts;
use crate::index::Index;

impl Index {
    /// Records the ports, hosts and reservations of the last compilation. Returns whether any changed.
    pub fn keep_record(&mut self) -> bool {
        let mut has_changed = mem::take(&mut self.has_new_edge_records);
        let outcomes = self.compiled.outcomes.values();
        for ((id, object), outcome) in self.snapshot.objects.iter_mut().zip(outcomes) {
            let record = (outcome.record(), outcome.facts == Facts::Adopted);
            if id.kind != Kind::PortReservation
                && (&object.recorded, object.has_adopted) != (&record.0, record.1)
            {
                (object.recorded, object.has_adopted) = record;
                has_changed = true;
                self.is_stale |= !outcome.offers.is_empty() || outcome.problem.is_some();
            }
        }
        for change in mem::take(&mut self.compiled.changes) {
            let id = change.reservation().id();
            self.set_object(id, change.into_result().map(Object::from));
            has_changed = true;
        }
        has_changed |= self.keep_domain_reservations();
        for change in mem::take(&mut self.broker.decision.changes) {
            let id = change.reservation().id();
            let old = self.snapshot.objects.get(&id);
            let new = change.into_result().map(|binding| Object {
                generation: old.map_or(1, |it| it.generation + 1),
                recorded: old.map(|it| it.recorded.clone()).unwrap_or_default(),
                ..binding.into()
            });
            self.set_object(id, new);
            has_changed = true;
        }
        let hosts = self.compiled.plan.edge.hosts.iter();
        let hosts = hosts.map(|(name, host)| (name, &host.namespace));
        if hosts.clone().ne(&self.snapshot.recorded_hosts) {
            self.snapshot.recorded_hosts = hosts.map(|it| (it.0.clone(), it.1.clone())).collect();
            has_changed = true;
        }
        has_changed
    }

    /// The part of [`Self::keep_record`] that a connector needs which may write no DomainReservations.
    pub fn keep_domain_reservations(&mut self) -> bool {
        let changes = mem::take(&mut self.compiled.domain_changes);
        let has_changed = !changes.is_empty();
        for change in changes {
            let id = change.reservation().id();
            self.set_object(id, change.into_result().map(Object::from));
        }
        has_changed
    }
}

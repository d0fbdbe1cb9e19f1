//! Remembers which pools serve each object's hosts, and each pool's base domain.

use std::collections::BTreeMap;

use smartnat_api::edge_record::EdgeRecord;
use smartnat_api::kind::Id;
use smartnat_api::object::Spec;

use super::{Outcome, Snapshot};

impl Snapshot {
    /// Call after each compilation of hosts. Returns whether any record has changed.
    pub(crate) fn keep_edge_records(&mut self, outcomes: &BTreeMap<Id, Outcome>) -> bool {
        let mut has_changed = false;
        for (object, outcome) in self.objects.values_mut().zip(outcomes.values()) {
            let record = match (&object.spec, outcome.hosting()) {
                (Ok(Spec::AddressPool(pool)), _) => EdgeRecord {
                    base_domain: (pool.edge.as_ref())
                        .and_then(|it| Some(it.base_domain.as_deref()?.into())),
                    ..EdgeRecord::default()
                },
                // An object that has no pool for now keeps its record.
                (_, Some(hosting)) if !hosting.sites.is_empty() => EdgeRecord {
                    pools: hosting.sites.iter().map(|it| it.pool.clone()).collect(),
                    ..EdgeRecord::default()
                },
                _ => continue,
            };
            let record = record.boxed();
            has_changed |= object.edge_record != record;
            object.edge_record = record;
        }
        has_changed
    }
}

//! The conditions and warnings that an API server would keep, for a process that runs from files.

use std::collections::{HashMap, HashSet};

use k8s_openapi::jiff::Timestamp;
use smartnat_api::kind::Id;
use smartnat_api::status::Condition;
use smartnat_config::files::Manifests;
use smartnat_core::index::Index;
use smartnat_core::status::condition;
use smartnat_k8s::status::transition;
use tracing::warn;

const MAX_WARNINGS: usize = 100;

#[derive(Default)]
pub struct FileStatus {
    conditions: HashMap<Id, Box<[Condition]>>,
    pub warnings: Vec<String>,
}

impl FileStatus {
    pub fn conditions(&self, id: &Id) -> &[Condition] {
        self.conditions.get(id).map_or(&[], |it| it)
    }

    /// Takes the index's changed objects, and logs their news.
    pub fn update_conditions(&mut self, index: &mut Index) {
        for id in index.take_changed() {
            self.update_one(id, index);
        }
    }

    pub fn update_warnings(&mut self, manifests: &Manifests, index: &Index) {
        let mut findings = manifests.findings();
        findings.extend(manifests.warnings());
        let failures = manifests.failures.iter();
        let failures = failures.map(|it| format!("{it} (its last good content stays in use)"));
        // An invalid object's findings are in its status already.
        let objects = index.snapshot().objects.iter();
        let invalid = objects.filter(|(_, object)| object.spec.is_err());
        let invalid: HashSet<_> = invalid.map(|(id, _)| Some(id.to_string())).collect();
        let findings = findings.iter().filter(|it| !invalid.contains(&it.object));
        let mut all = failures.chain(findings.map(ToString::to_string));
        let mut warnings: Vec<_> = all.by_ref().take(MAX_WARNINGS).collect();
        if let more @ 1.. = all.count() {
            warnings.push(format!("and {more} more; see `smartnat validate`"));
        }
        for warning in warnings.iter().filter(|it| !self.warnings.contains(it)) {
            warn!("{warning}");
        }
        self.warnings = warnings;
    }

    fn update_one(&mut self, id: Id, index: &mut Index) {
        let old = self.conditions.remove(&id).unwrap_or_default();
        let Some(description) = index.describe(&id, &[], &old, Timestamp::now()) else {
            return;
        };
        if description.is_pending {
            index.await_dataplane(id.clone());
        }
        let new = description.status.conditions;
        let ready = condition::ready(&new).filter(|new| {
            let old = condition::ready(&old);
            old.is_none_or(|old| (&old.reason, &old.message) != (&new.reason, &new.message))
                && transition::is_reported(&id, new)
        });
        for news in ready.into_iter().chain(transition::others(&old, &new)) {
            transition::log(&id, news);
        }
        self.conditions.insert(id, new.into());
    }
}

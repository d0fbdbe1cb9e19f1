//! Each object's Ready condition and health check, as series.
//!
//! Every process has all objects, so the series is there even when no node serves the object.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smartnat_api::kind::Id;
use smartnat_api::status::{HealthStatus, Reason};
use smartnat_core::compile::object_ref;
use smartnat_core::plan::ObjectRef;

use super::objects::{Family, Labels, write_family};

const READY: Family = (
    "object_ready",
    "gauge",
    "1 when the object's Ready condition is true.",
);
const ON_NO_NODE: Family = (
    "object_addresses_on_no_node",
    "gauge",
    "The object's addresses that no live node holds.",
);
const PROBED: Family = (
    "probed_backends",
    "gauge",
    "The backends that this node probes for the object.",
);
const FAILED: Family = (
    "failed_backends",
    "gauge",
    "The probed backends that have failed their health check.",
);
/// Stands for the reason of an object that has no condition yet.
const PENDING: &str = "Pending";

struct State {
    reason: Option<Reason>,
    on_no_node: usize,
    health_check: Option<Box<HealthStatus>>,
}

/// The main loop writes it, and scrapes read it.
#[derive(Clone, Default)]
pub struct Readiness {
    objects: Arc<Mutex<BTreeMap<Id, State>>>,
    /// The tailnet kinds, which only the leader has.
    pub tailnet: smartnat_tailnet::controller::Readiness,
}

impl Readiness {
    pub fn set(
        &self,
        id: Id,
        reason: Option<String>,
        on_no_node: usize,
        health_check: Option<Box<HealthStatus>>,
    ) {
        let reason = reason.and_then(|name| Reason::named(&name));
        self.lock().insert(
            id,
            State {
                reason,
                on_no_node,
                health_check,
            },
        );
    }

    pub fn remove(&self, id: &Id) {
        self.lock().remove(id);
    }

    pub fn failed_backends(&self, id: &Id) -> usize {
        let objects = self.lock();
        let check = objects.get(id).and_then(|it| it.health_check.as_ref());
        check.map_or(0, |it| it.failed)
    }

    /// By the label of each object that this node probes for.
    pub fn health_checks(&self) -> BTreeMap<String, HealthStatus> {
        let checks = self.probed(HealthStatus::clone).into_iter();
        checks
            .map(|(object, it)| (object.to_string(), it))
            .collect()
    }

    pub(super) fn write(&self, page: &mut String) -> fmt::Result {
        let name = |reason: &Option<Reason>| reason.map_or(PENDING.into(), |it| it.to_string());
        let objects: Vec<_> = (self.lock().iter())
            .map(|(id, state)| (object_ref(id), name(&state.reason), state.on_no_node))
            .collect();
        let series = objects.iter().map(|(object, reason, _)| {
            let labels = Labels {
                reason: Some(reason),
                ..Labels::of(object)
            };
            (labels, Reason::is_ready(reason).into())
        });
        let tailnet = self.tailnet.borrow().clone();
        let tailnet = tailnet.iter().map(|(object, (is_ready, reason))| {
            let labels = Labels {
                reason: Some(reason),
                ..Labels::of(object)
            };
            (labels, (*is_ready).into())
        });
        write_family(page, READY, series.chain(tailnet))?;
        let lacking = objects.iter().filter(|(.., count)| *count > 0);
        let series = lacking.map(|(object, _, count)| (Labels::of(object), *count as u64));
        write_family(page, ON_NO_NODE, series)?;
        let counts = self.probed(|it| [it.probed, it.failed]);
        for (index, family) in [PROBED, FAILED].into_iter().enumerate() {
            let series = (counts.iter()).map(|(object, it)| (Labels::of(object), it[index] as u64));
            write_family(page, family, series)?;
        }
        Ok(())
    }

    fn probed<T>(&self, read: fn(&HealthStatus) -> T) -> Vec<(ObjectRef, T)> {
        let objects = self.lock();
        let checks = (objects.iter()).filter_map(|(id, it)| Some((id, it.health_check.as_ref()?)));
        checks.map(|(id, it)| (object_ref(id), read(it))).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Id, State>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

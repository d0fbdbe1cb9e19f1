//! The incremental path: lowers only the objects that differ from the plan in the maps.

use smartnat_core::compile::differing;
use smartnat_core::plan::Plan;
use smartnat_core::report::{Fault, Programmed};

use super::actual::Actual;
use super::desired::Desired;
use super::limits::Limits;
use super::lower::{BackendRoutes, lower_objects};

/// `previous` is what the maps hold, and `routes` must not have changed since.
///
/// Returns `None` if a full sync is needed: when a node-wide part of the plan has changed, or when
/// objects may compete for capacity.
pub fn lower_changes(
    plan: &Plan,
    previous: &Programmed,
    routes: &BackendRoutes,
    actual: &Actual,
    limits: &Limits,
) -> Option<Desired> {
    let old = &previous.plan;
    let waits_for_room = |fault: &Fault| matches!(fault, Fault::CapacityExceeded(_));
    if actual.needs_full_sync()
        || previous.faults.values().any(waits_for_room)
        || (&plan.dedicated, &plan.internal) != (&old.dedicated, &old.internal)
    {
        return None;
    }
    let names: Vec<_> = differing(&old.objects, &plan.objects).cloned().collect();
    let objects = names.iter().filter_map(|it| plan.objects.get_key_value(it));
    let mut desired = lower_objects(objects, &plan.internal, routes);
    if !actual.usage_with(&desired).is_within(limits) {
        return None;
    }
    let mut faults = previous.faults.clone();
    for name in &names {
        faults.remove(name);
    }
    desired.faults.append(&mut faults);
    desired.scope = Some(names);
    Some(desired)
}

//! Lowers only the objects in which a plan differs from the one in the maps.

use super::admit::Limits;
use super::installed::Installed;
use super::lower::{Routes, Wanted, lower_objects};
use smartnat_core::compile::differing;
use smartnat_core::plan::Plan;
use smartnat_core::report::{Fault, Programmed};

/// `earlier` is what the maps hold, with the routes as they still are. `None` if the whole plan has
/// to be looked at: when more than objects has changed, or when they contend for room.
pub fn amend(
    plan: &Plan,
    earlier: &Programmed,
    routes: &Routes,
    installed: &Installed,
    limits: &Limits,
) -> Option<Wanted> {
    let old = &earlier.plan;
    let waits_for_room = |fault: &Fault| matches!(fault, Fault::CapacityExceeded(_));
    if installed.is_suspect()
        || earlier.faults.values().any(waits_for_room)
        || (&plan.dedicated, &plan.internal) != (&old.dedicated, &old.internal)
    {
        return None;
    }
    let names: Vec<_> = differing(&old.objects, &plan.objects).cloned().collect();
    let objects = names.iter().filter_map(|it| plan.objects.get_key_value(it));
    let mut wanted = lower_objects(objects, &plan.internal, routes);
    if !installed.has_room_to_add(limits, &wanted) {
        return None;
    }
    let mut faults = earlier.faults.clone();
    for name in &names {
        faults.remove(name);
    }
    wanted.faults.append(&mut faults);
    wanted.scope = Some(names);
    Some(wanted)
}

//! Property tests: seeded histories of plans, checked after each write, with some syncs cut short.

mod choice;
mod coverage;
mod model;
mod plans;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use smartnat_common::maps;
use smartnat_core::plan::{ObjectRef, Plan};
use smartnat_core::report::{Fault, Programmed};

use self::coverage::Coverage;
use self::model::{adopt, apply, in_maps, in_plan, public_ports};
use self::plans::{listener, name, plan, random_plan, routes, serve};
use super::actual::Actual;
use super::capacity;
use super::desired::Desired;
use super::grace::Grace;
use super::incremental::lower_changes;
use super::limits::Limits;
use super::lower::{BackendRoutes, lower};
use super::tables::{Tables, Write};

const ROOMY: Limits = Limits {
    objects: 100,
    frontends: 200,
    backends: 200,
    prefixes: 200,
};

/// Each seed, with whether its plans have port ranges and egress pods.
fn seeds() -> impl Iterator<Item = (u64, bool)> {
    (0..450).map(|seed| (seed, seed >= 300))
}

fn writes(
    actual: &mut Actual,
    plan: &Plan,
    limits: &Limits,
) -> (Vec<Write>, BTreeMap<ObjectRef, Fault>) {
    let desired = lower_all(actual, plan, &routes(0), limits);
    (actual.update(&desired), desired.faults)
}

fn lower_all(actual: &Actual, plan: &Plan, routes: &BackendRoutes, limits: &Limits) -> Desired {
    let mut desired = lower(plan, routes);
    capacity::enforce(&mut desired, actual, limits);
    desired
}

#[test]
fn every_prefix_of_an_update_is_safe_and_any_failure_converges() {
    let mut coverage = Coverage::default();
    for (seed, extended) in seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut tables = Tables::default();
        let mut actual = adopt(&tables);
        // Each object's epoch and frontends after the last sync.
        let mut last_seen: BTreeMap<u16, (u32, Vec<_>)> = BTreeMap::new();
        let mut previous = Programmed::default();
        for _ in 0..12 {
            let plan = random_plan(&mut rng, &previous.plan, extended);
            let (before, after) = (in_maps(&tables), in_plan(&plan));
            let kept_ports = &public_ports(&before) & &public_ports(&after);
            loop {
                let mut all = match lower_changes(&plan, &previous, &routes(0), &actual, &ROOMY) {
                    Some(desired) if rng.bool() => {
                        let writes = actual.update(&desired);
                        coverage.count(&tables, &writes);
                        writes
                    }
                    _ => writes(&mut actual, &plan, &ROOMY).0,
                };
                if rng.bool() {
                    all.extend(
                        actual
                            .collect_garbage(&[], |id| last_seen.contains_key(&id) && id % 2 == 0),
                    );
                }
                let done = if rng.u8(..3) == 0 {
                    rng.usize(..=all.len())
                } else {
                    all.len()
                };
                for write in &all[..done] {
                    apply(&mut tables, write);
                    let now = in_maps(&tables);
                    assert!(
                        public_ports(&now).is_superset(&kept_ports),
                        "seed {seed}: a port fell to the host at {write:?}"
                    );
                    for key in before.keys().chain(after.keys()) {
                        assert!(
                            [before.get(key), after.get(key)].contains(&now.get(key)),
                            "seed {seed}: {write:?}"
                        );
                    }
                }
                if done == all.len() {
                    break;
                }
                actual = adopt(&tables);
            }
            assert_eq!(in_maps(&tables), after, "seed {seed}");
            previous.plan = Arc::new(plan);

            for (id, object) in &tables.names {
                let own: Vec<_> = after
                    .clone()
                    .into_iter()
                    .filter(|(_, it)| it.object == object.name)
                    .collect();
                let epoch = tables.objects[id].epoch;
                if let Some((old_epoch, old)) = last_seen.insert(*id, (epoch, own.clone()))
                    && id % 2 == 0
                    && !old.iter().all(|frontend| own.contains(frontend))
                {
                    assert!(
                        epoch > old_epoch,
                        "seed {seed}: the flows of {object} would not notice"
                    );
                }
            }
        }

        let mut last = writes(&mut actual, &Plan::default(), &ROOMY).0;
        last.extend(actual.collect_garbage(&[], |_| false));
        last.iter().for_each(|write| apply(&mut tables, write));
        tables.objects.clear();
        assert_eq!(tables, Tables::default(), "seed {seed}: something leaked");
    }
    coverage.assert_reached();
}

#[test]
fn an_incremental_update_ends_where_a_full_sync_would_even_near_the_limits() {
    let (mut incremental, mut full) = ([0; 2], [0; 2]);
    let mut coverage = Coverage::default();
    for (seed, extended) in seeds() {
        let mut rng = Rng::with_seed(seed);
        let scale = if extended { 4 } else { 1 };
        let limits = Limits {
            frontends: scale * rng.usize(4..10),
            backends: scale * rng.usize(4..16),
            prefixes: rng.usize(4..24),
            ..ROOMY
        };
        let (routes, mut tables) = (routes(1), Tables::default());
        let mut actual = adopt(&tables);
        let mut previous = Programmed::default();
        for _ in 0..12 {
            let mut plan = random_plan(&mut rng, &previous.plan, extended);
            plan.dedicated
                .extend((rng.u8(..8) == 0).then_some(listener(1).address));
            let (mut expected, mut twin) = (tables.clone(), adopt(&tables));
            let all = lower_all(&twin, &plan, &routes, &limits);
            (twin.update(&all).iter()).for_each(|write| apply(&mut expected, write));

            let changes = lower_changes(&plan, &previous, &routes, &actual, &limits);
            incremental[usize::from(extended)] += usize::from(changes.is_some());
            full[usize::from(extended)] += usize::from(changes.is_none());
            let desired = changes.unwrap_or_else(|| lower_all(&actual, &plan, &routes, &limits));
            let mut writes = actual.update(&desired);
            if desired.scope.is_some() {
                coverage.count(&tables, &writes);
            }
            writes.extend(actual.collect_garbage(&[], |_| false));
            writes.iter().for_each(|write| apply(&mut tables, write));
            assert_eq!(in_maps(&tables), in_maps(&expected), "seed {seed}");
            assert_eq!(desired.faults, all.faults, "seed {seed}");
            (previous.plan, previous.faults) = (Arc::new(plan), desired.faults);
        }
    }
    for [plain, extended] in [incremental, full] {
        assert!(plain > 500 && extended > 250, "{incremental:?}, {full:?}");
    }
    coverage.assert_reached();
}

#[test]
fn an_unchanged_plan_writes_nothing_and_equal_sets_are_written_once() {
    let plan = plan([(0, 1, serve(0..2, 0..3)), (1, 2, serve(0..2, 0..3))]);
    let mut actual = adopt(&Tables::default());
    let first = writes(&mut actual, &plan, &ROOMY).0;
    let count = |map: &str| first.iter().filter(|write| write.map() == map).count();
    assert_eq!(
        [
            count(maps::SOURCES.name()),
            count(maps::BACKENDS.name()),
            count(maps::FRONTENDS.name())
        ],
        [2, 3, 2]
    );
    assert_eq!(writes(&mut actual, &plan, &ROOMY).0, []);
}

#[test]
fn an_object_that_outgrows_a_limit_is_withdrawn_alone() {
    let limits = Limits {
        backends: 10,
        prefixes: 4,
        frontends: 3,
        ..ROOMY
    };
    let neighbour = (9, 9, serve(6..8, 100..105));
    let cases = [
        (vec![(0, 1, serve(0..1, 0..6))], "--max-backends"),
        (vec![(0, 1, serve(0..3, 0..1))], "--max-prefixes"),
        (
            (1..4).map(|port| (0, port, serve(0..1, 0..1))).collect(),
            "--max-frontends",
        ),
    ];
    for (mut grown, flag) in cases {
        let mut tables = Tables::default();
        let mut actual = adopt(&tables);
        let small = plan([(0, 1, serve(0..1, 0..1)), neighbour.clone()]);
        let (mut all, faults) = writes(&mut actual, &small, &limits);
        assert_eq!(faults, BTreeMap::new());

        grown.push(neighbour.clone());
        let (more, faults) = writes(&mut actual, &plan(grown), &limits);
        all.extend(more);
        all.iter().for_each(|write| apply(&mut tables, write));
        assert_eq!(faults.len(), 1);
        assert!(
            matches!(&faults[&name(0)], Fault::CapacityExceeded(message) if message.contains(flag)),
            "{faults:?}"
        );
        let mut serving = in_maps(&tables);
        assert!(
            in_plan(&small)
                .keys()
                .all(|block| serving.contains_key(block)),
            "a port fell to the host"
        );
        serving.retain(|_, it| it.service.is_some());
        assert_eq!(serving, in_plan(&plan([neighbour.clone()])));
    }
}

#[test]
fn steady_changes_free_each_set_once_no_cpu_can_have_cached_it() {
    let (mut rng, mut tables, mut grace) = (Rng::with_seed(1), Tables::default(), Grace::default());
    let (mut actual, mut plan, start) = (adopt(&tables), Plan::default(), Instant::now());
    // The source sets that frontends used after each change.
    let mut history: Vec<Vec<u32>> = Vec::new();
    for step in 0..200 {
        let now = start + step * Duration::from_millis(100);
        plan = random_plan(&mut rng, &plan, false);
        let mut all = writes(&mut actual, &plan, &ROOMY).0;
        grace.begin(actual.take_replaced(), now);
        all.extend(actual.collect_garbage(&grace.cached(now), |_| false));
        all.iter().for_each(|write| apply(&mut tables, write));

        let used = tables.frontends.values().map(|frontend| frontend.sources);
        history.push(used.filter(|id| tables.sources.contains_key(id)).collect());
        // The grace of 0.32 s covers the sets that the last four changes replaced.
        let mut recent = history[history.len().saturating_sub(5)..].concat();
        recent.sort_unstable();
        recent.dedup();
        assert_eq!(Vec::from_iter(tables.sources.keys().copied()), recent);
    }
}

//! Health checks: what this node is to probe, and what the results do to its plan.
//!
//! Results differ from node to node and can change often, so they take no part in a compilation.
//! They are applied to the compiled plan, and only to the objects that they concern.

mod failure;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::mapping::HealthCheck;
use smartnat_api::object::Spec;

pub use self::failure::Failure;
use self::verdict::{Lists, Verdict};
use crate::compile::{Snapshot, differing, object_ref};
use crate::plan::{Backends, ObjectPlan, Plan};

/// The most backends that one node probes for one namespace.
pub const MAX_PROBED: usize = 65_536;

/// The Mappings of a namespace that have equal checks share the probes of a backend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Check {
    pub namespace: Arc<str>,
    pub spec: Arc<HealthCheck>,
}

/// Each check, with a list whose active backends it probes. A backend may be in several lists.
pub type Targets = Vec<(Check, Arc<Backends>)>;
/// The backends that have failed. All others count as healthy.
pub type Failures = BTreeMap<Check, BTreeMap<SocketAddr, Failure>>;

#[derive(Default)]
pub(crate) struct Health {
    /// The compiled plan, with failed backends draining.
    pub plan: Arc<Plan>,
    compiled: Arc<Plan>,
    /// The Mappings that have a check, the oldest first.
    checks: Vec<(Id, Check)>,
    objects: HashMap<Id, Probed>,
    targets: Arc<Targets>,
    failures: Arc<Failures>,
    /// Results that are not applied yet.
    latest: Option<Arc<Failures>>,
}

/// A Mapping with a check that this node serves.
struct Probed {
    check: Check,
    compiled: Arc<ObjectPlan>,
    lists: Lists,
    is_admitted: bool,
    verdict: Arc<Verdict>,
    /// `None` while it is the compiled one.
    plan: Option<Arc<ObjectPlan>>,
}

/// Collects the targets, up to [`MAX_PROBED`] for each namespace.
#[derive(Default)]
struct Admission {
    targets: Targets,
    seen: HashSet<(Check, *const Backends)>,
    counts: HashMap<Arc<str>, usize>,
}

impl Health {
    pub fn targets(&self) -> &Arc<Targets> {
        &self.targets
    }

    pub fn verdict(&self, id: &Id) -> Option<&Verdict> {
        Some(&self.objects.get(id)?.verdict)
    }

    pub fn set_failures(&mut self, failures: Arc<Failures>) {
        self.latest = Some(failures);
    }

    pub fn is_stale(&self) -> bool {
        self.latest.is_some()
    }

    pub fn is_behind(&self, compiled: &Arc<Plan>) -> bool {
        self.is_stale() || !Arc::ptr_eq(&self.compiled, compiled)
    }

    /// Call after each full compilation.
    pub fn find_checks(&mut self, snapshot: &Snapshot) {
        let checks = snapshot.of_kind(Kind::Mapping).filter_map(|(id, object)| {
            let Ok(Spec::Mapping(spec)) = &object.spec else {
                return None;
            };
            let (namespace, spec) = (id.key.namespace.clone(), spec.health_check.clone()?);
            Some((object.created, id.clone(), Check { namespace, spec }))
        });
        let mut checks: Vec<_> = checks.collect();
        checks.sort_by_key(|(created, ..)| *created);
        self.checks = checks.into_iter().map(|(_, id, it)| (id, it)).collect();
    }

    /// Brings [`Self::plan`] up to date. Returns the objects whose status has changed by it.
    pub fn apply(&mut self, compiled: &Arc<Plan>) -> Vec<Id> {
        let news = self.take_news();
        let mut earlier = mem::take(&mut self.objects);
        let (mut admission, mut changed) = (Admission::default(), Vec::new());
        // Mappings that share a Service share their lists, which are then judged once.
        let mut verdicts = HashMap::new();
        let mut is_new_plan = !Arc::ptr_eq(&self.compiled, compiled);
        for (id, check) in &self.checks {
            let Some(object) = compiled.objects.get(&object_ref(id)) else {
                continue;
            };
            let lists = Lists::of(object);
            let is_admitted = admission.admit(check, &lists);
            let old = earlier.remove(id);
            let is_current = |old: &Probed| {
                (&old.check, &old.compiled, old.is_admitted) == (check, object, is_admitted)
                    && news.get(check).is_none_or(|it| !old.lists.probes_any(it))
            };
            let probed = match old {
                Some(old) if is_current(&old) => old,
                old => {
                    let judge = || Arc::new(Verdict::new(&lists, self.failures.get(check)));
                    let verdict = match is_admitted {
                        true => (verdicts
                            .entry((check, lists.identity()))
                            .or_insert_with(judge))
                        .clone(),
                        false => Arc::new(Verdict::over_limit()),
                    };
                    let plan = verdict.apply(object).map(Arc::new);
                    is_new_plan |= old.as_ref().and_then(|it| it.plan.as_ref()) != plan.as_ref();
                    changed.push(id.clone());
                    let (check, compiled) = (check.clone(), object.clone());
                    Probed {
                        check,
                        compiled,
                        lists,
                        is_admitted,
                        verdict,
                        plan,
                    }
                }
            };
            self.objects.insert(id.clone(), probed);
        }
        is_new_plan |= earlier.values().any(|it| it.plan.is_some());
        changed.extend(earlier.into_keys());

        if *self.targets != admission.targets {
            self.targets = Arc::new(admission.targets);
        }
        if is_new_plan {
            (self.compiled, self.plan) = (compiled.clone(), compiled.clone());
            for (id, probed) in &self.objects {
                if let Some(plan) = &probed.plan {
                    (Arc::make_mut(&mut self.plan).objects).insert(object_ref(id), plan.clone());
                }
            }
        }
        changed
    }

    /// Makes the latest results the current ones, and returns the backends whose result differs.
    fn take_news(&mut self) -> BTreeMap<Check, BTreeSet<SocketAddr>> {
        let Some(latest) = self.latest.take() else {
            return BTreeMap::new();
        };
        let (old, none) = (mem::replace(&mut self.failures, latest), BTreeMap::new());
        let news = differing(&old, &self.failures).map(|check| {
            let [old, new] = [&old, &self.failures].map(|it| it.get(check).unwrap_or(&none));
            (check.clone(), differing(old, new).copied().collect())
        });
        news.collect()
    }
}

impl Admission {
    /// An object is probed whole or not at all.
    fn admit(&mut self, check: &Check, lists: &Lists) -> bool {
        let key = |list| (check.clone(), Arc::as_ptr(list));
        let new = lists.tcp.iter().filter(|it| !self.seen.contains(&key(it)));
        let new: Vec<_> = new.collect();
        let more: usize = new.iter().map(|it| it.active.len()).sum();
        let count = self.counts.entry(check.namespace.clone()).or_default();
        if *count + more > MAX_PROBED {
            return false;
        }
        *count += more;
        for list in new {
            self.seen.insert(key(list));
            self.targets.push((check.clone(), list.clone()));
        }
        true
    }
}

//! Tells each IPPolicy and TrafficPolicy which objects name it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::{Object, Spec};
use smartnat_api::policy::CheckedPolicy;

use super::access::Lists;
use super::intent::Intent;
use super::{Facts, Outcome, Snapshot};

const KINDS: [Kind; 2] = [Kind::IpPolicy, Kind::TrafficPolicy];

pub fn list(snapshot: &Snapshot, intents: &mut [Intent]) {
    let mut users = HashMap::<_, Vec<_>>::new();
    for intent in intents.iter() {
        for policy in policies(intent.id, intent.object) {
            users.entry(policy).or_default().push(intent.id.clone());
        }
    }
    for intent in intents.iter_mut().filter(|it| KINDS.contains(&it.id.kind)) {
        let mut users = users.remove(intent.id).unwrap_or_default();
        users.sort_unstable();
        users.dedup();
        intent.outcome.facts = Facts::Users(users);
        for name in intent.spec.map(ip_policies).unwrap_or_default() {
            if let Err(problem) = Lists::named(snapshot, &intent.id.key, None, [("spec", &*name)]) {
                intent.outcome.report(problem);
            }
        }
    }
}

/// After an edit of objects that are no policies. Returns the policies whose users have changed.
pub fn update(
    snapshot: &Snapshot,
    edited: &BTreeSet<Id>,
    outcomes: &mut BTreeMap<Id, Outcome>,
) -> Vec<Id> {
    let mut named = HashMap::<_, Vec<_>>::new();
    for (user, object) in (edited.iter()).filter_map(|it| snapshot.objects.get_key_value(it)) {
        for policy in policies(user, object) {
            named.entry(policy).or_default().push(user.clone());
        }
    }
    let firsts = edited.iter().map(|it| it.key.sibling(Arc::default()));
    let firsts = BTreeSet::from_iter(firsts.flat_map(|it| KINDS.map(|kind| kind.id(it.clone()))));
    let mut changed = Vec::new();
    for first in firsts {
        let of_namespace = outcomes.range_mut(&first..).take_while(|(id, _)| {
            (id.kind, &id.key.namespace) == (first.kind, &first.key.namespace)
        });
        for (policy, outcome) in of_namespace {
            let Facts::Users(users) = &mut outcome.facts else {
                continue;
            };
            let old: Vec<_> = users.extract_if(.., |it| edited.contains(it)).collect();
            let mut new = named.remove(policy).unwrap_or_default();
            new.dedup();
            changed.extend((old != new).then(|| policy.clone()));
            users.append(&mut new);
            users.sort();
        }
    }
    changed
}

fn policies(user: &Id, object: &Object) -> Vec<Id> {
    let Ok(spec) = &object.spec else {
        return Vec::new();
    };
    let traffic = spec.routing().into_iter().flat_map(|it| &it.policy_names);
    let traffic = traffic.map(|name| (Kind::TrafficPolicy, name.clone()));
    let ip = ip_policies(spec).into_iter().map(|it| (Kind::IpPolicy, it));
    let all = traffic.chain(ip);
    (all.map(|(kind, name)| kind.id(user.key.sibling(name)))).collect()
}

fn ip_policies(spec: &Spec) -> Vec<Arc<str>> {
    let in_actions = |policy: &Arc<CheckedPolicy>| {
        Vec::from_iter(policy.needs.ip_policies.iter().map(|it| it.as_str().into()))
    };
    match (spec, spec.routing(), spec.publication()) {
        (Spec::TrafficPolicy(spec), ..) => {
            let named = spec.ip_policies.iter().cloned();
            named
                .chain(spec.parts.iter().flat_map(in_actions))
                .collect()
        }
        (_, Some(routing), _) => {
            let named = routing.access.policies.iter().cloned();
            named
                .chain(routing.policy.iter().flat_map(in_actions))
                .collect()
        }
        (.., Some(publication)) => publication.access.policies.iter().cloned().collect(),
        _ => Vec::new(),
    }
}

//! Tells each IPPolicy and TrafficPolicy which objects name it.

use std::collections::HashMap;
use std::sync::Arc;

use smartnat_api::kind::Kind;
use smartnat_api::object::Spec;
use smartnat_api::policy::CheckedPolicy;

use super::access::Lists;
use super::intent::Intent;
use super::{Facts, Snapshot};

pub fn list(snapshot: &Snapshot, intents: &mut [Intent]) {
    let mut users = HashMap::<_, Vec<_>>::new();
    for intent in intents.iter() {
        let Ok(spec) = &intent.object.spec else {
            continue;
        };
        let traffic = spec.routing().into_iter().flat_map(|it| &it.policy_names);
        let traffic = traffic.map(|name| (Kind::TrafficPolicy, name.clone()));
        let ip = ip_policies(spec).into_iter().map(|it| (Kind::IpPolicy, it));
        for (kind, name) in traffic.chain(ip) {
            let policy = kind.id(intent.id.key.sibling(name));
            users.entry(policy).or_default().push(intent.id.clone());
        }
    }
    let kinds = [Kind::IpPolicy, Kind::TrafficPolicy];
    for intent in intents.iter_mut().filter(|it| kinds.contains(&it.id.kind)) {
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

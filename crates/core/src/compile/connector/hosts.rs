//! The wishes for hostnames.

use std::collections::BTreeMap;
use std::sync::Arc;

use smartnat_api::object::Spec;
use smartnat_api::reservation::Reclaim;
use smartnat_api::values;

use super::requests::{Requests, Subject};
use crate::compile::intent::Intent;
use crate::compile::source_union;
use crate::edge::{Certificate, Host, Mode};
use crate::tunnel::{Claim, Serve};

pub fn wish(hosts: &BTreeMap<Arc<str>, Arc<Host>>, intents: &[Intent], requests: &mut Requests) {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for intent in intents.iter().filter(|it| it.spec.is_some()) {
        let placed = intent.outcome.hosting().filter(|it| !it.sites.is_empty());
        let names = placed.into_iter().flat_map(|it| &it.hosts);
        for name in names.filter(|it| !values::is_internal(it)) {
            users.entry(name).or_default().push(intent);
        }
    }
    for (name, mut users) in users {
        let Some(host) = hosts.get(name).filter(|it| it.pools.len() == 1) else {
            continue;
        };
        let subject = Subject {
            key: name.clone(),
            claim: Claim::Host(name.to_string()),
            pool: Some(host.pools[0].to_string()),
        };
        users.retain(|user| {
            let Some(Spec::Domain(spec)) = user.spec else {
                return true;
            };
            requests.hold(&subject, user, spec.reclaim_policy == Reclaim::Retain);
            false
        });
        if let Some(first) = users.first().filter(|_| !host.routes.is_empty()) {
            let sources = Vec::from_iter(host.routes.iter().map(|it| it.sources.clone()));
            let serve = Serve {
                object: first.id.to_string(),
                // It has no certificate only if the gateway's will do.
                mode: if host.certificate == Certificate::None {
                    host.mode
                } else {
                    Mode::Passthrough
                },
                sources: source_union::of(&sources),
            };
            requests.serve(&subject, &users, serve);
        }
    }
}

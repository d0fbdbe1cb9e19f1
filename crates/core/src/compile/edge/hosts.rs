//! Merges what the objects of one namespace ask of one host.

use std::cmp::Reverse;
use std::sync::Arc;

use smartnat_api::routing::{HostRules, Routing, Rule};
use smartnat_api::status::Reason;
use smartnat_api::{nginx, values};
use smartnat_policy::TerminateTls;

use super::claims::{Claim, Part, Place, pool_field};
use super::guards::{Guards, merge_tls};
use super::pools::{EdgePool, EdgePools};
use super::{bindings, upstreams};
use crate::compile::intent::Intent;
use crate::compile::{Problem, Snapshot, object_ref};
use crate::edge::{
    Backend, Certificate, Host, Match, Mode, PathMatch, Route, RouteOptions, RoutePolicy,
    SecretName, Target,
};
use crate::plan::Sources;

pub struct Builder<'a, 'b> {
    pub snapshot: &'a Snapshot,
    pub pools: &'b EdgePools<'a>,
    /// By intent. Every object with a route has them.
    pub guards: &'b [Option<Box<Guards>>],
    pub intents: &'b mut [Intent<'a>],
}

/// A route, before it is known to be the only one for its path.
struct Candidate<'a, 'b> {
    claim: &'b Claim<'a>,
    guards: &'b Guards,
    path: &'a PathMatch,
    is_fallback: bool,
    source: Source<'a>,
    /// Why its object cannot share this host.
    conflict: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Rule(&'a Routing, &'a Rule),
    /// The last table had it, and its object is invalid now.
    Former,
}

impl Candidate<'_, '_> {
    fn written_length(&self) -> Option<usize> {
        match self.source {
            Source::Rule(_, rule) => rule.written_length,
            Source::Former => None,
        }
    }
}

impl<'a, 'b> Builder<'a, 'b> {
    /// `claims` are those of one name: a Domain's first, and then the oldest object's.
    pub fn host(&mut self, claims: &'b [Claim<'a>]) -> Host {
        let (name, namespace) = (&claims[0].name, &claims[0].id.key.namespace);
        let is_decisive = |it: &&Claim| match it.part {
            Part::Domain(_) => matches!(it.place, Place::Named(_)),
            _ => it.refusal.is_none(),
        };
        let mut deciding = claims.iter().filter(is_decisive).chain(claims);
        let place = deciding.find_map(|it| it.place.pool());
        let pool = place.map(|it| &self.pools.all[it]);
        let is_unplaced = pool.is_none() && !values::is_internal(name);
        if let Part::Binding(binding) = claims[0].part {
            self.note_host(&claims[0], pool);
            let host = bindings::host(self.snapshot, (claims[0].id, binding), pool);
            return match is_unplaced {
                true => Host {
                    pools: self.pools.names(),
                    routes: Vec::new(),
                    ..host
                },
                false => host,
            };
        }
        let first = claims.iter().find_map(|it| Some((it.id, mode_of(it)?)));
        let mode = first.map_or(Mode::Http, |(_, mode)| mode);

        let (mut tls, mut candidates) = (None, Vec::new());
        for claim in claims {
            let Some(guards) = &self.guards[claim.intent] else {
                self.note_host(claim, pool);
                continue;
            };
            let other_mode = first.filter(|(first, _)| {
                *first != claim.id && (mode != Mode::Http || mode_of(claim) != Some(Mode::Http))
            });
            let conflict = match (claim.place, pool) {
                _ if let Some((first, _)) = other_mode => Some(format!(
                    "{first} serves {name}, and only HTTP hosts can be shared; use another name"
                )),
                (Place::Named(own), Some(pool)) if Some(own) != place => Some(format!(
                    "{name} is served by {} already; name that pool",
                    pool.id
                )),
                _ => (guards
                    .tls
                    .iter()
                    .find_map(|it| merge_tls(&mut tls, it).err()))
                .map(|what| {
                    format!("an older object has other {what} for {name}; make them agree")
                }),
            };
            let conflict = conflict.map(|why| self.conflict(claim, why));
            if mode != Mode::Http && other_mode.is_some() {
                continue;
            }
            if rules_of(claim).is_some_and(|it| it.rules.is_empty()) {
                self.note_host(claim, pool);
            }
            candidates.extend(sources(claim).map(|(path, is_fallback, source)| Candidate {
                claim,
                guards,
                path,
                is_fallback,
                source,
                conflict: conflict.clone().or(claim.refusal.clone()),
            }));
        }
        if candidates.iter().any(|it| it.guards.is_in_doubt) {
            self.keep_client_cas(name, namespace, &mut tls);
        }
        let is_listed = claims
            .iter()
            .any(|it| rules_of(it).is_some_and(|it| it.is_listed_for_tls));
        let has_client_cas = tls.as_ref().is_some_and(|it| !it.client_cas.is_empty());
        let routes = self
            .keep_distinct(candidates, mode)
            .into_iter()
            .map(|candidate| {
                self.note_host(candidate.claim, pool);
                let mut route = self.route(&candidate);
                if is_unplaced {
                    route.sources = Sources::Only(Arc::default());
                }
                if let (Source::Rule(routing, _), Some(_)) = (candidate.source, pool) {
                    let is_implied = has_client_cas || (is_listed && !routing.allows_http);
                    route.options.redirects_to_https |=
                        is_implied && !nginx::is_acme_challenge(candidate.path.text());
                }
                route
            });
        Host {
            routes: routes.collect(),
            namespace: namespace.clone(),
            pools: match is_unplaced {
                true => self.pools.names(),
                false => Vec::from_iter(pool.map(|it| it.site.pool.clone())),
            },
            mode,
            certificate: match pool.filter(|_| mode != Mode::Passthrough) {
                Some(pool) => self.certificate(claims, pool, tls.is_some()),
                None => Certificate::None,
            },
            tls: tls.map(Box::new),
            has_domain: matches!(claims[0].part, Part::Domain(_)),
        }
    }

    /// In the order of matching: exact paths, then the longest. Of two with one path, the older stays.
    fn keep_distinct(
        &mut self,
        mut all: Vec<Candidate<'a, 'b>>,
        mode: Mode,
    ) -> Vec<Candidate<'a, 'b>> {
        all.sort_by_key(|it| {
            let is_exact = matches!(it.path, PathMatch::Exact(_));
            (
                it.is_fallback,
                !is_exact,
                Reverse(it.path.length().max(it.written_length().unwrap_or(0))),
                it.written_length().is_none(),
                it.path,
            )
        });
        all.dedup_by(|later, first| {
            let is_same = (later.is_fallback, later.path) == (first.is_fallback, first.path)
                && later.written_length() == first.written_length();
            let (name, holder) = (&later.claim.name, first.claim.id);
            let has_other_rules = rules_of(later.claim).is_some_and(|it| it.rules.len() > 1);
            match later.source {
                Source::Rule(_, rule) if is_same && later.is_fallback && has_other_rules => {
                    (self.intents[later.claim.intent].outcome).warn(format!(
                        "{}: has no effect on {name}, where {holder} has one too",
                        rule.field
                    ));
                }
                Source::Rule(..) if is_same => {
                    let path = smartnat_api::field::quote(later.path.text());
                    let why = format!("{holder} has the path {path} of {name} already");
                    self.conflict(later.claim, format!("{why}; remove one of the two"));
                }
                _ => {}
            }
            is_same || mode != Mode::Http
        });
        all
    }

    fn route(&mut self, candidate: &Candidate) -> Route {
        let (id, guards) = (candidate.claim.id, candidate.guards);
        let outcome = &mut self.intents[candidate.claim.intent].outcome;
        let mut route = Route {
            object: object_ref(id),
            matches: Match {
                port: None,
                path: candidate.path.clone(),
            },
            sources: guards.sources.clone(),
            closed: guards.closed.clone().or(candidate.conflict.clone()),
            policy: None,
            options: RouteOptions::default(),
            backends: Vec::new(),
        };
        let (routing, rule) = match candidate.source {
            Source::Rule(routing, rule) if route.closed.is_none() => (routing, rule),
            _ => return route,
        };
        let (hosting, upstream) = (outcome.hosting_mut(), (&rule.upstream, &rule.field));
        match upstreams::target(self.snapshot, &id.key, upstream, &mut hosting.services) {
            Ok(target) => route.backends = Vec::from_iter(target.map(|it| backend(routing, it))),
            Err(problem) => {
                route.closed = Some(problem.message.as_str().into());
                outcome.skip_backend(problem);
                return route;
            }
        }
        hosting.has_open_route = true;
        route.options = rule.options.clone();
        route.policy = guards.policy.clone();
        if let Some(rewrite) = &rule.rewrite {
            let policy: &mut RoutePolicy = Arc::make_mut(route.policy.get_or_insert_default());
            policy.documents.push((**rewrite).clone());
        }
        route
    }

    /// The oldest valid object's Secret, or else the pool's for a subdomain.
    fn certificate(
        &mut self,
        claims: &[Claim],
        pool: &EdgePool,
        has_settings: bool,
    ) -> Certificate {
        let secrets = claims.iter().filter_map(|claim| {
            let secret = match claim.part {
                Part::Former(Host {
                    certificate: Certificate::Secret(secret),
                    ..
                }) if secret.namespace == claim.namespace() => &*secret.name,
                _ => rules_of(claim)?.secret.as_deref()?,
            };
            Some((claim, secret))
        });
        let is_invalid = |claim: &Claim| self.intents[claim.intent].object.spec.is_err();
        if let Some((first, name)) = secrets.clone().min_by_key(|(claim, _)| is_invalid(claim)) {
            for (claim, _) in secrets.filter(|(_, other)| *other != name) {
                (self.intents[claim.intent].outcome).warn(format!(
                    "{}: {} gets its certificate from the Secret {name}, which {} names",
                    claim.field, claim.name, first.id
                ));
            }
            let (namespace, name) = (first.namespace().into(), name.into());
            return Certificate::Secret(SecretName { namespace, name });
        }
        let parent = claims[0].name.split_once('.').map(|it| it.1);
        match pool.edge().and_then(|it| it.certificate_secret.clone()) {
            Some(name) if parent == pool.base_domain => Certificate::Secret(SecretName {
                namespace: self.snapshot.settings.namespace.clone(),
                name,
            }),
            _ if pool.ends_tls && parent == pool.base_domain && !has_settings => Certificate::None,
            _ => Certificate::Automatic,
        }
    }

    /// Client certificates guard the other objects' routes too, so a mistake in the object that asks
    /// for them must not lift them.
    fn keep_client_cas(&self, name: &str, namespace: &str, tls: &mut Option<TerminateTls>) {
        let last = self.snapshot.last_table.hosts.get(name);
        let last = last.filter(|it| &*it.namespace == namespace);
        if let Some(last) = last.and_then(|it| it.tls.as_ref()) {
            let kept = TerminateTls {
                client_cas: last.client_cas.clone(),
                is_client_optional: last.is_client_optional,
                ..TerminateTls::default()
            };
            // Other CAs that a valid object asks for go first.
            let _ = merge_tls(tls, &kept);
        }
    }

    /// Tells the object that the host is one of its own.
    fn note_host(&mut self, claim: &Claim, pool: Option<&EdgePool>) {
        let outcome = &mut self.intents[claim.intent].outcome;
        let hosting = outcome.hosting_mut();
        if hosting.hosts.last() == Some(&claim.name) {
            return;
        }
        hosting.hosts.push(claim.name.clone());
        let is_internal = pool.is_none() && values::is_internal(&claim.name);
        let granted = self
            .pools
            .granted_to(claim.namespace())
            .filter(|_| is_internal);
        for site in pool
            .into_iter()
            .chain(granted.map(|it| it.1))
            .map(|it| &it.site)
        {
            if hosting.sites.iter().all(|it| it.pool != site.pool) {
                hosting.sites.push(site.clone());
            }
        }
        if let Some(problem) = pool.and_then(|it| it.problem(pool_field(claim.id.kind))) {
            outcome.report(problem);
        }
    }

    /// Returns the whole message.
    fn conflict(&mut self, claim: &Claim, why: String) -> Arc<str> {
        let message = format!("{}: {why}", claim.field);
        let shared = message.as_str().into();
        (self.intents[claim.intent].outcome).skip_rule(Problem::new(Reason::HostConflict, message));
        shared
    }
}

/// Each route that the claim asks for, with its path and whether it comes after all others.
fn sources<'a>(claim: &Claim<'a>) -> impl Iterator<Item = (&'a PathMatch, bool, Source<'a>)> {
    let (rules, former) = match claim.part {
        Part::Rules(routing, host) => (Some((routing, &host.rules)), &[][..]),
        Part::Former(host) => (None, &host.routes[..]),
        Part::Domain(_) | Part::Binding(_) => (None, &[][..]),
    };
    let rules = rules.into_iter().flat_map(|(routing, rules)| {
        (rules.iter()).map(move |it| (&it.path, it.is_fallback, Source::Rule(routing, it)))
    });
    let own = (!former.is_empty()).then(|| object_ref(claim.id));
    let former = former
        .iter()
        .filter(move |it| Some(&it.object) == own.as_ref());
    rules.chain(former.map(|route| {
        let path = &route.matches.path;
        // It may have been a default backend, which must not come before another object's root.
        let is_root = matches!(path, PathMatch::Prefix(it) if it.is_empty());
        (path, is_root, Source::Former)
    }))
}

fn mode_of(claim: &Claim) -> Option<Mode> {
    match claim.part {
        Part::Domain(_) | Part::Binding(_) => None,
        Part::Former(host) => Some(host.mode),
        Part::Rules(routing, _) => Some(routing.mode),
    }
}

fn rules_of<'a>(claim: &Claim<'a>) -> Option<&'a HostRules> {
    match claim.part {
        Part::Rules(_, rules) => Some(rules),
        Part::Domain(_) | Part::Former(_) | Part::Binding(_) => None,
    }
}

fn backend(routing: &Routing, target: Target) -> Backend {
    let mut transport = routing.transport.clone();
    if let (Some(tls), Target::External { .. }) = (&mut transport.tls, &target) {
        tls.verifies |= routing.verifies_external;
    }
    Backend {
        weight: 1,
        target,
        transport,
    }
}

//! Resolves what guards all routes of one object: its source lists, and its policies.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::{Object, Spec};
use smartnat_api::policy::CheckedPolicy;
use smartnat_api::route::Mode;
use smartnat_api::routing::Routing;
use smartnat_api::status::Reason;
use smartnat_api::upstream::{Scheme, Upstream, Url};
use smartnat_api::{ingress, traffic_policy, values};
use smartnat_policy::{Needs, TerminateTls};

use super::claims::wildcard_over;
use super::upstreams::{self, REMEDY};
use crate::compile::access::{Lists, RuleCache};
use crate::compile::{Outcome, Problem, Snapshot};
use crate::edge::{RoutePolicy, Target, internal_key};
use crate::plan::Sources;

pub struct Guards {
    pub sources: Sources,
    pub closed: Option<Arc<str>>,
    pub policy: Option<Arc<RoutePolicy>>,
    pub tls: Option<TerminateTls>,
    /// It may ask for client certificates in a part that is invalid or missing.
    pub is_in_doubt: bool,
}

pub struct Resolver<'a> {
    pub snapshot: &'a Snapshot,
    pub rules: &'a mut RuleCache,
    /// From the key of each host in the table to its namespace.
    pub served: HashMap<&'a str, &'a str>,
    /// Each key that was looked up in `served`, with the object whose policy calls it.
    pub calls: Vec<(Arc<str>, Id)>,
}

impl Resolver<'_> {
    pub fn resolve(&mut self, id: &Id, object: &Object, outcome: &mut Outcome) -> Guards {
        let mut guards = Guards {
            sources: self.rules.sources(None),
            closed: (object.spec.is_err())
                .then(|| format!("{id} is invalid; see its status").into()),
            policy: None,
            tls: None,
            is_in_doubt: object.spec.is_err(),
        };
        let Some(routing) = object.routing() else {
            return guards;
        };
        let [own_field, named_field, lists_field] = fields(id.kind);
        let mut problems = Vec::new();
        let mut parts = Vec::from_iter(routing.policy.iter().map(|it| (own_field, &**it)));
        let mut ip_policies = Vec::from_iter(
            routing
                .access
                .policies
                .iter()
                .map(|it| (lists_field, &**it)),
        );
        for name in &routing.policy_names {
            match traffic_policy(self.snapshot, id, name, named_field) {
                Ok(spec) => {
                    parts.extend(spec.parts.iter().map(|it| (named_field, &**it)));
                    ip_policies.extend(spec.ip_policies.iter().map(|it| (named_field, &**it)));
                }
                Err(problem) => {
                    problems.push(problem);
                    guards.is_in_doubt = true;
                }
            }
        }
        let allowed = routing.access.sources.clone();
        let lists = Lists::named(self.snapshot, &id.key, allowed, ip_policies);
        guards.sources = (self.rules).sources(lists.map_err(|it| problems.push(it)).ok());
        guards.tls = routing.tls.as_deref().cloned();

        let mut policy = RoutePolicy::default();
        for (field, part) in parts {
            problems.extend(check_fit(routing, part, &mut guards.tls, field).err());
            problems.extend(
                self.bind(id, (field, &part.needs), &mut policy, outcome)
                    .err(),
            );
            policy.documents.push(part.document.clone());
        }
        for problem in problems {
            guards
                .closed
                .get_or_insert_with(|| problem.message.as_str().into());
            outcome.report(problem);
        }
        if guards.closed.is_none() && !policy.documents.is_empty() {
            guards.policy = Some(Arc::new(policy));
        }
        guards
    }

    fn bind(
        &mut self,
        id: &Id,
        (field, needs): (&str, &Needs),
        policy: &mut RoutePolicy,
        outcome: &mut Outcome,
    ) -> Result<(), Problem> {
        let namespace = &*id.key.namespace;
        policy.secrets.extend(needs.secrets.iter().cloned());
        for name in &needs.ip_policies {
            let lists = Lists::named(self.snapshot, &id.key, None, [(field, name.as_str())])?;
            (policy.ip_policies).insert(name.clone(), self.rules.sources(Some(lists)));
        }
        for host in &needs.internal_hosts {
            if !self.serves(id, host) {
                outcome.warn(format!(
                    "{field}: forwards to {host}, which nothing in namespace {namespace} serves; \
                     create a Tunnel with that domain"
                ));
            }
        }
        for origin in &needs.origins {
            if let Some(key) = self.service_at(id, origin, field, outcome)? {
                policy.services.insert(origin.clone(), key);
            }
        }
        Ok(())
    }

    /// Checks that a policy may call the origin. For a Service, returns the key of its pods.
    fn service_at(
        &mut self,
        id: &Id,
        origin: &str,
        field: &str,
        outcome: &mut Outcome,
    ) -> Result<Option<Arc<str>>, Problem> {
        let refuse = |why: &str| {
            let message = format!("{field}: a policy calls {origin}, which {why}");
            Problem::new(Reason::BackendNotAllowed, message)
        };
        let url = Url::parse(origin, Scheme::Http).map_err(|why| refuse(&why))?;
        let upstream = url.upstream(&id.key.namespace);
        if let Upstream::Outside { host, .. } = &upstream {
            let is_public_name = host.contains('.')
                && host.parse::<IpAddr>().is_err()
                && upstreams::other_service(host).is_none();
            if self.serves(id, host) || (is_public_name && url.scheme.is_tls()) {
                return Ok(None);
            }
            if !self.snapshot.settings.allow_external_upstreams {
                return Err(refuse(&format!(
                    "is outside the namespace; use https with a DNS name, {REMEDY}"
                )));
            }
        }
        let uses = &mut outcome.hosting_mut().services;
        Ok(
            match upstreams::target(self.snapshot, &id.key, (&upstream, &field.into()), uses)? {
                Some(Target::Service(key)) => Some(key),
                _ => None,
            },
        )
    }

    /// Another namespace's host does not count, since anybody could claim the name of an issuer.
    fn serves(&mut self, caller: &Id, host: &str) -> bool {
        let namespace = &*caller.key.namespace;
        let keys = match values::is_internal(host) {
            true => [Some(internal_key(namespace, host)), None],
            false => [Some(host.to_owned()), wildcard_over(host)],
        };
        let keys = keys.iter().flatten().map(String::as_str);
        (self.calls).extend(keys.clone().map(|it| (it.into(), caller.clone())));
        keys.filter_map(|it| self.served.get(it)).next() == Some(&namespace)
    }
}

/// Gives `into` the stricter of each setting. The error names those that cannot both hold.
pub fn merge_tls(
    into: &mut Option<TerminateTls>,
    other: &TerminateTls,
) -> Result<(), &'static str> {
    let own = into.get_or_insert_default();
    let (has_own, has_other) = (!own.client_cas.is_empty(), !other.client_cas.is_empty());
    if has_own && has_other && own.client_cas != other.client_cas {
        return Err("client CAs");
    }
    if has_other {
        own.is_client_optional = other.is_client_optional && (!has_own || own.is_client_optional);
        own.client_cas.clone_from(&other.client_cas);
    }
    let least = own.min_version.max(other.min_version);
    let most = own.max_version.into_iter().chain(other.max_version).min();
    if most.is_some() && least > most {
        return Err("TLS versions");
    }
    (own.min_version, own.max_version) = (least, most);
    own.certificate = own.certificate.take().or(other.certificate.clone());
    Ok(())
}

fn check_fit(
    routing: &Routing,
    part: &CheckedPolicy,
    tls: &mut Option<TerminateTls>,
    field: &str,
) -> Result<(), Problem> {
    let why = match (routing.mode, &part.needs.tls) {
        (Mode::Tls | Mode::Passthrough, _) if part.needs.is_http => {
            "has rules for HTTP, and the edge reads no request of this host; keep only \
             on_tcp_connect, or serve the host as HTTP"
                .into()
        }
        (Mode::Passthrough, Some(_)) => {
            "has TLS settings, and TLS is passed through; remove them, or end TLS at the edge"
                .into()
        }
        (_, Some(other)) => match merge_tls(tls, other) {
            Ok(()) => return Ok(()),
            Err(what) => format!("has other {what} than the rest of this object; make them agree"),
        },
        (_, None) => return Ok(()),
    };
    let message = format!("{field}: the policy ({}) {why}", part.document.origin);
    Err(Problem::new(Reason::PolicyConflict, message))
}

fn traffic_policy<'a>(
    snapshot: &'a Snapshot,
    user: &Id,
    name: &Arc<str>,
    field: &str,
) -> Result<&'a traffic_policy::Spec, Problem> {
    let id = Kind::TrafficPolicy.id(user.key.sibling(name.clone()));
    match snapshot.objects.get(&id).map(|it| &it.spec) {
        Some(Ok(Spec::TrafficPolicy(spec))) => Ok(spec),
        Some(_) => Err(Problem::new(
            Reason::PolicyNotFound,
            format!(
                "{field}: TrafficPolicy \"{name}\" is invalid, so nobody is served; see its status"
            ),
        )),
        None => Err(Problem::absence(
            Reason::PolicyNotFound,
            format!(
                "{field}: there is no TrafficPolicy \"{name}\" in namespace {}, so nobody is \
                 served; create it or correct the name",
                user.key.namespace
            ),
        )),
    }
}

/// Where an object has its own policy, names TrafficPolicies, and names IPPolicies.
fn fields(kind: Kind) -> [&'static str; 3] {
    match kind {
        Kind::Ingress => [
            "metadata.annotations",
            ingress::POLICY_ANNOTATION,
            ingress::IP_POLICIES_ANNOTATION,
        ],
        _ => [
            "spec.trafficPolicy.inline",
            "spec.trafficPolicy.targetRef",
            "spec.ipPolicies",
        ],
    }
}

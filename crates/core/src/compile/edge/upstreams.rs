//! Finds what an upstream leads to, and the pods behind each Service.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use smartnat_api::field::escape;
use smartnat_api::mapping::ServicePort;
use smartnat_api::meta::Key;
use smartnat_api::status::Reason;
use smartnat_api::upstream::{self, Upstream};
use smartnat_api::values;

use crate::compile::endpoints::{EndpointCache, PortKey};
use crate::compile::{Facts, Outcome, Problem, ServiceUse, Snapshot};
use crate::edge::Target;
use crate::plan::{Backends, Protocol};

pub const REMEDY: &str = "name a Service of this namespace, or run with --allow-external-upstreams";

pub type Endpoints = BTreeMap<Arc<str>, Arc<[SocketAddr]>>;

pub fn target(
    snapshot: &Snapshot,
    user: &Key,
    upstream: (&Upstream, &Arc<str>),
    uses: &mut Vec<ServiceUse>,
) -> Result<Option<Target>, Problem> {
    target_for(Protocol::Tcp, snapshot, user, upstream, uses)
}

/// A Service that is missing is a target without pods, so that the route's policy can still answer.
pub fn target_for(
    protocol: Protocol,
    snapshot: &Snapshot,
    user: &Key,
    (upstream, field): (&Upstream, &Arc<str>),
    uses: &mut Vec<ServiceUse>,
) -> Result<Option<Target>, Problem> {
    let refuse = |why: String| Problem::new(Reason::BackendNotAllowed, format!("{field}: {why}"));
    let is_allowed = snapshot.settings.allow_external_upstreams;
    let (key, port) = match upstream {
        Upstream::None => return Ok(None),
        Upstream::Resource => return Err(refuse("is not a Service; name one".into())),
        Upstream::Service { name, port } => (user.sibling(name.clone()), port.clone()),
        Upstream::Outside { host, .. } if !is_allowed => {
            let namespace = &user.namespace;
            return Err(refuse(format!(
                "{host} is outside namespace {namespace}; {REMEDY}"
            )));
        }
        Upstream::Outside { host, port } => match other_service(host) {
            Some(key) => (key, ServicePort::Number(*port)),
            None => return external(host, *port).map(Some).map_err(refuse),
        },
    };
    let service = snapshot.service(&key);
    let port = (port.number(service, protocol)).map_or(port, ServicePort::Number);
    match (service.and_then(|it| it.external_name.as_deref()), &port) {
        (Some(_), _) if !is_allowed => Err(refuse(format!(
            "Service \"{}\" is an ExternalName; name a Service that has endpoints, or run with \
             --allow-external-upstreams",
            key.name
        ))),
        (Some(""), _) => Err(refuse(format!(
            "Service \"{}\" has no valid externalName; correct it",
            key.name
        ))),
        (Some(host), ServicePort::Number(port)) => external(host, *port).map(Some).map_err(refuse),
        _ => {
            let endpoints: Arc<str> = match protocol {
                Protocol::Tcp => format!("{key}:{port}").into(),
                Protocol::Udp => format!("{key}:{port}/udp").into(),
            };
            uses.push(ServiceUse {
                endpoints: endpoints.clone(),
                service: key,
                port,
                protocol,
                field: field.clone(),
            });
            Ok(Some(Target::Service(endpoints)))
        }
    }
}

/// Only `NAME.NAMESPACE.svc` counts. Without the `svc`, anybody could make a Service for `issuer.dev`.
pub fn other_service(host: &str) -> Option<Key> {
    let (name, namespace) = upstream::qualified_service(host)?;
    (host.split('.').count() > 2).then(|| Key::new(namespace, name))
}

fn external(host: &str, port: u16) -> Result<Target, String> {
    let address = host.parse::<IpAddr>().ok().filter(|it| !it.is_loopback());
    match address.and_then(values::unroutable) {
        Some(what) => Err(format!("{host} is {what}; give the address of a server")),
        None => {
            let host = host.into();
            Ok(Target::External { host, port })
        }
    }
}

/// Looks up the pods of the object's Services, and adds those that `found` lacks. Call it again after
/// a change of EndpointSlices.
pub fn find_pods(
    snapshot: &Snapshot,
    outcome: &mut Outcome,
    cache: &mut EndpointCache,
    found: &mut Endpoints,
) {
    let Facts::Hosting(hosting) = &mut outcome.facts else {
        return;
    };
    let (mut problems, mut counted) = (Vec::new(), HashSet::new());
    hosting.pods = 0;
    for used in &hosting.services {
        let backends = pods(snapshot, used, cache).map_err(|it| problems.push(it));
        let Ok(backends) = backends else { continue };
        if hosting.services.len() == 1 || counted.insert(&used.service) {
            hosting.pods += backends.active.len();
        }
        found.entry(used.endpoints.clone()).or_insert_with(|| {
            let old = snapshot.last_table.endpoints.get(&used.endpoints);
            let same = old.filter(|it| it.iter().eq(&backends.active)).cloned();
            same.unwrap_or_else(|| backends.active.iter().copied().collect())
        });
    }
    let all = hosting.own_problem.iter().chain(&problems);
    outcome.problem = all.min_by_key(|it| it.reason).cloned();
    problems.retain(|it| it.reason != Reason::NoReadyEndpoints);
    hosting.missing_backends = problems;
}

/// Those of the Service's first family, or if it has none, of the other: a pod may have both.
fn pods(
    snapshot: &Snapshot,
    used: &ServiceUse,
    cache: &mut EndpointCache,
) -> Result<Arc<Backends>, Problem> {
    let (field, wanted, Key { namespace, name }) = (&used.field, &used.port, &used.service);
    let protocol = used.protocol;
    let Some(service) = snapshot.service(&used.service) else {
        let message = format!(
            "{field}: there is no Service \"{name}\" in namespace {namespace}; create it or \
             correct the name"
        );
        return Err(Problem::absence(Reason::ServiceNotFound, message));
    };
    let ports = service.ports.iter().filter(|it| it.protocol == protocol);
    let Some(port) = ports
        .clone()
        .find(|it| ServicePort::Number(it.port) == *wanted)
    else {
        let offered = ports.take(8).map(|port| match wanted.name() {
            Some(_) if !port.name.is_empty() => escape(&port.name).into_owned(),
            _ => port.port.to_string(),
        });
        let message = format!(
            "{field}: Service \"{name}\" has no {} port {wanted}; add it to the Service, or use \
             one of [{}]",
            protocol.to_string().to_ascii_uppercase(),
            offered.collect::<Vec<_>>().join(", ")
        );
        return Err(Problem::new(Reason::PortNotFound, message));
    };
    let prefers_ipv6 = service.cluster_ips.first().is_some_and(IpAddr::is_ipv6);
    let mut refused = None;
    for is_ipv6 in [prefers_ipv6, !prefers_ipv6] {
        let key = PortKey {
            port_name: &*port.name,
            protocol,
            is_ipv6,
        };
        match cache.get(snapshot, &used.service, key) {
            Some(found) if !found.backends.active.is_empty() => return Ok(found.backends),
            found => refused = refused.or(found.and_then(|it| it.refused)),
        }
    }
    Err(match refused {
        Some((address, why)) => Problem::new(
            Reason::BackendNotAllowed,
            format!(
                "{field}: endpoint {address} of Service \"{name}\" is {why}; give the Service \
                 endpoints in the pod network"
            ),
        ),
        None => Problem::absence(
            Reason::NoReadyEndpoints,
            format!(
                "{field}: Service \"{name}\" has no ready endpoint for port {wanted}/{protocol}; check \
                 its pods, and that its EndpointSlices have a port of the same name"
            ),
        ),
    })
}

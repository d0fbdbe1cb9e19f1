//! The plan of a TailnetIngress's pod.
//!
//! An L4 expose is a frontend on each of the node's addresses. An HTTP expose is a route of the
//! edge's table, behind a frontend that leads to the edge.

mod backend;
mod config;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use smartnat_api::route::UpstreamTls;

pub use self::backend::{Endpoints, Missing, Service, resolve};
pub use self::config::{Backend, BackendTls, CERTIFICATE, Config, Expose, Http, SECRETS};
use super::peers;
use crate::edge::{self, Certificate, Host, Mode, Port, Route, RouteOptions, SecretName, Table};
use crate::plan::{Backends, Frontend, Listener, ObjectPlan, ObjectRef, Plan};

/// How long a body or a WebSocket may stand still.
const SILENCE_MS: u32 = 3_600_000;

/// `endpoints` has an entry for each expose, and `identity` holds the node's tailnet addresses.
pub fn plan(config: &Config, endpoints: &[Endpoints], identity: &[IpAddr]) -> Plan {
    let (mut objects, mut table) = (BTreeMap::new(), Table::default());
    for (expose, endpoints) in config.exposes.iter().zip(endpoints) {
        let object = config.object_ref(&expose.name);
        let mut plan = ObjectPlan::default();
        for &address in identity {
            let listener = Listener {
                address,
                protocol: expose.protocol,
                port: expose.port,
                last_port: expose.port,
            };
            let frontend = match expose.http {
                None => forward(endpoints, address),
                // The first expose on a port has the frontend for all.
                Some(_) if !add_port(&mut table, SocketAddr::new(address, expose.port)) => continue,
                Some(_) => Frontend::Edge {
                    sources: peers::sources(),
                },
            };
            plan.frontends.insert(listener, frontend);
        }
        if let Some(http) = &expose.http {
            add_routes(&mut table, &object, (expose, http), endpoints);
        }
        objects.insert(object, Arc::new(plan));
    }
    let (objects, idle): (BTreeMap<_, _>, BTreeMap<_, _>) =
        (objects.into_iter()).partition(|(_, it)| !it.frontends.is_empty());
    Plan {
        objects,
        idle: Arc::new(idle.into_keys().collect()),
        // So no peer reaches a socket of the pod itself, whatever the policy grants.
        dedicated: identity.iter().copied().collect(),
        edge: Arc::new(table),
        ..Plan::default()
    }
}

fn forward(endpoints: &Endpoints, address: IpAddr) -> Frontend {
    let [active, draining] = [&endpoints.active, &endpoints.draining].map(|pods| {
        let of_family = pods.iter().filter(|it| it.is_ipv4() == address.is_ipv4());
        of_family.copied().collect()
    });
    Frontend::Serve {
        sources: peers::sources(),
        backends: Arc::new(Backends::new(active, draining)),
        affinity: endpoints.has_affinity,
        preserve_client_ip: false,
    }
}

/// Each port number is a pool of its own. Returns whether the port is new.
fn add_port(table: &mut Table, address: SocketAddr) -> bool {
    let ports = &mut Arc::make_mut(&mut table.site).ports;
    let is_new = ports.iter().all(|it| it.address != address);
    ports.extend(is_new.then(|| Port {
        address,
        is_tls: true,
        pool: address.port().to_string().into(),
        https_port: address.port(),
        takes_connectors: false,
        is_floating: false,
        relay: None,
    }));
    is_new
}

fn add_routes(
    table: &mut Table,
    object: &ObjectRef,
    (expose, http): (&Expose, &Http),
    endpoints: &Endpoints,
) {
    let key: Arc<str> = expose.backend.to_string().into();
    (table.endpoints).insert(key.clone(), endpoints.of_one_family().collect());
    let mut route = Route::whole(object.clone(), peers::sources());
    route.matches.port = Some(expose.port);
    // Unlike an empty Service, this also ends the requests and WebSockets that are open.
    route.closed = (endpoints.missing.as_ref())
        .filter(|it| matches!(it, Missing::Consent(_)))
        .map(|it| it.message().into());
    route.options = RouteOptions {
        read_timeout_ms: Some(SILENCE_MS),
        send_timeout_ms: Some(SILENCE_MS),
        head_timeout_ms: Some(http.head_timeout_ms.unwrap_or(u32::MAX)),
        deadline_ms: http.deadline_ms,
        ..RouteOptions::default()
    };
    let tls = http.tls.as_ref().map(|tls| UpstreamTls {
        server_name: Some(tls.server_name.clone()),
        verifies: true,
        secret: Some(tls.secret.clone()),
    });
    route.backends.push(edge::Backend {
        weight: 1,
        target: edge::Target::Service(key),
        transport: edge::Transport {
            tls: tls.map(Box::new),
            ..edge::Transport::default()
        },
    });
    for name in &http.hosts {
        let host = table.hosts.entry(name.as_str().into()).or_insert_with(|| {
            Arc::new(Host {
                namespace: SECRETS.into(),
                pools: Vec::new(),
                mode: Mode::Http,
                certificate: Certificate::Secret(SecretName {
                    namespace: SECRETS.into(),
                    name: CERTIFICATE.into(),
                }),
                tls: None,
                routes: Vec::new(),
                has_domain: false,
            })
        });
        let host = Arc::make_mut(host);
        host.pools.push(expose.port.to_string().into());
        host.routes.push(route.clone());
    }
}

//! A connector's route for one TCP or UDP Tunnel.

use smartnat_api::kind::Id;
use smartnat_api::tunnel::PortTunnel;

use super::upstreams::{self, Endpoints};
use crate::compile::access::Lists;
use crate::compile::cache::Cache;
use crate::compile::{Outcome, Snapshot, object_ref};
use crate::edge::{Backend, Certificate, Host, Mode, Route, Transport};
use crate::plan::Protocol;

pub fn host(
    snapshot: &Snapshot,
    (id, spec): (&Id, &PortTunnel),
    outcome: &mut Outcome,
    (cache, endpoints): (&mut Cache, &mut Endpoints),
) -> Host {
    if spec.publication.preserve_client_ip == Some(true) {
        outcome.warn("spec.preserveClientIP: has no effect through a gateway; use upstream.proxyProtocolVersion".into());
    }
    let lists = Lists::resolve(snapshot, &id.key, &spec.publication.access);
    let sources = cache
        .rules
        .sources(lists.map_err(|it| outcome.report(it)).ok());
    let mut route = Route::whole(object_ref(id), sources);
    let mut url = spec.url();
    // Nothing tells which of its two addresses a UDP server has, and most have this one.
    if spec.protocol == Protocol::Udp && url.host == "localhost" {
        url.host = "127.0.0.1".into();
    }
    let upstream = (
        &url.upstream(&id.key.namespace),
        &"spec.upstream.url".into(),
    );
    let uses = &mut outcome.hosting_mut().services;
    match upstreams::target_for(spec.protocol, snapshot, &id.key, upstream, uses) {
        Ok(target) => route.backends.extend(target.map(|target| Backend {
            weight: 1,
            target,
            transport: Transport {
                proxy_protocol: spec.proxy_protocol,
                is_udp: spec.protocol == Protocol::Udp,
                ..Transport::default()
            },
        })),
        Err(problem) => {
            route.closed = Some(problem.message.as_str().into());
            outcome.report(problem);
        }
    }
    let problem = outcome.problem.clone();
    outcome.hosting_mut().finish(problem);
    upstreams::find_pods(snapshot, outcome, &mut cache.endpoints, endpoints);
    Host {
        namespace: id.key.namespace.clone(),
        pools: Vec::new(),
        mode: Mode::Passthrough,
        certificate: Certificate::None,
        tls: None,
        routes: vec![route],
        has_domain: false,
    }
}

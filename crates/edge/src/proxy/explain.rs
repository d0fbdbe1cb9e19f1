//! Says what would become of a request, without sending it to a pod.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::HOST;
use http::{HeaderName, HeaderValue, Method, Uri, request};
use smartnat_core::edge::{End, Explanation, Mode, Port, Question};
use smartnat_core::plan::Protocol;
use smartnat_policy::Tls;

use super::affinity;
use super::attempts::{no_connector, no_pod};
use super::client::Client;
use super::decide::{Stop, Trace, decide, decide_relay};
use super::memory::Collector;
use super::request::{host_name, prepare};
use super::transfer::Transfer;
use super::upload::Upload;
use crate::reason::{Reason, Refusal};
use crate::routing::Routing;
use crate::shared::Shared;
use crate::wait::Timer;
use crate::wire::channel::Length;

/// `only_host` is as in a [`Client`].
pub async fn explain(
    shared: &Shared,
    question: &Question,
    only_host: Option<Arc<str>>,
) -> Explanation {
    let (mut explanation, mut trace) = (Explanation::default(), Trace(Some(Vec::new())));
    let (status, reason, is_refusal, detail) =
        match walk(shared, (question, only_host), &mut explanation, &mut trace).await {
            Ok(()) => (None, "", false, String::new()),
            Err(Stop::Refuse(Refusal { reason, detail })) => {
                (Some(reason.status()), reason.name(), true, detail.into())
            }
            Err(Stop::Close(reason)) => (None, reason, true, "the connection is closed".into()),
            Err(Stop::Answer(it)) => {
                let location = it.response.headers().get(http::header::LOCATION);
                let location = location.and_then(|it| Some(format!("to {}", it.to_str().ok()?)));
                let detail = it.detail.or(location).unwrap_or_default();
                (Some(it.response.status()), it.reason, it.is_refusal, detail)
            }
        };
    let status = status.filter(|_| question.url.starts_with("http"));
    if !reason.is_empty() {
        let parts = [
            status.map(|it| it.to_string()),
            Some(reason.into()),
            Some(detail),
        ];
        let parts: Vec<_> = parts
            .into_iter()
            .flatten()
            .filter(|it| !it.is_empty())
            .collect();
        trace.add("Answer", || parts.join(": "));
    }
    let refusal = is_refusal.then(|| reason.into()).or(explanation.refusal);
    Explanation {
        steps: trace.0.unwrap_or_default(),
        status: status.map(|it| it.as_u16()).or(explanation.status),
        refused_by: explanation.refused_by.filter(|_| refusal.is_some()),
        refusal,
        ..explanation
    }
}

async fn walk(
    shared: &Shared,
    (question, only_host): (&Question, Option<Arc<str>>),
    explanation: &mut Explanation,
    trace: &mut Trace,
) -> Result<(), Stop> {
    let head = read(question).ok_or(Reason::BadRequest.because("the request is malformed"))?;
    let name = head.uri.authority().and_then(|it| host_name(it.as_str()));
    let name = name.ok_or(Reason::BadRequest.because("the URL has no host"))?;
    let routing = shared.routing.load_full();
    let port = match question.port() {
        Some(relayed) => find_relay(&routing, relayed, only_host.as_ref())?,
        None => find_port(&routing, &head.uri, &name, question)?,
    };
    explanation.port = Some(port.address);
    let is_relayed = port.relay.is_some();
    let host = match is_relayed {
        true => Some(routing.relay_of(&port).ok_or(Reason::PortNotPublished)?),
        false => routing.host(&name, &port.pool),
    };
    explanation.refused_by = host.and_then(|it| it.spec.account()).map(|_| End::Gateway);
    let mut client = Client::new(SocketAddr::new(question.client, 0), port);
    client.only_host = only_host;
    if host.is_some_and(|it| !client.may_reach(it)) {
        return Err(Reason::Misdirected.into());
    }
    if client.port.is_tls {
        let settings = host.map_or(&routing.default_tls.0, |it| &it.settings);
        client.settings = Some(settings.id);
        client.connection.tls = Some(Tls {
            server_name: Some(name.into()),
            version: "TLSv1.3",
            ..Tls::default()
        });
        if settings.needs_client_certificate
            && host.is_some_and(|it| it.spec.mode != Mode::Passthrough)
        {
            trace.add("TLS", || {
                "only with a client certificate of the host's CA".into()
            });
        }
    }

    let mut timer = Timer::default();
    let mut transfer = Transfer::new(shared, &client, &mut timer, Upload::new(Length::Empty));
    let mut request = prepare(head, &client)?;
    let decision = match host.filter(|it| is_relayed || client.port.is_tls && !it.is_http()) {
        Some(host) => decide_relay(&mut transfer, host.clone(), trace),
        None => {
            decide(
                &mut transfer,
                &mut request,
                &mut Collector::default(),
                trace,
            )
            .await
        }
    };
    let first = transfer.hops.first();
    explanation.object = first.map(|it| it.host.spec.routes[it.position].object.clone());
    decision?;

    let hop = transfer.hops.last().ok_or(Reason::NoRoute)?;
    let why = "the route has no upstream, and its policy neither answered nor forwarded";
    let backend = hop.route().backend().ok_or(Reason::NoRoute.because(why))?;
    if let Some((gateway, remote)) = &backend.dialer.remote {
        let asked = gateway
            .get()
            .ok_or(Reason::NoConnector)?
            .explain(remote, question);
        let (session, verdict) = asked.await.map_err(|it| no_connector(&it))?;
        trace.add("Session", || session.clone());
        trace.add("Connector", || match &verdict {
            None => "gave no verdict; run this command there".into(),
            Some(Explanation {
                refusal: Some(why), ..
            }) => format!("refuses it as {why}; run this command there for the details"),
            Some(Explanation {
                status: Some(status),
                ..
            }) => format!("answers with {status}"),
            Some(_) => "would send it to its upstream".into(),
        });
        let verdict = verdict.unwrap_or_default();
        (explanation.status, explanation.refusal) = (verdict.status, verdict.refusal);
        explanation.refused_by = Some(End::Connector);
        let is_forwarded = explanation.refusal.is_none() && explanation.status.is_none();
        explanation.upstream = is_forwarded.then(|| "the connector".into());
        return Ok(());
    }
    let cookie = hop.options().affinity.as_deref();
    let preferred = cookie.and_then(|it| affinity::preferred_pod(it, &request.head.headers));
    let service = &backend.service;
    service.resolve().await;
    let pod = service.peek(preferred).ok_or_else(|| no_pod(backend))?;
    trace.add("Pod", || {
        let (address, count) = (pod.address, service.pods.load().len());
        let how = match preferred == Some(pod.id) {
            true => "by its cookie, among",
            false => "the next of",
        };
        let target = hop
            .host
            .is_http()
            .then(|| format!(", as {}", request.head.uri));
        format!(
            "{address}, {how} {count} of {}{}",
            service.name,
            target.unwrap_or_default()
        )
    });
    explanation.upstream = Some(pod.address.to_string());
    Ok(())
}

fn read(question: &Question) -> Option<request::Parts> {
    let (mut head, ()) = http::Request::new(()).into_parts();
    head.method = Method::from_bytes(question.method.as_bytes()).ok()?;
    head.uri = Uri::try_from(&question.url).ok()?;
    for (name, value) in &question.headers {
        let name = HeaderName::from_bytes(name.as_bytes()).ok()?;
        head.headers
            .try_append(name, HeaderValue::from_str(value).ok()?)
            .ok()?;
    }
    head.headers.remove(HOST);
    Some(head)
}

/// A connector has no ports of its own, and is told the host.
fn find_relay(
    routing: &Routing,
    (protocol, address): (Protocol, SocketAddr),
    only_host: Option<&Arc<str>>,
) -> Result<Arc<Port>, Refusal> {
    let ports = match protocol {
        Protocol::Tcp => &routing.ports,
        Protocol::Udp => &routing.udp_ports,
    };
    let port = match only_host {
        Some(key) => (routing.hosts.get(key).filter(|it| it.spec.pools.is_empty()))
            .map(|_| Port::relayed(address, key.clone()).into()),
        None => ports.get(&address).filter(|it| it.relay.is_some()).cloned(),
    };
    port.ok_or(Reason::PortNotPublished.because("no Tunnel is served on that port"))
}

/// A port of the client's family, and one that serves the host if there is a choice.
fn find_port(
    routing: &Routing,
    url: &Uri,
    name: &str,
    question: &Question,
) -> Result<Arc<Port>, Refusal> {
    let is_tls = url.scheme_str() != Some("http");
    let ports = routing.ports.values().filter(|it| {
        it.relay.is_none()
            && (it.is_tls, it.address.is_ipv6()) == (is_tls, question.client.is_ipv6())
            && url.port_u16().is_none_or(|port| port == it.address.port())
    });
    let best = ports.min_by_key(|it| (routing.host(name, &it.pool).is_none(), it.address));
    let why = "no pool has such an edge port on this node, in the client's address family";
    best.cloned().ok_or(Reason::PortNotPublished.because(why))
}

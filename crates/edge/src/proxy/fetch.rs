//! The requests that a policy makes itself, for a key set or to an authentication service.

use std::net::IpAddr;
use std::sync::{Arc, PoisonError};

use bytes::Bytes;
use http::header::HOST;
use http::uri::Scheme;
use http::{HeaderValue, Response, Uri, request};
use rustls::pki_types::ServerName;
use smartnat_core::edge::{ANY_HOST, Port, RouteOptions, Transport};
use smartnat_policy::{ClientSpecific, Request, Tls};

use super::attempts::Attempts;
use super::client::Client;
use super::memory::Collector;
use super::request::host_name;
use super::transfer::{Transfer, Wishes};
use super::upload::Upload;
use super::{Ending, Incoming, serve_subrequest};
use crate::reason::Reason;
use crate::routing::{Backend, RoutePolicy};
use crate::shared::Shared;
use crate::upstream::{Dialer, Service, client_config};
use crate::wait::Timer;
use crate::wire::channel::{Downstream, Length};

const MAX_ORIGINS: usize = 1024;

/// It may call a Service or a host of its namespace, or an HTTPS server by its name. Another
/// namespace's host must show a valid certificate too, since anyone can claim a free name.
pub async fn fetch(
    shared: &Shared,
    client: &Client,
    (namespace, policy): (&str, &RoutePolicy),
    request: http::Request<()>,
) -> Result<Response<Bytes>, String> {
    let (mut head, ()) = request.into_parts();
    let authority = head.uri.authority().map_or("", |it| it.as_str());
    let host = host_name(authority).ok_or("the URL has no host")?;
    let is_https = head.uri.scheme() == Some(&Scheme::HTTPS);
    let (scheme, default_port) = if is_https {
        ("https", 443)
    } else {
        ("http", 80)
    };
    let port = head.uri.port_u16().unwrap_or(default_port);
    let origin = format!("{scheme}://{host}:{port}");
    let authority = HeaderValue::from_str(authority).map_err(|it| it.to_string())?;
    head.headers.insert(HOST, authority);
    head.uri = (head.uri.path_and_query().cloned()).map_or_else(Uri::default, Uri::from);

    if let Some(backend) = policy.services.get(&origin) {
        return from_backend(shared, client, backend, head, host).await;
    }
    let (own_port, allows_external) = {
        let routing = shared.routing.load();
        let mut ports = routing.ports.values().filter(|it| {
            let own = routing.host(&host, &it.pool);
            (it.address.port(), it.is_tls) == (port, is_https)
                && own.is_some_and(|it| &*it.key != ANY_HOST && &*it.spec.namespace == namespace)
        });
        (ports.next().cloned(), routing.allows_external_upstreams)
    };
    if let Some(port) = own_port {
        return from_own_host(shared, client, port, head, host).await;
    }
    let bare = host.trim_matches(['[', ']']);
    if !allows_external && (!is_https || bare.parse::<IpAddr>().is_ok()) {
        return Err(format!(
            "{origin} is outside the namespace, and needs --allow-external-upstreams"
        ));
    }
    let backend = external(shared, origin, (bare, port), is_https)?;
    from_backend(shared, client, &backend, head, host).await
}

async fn from_backend(
    shared: &Shared,
    client: &Client,
    backend: &Backend,
    head: request::Parts,
    host: String,
) -> Result<Response<Bytes>, String> {
    let request = Request::new(head, host)?;
    let (mut timer, mut collector) = (Timer::default(), Collector::default());
    let mut transfer = Transfer::new(shared, client, &mut timer, Upload::new(Length::Empty));
    let mut attempts = Attempts::new(backend, &RouteOptions::default(), &shared.stats);
    let wishes = Wishes::default();
    let asked = transfer.ask(&mut attempts, &request, &wishes, &mut collector);
    let (mut link, response) = asked.await.map_err(|it| it.detail)?;
    (collector.send_head(response.head, response.length)).map_err(|it| it.to_string())?;
    let body = transfer.relay_body(&request, link.channel(), &mut collector, None);
    body.await.map_err(|it| it.detail)?;
    link.release();
    collector
        .into_response()
        .ok_or("there was no response".into())
}

/// The host judges it as a request of the same client, but without that one's certificate.
async fn from_own_host(
    shared: &Shared,
    asking: &Client,
    port: Arc<Port>,
    head: request::Parts,
    host: String,
) -> Result<Response<Bytes>, String> {
    if asking.is_subrequest {
        return Err(format!("{host} needs a request of its own to be answered"));
    }
    let mut client = Client::new(asking.connection.client, port);
    client.is_subrequest = true;
    if client.port.is_tls {
        let routing = shared.routing.load();
        let settings = routing
            .host(&host, &client.port.pool)
            .map(|it| &it.settings);
        let settings = settings.filter(|it| !it.needs_client_certificate);
        client.settings = Some(settings.unwrap_or(&routing.default_tls.0).id);
        client.connection.tls = Some(Tls {
            server_name: Some(host.into()),
            version: "TLSv1.3",
            ..Tls::default()
        });
    }
    let incoming = Incoming {
        head,
        length: Length::Empty,
        wishes: Wishes::default(),
    };
    let mut collector = Collector::default();
    let ending = serve_subrequest(shared, &client, incoming, &mut collector).await;
    match (ending, collector.into_response()) {
        (Ending::Complete, Some(response)) => Ok(response),
        (Ending::CloseConnection, _) => {
            let mut response = Reason::SourceDenied.response();
            response.extensions_mut().insert(ClientSpecific);
            Ok(response)
        }
        _ => Err("its response was cut short".into()),
    }
}

fn external(
    shared: &Shared,
    origin: String,
    (host, port): (&str, u16),
    is_https: bool,
) -> Result<Arc<Backend>, String> {
    let mut origins = shared
        .origins
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = origins.get(&origin) {
        return Ok(known.clone());
    }
    let name = ServerName::try_from(host.to_owned()).map_err(|it| it.to_string())?;
    let config = is_https
        .then(|| client_config(true, None, None))
        .transpose();
    let tls = config.map_err(|it| it.to_string())?.map(|it| (it, name));
    let backend = Arc::new(Backend {
        weight: 1,
        service: Arc::new(Service::external(host, port)),
        dialer: Arc::new(Dialer::new(&Transport::default(), tls)),
    });
    if origins.len() == MAX_ORIGINS {
        origins.clear();
    }
    origins.insert(origin, backend.clone());
    Ok(backend)
}

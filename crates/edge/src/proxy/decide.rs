//! Finds a request's route, and runs its guards. `explain` takes the same steps.

use std::sync::Arc;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderValue, Response, StatusCode};
use smartnat_core::edge::{Certificate, Mode, PathMatch};
use smartnat_policy::{Answer, Request, State, Verdict};

use super::client::Client;
use super::hop::Hop;
use super::policy_io::PolicyIo;
use super::transfer::Transfer;
use crate::limits::MAX_HOPS;
use crate::reason::{Reason, Refusal, plain_response};
use crate::routing::{CHALLENGE_PATH, Host, Routing};
use crate::wire::channel::Channel;

/// Why a request goes to no pod.
pub enum Stop {
    Refuse(Refusal),
    Answer(Box<Answer>),
    /// The connection is closed without an answer.
    Close(&'static str),
}

/// The steps that `explain` shows. While serving it is `None`, and nothing is formatted.
pub struct Trace(pub Option<Vec<(String, String)>>);

/// Fills `transfer.hops`. On success, the last one's backend is to get the request.
pub async fn decide(
    transfer: &mut Transfer<'_>,
    request: &mut Request,
    channel: &mut dyn Channel,
    trace: &mut Trace,
) -> Result<(), Stop> {
    let (shared, client) = (transfer.shared, transfer.client);
    let mut host = public_host(&shared.routing.load(), client, request)?;
    for is_first in (0..MAX_HOPS).map(|it| it == 0) {
        let position = host.route_for(&client.port, request.path());
        let hop = position.map(|it| Hop::new(host.clone(), it, Some(request.head.uri.clone())));
        trace.host(&host, position);
        transfer.hops.extend(hop);
        let (Some(position), Some(hop)) = (position, transfer.hops.last_mut()) else {
            return Err(Reason::NoRoute
                .because("no route of the host has this path")
                .into());
        };
        let route = &host.routes[position];
        // A connector that ends TLS orders its own certificate, and judges these requests itself.
        let is_challenge =
            !host.is_http() && host.is_remote() && request.path().starts_with(CHALLENGE_PATH);
        if !is_challenge {
            admit_source(&host, position, client, trace)?;
        }
        if is_first {
            check_transport(&host, position, client, request)?;
        }
        check_open(&host, position)?;
        transfer
            .upload
            .restrict(host.options(position).max_body_bytes)?;
        let Some(policy) = &route.policy else {
            return Ok(());
        };
        let scope = client.scope(route);
        // A CA cannot authenticate, so such a route keeps only its restrictions of sources.
        if route.is_for_challenges {
            let is_admitted = policy.rules.admits_source(scope, request);
            return (is_admitted.then_some(())).ok_or(Reason::SourceDenied.into());
        }

        let state = &mut hop.state;
        state.trace = trace.0.as_ref().map(|_| Vec::new());
        let mut verdict = policy.rules.on_connect(scope, state);
        // Handing the connection over must not skip the guards of its requests.
        if let Verdict::Continue | Verdict::Forward(_) = verdict {
            let mut io = PolicyIo {
                shared,
                client,
                host: &host,
                policy,
                upload: &mut transfer.upload,
                channel,
                failure: None,
            };
            hop.has_run_policy = true;
            match policy
                .rules
                .on_request(scope, request, state, &mut io)
                .await
            {
                Verdict::Continue => {}
                other => verdict = other,
            }
            io.failure.map_or(Ok(()), Err)?;
        }
        trace.rules(state);
        match follow(verdict, &shared.routing.load(), &host)? {
            Some(next) if next.is_http() => host = next,
            Some(_) => {
                return Err(Reason::RouteClosed
                    .because("its internal host is not HTTP")
                    .into());
            }
            None => return Ok(()),
        }
    }
    Err(Reason::ForwardingLoop.into())
}

/// The same for a connection that is relayed, whose host the handshake has named.
pub fn decide_relay(
    transfer: &mut Transfer,
    mut host: Arc<Host>,
    trace: &mut Trace,
) -> Result<(), Stop> {
    let client = transfer.client;
    for _ in 0..MAX_HOPS {
        match client.port.relay.as_ref() == Some(&host.key) {
            true => trace.object(&host),
            false => trace.host(&host, host.routes.first().map(|_| 0)),
        }
        let route = host.routes.first().ok_or(Reason::NoRoute)?;
        transfer.hops.push(Hop::new(host.clone(), 0, None));
        admit_source(&host, 0, client, trace)?;
        check_open(&host, 0)?;
        let (Some(policy), Some(hop)) = (&route.policy, transfer.hops.last_mut()) else {
            return Ok(());
        };
        hop.state.trace = trace.0.as_ref().map(|_| Vec::new());
        let verdict = policy.rules.on_connect(client.scope(route), &mut hop.state);
        trace.rules(&mut hop.state);
        match follow(verdict, &transfer.shared.routing.load(), &host)? {
            // Its rules for requests would be skipped.
            Some(next) if next.is_http() => {
                return Err(Reason::RouteClosed
                    .because("its internal host is HTTP")
                    .into());
            }
            Some(next) => host = next,
            None => return Ok(()),
        }
    }
    Err(Reason::ForwardingLoop.into())
}

fn public_host(routing: &Routing, client: &Client, request: &Request) -> Result<Arc<Host>, Stop> {
    let host = routing.host(&request.host, &client.port.pool);
    if client.only_host.is_some() && !host.is_some_and(|it| client.may_reach(it)) {
        return Err(Reason::Misdirected
            .because("the connection was opened for another host")
            .into());
    }
    if let Some(token) = request.path().strip_prefix(CHALLENGE_PATH)
        && let Some(proof) = (routing.issued.challenges).get(&(request.host.clone(), token.into()))
    {
        return Err(answer(
            "AcmeChallenge",
            plain_response(StatusCode::OK, proof.clone()),
        ));
    }
    Ok(host
        .cloned()
        .ok_or(Reason::NoHost.because("no Ingress or Tunnel has this host here"))?)
}

fn admit_source(
    host: &Host,
    position: usize,
    client: &Client,
    trace: &mut Trace,
) -> Result<(), Stop> {
    let (sources, address) = (
        &host.routes[position].sources,
        client.connection.client.ip(),
    );
    trace.add("Sources", || sources.describe(address));
    (sources.admits(address).then_some(())).ok_or(Reason::SourceDenied.into())
}

fn check_open(host: &Host, position: usize) -> Result<(), Stop> {
    match host.why_closed(position) {
        Some(why) => Err(Reason::RouteClosed.because(why.to_string()).into()),
        None => Ok(()),
    }
}

/// A request may use a connection only if its host would have accepted that one's handshake.
fn check_transport(
    host: &Host,
    position: usize,
    client: &Client,
    request: &Request,
) -> Result<(), Stop> {
    let is_challenge = request.path().starts_with(CHALLENGE_PATH);
    let misdirected = |why| Err(Reason::Misdirected.because(why).into());
    match client.settings {
        Some(_) if !host.is_http() => misdirected("the host takes whole connections, by SNI"),
        Some(_) if host.closed.is_some() => Ok(()),
        Some(id) if id != host.settings.id => misdirected("the host has other TLS settings"),
        Some(_) => Ok(()),
        None if host.is_remote() => Ok(()),
        None if !host.is_http() => Err(redirect(client, request)),
        None if host.routes[position].is_for_challenges => Ok(()),
        None if host.settings.needs_client_certificate => Err(redirect(client, request)),
        None if host.options(position).redirects_to_https && !is_challenge => {
            Err(redirect(client, request))
        }
        None => Ok(()),
    }
}

fn redirect(client: &Client, request: &Request) -> Stop {
    let (host, target) = (&request.host, &request.head.uri);
    let url = match client.port.https_port {
        _ if target == "*" => return Reason::BadRequest.because("the host needs HTTPS").into(),
        443 => format!("https://{host}{target}"),
        port => format!("https://{host}:{port}{target}"),
    };
    let Ok(url) = HeaderValue::try_from(url) else {
        return Reason::BadRequest.into();
    };
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::PERMANENT_REDIRECT;
    response.headers_mut().insert(LOCATION, url);
    answer("HttpsRedirect", response)
}

fn answer(reason: &'static str, response: Response<Bytes>) -> Stop {
    Stop::Answer(Box::new(Answer {
        response,
        reason,
        is_refusal: false,
        detail: None,
    }))
}

/// The internal host that a verdict hands over to, if any.
fn follow(verdict: Verdict, routing: &Routing, from: &Host) -> Result<Option<Arc<Host>>, Stop> {
    match verdict {
        Verdict::Continue => Ok(None),
        Verdict::Respond(answer) => Err(Stop::Answer(answer)),
        Verdict::Close(reason) => Err(Stop::Close(reason)),
        Verdict::Forward(name) => match routing.internal(from, &name) {
            Some(host) => Ok(Some(host.clone())),
            None => {
                let why = format!("namespace {} has no host {name}", from.spec.namespace);
                Err(Reason::RouteClosed.because(why).into())
            }
        },
    }
}

impl Trace {
    pub fn add(&mut self, label: &str, text: impl FnOnce() -> String) {
        if let Some(steps) = &mut self.0 {
            steps.push((label.to_owned(), text()));
        }
    }

    /// For a port of the tunnel and for a gateway's host, whose one route takes everything.
    fn object(&mut self, host: &Host) {
        if let Some(route) = host.spec.routes.first() {
            self.add("Object", || route.object.to_string().replacen("//", "/", 1));
        }
    }

    fn host(&mut self, host: &Host, position: Option<usize>) {
        self.add("Host", || {
            let how = match (host.spec.mode, &host.certificate) {
                _ if host.is_internal() => "internal".into(),
                (Mode::Http | Mode::Tls, None) if host.spec.certificate == Certificate::None => {
                    "it has no certificate here".into()
                }
                (Mode::Passthrough, _) => "TLS is passed through".into(),
                (_, Some(it)) => format!("its certificate expires at {}", it.not_after),
                (_, None) => "its certificate is self-signed".into(),
            };
            match host.spec.account() {
                Some(account) if host.routes.is_empty() => format!(
                    "{} is reserved for account {account}, and no connector serves it",
                    host.key
                ),
                Some(account) => format!("{} of account {account}; {how}", host.key),
                None => format!("{} of namespace {}; {how}", host.key, host.spec.namespace),
            }
        });
        if host.spec.account().is_some() {
            self.object(host);
        } else if let Some(route) = position.map(|it| &host.spec.routes[it]) {
            self.add("Route", || match &route.matches.path {
                PathMatch::Prefix(path) if path.is_empty() => {
                    format!("{}, every path", route.object)
                }
                PathMatch::Prefix(path) => format!("{}, the prefix {path}", route.object),
                PathMatch::Exact(path) => format!("{}, exactly {path}", route.object),
                PathMatch::StartsWith(path) => format!("{}, starting with {path}", route.object),
                PathMatch::Regex(path) => format!("{}, the pattern {path}", route.object),
            });
        }
    }

    fn rules(&mut self, state: &mut State) {
        for step in state.trace.take().into_iter().flatten() {
            self.add("Rule", || format!("{}: {}", step.rule, step.outcome));
        }
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(refusal)
    }
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Refuse(reason.into())
    }
}

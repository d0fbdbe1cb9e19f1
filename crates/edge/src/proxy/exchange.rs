//! One request from its head to the end of its response.

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, DATE, HOST, SET_COOKIE, UPGRADE};
use http::{HeaderValue, Method, Response, StatusCode, response};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use smartnat_policy::{ClientSpecific, Encoding, Request, Verdict};
use tokio::time::timeout;

use super::attempts::Attempts;
use super::compress::Compressor;
use super::decide::{Stop, Trace, decide};
use super::outcome::{Asked, Outcome};
use super::pump::{Pump, Stage};
use super::transfer::{Transfer, Wishes};
use super::{Ending, affinity};
use crate::reason::{REASON_HEADER, Reason, Refusal};
use crate::wire::channel::{Downstream, Error, Frame, Length};
use crate::wire::headers::has_body;

pub struct Exchange<'a> {
    pub transfer: Transfer<'a>,
    pub request: Request,
    pub wishes: Wishes,
    pub client: &'a mut dyn Downstream,
    pub outcome: Outcome,
}

impl Exchange<'_> {
    pub async fn run(&mut self) -> Ending {
        let uri = self.request.head.uri.clone();
        let mut trace = Trace(None);
        let decision = decide(
            &mut self.transfer,
            &mut self.request,
            self.client,
            &mut trace,
        )
        .await;
        let _active = self
            .transfer
            .hops
            .first()
            .map(|it| it.route().stats.start());
        let is_admitted = decision.is_ok();
        let forwarded = match decision {
            Ok(()) => self.forward().await,
            Err(stop) => Err(stop),
        };
        let ending = match forwarded {
            Ok(()) => Ending::Complete,
            Err(stop) => Box::pin(self.stop(stop, is_admitted)).await,
        };
        let asked = Asked {
            head: &self.request.head,
            host: &self.request.host,
            uri: &uri,
        };
        self.outcome.record(&mut self.transfer, Some(asked));
        ending
    }

    async fn forward(&mut self) -> Result<(), Stop> {
        let hop = self.transfer.hops.last().ok_or(Reason::NoRoute)?;
        let (host, position) = (hop.host.clone(), hop.position);
        let (route, options) = (&host.routes[position], host.options(position));
        let why = "the route has no upstream, and its policy neither answered nor forwarded";
        let backend = route.backend().ok_or(Reason::NoRoute.because(why))?;
        let headers = &mut self.request.head.headers;
        if let Some(name) = &route.upstream_host {
            headers.insert(HOST, name.clone());
        }
        let mut attempts = Attempts::new(backend, options, &self.transfer.shared.stats);
        let cookie = options.affinity.as_deref();
        attempts.preferred = cookie.and_then(|it| affinity::preferred_pod(it, headers));
        self.transfer.set_timeouts(options);

        let asked = (self.transfer).ask(&mut attempts, &self.request, &self.wishes, self.client);
        let (mut link, response) = asked.await?;
        let (mut head, mut length) = (response.head, response.length);
        if let Some(cookie) = cookie.filter(|_| attempts.preferred != Some(link.pod.id)) {
            let value = affinity::set_cookie(cookie, link.pod.id, self.transfer.client.is_secure());
            (head.headers).extend(value.map(|it| (SET_COOKIE, it)));
        }
        let encoding = self.apply_policies(&mut head)?;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let is_due =
                self.wishes.upgrade.is_some() && self.transfer.sending.stage == Stage::Done;
            let protocol = response.hop.upgrade.filter(|_| is_due);
            let why = "it switched protocols unasked, or before the end of the request";
            (head.headers).insert(
                UPGRADE,
                protocol.ok_or(Reason::UpstreamFailed.because(why))?,
            );
            self.send_head(head, Length::Empty)?;
            let tunnel = (self.transfer).tunnel(Some(&self.request), link.channel(), self.client);
            return Ok(tunnel.await?);
        }
        let encoding = encoding.filter(|_| length != Length::Empty);
        let compressor = encoding.map(|it| Box::new(Compressor::new(it, &mut head.headers)));
        if compressor.is_some() {
            length = Length::Unknown;
        }
        self.send_head(head, length)?;
        self.transfer.receiving = Pump::new(length == Length::Empty);
        let body =
            (self.transfer).relay_body(&self.request, link.channel(), self.client, compressor);
        body.await?;
        link.release();
        Ok(())
    }

    /// Runs the response rules of each route, the innermost first. Each runs at most once.
    fn apply_policies(&mut self, head: &mut response::Parts) -> Result<Option<Encoding>, Stop> {
        let (client, mut encoding) = (self.transfer.client, None);
        for hop in self.transfer.hops.iter_mut().rev() {
            let has_run = std::mem::take(&mut hop.has_run_policy);
            let (route, state) = hop.with_state();
            let Some(policy) = route.policy.as_ref().filter(|_| has_run) else {
                continue;
            };
            let finish =
                (policy.rules).on_response(client.scope(route), &self.request, head, state);
            match finish.verdict {
                Verdict::Continue | Verdict::Forward(_) => encoding = encoding.or(finish.encoding),
                Verdict::Respond(answer) => return Err(Stop::Answer(answer)),
                Verdict::Close(reason) => return Err(Stop::Close(reason)),
            }
        }
        Ok(encoding)
    }

    fn send_head(&mut self, mut head: response::Parts, length: Length) -> Result<(), Refusal> {
        if !head.headers.contains_key(DATE) {
            head.headers.extend(date().map(|it| (DATE, it)));
        }
        let took = self.transfer.watchdog.started.elapsed();
        self.transfer.stats().add_response(head.status, took);
        self.outcome.status = Some(head.status);
        let sent = self.client.send_head(head, length);
        sent.map_err(|_| Reason::ClientLeft.into())
    }

    /// Answers in the pod's place, if the client has had no head yet.
    async fn stop(&mut self, mut stop: Stop, was_admitted: bool) -> Ending {
        let is_client_specific = match &stop {
            Stop::Refuse(refusal) => refusal.reason == Reason::SourceDenied,
            Stop::Answer(answer) if answer.is_outage() => false,
            // A response rule that is no refusal, such as an error page, stands for the pod's answer.
            Stop::Answer(answer) => answer.is_refusal || !was_admitted,
            Stop::Close(_) => true,
        };
        let (mut head, body) = loop {
            let response = match stop {
                Stop::Close(reason) => {
                    (self.outcome.reason, self.outcome.is_refusal) = (reason, true);
                    return Ending::CloseConnection;
                }
                Stop::Refuse(refusal) => {
                    let reason = refusal.reason;
                    self.outcome.refuse(refusal);
                    if self.outcome.status.is_some() || reason == Reason::ClientLeft {
                        self.outcome.status.get_or_insert(reason.status());
                        return Ending::Aborted;
                    }
                    // The host's own settings have changed, and not every client reconnects on a 421.
                    let is_own = self.transfer.client.server_name() == Some(&self.request.host);
                    if reason == Reason::Misdirected && is_own {
                        self.client.retire();
                    }
                    reason.response()
                }
                Stop::Answer(mut answer) => {
                    (self.outcome.reason, self.outcome.is_refusal) =
                        (answer.reason, answer.is_refusal);
                    self.outcome.detail = answer.detail.unwrap_or_default().into();
                    if answer.is_refusal {
                        let reason = HeaderValue::from_static(answer.reason);
                        answer.response.headers_mut().insert(REASON_HEADER, reason);
                    }
                    answer.response
                }
            };
            let (mut head, body) = response.into_parts();
            match self.apply_policies(&mut head) {
                Ok(_) => break (head, body),
                Err(other) => stop = other,
            }
        };
        if self.transfer.client.is_subrequest && is_client_specific {
            head.extensions.insert(ClientSpecific);
        }
        let (head, length, body) =
            frame(&self.request.head.method, Response::from_parts(head, body));
        self.transfer.receiving.bytes = body.len() as u64;
        if self.send_head(head, length).is_err() {
            return Ending::Aborted;
        }
        send_body(self.client, body, self.transfer.shared.options.idle_timeout).await
    }
}

/// Answers a request that has no route, since it could not be read.
pub async fn reject(
    client: &mut dyn Downstream,
    method: &Method,
    reason: Reason,
    patience: Duration,
) -> Ending {
    let (mut head, length, body) = frame(method, reason.response());
    head.headers.extend(date().map(|it| (DATE, it)));
    match client.send_head(head, length) {
        Ok(()) => send_body(client, body, patience).await,
        Err(_) => Ending::Aborted,
    }
}

fn frame(method: &Method, response: Response<Bytes>) -> (response::Parts, Length, Bytes) {
    let (mut head, body) = response.into_parts();
    if has_body(&Method::GET, head.status) {
        head.headers.insert(CONTENT_LENGTH, body.len().into());
    }
    match has_body(method, head.status) && !body.is_empty() {
        true => (head, Length::Known(body.len() as u64), body),
        false => (head, Length::Empty, Bytes::new()),
    }
}

async fn send_body(client: &mut dyn Downstream, body: Bytes, patience: Duration) -> Ending {
    let sending = async {
        if !body.is_empty() {
            client.send(Frame::Last(body))?;
        }
        poll_fn(|cx| client.poll_flush(cx)).await
    };
    match timeout(patience, sending).await {
        Ok(Ok::<(), Error>(())) => Ending::Complete,
        _ => Ending::Aborted,
    }
}

fn date() -> Option<HeaderValue> {
    let text = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now());
    HeaderValue::try_from(text.ok()?).ok()
}

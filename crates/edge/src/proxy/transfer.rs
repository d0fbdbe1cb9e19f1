//! Carries a request to a pod and its response back. Both bodies move at once.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::HeaderValue;
use smartnat_core::edge::RouteOptions;
use smartnat_policy::Request;
use tokio::time::Instant;

use super::attempts::{Attempts, milliseconds_or};
use super::client::Client;
use super::compress::Compressor;
use super::hop::Hop;
use super::pump::{Failure, Pump, Stage};
use super::upload::Upload;
use super::watchdog::Watchdog;
use crate::limits::{DRAINING_FLOW_TIMEOUT, REMOTE_TIMEOUT, TUNNEL_TIMEOUT};
use crate::observe::Stats;
use crate::reason::{Reason, Refusal};
use crate::shared::Shared;
use crate::upstream::{Link, Outgoing};
use crate::wait::{Subscription, Timer};
use crate::wire::channel::{Channel, Departure, Downstream, Error, Length};
use crate::wire::http1::ResponseHead;

/// One request, or one relayed connection.
pub struct Transfer<'a> {
    pub shared: &'a Shared,
    pub client: &'a Client,
    /// The routes that have admitted it. The last one has the backend.
    pub hops: Vec<Hop>,
    pub watchdog: Watchdog<'a>,
    pub upload: Upload,
    pub sending: Pump,
    pub receiving: Pump,
    pub upstream: Option<SocketAddr>,
    read_timeout: Option<u32>,
    send_timeout: Option<u32>,
    /// `None` once the head of the response has come.
    head_timeout: Option<u32>,
    /// The bytes in and out that the route's counters have.
    counted: [u64; 2],
}

/// What a client has asked of its connection.
#[derive(Default)]
pub struct Wishes {
    pub upgrade: Option<HeaderValue>,
    pub takes_trailers: bool,
}

enum NoResponse {
    Upstream(Error),
    Refused(Refusal),
}

impl<'a> Transfer<'a> {
    pub fn new(
        shared: &'a Shared,
        client: &'a Client,
        timer: &'a mut Timer,
        upload: Upload,
    ) -> Self {
        Self {
            shared,
            client,
            hops: Vec::new(),
            watchdog: Watchdog::new(timer),
            upload,
            sending: Pump::default(),
            receiving: Pump::default(),
            upstream: None,
            read_timeout: None,
            send_timeout: None,
            head_timeout: None,
            counted: [0; 2],
        }
    }

    pub fn set_timeouts(&mut self, options: &RouteOptions) {
        (self.read_timeout, self.send_timeout) = (options.read_timeout_ms, options.send_timeout_ms);
        self.head_timeout = options.head_timeout_ms;
        self.watchdog.limit = options
            .deadline_ms
            .map(|it| Duration::from_millis(it.into()));
    }

    /// Sends the request until a pod answers. It is sent again only if that cannot repeat an effect.
    pub async fn ask(
        &mut self,
        attempts: &mut Attempts<'_>,
        request: &Request,
        wishes: &Wishes,
        client: &mut dyn Downstream,
    ) -> Result<(Link, ResponseHead), Refusal> {
        let outgoing = Outgoing {
            head: &request.head,
            length: self.upload.length,
            upgrade: wishes.upgrade.as_ref(),
            takes_trailers: wishes.takes_trailers,
            frame_size: client.frame_size(),
        };
        let (backend, connection) = (attempts.backend, &self.client.connection);
        if backend.service.is_external() {
            Box::pin(backend.service.resolve()).await;
        }
        loop {
            let (pod, dialer) = (attempts.next_pod()?, &*backend.dialer);
            self.upstream = Some(pod.address);
            let pooled = (!attempts.needs_new_connection)
                .then(|| Link::pooled(&pod, dialer, connection, &outgoing, self.watchdog.now));
            let link = match pooled.flatten() {
                Some(link) => Ok(link),
                None => {
                    let left = self.watchdog.time_left(Instant::now())?;
                    Link::open(
                        &pod,
                        dialer,
                        connection,
                        &outgoing,
                        attempts.connect_timeout.min(left),
                    )
                    .await
                }
            };
            let mut link = match link {
                Ok(link) => link,
                Err(error) => {
                    self.watchdog.time_left(Instant::now())?;
                    attempts.note_no_connection(&pod, &error);
                    continue;
                }
            };
            self.sending = Pump::new(outgoing.length == Length::Empty);
            self.watchdog.reset();
            let outcome = match link.send_head(&outgoing, dialer) {
                Ok(()) => poll_fn(|cx| self.poll_head(cx, &mut link, request, client)).await,
                Err(error) => Err(NoResponse::Upstream(error)),
            };
            let error = match outcome {
                Ok(response) => {
                    self.upload.commit();
                    self.head_timeout = None;
                    return Ok((link, response));
                }
                Err(NoResponse::Refused(refusal)) => {
                    if refusal.reason == Reason::UpstreamTimeout {
                        link.retire();
                    }
                    return Err(refusal);
                }
                Err(NoResponse::Upstream(error)) => error,
            };
            let has_answered = matches!(error, Error::Malformed(_) | Error::HeadTooLarge);
            let is_safe = request.head.method.is_idempotent() || link.is_unprocessed(&error);
            if has_answered || !is_safe || !self.upload.rewind() {
                return Err(Reason::UpstreamFailed.because(format!("{pod}: {error}")));
            }
            attempts.note_no_response(&pod, link.is_reused, &error);
        }
    }

    /// Relays the response's body, whose head `client` has been given.
    pub async fn relay_body(
        &mut self,
        request: &Request,
        upstream: &mut dyn Channel,
        client: &mut dyn Downstream,
        mut compressor: Option<Box<Compressor>>,
    ) -> Result<(), Refusal> {
        self.watchdog.reset();
        poll_fn(|cx| {
            self.check_access(Some(request))?;
            self.send(cx, client, upstream)?;
            let source = |cx: &mut Context| match &mut compressor {
                None => upstream.poll_recv(cx),
                Some(compressor) => Poll::Ready(Ok(match compressor.trailers.take() {
                    Some(trailers) => trailers,
                    None => compressor.compress(ready!(upstream.poll_recv(cx))?)?,
                })),
            };
            (self.receiving.run(cx, source, client)).map_err(blame_for_response)?;
            if self.receiving.stage == Stage::Done {
                return Poll::Ready(Ok(()));
            }
            self.check_departure(cx, client)?;
            self.wait(cx, upstream.progress().wrapping_add(client.progress()))?;
            Poll::Pending
        })
        .await
    }

    /// Relays bytes both ways, until each side has closed its direction.
    pub async fn tunnel(
        &mut self,
        request: Option<&Request>,
        upstream: &mut dyn Channel,
        client: &mut dyn Channel,
    ) -> Result<(), Refusal> {
        (self.upload, self.sending) = (Upload::tunnel(), Pump::default());
        (self.watchdog.is_tunnel, self.watchdog.limit) = (true, None);
        let mut drain = Subscription::default();
        poll_fn(|cx| {
            self.check_access(request)?;
            // What a peer has sent before its reset often says why, so the other gets what it can take now.
            (self.send(cx, client, upstream)).inspect_err(|_| drop(upstream.poll_flush(cx)))?;
            let source = |cx: &mut Context| upstream.poll_recv(cx);
            (self.receiving.run(cx, source, client))
                .inspect_err(|_| drop(client.poll_flush(cx)))
                .map_err(blame_for_response)?;
            if [self.sending.stage, self.receiving.stage] == [Stage::Done; 2] {
                return Poll::Ready(Ok(()));
            }
            let is_parting = self.client.is_udp
                && self
                    .client
                    .draining(self.shared)
                    .poll_raised(cx, &mut drain);
            match self.wait(cx, upstream.progress().wrapping_add(client.progress())) {
                Ok(()) => Poll::Pending,
                Err(refusal) if is_parting && refusal.reason == Reason::IdleTimeout => {
                    Poll::Ready(Ok(()))
                }
                Err(refusal) => Poll::Ready(Err(refusal)),
            }
        })
        .await
    }

    /// Whether it leads to a connector.
    fn is_remote(&self) -> bool {
        self.hops.last().is_some_and(|it| it.host.is_remote())
    }

    /// The connector has the route's own timeouts, so a gateway waits longer than any.
    fn upstream_timeout(&self) -> Duration {
        match self.is_remote() {
            true => REMOTE_TIMEOUT,
            false => self.shared.options.upstream_timeout,
        }
    }

    /// The counters of its first route, or those of what has no route.
    pub fn stats(&self) -> &Stats {
        let first = self.hops.first();
        first.map_or(&self.shared.stats.unrouted, |it| &it.route().stats)
    }

    /// Brings the first route's counters of bytes up to date.
    pub fn count_bytes(&mut self) {
        let totals = [self.upload.received, self.receiving.bytes];
        let [bytes_in, bytes_out] = [0, 1].map(|it| totals[it].saturating_sub(self.counted[it]));
        self.stats().add_bytes(bytes_in, bytes_out);
        self.counted = totals;
    }

    fn poll_head(
        &mut self,
        cx: &mut Context,
        link: &mut Link,
        request: &Request,
        client: &mut dyn Downstream,
    ) -> Poll<Result<ResponseHead, NoResponse>> {
        self.check_access(Some(request))?;
        self.send(cx, client, link.channel())?;
        if let Poll::Ready(response) = link.poll_head(cx, &request.head.method) {
            return Poll::Ready(response.map_err(NoResponse::Upstream));
        }
        self.check_departure(cx, client)?;
        self.wait(cx, link.progress())?;
        Poll::Pending
    }

    fn send(
        &mut self,
        cx: &mut Context,
        client: &mut dyn Channel,
        upstream: &mut dyn Channel,
    ) -> Result<(), Refusal> {
        let source = |cx: &mut Context| self.upload.poll_next(cx, client);
        match self.sending.run(cx, source, upstream) {
            Ok(()) => {}
            Err(Failure::Source(refusal)) => return Err(refusal),
            // A server may answer and stop reading. If it has failed instead, its response will.
            Err(Failure::Sink(_)) => self.sending.stage = Stage::Done,
        }
        Ok(())
    }

    fn check_access(&mut self, request: Option<&Request>) -> Result<(), Refusal> {
        (self.watchdog).check_access(&mut self.hops, self.shared, self.client, request)
    }

    fn check_departure(
        &mut self,
        cx: &mut Context,
        client: &mut dyn Downstream,
    ) -> Result<(), Refusal> {
        match client.poll_departure(cx) {
            Poll::Ready(Departure::Reset) => return Err(Reason::ClientLeft.into()),
            Poll::Ready(Departure::EndOfInput) => self.watchdog.note_half_close(),
            Poll::Pending => {}
        }
        Ok(())
    }

    fn wait(&mut self, cx: &mut Context, written: u64) -> Result<(), Refusal> {
        self.count_bytes();
        let progress = written.wrapping_add(self.upload.received + self.receiving.bytes);
        let patience = self.patience();
        self.watchdog.wait(cx, &mut self.hops, progress, patience)
    }

    /// How long nothing may move, and whose fault that then is.
    fn patience(&self) -> (Duration, Reason) {
        let options = &self.shared.options;
        let default = self.upstream_timeout();
        let read = milliseconds_or(self.read_timeout, default);
        let send = milliseconds_or(self.send_timeout, default);
        match (self.sending.stage, self.receiving.stage) {
            _ if self.client.is_udp && self.client.draining(self.shared).is_raised() => {
                (DRAINING_FLOW_TIMEOUT, Reason::IdleTimeout)
            }
            _ if self.client.port.relay.is_some() => (REMOTE_TIMEOUT, Reason::IdleTimeout),
            _ if self.watchdog.is_tunnel && self.is_remote() => {
                (REMOTE_TIMEOUT, Reason::IdleTimeout)
            }
            _ if self.watchdog.is_tunnel => (
                milliseconds_or(self.read_timeout, TUNNEL_TIMEOUT),
                Reason::IdleTimeout,
            ),
            (_, Stage::AwaitsSink) => (options.idle_timeout, Reason::ClientTimeout),
            (Stage::AwaitsSink, _) => (send, Reason::UpstreamTimeout),
            // Both are silent. In a gRPC stream either may be the next to speak.
            (Stage::AwaitsSource, _) if self.read_timeout.is_some() => {
                (options.idle_timeout.max(read), Reason::ClientTimeout)
            }
            (Stage::AwaitsSource, _) => (options.idle_timeout, Reason::ClientTimeout),
            (Stage::Done, _) => (
                milliseconds_or(self.head_timeout, read),
                Reason::UpstreamTimeout,
            ),
        }
    }
}

impl From<Refusal> for NoResponse {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

fn blame_for_response(failure: Failure<Error>) -> Refusal {
    match failure {
        Failure::Source(error) | Failure::Sink(error @ Error::Malformed(_)) => {
            Reason::UpstreamFailed.because(error.to_string())
        }
        Failure::Sink(_) => Reason::ClientLeft.into(),
    }
}

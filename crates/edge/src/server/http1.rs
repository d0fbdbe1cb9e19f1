//! Serves the requests of an HTTP/1 connection, one after the other.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::header::{EXPECT, UPGRADE};
use http::{Method, StatusCode, Version, response};
use tokio::time::{Instant, timeout};

use super::DRAIN_IDLE_TIMEOUT;
use crate::proxy::{self, Client, Ending, Incoming, Wishes, blame_client};
use crate::reason::{Reason, Refusal};
use crate::shared::Shared;
use crate::wait::{Signal, Subscription, Timer};
use crate::wire::channel::{Channel, Departure, Downstream, Error, Frame, Length};
use crate::wire::headers::{has_body, has_token};
use crate::wire::http1::{Connection, Extra, MAX_READ, RequestHead};

/// How long what a client still sends is discarded. Closing at once would reset the connection,
/// and could take the last response with it.
const LINGER: Duration = Duration::from_secs(2);

struct Responder<'a> {
    connection: &'a mut Connection,
    draining: &'a Signal,
    method: Method,
    version: Version,
    awaits_continue: bool,
    keeps_alive: bool,
    has_sent_head: bool,
}

pub async fn serve(shared: &Shared, client: &Client, mut connection: Connection, first: Instant) {
    let (mut timer, mut drain) = (Timer::default(), Subscription::default());
    let mut deadline = Some(first);
    loop {
        let next = next_request(
            (shared, client),
            &mut connection,
            (&mut timer, &mut drain),
            deadline.take(),
        );
        let request = next.await;
        let wants_close = request.as_ref().is_ok_and(|it| it.hop.wants_close);
        let mut responder = Responder {
            connection: &mut connection,
            draining: client.draining(shared),
            method: Method::GET,
            version: Version::HTTP_11,
            awaits_continue: false,
            keeps_alive: false,
            has_sent_head: false,
        };
        let ending = match request {
            Ok(request) => {
                let incoming = responder.take(request);
                proxy::serve(shared, client, incoming, &mut responder, &mut timer).await
            }
            Err(Some(refusal)) => {
                Box::pin(proxy::reject(
                    shared,
                    client,
                    &Method::GET,
                    refusal,
                    &mut responder,
                ))
                .await
            }
            Err(None) => return close(connection, false).await,
        };
        if ending != Ending::Complete {
            // The part of the response that came before the failure is still the client's.
            let _ = poll_fn(|cx| Poll::Ready(connection.poll_flush(cx))).await;
            return;
        }
        if !responder.keeps_alive || !connection.is_between_messages() {
            // A client that asked for the close sends nothing after its request.
            let is_silent =
                wants_close && connection.has_read_body() && connection.input().is_empty();
            return close(connection, !is_silent).await;
        }
        connection.shrink();
    }
}

/// The error is `None` if the client has closed the connection or left it idle. `head_deadline` is
/// given for a connection's first request. For the others, it starts with their first byte.
async fn next_request(
    (shared, client): (&Shared, &Client),
    connection: &mut Connection,
    (timer, drain): (&mut Timer, &mut Subscription),
    mut head_deadline: Option<Instant>,
) -> Result<RequestHead, Option<Refusal>> {
    let mut idle_deadline = None;
    poll_fn(|cx| {
        if let Poll::Ready(request) = connection.poll_request(cx) {
            let refusal =
                |error| Some(blame_client(error)).filter(|it| it.reason != Reason::ClientLeft);
            return Poll::Ready(request.map_err(refusal));
        }
        let (now, options) = (Instant::now(), &shared.options);
        if !connection.input().is_empty() {
            let deadline = *head_deadline.get_or_insert(now + options.header_timeout);
            ready!(timer.poll_until(cx, deadline));
            return Poll::Ready(Err(Some(Reason::ClientTimeout.into())));
        }
        let deadline =
            idle_deadline.get_or_insert(head_deadline.unwrap_or(now + options.idle_timeout));
        if client.draining(shared).poll_raised(cx, drain) {
            *deadline = (now + DRAIN_IDLE_TIMEOUT).min(*deadline);
        }
        timer.poll_until(cx, *deadline).map(|()| Err(None))
    })
    .await
}

async fn close(mut connection: Connection, lingers: bool) {
    connection.close();
    let closing = poll_fn(|cx| {
        ready!(connection.poll_flush(cx))?;
        while lingers && ready!(connection.poll_fill(cx))? > 0 {
            connection.discard_input();
        }
        Poll::Ready(Ok::<_, Error>(()))
    });
    let _ = timeout(LINGER, closing).await;
}

impl Responder<'_> {
    fn take(&mut self, RequestHead { head, hop, length }: RequestHead) -> Incoming {
        let is_current = head.version == Version::HTTP_11;
        (self.method, self.version) = (head.method.clone(), head.version);
        self.keeps_alive = !hop.wants_close && (is_current || hop.wants_keep_alive);
        self.awaits_continue = is_current
            && length != Length::Empty
            && (head.headers.get(EXPECT)).is_some_and(|it| has_token(it, "100-continue"));
        // After an upgrade to h2c, the client would speak to the pod past every route and policy.
        let upgrade = hop.upgrade.filter(|it| {
            let mut protocols = it.as_bytes().split(|byte| *byte == b',');
            let is_http = |it: &[u8]| {
                let name = it.trim_ascii().to_ascii_lowercase();
                name.starts_with(b"h2") || name.starts_with(b"http") || name.starts_with(b"tls")
            };
            is_current && !protocols.any(is_http)
        });
        let wishes = Wishes {
            upgrade,
            takes_trailers: hop.takes_trailers,
        };
        Incoming {
            head,
            length,
            wishes,
        }
    }
}

impl Channel for Responder<'_> {
    fn poll_recv(&mut self, cx: &mut Context) -> Poll<Result<Frame, Error>> {
        if self.awaits_continue {
            self.awaits_continue = false;
            self.connection.send_continue();
            let _ = self.connection.poll_flush(cx)?;
        }
        self.connection.poll_recv(cx)
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        self.connection.poll_ready(cx)
    }

    fn send(&mut self, frame: Frame) -> Result<(), Error> {
        self.connection.send(frame)
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        // Under TLS, close_notify and the FIN then share a packet with a small last write.
        if self.has_sent_head && !self.keeps_alive && self.connection.has_sent_body() {
            self.connection.close();
        }
        self.connection.poll_flush(cx)
    }

    fn progress(&self) -> u64 {
        self.connection.progress()
    }
}

impl Downstream for Responder<'_> {
    fn send_head(&mut self, mut head: response::Parts, length: Length) -> Result<(), Error> {
        let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS;
        let upgrade = is_upgrade.then(|| head.headers.remove(UPGRADE)).flatten();
        let is_old = self.version == Version::HTTP_10;
        let ends_by_closing = is_upgrade || (is_old && length == Length::Unknown);
        (self.awaits_continue, self.has_sent_head) = (false, true);
        self.keeps_alive &=
            self.connection.has_read_body() && !ends_by_closing && !self.draining.is_raised();
        let extra = Extra {
            upgrade: upgrade.as_ref(),
            connection: match self.keeps_alive {
                true => is_old.then_some("keep-alive"),
                false => Some("close"),
            },
            has_body: has_body(&self.method, head.status),
        };
        (self.connection).send_response(&head, length, self.version, &extra);
        Ok(())
    }

    fn poll_departure(&mut self, cx: &mut Context) -> Poll<Departure> {
        // A next request stays in the buffer, and shows that the client is still there.
        if !self.connection.has_read_body() || !self.connection.input().is_empty() {
            return Poll::Pending;
        }
        match ready!(self.connection.poll_fill(cx)) {
            Ok(0) => Poll::Ready(Departure::EndOfInput),
            Ok(_) => Poll::Pending,
            Err(_) => Poll::Ready(Departure::Reset),
        }
    }

    fn retire(&mut self) {
        self.keeps_alive = false;
    }

    fn frame_size(&self) -> usize {
        MAX_READ
    }
}

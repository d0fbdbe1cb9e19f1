//! Serves the streams of an HTTP/2 connection. They all run in its task, so that their responses
//! share writes.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::header::{EXPECT, PROXY_AUTHORIZATION, TE};
use http::{Request, Response, StatusCode, Version, request, response};
use tokio::io::{copy, sink};
use tokio::time::{Instant, timeout, timeout_at};

use super::DRAIN_IDLE_TIMEOUT;
use crate::limits::{
    MAX_HEAD_BYTES, MAX_HEADER_FIELDS, MAX_RESETS, MAX_STREAMS, MAX_TARGET_BYTES, RESET_WINDOW,
};
use crate::proxy::{self, Client, Ending, Incoming, Outcome, Wishes, blame_client};
use crate::reason::{Reason, Refusal};
use crate::shared::Shared;
use crate::wait::{Subscription, Timer};
use crate::wire::channel::{Channel, Departure, Downstream, Error, Frame, Length};
use crate::wire::cork::Corked;
use crate::wire::headers::{content_length, has_token};
use crate::wire::http1::Connection;
use crate::wire::http2::Bodies;

const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 4 << 20;
/// A connection may have many streams whose client reads nothing, and each holds a few of these.
const FRAME_SIZE: usize = 64 * 1024;
/// How long an idle connection may take to end after its GOAWAY.
const FAREWELL: Duration = Duration::from_secs(5);
/// How long a client may take to read the rest. It goes on sending window updates, and a closed
/// socket would answer one with a reset that discards what is unsent.
const LINGER: Duration = Duration::from_secs(60);

type Session = h2::server::Connection<Corked, Bytes>;

struct Responder {
    respond: SendResponse<Bytes>,
    bodies: Bodies,
    awaits_continue: bool,
    is_retired: bool,
}

/// What the end of a stream means for its connection.
enum Aftermath {
    Nothing,
    Cancelled,
    GoAway,
    Close,
}

/// Counts the streams that were cancelled, in fixed windows of time.
struct Resets {
    since: Instant,
    count: u32,
}

pub async fn serve(shared: &Shared, client: &Client, connection: Connection, first: Instant) {
    let (socket, unread) = connection.into_parts();
    let cork = Corked::new(socket, unread);
    let mut builder = Builder::new();
    builder
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_send_buffer_size(FRAME_SIZE);
    let mut handshake = Box::pin(builder.handshake(cork.clone()));
    let handshake = poll_fn(|cx| {
        let session = handshake.as_mut().poll(cx);
        let _ = cork.poll_uncork(cx);
        session
    });
    let Ok(Ok(mut session)) = timeout_at(first, handshake).await else {
        return;
    };
    let code = run(shared, client, &mut session, &cork).await;
    if let Some(code) = code {
        session.abrupt_shutdown(code);
    }
    let closing = async {
        let _ = poll_fn(|cx| (session.poll_closed(cx), cork.poll_uncork(cx)).0).await;
        poll_fn(|cx| cork.poll_uncork(cx)).await
    };
    let _ = timeout(FAREWELL, closing).await;
    if code.is_none() {
        let _ = timeout(LINGER, copy(&mut cork.clone(), &mut sink())).await;
    }
}

/// Returns the code with which the edge ends the connection, unless that has ended.
async fn run(
    shared: &Shared,
    client: &Client,
    session: &mut Session,
    cork: &Corked,
) -> Option<h2::Reason> {
    let mut streams = FuturesUnordered::new();
    let (mut timer, mut drain) = (Timer::default(), Subscription::default());
    let mut resets = Resets {
        since: Instant::now(),
        count: 0,
    };
    let (mut has_served, mut is_going_away, mut idle_since) = (false, false, None);
    let mut is_retired = false;
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(next) = session.poll_accept(cx) {
                let Some(Ok((request, respond))) = next else {
                    // The streams fail at once, and so are logged.
                    while let Poll::Ready(Some(_)) = streams.poll_next_unpin(cx) {}
                    return Poll::Ready(None);
                };
                streams.push(stream(shared, client, request, respond));
                (has_served, idle_since) = (true, None);
            }
            let mut has_ended_one = false;
            while let Poll::Ready(Some(ending)) = streams.poll_next_unpin(cx) {
                has_ended_one = true;
                match ending {
                    Aftermath::Nothing => {}
                    Aftermath::Cancelled => resets.add(),
                    Aftermath::GoAway => is_retired = true,
                    Aftermath::Close => return Poll::Ready(Some(h2::Reason::CANCEL)),
                }
            }
            // A cancelled stream frees its place at once, although its request may still be at work.
            if resets.count > MAX_RESETS || streams.len() > 2 * MAX_STREAMS as usize {
                Outcome::record_unrouted(shared, client, Reason::TooManyResets.into(), false);
                return Poll::Ready(Some(h2::Reason::ENHANCE_YOUR_CALM));
            }
            if has_ended_one {
                continue;
            }
            if cork.poll_uncork(cx).map(|it| it.is_err()) == Poll::Ready(true) {
                return Poll::Ready(None);
            }

            // A new connection is not turned away before its first request.
            let is_draining = client.draining(shared).poll_raised(cx, &mut drain) || is_retired;
            if is_going_away || !is_draining || !has_served {
                if !streams.is_empty() {
                    return Poll::Pending;
                }
                let patience = match (is_going_away, is_draining) {
                    (true, _) if session.has_streams() => shared.options.idle_timeout,
                    (true, _) => FAREWELL,
                    (false, true) => DRAIN_IDLE_TIMEOUT,
                    (false, false) => shared.options.idle_timeout,
                };
                ready!(
                    timer.poll_until(cx, *idle_since.get_or_insert_with(Instant::now) + patience)
                );
                if is_going_away {
                    return Poll::Ready(Some(h2::Reason::NO_ERROR));
                }
            }
            session.graceful_shutdown();
            (is_going_away, idle_since) = (true, None);
        }
    })
    .await
}

async fn stream(
    shared: &Shared,
    client: &Client,
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
) -> Aftermath {
    let (mut head, body) = request.into_parts();
    let body = Some(body).filter(|it| !it.is_end_stream());
    let length = check(&head).map(|declared| match body {
        Some(_) => declared.map_or(Length::Unknown, Length::Known),
        None => Length::Empty,
    });
    let expectation = head.headers.get(EXPECT);
    let mut responder = Responder {
        respond,
        awaits_continue: body.is_some()
            && expectation.is_some_and(|it| has_token(it, "100-continue")),
        bodies: Bodies::new(body, None),
        is_retired: false,
    };
    let seat = shared
        .admission
        .admit_stream(&client.source, &shared.options);
    // The head would be the whole request for the pod, which must not act on one that has data after all.
    let length = match (length, &seat) {
        (Ok(Length::Known(0)), Ok(_)) => {
            Box::pin(await_end(&mut responder, shared.options.header_timeout)).await
        }
        (length, _) => length.map_err(blame_client),
    };
    let ending = match (length, seat.map_err(Refusal::from)) {
        (Ok(length), Ok(_seat)) => {
            head.headers.remove(PROXY_AUTHORIZATION);
            let wishes = Wishes {
                upgrade: None,
                takes_trailers: head.headers.remove(TE).is_some(),
            };
            let incoming = Incoming {
                head,
                length,
                wishes,
            };
            proxy::serve(
                shared,
                client,
                incoming,
                &mut responder,
                &mut Timer::default(),
            )
            .await
        }
        (Err(refusal), _) | (_, Err(refusal)) => {
            let method = &head.method;
            Box::pin(proxy::reject(
                shared,
                client,
                method,
                refusal,
                &mut responder,
            ))
            .await
        }
    };
    match ending {
        Ending::Complete if responder.is_retired => Aftermath::GoAway,
        Ending::Complete => Aftermath::Nothing,
        Ending::CloseConnection => Aftermath::Close,
        Ending::Aborted => {
            let departure = poll_fn(|cx| Poll::Ready(responder.poll_departure(cx))).await;
            responder.respond.send_reset(h2::Reason::INTERNAL_ERROR);
            match departure {
                Poll::Ready(_) => Aftermath::Cancelled,
                Poll::Pending => Aftermath::Nothing,
            }
        }
    }
}

/// h2 fails the stream if it has more data than it declared.
async fn await_end(responder: &mut Responder, patience: Duration) -> Result<Length, Refusal> {
    let reading = async {
        while !poll_fn(|cx| responder.poll_recv(cx)).await?.is_end() {}
        Ok(Length::Empty)
    };
    let ended = timeout(patience, reading).await;
    (ended.map_err(|_| Reason::ClientTimeout)?).map_err(blame_client)
}

/// Applies the limits of HTTP/1, and returns the declared length.
fn check(head: &request::Parts) -> Result<Option<u64>, Error> {
    if head
        .uri
        .path_and_query()
        .is_some_and(|it| it.as_str().len() > MAX_TARGET_BYTES)
    {
        return Err(Error::TargetTooLong);
    }
    // Each cookie may be a field of its own.
    if head.headers.keys_len() > MAX_HEADER_FIELDS {
        return Err(Error::HeadTooLarge);
    }
    // An HTTP/1 pod would trim the value, and so see another one than the guards did.
    let mut values = head.headers.values().map(|it| it.as_bytes());
    if values.any(|it| it.trim_ascii().len() < it.len()) {
        return Err(Error::Malformed("a header starts or ends with white space"));
    }
    content_length(&head.headers)
}

impl Resets {
    fn add(&mut self) {
        let now = Instant::now();
        if now > self.since + RESET_WINDOW {
            (self.since, self.count) = (now, 0);
        }
        self.count += 1;
    }
}

impl Channel for Responder {
    fn poll_recv(&mut self, cx: &mut Context) -> Poll<Result<Frame, Error>> {
        if self.awaits_continue {
            self.awaits_continue = false;
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            self.respond.send_informational(interim)?;
        }
        self.bodies.poll_recv(cx)
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        self.bodies.poll_ready(cx)
    }

    fn send(&mut self, frame: Frame) -> Result<(), Error> {
        self.bodies.send(frame)
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        self.bodies.poll_flush(cx)
    }

    fn progress(&self) -> u64 {
        self.bodies.progress()
    }
}

impl Downstream for Responder {
    fn send_head(&mut self, mut head: response::Parts, length: Length) -> Result<(), Error> {
        (head.version, self.awaits_continue) = (Version::HTTP_2, false);
        let response = Response::from_parts(head, ());
        let outgoing = self
            .respond
            .send_response(response, length == Length::Empty)?;
        self.bodies.outgoing = Some(outgoing);
        Ok(())
    }

    fn poll_departure(&mut self, cx: &mut Context) -> Poll<Departure> {
        let reset = match &mut self.bodies.outgoing {
            Some(outgoing) => outgoing.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        };
        reset.map(|_| Departure::Reset)
    }

    fn retire(&mut self) {
        self.is_retired = true;
    }

    fn frame_size(&self) -> usize {
        FRAME_SIZE
    }
}

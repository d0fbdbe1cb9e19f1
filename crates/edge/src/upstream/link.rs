//! One request's use of a connection to a pod.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use h2::client::ResponseFuture;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, TE};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Method, StatusCode, Uri, Version, request};
use smartnat_policy as policy;
use tokio::time::Instant;

use super::dial::Dialer;
use super::pod::{MAX_STREAMS, Pod, PoolKey, Session};
use crate::limits::MAX_HEAD_BYTES;
use crate::wire::channel::{Channel, Error, Length};
use crate::wire::headers::{self, Hop};
use crate::wire::http1::{Connection, Extra, ResponseHead};
use crate::wire::http2::Bodies;
use crate::wire::socket::Socket;

const STREAM_WINDOW: u32 = 256 * 1024;
/// A request that cannot be sent twice takes only a connection that was used this recently. No
/// common server closes an idle one sooner, so the two do not cross.
const FRESH: Duration = Duration::from_millis(500);

/// A request as it is sent.
pub struct Outgoing<'a> {
    pub head: &'a request::Parts,
    pub length: Length,
    pub upgrade: Option<&'a HeaderValue>,
    pub takes_trailers: bool,
    pub frame_size: usize,
}

pub struct Link {
    pub pod: Arc<Pod>,
    pub is_reused: bool,
    key: PoolKey,
    protocol: Protocol,
}

enum Protocol {
    Http1 {
        connection: Box<Connection>,
        written_before: u64,
        interim_responses: u64,
        is_reusable: bool,
    },
    Http2 {
        session: Session,
        response: Option<ResponseFuture>,
        bodies: Bodies,
    },
}

impl Link {
    pub fn pooled(
        pod: &Arc<Pod>,
        dialer: &Dialer,
        client: &policy::Connection,
        request: &Outgoing,
        now: Instant,
    ) -> Option<Self> {
        let key = pool_key(dialer, client);
        let protocol = match request.uses_http2(dialer) {
            true => Protocol::http2(pod.session(&key, now)?),
            false => {
                let since = now.checked_sub(FRESH);
                let since = since.filter(|_| !request.head.method.is_idempotent());
                Protocol::http1(pod.take(&key, since)?)
            }
        };
        Some(Self {
            pod: pod.clone(),
            is_reused: true,
            key,
            protocol,
        })
    }

    pub async fn open(
        pod: &Arc<Pod>,
        dialer: &Dialer,
        client: &policy::Connection,
        request: &Outgoing<'_>,
        timeout: Duration,
    ) -> io::Result<Self> {
        let (key, is_http2) = (pool_key(dialer, client), request.uses_http2(dialer));
        let socket = dialer.dial(pod.address, client, is_http2, timeout).await?;
        let protocol = match is_http2 {
            true => {
                let session = Box::pin(start_session(socket)).await;
                let session = session.map_err(io::Error::other)?;
                pod.add_session(key, session.clone(), Instant::now());
                Protocol::http2(session)
            }
            false => Protocol::http1(Connection::new(socket, BytesMut::new()).into()),
        };
        Ok(Self {
            pod: pod.clone(),
            is_reused: false,
            key,
            protocol,
        })
    }

    pub fn send_head(&mut self, request: &Outgoing, dialer: &Dialer) -> Result<(), Error> {
        match &mut self.protocol {
            Protocol::Http1 { connection, .. } => {
                let extra = Extra {
                    upgrade: request.upgrade,
                    ..Extra::default()
                };
                connection.max_read = request.frame_size;
                connection.send_request(request.head, request.length, &extra);
            }
            Protocol::Http2 {
                session,
                response,
                bodies,
            } => {
                let (head, is_whole) =
                    (request.for_http2(dialer)?, request.length == Length::Empty);
                let (answer, outgoing) = session.sender.send_request(head, is_whole)?;
                (*response, bodies.outgoing) = (Some(answer), Some(outgoing));
            }
        }
        Ok(())
    }

    /// The final head of the response, or a 101.
    pub fn poll_head(
        &mut self,
        cx: &mut Context,
        method: &Method,
    ) -> Poll<Result<ResponseHead, Error>> {
        match &mut self.protocol {
            Protocol::Http1 {
                connection,
                interim_responses,
                is_reusable,
                ..
            } => loop {
                let response = ready!(connection.poll_response(cx, method))?;
                let (status, hop) = (response.head.status, &response.hop);
                if status == StatusCode::SWITCHING_PROTOCOLS {
                    connection.become_tunnel();
                    return Poll::Ready(Ok(response));
                }
                if !status.is_informational() {
                    let persists = response.head.version == Version::HTTP_11;
                    let ends_itself = response.length != Length::Unknown || hop.is_chunked;
                    *is_reusable = persists && ends_itself && !hop.wants_close;
                    return Poll::Ready(Ok(response));
                }
                *interim_responses += 1;
            },
            Protocol::Http2 {
                response, bodies, ..
            } => {
                let response = Pin::new(response.as_mut().ok_or(Error::Closed)?);
                let (head, body) = ready!(response.poll(cx))?.into_parts();
                let length = match headers::content_length(&head.headers)? {
                    _ if !headers::has_body(method, head.status) => Length::Empty,
                    _ if body.is_end_stream() => Length::Empty,
                    declared => declared.map_or(Length::Unknown, Length::Known),
                };
                bodies.incoming = Some(body).filter(|_| length != Length::Empty);
                let hop = Hop::default();
                Poll::Ready(Ok(ResponseHead { head, hop, length }))
            }
        }
    }

    pub fn channel(&mut self) -> &mut dyn Channel {
        match &mut self.protocol {
            Protocol::Http1 { connection, .. } => &mut **connection,
            Protocol::Http2 { bodies, .. } => bodies,
        }
    }

    /// Changes when the pod takes more of the request, or says that it is still at work.
    pub fn progress(&self) -> u64 {
        match &self.protocol {
            Protocol::Http1 {
                connection,
                interim_responses,
                ..
            } => connection.progress() + interim_responses,
            Protocol::Http2 { bodies, .. } => bodies.progress(),
        }
    }

    /// Whether `error` proves that the pod has not acted on the request.
    pub fn is_unprocessed(&self, error: &Error) -> bool {
        match (&self.protocol, error) {
            (
                Protocol::Http1 {
                    connection,
                    written_before,
                    ..
                },
                _,
            ) => connection.progress() == *written_before,
            (Protocol::Http2 { response: None, .. }, _) => true,
            // h2 fails a stream with a graceful GOAWAY only if that excludes it.
            (Protocol::Http2 { .. }, Error::Http2(error)) if error.is_remote() => {
                let reason = error.reason();
                reason == Some(h2::Reason::REFUSED_STREAM)
                    || (error.is_go_away() && reason == Some(h2::Reason::NO_ERROR))
            }
            (Protocol::Http2 { .. }, _) => false,
        }
    }

    /// Keeps later requests off a connection that may be dead.
    pub fn retire(&self) {
        if let Protocol::Http2 { session, .. } = &self.protocol {
            session.is_retired.store(true, Ordering::Relaxed);
        }
    }

    /// Returns the connection to its pool, if both messages were complete.
    pub fn release(self) {
        if let Protocol::Http1 {
            mut connection,
            is_reusable: true,
            ..
        } = self.protocol
            && connection.is_between_messages()
        {
            connection.shrink();
            self.pod.put_back(self.key, connection);
        }
    }
}

impl Protocol {
    fn http1(connection: Box<Connection>) -> Self {
        Self::Http1 {
            written_before: connection.progress(),
            connection,
            interim_responses: 0,
            is_reusable: false,
        }
    }

    fn http2(session: Session) -> Self {
        Self::Http2 {
            session,
            response: None,
            bodies: Bodies::default(),
        }
    }
}

impl Outgoing<'_> {
    /// Only HTTP/1 can upgrade. A connector gets HTTP/2 only for gRPC, since its windows would slow a
    /// distant one.
    fn uses_http2(&self, dialer: &Dialer) -> bool {
        let is_grpc = || {
            let kind = self.head.headers.get(CONTENT_TYPE);
            self.head.version == Version::HTTP_2
                && kind.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
        };
        (dialer.is_http2 || dialer.remote.is_some() && is_grpc()) && self.upgrade.is_none()
    }

    fn for_http2(&self, dialer: &Dialer) -> Result<http::Request<()>, Error> {
        let mut request = http::Request::new(());
        *request.method_mut() = self.head.method.clone();
        *request.version_mut() = Version::HTTP_2;
        let headers = request.headers_mut();
        headers.clone_from(&self.head.headers);
        match self.length {
            Length::Known(length) => headers.insert(CONTENT_LENGTH, length.into()),
            Length::Empty | Length::Unknown => headers.remove(CONTENT_LENGTH),
        };
        if self.takes_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        let host = headers.remove(HOST);
        let mut uri = self.head.uri.clone().into_parts();
        uri.authority = host.and_then(|it| Authority::try_from(it.as_bytes()).ok());
        uri.scheme = Some(match dialer.has_tls() {
            true => Scheme::HTTPS,
            false => Scheme::HTTP,
        });
        *request.uri_mut() =
            Uri::from_parts(uri).map_err(|_| Error::Malformed("Host is not a host name"))?;
        Ok(request)
    }
}

fn pool_key(dialer: &Dialer, client: &policy::Connection) -> PoolKey {
    PoolKey {
        dialer: dialer.id,
        client: dialer
            .names_client()
            .then_some((client.client, client.local)),
    }
}

async fn start_session(socket: Socket) -> Result<Session, h2::Error> {
    let mut builder = h2::client::Builder::new();
    // The connection's window covers all streams, so a client that stalls holds up no other.
    let builder = builder
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
        .initial_max_send_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buffer_size(64 * 1024)
        .enable_push(false);
    let (sender, connection) = builder.handshake(socket).await?;
    // It ends when the pod closes it, or its last stream has ended and the pool has dropped it.
    tokio::spawn(connection);
    let is_retired = Arc::default();
    Ok(Session { sender, is_retired })
}

//! A pod's web server, in HTTP/1.1 and HTTP/2. It echoes each request as JSON unless it has a script.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use ::http::{HeaderValue, Request, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::ServerConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::message::Seen;
use super::raw::listen;
use crate::Netns;

const BODY_KEPT: usize = 64 << 10;
const WEBSOCKET_GUID: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// The peer's address, and the server's.
type Ends = [SocketAddr; 2];
type Script = Arc<dyn Fn(&Seen) -> Response<Body> + Send + Sync>;

/// Dropping it closes its port and every connection at once, as a pod that exits does.
pub struct Upstream {
    state: Arc<State>,
    _runtime: Runtime,
}

#[derive(Default)]
struct State {
    name: String,
    scripts: Mutex<HashMap<String, Script>>,
    seen: Mutex<Vec<Seen>>,
    accepted: AtomicUsize,
    open: AtomicUsize,
}

pub enum Body {
    Whole(Option<Bytes>),
    Stream(mpsc::UnboundedReceiver<Frame<Bytes>>),
}

impl Upstream {
    pub fn start(netns: &Netns, name: &str, port: u16) -> Self {
        Self::spawn(netns, name, port, None)
    }

    pub fn start_tls(netns: &Netns, name: &str, port: u16, tls: ServerConfig) -> Self {
        Self::spawn(netns, name, port, Some(Arc::new(tls).into()))
    }

    /// Answers requests for this path with `script`, once it has their whole body.
    pub fn on(&self, path: &str, script: impl Fn(&Seen) -> Response<Body> + Send + Sync + 'static) {
        let mut scripts = self.state.scripts.lock().unwrap();
        scripts.insert(path.to_owned(), Arc::new(script));
    }

    /// Every whole request so far.
    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn requests(&self) -> usize {
        self.state.seen.lock().unwrap().len()
    }

    /// The connections that it has had.
    pub fn accepted(&self) -> usize {
        self.state.accepted.load(Ordering::SeqCst)
    }

    /// The connections that it has now, apart from WebSockets.
    pub fn open(&self) -> usize {
        self.state.open.load(Ordering::SeqCst)
    }

    fn spawn(netns: &Netns, name: &str, port: u16, tls: Option<TlsAcceptor>) -> Self {
        let state = Arc::new(State {
            name: name.to_owned(),
            ..State::default()
        });
        let listener = listen(netns, port);
        listener.set_nonblocking(true).expect("set the mode");
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build();
        let runtime = runtime.expect("start a runtime");
        runtime.spawn(accept(listener, tls, state.clone()));
        Self {
            state,
            _runtime: runtime,
        }
    }
}

async fn accept(listener: std::net::TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let listener = TcpListener::from_std(listener).expect("register the listener");
    while let Ok((socket, peer)) = listener.accept().await {
        let (state, tls) = (state.clone(), tls.clone());
        let ends = [peer, socket.local_addr().expect("it is bound")];
        let _ = socket.set_nodelay(true);
        state.accepted.fetch_add(1, Ordering::SeqCst);
        state.open.fetch_add(1, Ordering::SeqCst);
        tokio::spawn(async move {
            match tls {
                Some(tls) => {
                    if let Ok(stream) = tls.accept(socket).await {
                        serve(stream, ends, &state).await;
                    }
                }
                None => serve(socket, ends, &state).await,
            }
            state.open.fetch_sub(1, Ordering::SeqCst);
        });
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ends: Ends,
    state: &Arc<State>,
) {
    let mut stream = BufReader::new(stream);
    let is_http2 = (stream.fill_buf().await).is_ok_and(|first| first.starts_with(b"PRI "));
    let (stream, state) = (TokioIo::new(stream), state.clone());
    let service = service_fn(move |request| answer(request, ends, state.clone()));
    let _ = if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_header_list_size(1 << 20);
        builder.serve_connection(stream, service).await
    } else {
        let mut builder = http1::Builder::new();
        let connection = builder.max_headers(1024).serve_connection(stream, service);
        connection.with_upgrades().await
    };
}

async fn answer(
    mut request: Request<Incoming>,
    ends: Ends,
    state: Arc<State>,
) -> hyper::Result<Response<Body>> {
    let seen = read(&mut request, ends, &state.name).await?;
    state.seen.lock().unwrap().push(seen.clone());
    let script = (state.scripts.lock().unwrap().get(request.uri().path())).cloned();
    let mut response = match script {
        Some(script) => script(&seen),
        None if seen.header("upgrade") == "websocket" => echo_bytes(request, &seen),
        None => Response::builder()
            .header("content-type", "application/json")
            .body(seen.to_json().to_string().into())
            .expect("a valid response"),
    };
    let name = HeaderValue::try_from(&state.name).expect("a plain name");
    response.headers_mut().insert("lab-pod", name);
    Ok(response)
}

async fn read(request: &mut Request<Incoming>, ends: Ends, pod: &str) -> hyper::Result<Seen> {
    let (mut body, mut length) = (Vec::new(), 0);
    while let Some(frame) = request.body_mut().frame().await {
        let data = frame?.into_data().unwrap_or_default();
        length += data.len();
        body.extend(data.iter().take(BODY_KEPT - body.len()));
    }
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (uri, headers) = (request.uri(), request.headers());
    let [peer, local] =
        ends.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()).to_string());
    let host = headers.get("host").map(|it| text(it.as_bytes()));
    Ok(Seen {
        pod: pod.to_owned(),
        peer,
        local,
        version: format!("{:?}", request.version()),
        method: request.method().to_string(),
        host: (uri.authority().map(ToString::to_string).or(host)).unwrap_or_default(),
        target: (uri.path_and_query().map(ToString::to_string)).unwrap_or_default(),
        headers: (headers.iter())
            .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
            .collect(),
        body: text(&body),
        length,
    })
}

/// Accepts a WebSocket, and returns its bytes without reading them as frames.
fn echo_bytes(request: Request<Incoming>, seen: &Seen) -> Response<Body> {
    tokio::spawn(async {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(stream));
            let _ = tokio::io::copy(&mut from, &mut to).await;
        }
    });
    let key = seen.header("sec-websocket-key") + WEBSOCKET_GUID;
    let accept = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes()));
    Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", accept)
        .body(Body::Whole(None))
        .expect("a valid response")
}

impl Body {
    /// A body that ends when the sender is dropped. The sender is closed when its reader has left.
    pub fn channel() -> (mpsc::UnboundedSender<Frame<Bytes>>, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (sender, Self::Stream(receiver))
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self::Whole(Some(text.into()))
    }
}

impl From<&str> for Body {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(Frame::data).map(Ok)),
            Self::Stream(receiver) => receiver.poll_recv(context).map(|frame| frame.map(Ok)),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Stream(_) => SizeHint::default(),
        }
    }
}

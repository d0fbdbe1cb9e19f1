//! Tests through the crate's interface, and the stand-in for the edge that they share.

mod actions;
mod auth;
mod check;
mod expressions;
mod paths;

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures::executor::block_on;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::*;

/// The I/O that the edge would do.
#[derive(Default)]
pub struct Edge {
    /// What a fetch gets. `None` if the server is down.
    pub reply: Option<http::Response<Bytes>>,
    pub fetched: Vec<http::Request<()>>,
    body: Bytes,
    hashes: usize,
    is_busy: bool,
}

/// One request, and what became of it.
struct Exchange {
    connection: Connection,
    endpoint: Endpoint,
    request: Request,
    state: State,
    verdict: Verdict,
}

/// A namespace whose Secret `s` has these keys, and whose IPPolicy `office` admits 192.0.2.0/24.
struct Namespace<'a>(&'a [(&'a str, &'a str)]);

struct Office;

impl Edge {
    pub fn answering(status: u16, headers: &[(&str, &str)], body: &str) -> Self {
        let head = response(status, headers);
        Self {
            reply: Some(http::Response::from_parts(head, body.to_owned().into())),
            ..Self::default()
        }
    }
}

impl Io for Edge {
    fn body(&mut self) -> BoxFuture<'_, Result<Bytes, StatusCode>> {
        Box::pin(async { Ok(self.body.clone()) })
    }

    fn fetch(
        &mut self,
        request: http::Request<()>,
    ) -> BoxFuture<'_, Result<http::Response<Bytes>, String>> {
        self.fetched.push(request);
        // It yields once, as a real one would.
        let mut has_yielded = false;
        Box::pin(std::future::poll_fn(move |context| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(self.reply.clone().ok_or("refused".to_owned()));
            }
            context.waker().wake_by_ref();
            Poll::Pending
        }))
    }

    fn blocking(&mut self, work: Box<dyn FnOnce() -> bool + Send>) -> BoxFuture<'_, Option<bool>> {
        self.hashes += 1;
        Box::pin(async { (!self.is_busy).then(work) })
    }

    fn is_online(&self, internal_host: &str) -> bool {
        internal_host == "up.internal"
    }
}

impl Bindings for Namespace<'_> {
    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        let data = self
            .0
            .iter()
            .map(|(key, value)| (key.to_string(), value.as_bytes().to_vec()));
        (name == "s")
            .then(|| Arc::new(data.collect()))
            .ok_or(format!("there is no Secret {name}; create it"))
    }

    fn ip_policy(&self, name: &str) -> Option<Arc<dyn SourceList>> {
        (name == "office").then(|| Arc::new(Office) as _)
    }
}

impl SourceList for Office {
    fn admits(&self, client: IpAddr) -> bool {
        client.to_string().starts_with("192.0.2.")
    }
}

impl Exchange {
    /// `line` is a method and a target. It comes from 192.0.2.7 to https://app.example.com.
    fn new(line: &str, headers: &[(&str, &str)]) -> Self {
        let (method, target) = line.split_once(' ').unwrap();
        let mut head = http::Request::builder()
            .method(method)
            .uri(target)
            .body(())
            .unwrap()
            .into_parts()
            .0;
        head.headers = response(200, headers).headers;
        let host = "app.example.com".to_owned();
        head.headers.entry("host").or_insert(host.parse().unwrap());
        let tls = Tls {
            server_name: Some(host.as_str().into()),
            version: "TLSv1.3",
            ..Tls::default()
        };
        let mut request = Request::new(head, host.clone()).unwrap();
        request.is_streamed = request.head.method == "POST";
        Self {
            connection: Connection {
                client: "192.0.2.7:5000".parse().unwrap(),
                local: "203.0.113.1:443".parse().unwrap(),
                started: "2030-01-31T08:00:00Z".parse().unwrap(),
                tls: Some(tls),
            },
            endpoint: Endpoint {
                id: "Tunnel/shop/web".to_owned(),
                host,
            },
            request,
            state: State::default(),
            verdict: Verdict::Continue,
        }
    }

    fn from(mut self, client: &str) -> Self {
        self.connection.client.set_ip(client.parse().unwrap());
        self
    }

    fn run(self, policy: &Policy) -> Self {
        self.run_on(policy, &mut Edge::default())
    }

    fn run_on(mut self, policy: &Policy, edge: &mut Edge) -> Self {
        fn sendable<T: Send>(future: T) -> T {
            future
        }
        let scope = Scope {
            connection: &self.connection,
            endpoint: &self.endpoint,
        };
        self.verdict = match policy.on_connect(scope, &mut self.state) {
            Verdict::Continue => block_on(sendable(policy.on_request(
                scope,
                &mut self.request,
                &mut self.state,
                edge,
            ))),
            verdict => verdict,
        };
        self
    }

    fn respond(
        &mut self,
        policy: &Policy,
        status: u16,
        headers: &[(&str, &str)],
    ) -> (HeaderMap, Finish) {
        let scope = Scope {
            connection: &self.connection,
            endpoint: &self.endpoint,
        };
        let mut head = response(status, headers);
        let finish = policy.on_response(scope, &self.request, &mut head, &mut self.state);
        (head.headers, finish)
    }

    /// In a few words: the forwarded target, or the answer's status and location.
    fn outcome(&self) -> String {
        match &self.verdict {
            Verdict::Continue => self.request.head.uri.to_string(),
            Verdict::Respond(answer) => {
                let location = values(answer.response.headers(), "location");
                format!("{} {location}", answer.response.status().as_u16())
                    .trim_end()
                    .to_owned()
            }
            Verdict::Close(reason) => format!("close {reason}"),
            Verdict::Forward(host) => format!("forward {host}"),
        }
    }

    fn answer(&self) -> &Answer {
        match &self.verdict {
            Verdict::Respond(answer) => answer,
            verdict => panic!("no answer: {verdict:?}"),
        }
    }

    fn forwarded(&self, name: &str) -> String {
        values(&self.request.head.headers, name)
    }
}

fn get(target: &str) -> Exchange {
    Exchange::new(&format!("GET {target}"), &[])
}

fn response(status: u16, headers: &[(&str, &str)]) -> http::response::Parts {
    let builder = http::Response::builder().status(status);
    let builder = headers.iter().fold(builder, |builder, (name, value)| {
        builder.header(*name, value.as_bytes())
    });
    builder.body(()).unwrap().into_parts().0
}

fn values(headers: &HeaderMap, name: &str) -> String {
    let values: Vec<_> = headers
        .get_all(name)
        .iter()
        .map(|value| str::from_utf8(value.as_bytes()).unwrap())
        .collect();
    values.join("|")
}

fn action(kind: &str, config: Value) -> Value {
    json!({"type": kind, "config": config})
}

fn on_request(actions: &[Value]) -> Value {
    json!({"on_http_request": [{"actions": actions}]})
}

fn check(rules: &Value) -> Result<(Document, Needs), String> {
    let checked = Document::check("guard", Dialect::Generated, "shop", rules);
    checked.map_err(|errors| {
        errors
            .iter()
            .map(Error::to_string)
            .collect::<Vec<_>>()
            .join("\n")
    })
}

fn compile(rules: &Value, secret: &[(&str, &str)]) -> Result<Policy, String> {
    Policy::compile(&[check(rules)?.0], &Namespace(secret))
}

fn policy(rules: Value) -> Policy {
    compile(&rules, &[]).unwrap()
}

/// A policy of one request action.
fn only(kind: &str, config: Value) -> Policy {
    policy(on_request(&[action(kind, config)]))
}

/// Up to `max` random pieces, joined.
fn babble(rng: &mut fastrand::Rng, pieces: &[&str], max: usize) -> String {
    (0..rng.usize(..=max))
        .map(|_| pieces[rng.usize(..pieces.len())])
        .collect()
}

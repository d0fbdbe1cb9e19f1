//! The crate's interface. Each part moves to a file of its own as it is written.
#![allow(unused_variables, dead_code, reason = "the bodies are not written yet")]

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, request, response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The rules of one policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Document {
    /// What `explain` and messages call it, such as `TrafficPolicy guard` or `annotations`.
    pub origin: Arc<str>,
    pub dialect: Dialect,
    /// JSON text, which takes a tenth of the memory of a parsed value.
    pub rules: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dialect {
    /// As a user wrote it.
    Ngrok,
    /// Compiled from annotations. It may also use the actions that only they need.
    Generated,
}

/// What is wrong with one field of a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// From the policy's root, such as `on_http_request[0].actions[1].config.status_code`.
    pub path: String,
    /// The cause and the remedy.
    pub message: String,
}

/// What a policy refers to outside itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Secrets of its namespace, by name.
    pub secrets: BTreeSet<String>,
    /// IPPolicies of its namespace, by name.
    pub ip_policies: BTreeSet<String>,
    /// Hosts that `forward-internal` names without an expression.
    pub internal_hosts: BTreeSet<String>,
    /// What the edge would call, as `scheme://host:port`. One whose host is an expression is left out.
    pub origins: BTreeSet<String>,
    /// Whether it has rules for requests or responses.
    pub is_http: bool,
    /// From `terminate-tls`. The handshake comes before any request, so it is a setting of the host.
    pub tls: Option<TerminateTls>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct TerminateTls {
    pub min_version: Option<TlsVersion>,
    pub max_version: Option<TlsVersion>,
    /// The certificate chain and its key.
    pub certificate: Option<(Pem, Pem)>,
    /// Clients need a certificate from one of these.
    pub client_cas: Vec<Pem>,
    /// A client may also come without a certificate.
    pub is_client_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Pem {
    Inline(String),
    Secret {
        namespace: String,
        name: String,
        key: String,
    },
}

impl Document {
    /// `namespace` is that of the object which holds the rules.
    pub fn check(
        origin: &str,
        dialect: Dialect,
        namespace: &str,
        rules: &Value,
    ) -> Result<(Self, Needs), Vec<Error>> {
        let rules = rules.to_string().into();
        let origin = origin.into();
        Ok((
            Self {
                origin,
                dialect,
                rules,
            },
            Needs::default(),
        ))
    }
}

/// Turns users' text into a value in which `${` starts no expression.
pub fn literal(text: &str) -> String {
    text.to_owned()
}

/// The objects of its namespace that a policy may refer to.
pub trait Bindings {
    /// All keys of a Secret. The error names the cause and the remedy.
    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String>;
    fn ip_policy(&self, name: &str) -> Option<Arc<dyn SourceList>>;
}

pub type SecretData = std::collections::BTreeMap<String, Vec<u8>>;

pub trait SourceList: Send + Sync {
    fn admits(&self, client: IpAddr) -> bool;
}

/// What a policy needs the edge to do for one request.
pub trait Io: Send {
    /// Reads the whole body, which is still forwarded afterwards. The error is the status to answer with.
    fn body(&mut self) -> BoxFuture<'_, Result<Bytes, http::StatusCode>>;
    /// Sends a request with an absolute URL and no body, within limits of time and size.
    fn fetch(
        &mut self,
        request: http::Request<()>,
    ) -> BoxFuture<'_, Result<http::Response<Bytes>, String>>;
    /// Runs slow work, such as a password hash, off the proxy's threads. `None` if too much is queued.
    fn blocking(&mut self, work: Box<dyn FnOnce() -> bool + Send>) -> BoxFuture<'_, Option<bool>>;
    /// Whether `forward-internal` would find this host, with a ready pod.
    fn is_online(&self, internal_host: &str) -> bool;
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub client: SocketAddr,
    pub local: SocketAddr,
    pub started: Timestamp,
    /// `None` without TLS. Before the handshake only the server name is set.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub server_name: Option<Box<str>>,
    /// `TLSv1.2` or `TLSv1.3`.
    pub version: &'static str,
    pub cipher_suite: &'static str,
    /// It has been verified.
    pub client: Option<Box<ClientCertificate>>,
}

#[derive(Clone, Debug, Default)]
pub struct ClientCertificate {
    pub subject: String,
    pub common_name: String,
    pub issuer: String,
    pub issuer_common_name: String,
    pub serial_number: String,
    pub dns_names: Vec<String>,
    pub email_addresses: Vec<String>,
    pub uris: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub pem: String,
}

/// What the `endpoint.*` variables say.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    /// `Kind/namespace/name`.
    pub id: String,
    pub host: String,
}

/// A request whose path is normalised. Routes and guards both read [`Self::path`].
#[derive(Debug)]
pub struct Request {
    /// Its URI has only the path and the query, as they are forwarded. Its headers include `Host`.
    pub head: request::Parts,
    /// In lower case, without a port or a final dot.
    pub host: String,
    decoded: Option<String>,
}

impl Request {
    /// The error says why the path is ambiguous, and is answered with 400.
    pub fn new(head: request::Parts, host: String) -> Result<Self, &'static str> {
        Ok(Self {
            head,
            host,
            decoded: None,
        })
    }

    /// Percent-decoded once, with no dot segments and no repeated slashes.
    pub fn path(&self) -> &str {
        self.head.uri.path()
    }
}

/// What a policy remembers from a request for its response. A new one allocates nothing.
#[derive(Debug, Default)]
pub struct State {
    /// The entries of `log` actions, for the access log.
    pub log: Vec<Value>,
    /// Set it to `Some` for `explain`: each rule then says what it did, no rate limit is charged,
    /// and no Secret is shown.
    pub trace: Option<Vec<Step>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Such as `TrafficPolicy guard: on_http_request[0]`.
    pub rule: String,
    pub outcome: String,
}

/// What every phase is given.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub connection: &'a Connection,
    pub endpoint: &'a Endpoint,
}

#[derive(Debug)]
pub enum Verdict {
    Continue,
    /// Answer the client with this.
    Respond(Box<Answer>),
    /// Close the connection without an answer. The text is the reason for the log.
    Close(&'static str),
    /// Hand over to this `.internal` host.
    Forward(String),
}

#[derive(Debug)]
pub struct Answer {
    pub response: http::Response<Bytes>,
    /// One word for the log and the metrics, such as `RateLimited`.
    pub reason: &'static str,
    /// Whether it keeps a client out, unlike a redirect or a custom response.
    pub is_refusal: bool,
    /// For the log alone, such as the error of an expression.
    pub detail: Option<String>,
}

/// What the response phase decided. Changed headers are already in the response.
#[derive(Debug)]
pub struct Finish {
    /// Never `Forward`.
    pub verdict: Verdict,
    /// The edge is to compress the body, and sets `Content-Encoding` and the other headers for it.
    pub encoding: Option<Encoding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Gzip,
    Deflate,
}

/// The documents of one route, ready to run in order. It holds the state of rate limits, and caches.
pub struct Policy {
    unused: Option<HeaderValue>,
}

impl Policy {
    /// The error names the rule, the cause and the remedy, and holds nothing of a Secret.
    pub fn compile(documents: &[Document], bindings: &dyn Bindings) -> Result<Self, String> {
        Ok(Self { unused: None })
    }

    /// The `on_tcp_connect` rules. It never answers `Respond`. One connection can carry requests for
    /// many routes, so the edge runs it for each request of an HTTP route.
    pub fn on_connect(&self, scope: Scope, state: &mut State) -> Verdict {
        Verdict::Continue
    }

    pub async fn on_request(
        &self,
        scope: Scope<'_>,
        request: &mut Request,
        state: &mut State,
        io: &mut dyn Io,
    ) -> Verdict {
        Verdict::Continue
    }

    /// It also runs on a response that the request phase made, and then adds only the headers that
    /// request actions left for it, such as those of CORS.
    pub fn on_response(
        &self,
        scope: Scope,
        request: &Request,
        response: &mut response::Parts,
        state: &mut State,
    ) -> Finish {
        Finish {
            verdict: Verdict::Continue,
            encoding: None,
        }
    }
}

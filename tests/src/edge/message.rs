//! Requests and replies, whichever version of HTTP carries them.

use ::http::HeaderMap;
use serde_json::{Value, json};

/// Its URL is sent as it is written, without any check or normalising.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub trailers: HeaderMap,
}

/// A request as an [`Upstream`](super::Upstream) got it.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub pod: String,
    pub peer: String,
    /// The pod's own address and port.
    pub local: String,
    /// `HTTP/1.1` or `HTTP/2.0`.
    pub version: String,
    pub method: String,
    /// `Host`, or the authority of HTTP/2.
    pub host: String,
    /// The path and the query.
    pub target: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    /// The first 64 KiB of the body.
    pub body: String,
    pub length: usize,
}

impl Request {
    pub fn new(method: &str, url: &str) -> Self {
        Self {
            method: method.to_owned(),
            url: url.to_owned(),
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    pub fn get(url: &str) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            body,
            ..Self::new("POST", url)
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

impl From<&str> for Request {
    fn from(url: &str) -> Self {
        Self::get(url)
    }
}

impl From<&String> for Request {
    fn from(url: &String) -> Self {
        Self::get(url)
    }
}

pub(super) struct Url<'a> {
    pub is_tls: bool,
    pub authority: &'a str,
    pub host: &'a str,
    pub port: u16,
    pub target: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(url: &'a str) -> Self {
        let (scheme, rest) = url.split_once("://").expect("a URL has a scheme");
        let (authority, target) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        let is_tls = scheme == "https";
        let explicit = authority.rsplit_once(':');
        let explicit = explicit.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = explicit.unwrap_or((authority, if is_tls { 443 } else { 80 }));
        Self {
            is_tls,
            authority,
            host,
            port,
            target,
        }
    }
}

impl Reply {
    /// The first value, or nothing.
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).and_then(|it| it.to_str().ok());
        value.unwrap_or_default()
    }

    /// Why the edge itself answered, or nothing.
    pub fn reason(&self) -> &str {
        self.header("smartnat-reason")
    }

    /// The name of the [`Upstream`](super::Upstream) that answered, or nothing.
    pub fn pod(&self) -> &str {
        self.header("lab-pod")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Panics unless an upstream echoed the request.
    #[track_caller]
    pub fn seen(&self) -> Seen {
        let echo = serde_json::from_slice(&self.body).ok();
        let seen = echo.as_ref().and_then(Seen::from_json);
        seen.unwrap_or_else(|| panic!("no upstream echoed the request: {self:?}"))
    }
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?} {:.600}", self.status, self.headers, self.text())
    }
}

impl Seen {
    /// Every value of this header.
    pub fn all(&self, name: &str) -> Vec<&str> {
        let named = self.headers.iter().filter(|(it, _)| it == name);
        named.map(|(_, value)| value.as_str()).collect()
    }

    /// Its values joined by ` | `, so that a second one shows.
    pub fn header(&self, name: &str) -> String {
        self.all(name).join(" | ")
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "pod": self.pod,
            "peer": self.peer,
            "local": self.local,
            "version": self.version,
            "method": self.method,
            "host": self.host,
            "target": self.target,
            "headers": self.headers,
            "body": self.body,
            "length": self.length,
        })
    }

    /// From the body of an echo.
    pub fn from_json(echo: &Value) -> Option<Self> {
        let text = |key: &str| echo[key].as_str().map(str::to_owned);
        Some(Self {
            pod: text("pod")?,
            peer: text("peer")?,
            local: text("local")?,
            version: text("version")?,
            method: text("method")?,
            host: text("host")?,
            target: text("target")?,
            headers: serde_json::from_value(echo["headers"].clone()).ok()?,
            body: text("body")?,
            length: echo["length"].as_u64()?.try_into().ok()?,
        })
    }
}

//! The settings of an HTTP route that are not rules. The edge gets them from the agent as JSON.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const REGEX_START: &str = "(?i)^(?:";
const MAX_REGEX_BYTES: usize = 256 << 10;

/// `None` is the edge's default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RouteOptions {
    /// Plain HTTP is answered with 308.
    pub redirects_to_https: bool,
    pub connect_timeout_ms: Option<u32>,
    /// How long the upstream may be silent, once it has the whole request.
    pub read_timeout_ms: Option<u32>,
    /// How long the upstream may take no more of a request.
    pub send_timeout_ms: Option<u32>,
    /// How long the upstream may take for the head of its response, once it has the whole request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_timeout_ms: Option<u32>,
    /// How long a request and its response may take together. `None` is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline_ms: Option<u32>,
    /// `None` is no limit.
    pub max_body_bytes: Option<u64>,
    pub affinity: Option<Box<AffinityCookie>>,
    /// The `Host` that the upstream gets in place of the client's.
    pub upstream_host: Option<Box<str>>,
}

/// A cookie that ties a client to one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AffinityCookie {
    /// An HTTP token.
    pub name: String,
    /// What follows the value in `Set-Cookie`, such as `Path=/; HttpOnly`. The edge adds `Secure` under TLS.
    pub attributes: String,
}

/// How the edge speaks to an upstream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Transport {
    /// With prior knowledge, or by ALPN under TLS.
    pub is_http2: bool,
    pub tls: Option<Box<UpstreamTls>>,
    pub proxy_protocol: Option<ProxyProtocol>,
    /// Only a connector has such upstreams.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_udp: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct UpstreamTls {
    /// The name to send and to verify. The default is the upstream's own.
    pub server_name: Option<String>,
    /// Whether the upstream's certificate is checked.
    pub verifies: bool,
    /// A Secret of the route's namespace. Its `ca.crt` replaces the system's roots, and its `tls.crt`
    /// and `tls.key`, if it has them, are the edge's client certificate.
    pub secret: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ProxyProtocol {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Http,
    /// The edge ends TLS, and relays the bytes by the first route.
    Tls,
    /// The edge relays TLS itself by the first route. Plain HTTP is redirected.
    Passthrough,
}

/// Each is compared with the normalised path, and so is percent-decoded itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PathMatch {
    Exact(Box<str>),
    /// By whole segments. It has no final slash, so the empty one matches every path.
    Prefix(Box<str>),
    /// By characters, as nginx matches a path of the type `ImplementationSpecific`.
    StartsWith(Box<str>),
    /// The whole pattern, with its anchor and flags.
    Regex(Box<str>),
}

impl PathMatch {
    /// Anchored at the start, and in any letter case, as nginx matches.
    pub fn regex(path: &str) -> Self {
        Self::Regex(format!("{REGEX_START}{path})").into())
    }

    /// The path as it was written, apart from percent escapes and a prefix's final slash.
    pub fn text(&self) -> &str {
        match self {
            Self::Prefix(path) if path.is_empty() => "/",
            Self::Exact(path) | Self::Prefix(path) | Self::StartsWith(path) => path,
            Self::Regex(pattern) => (pattern.strip_prefix(REGEX_START))
                .and_then(|it| it.strip_suffix(')'))
                .unwrap_or(pattern),
        }
    }

    /// Of two paths that match, the longer is taken.
    pub fn length(&self) -> usize {
        self.text().len()
    }
}

/// For a [`PathMatch::Regex`]. As in nginx, its classes are ASCII. `None` if it is wrong or too complex.
pub fn path_regex(pattern: &str) -> Option<Regex> {
    let mut builder = RegexBuilder::new(pattern);
    // An encoded line feed must not take a request out of its route.
    builder.unicode(false).dot_matches_new_line(true);
    builder.size_limit(MAX_REGEX_BYTES).build().ok()
}

//! The request as policies and routes see it.

use std::borrow::Cow;

use http::header::HOST;
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Uri, request};
use jiff::Timestamp;

use crate::path;

/// A request whose path is normalised. Routes and guards both read [`Self::path`].
#[derive(Debug)]
pub struct Request {
    /// Its URI has only the path and the query, as they are forwarded. Its headers include `Host`.
    pub head: request::Parts,
    /// In lower case, without a port or a final dot.
    pub host: String,
    /// A body follows whose length no header gives.
    pub is_streamed: bool,
    /// `None` if the URI's own path is normal.
    decoded: Option<String>,
    pub(crate) received: Timestamp,
}

impl Request {
    /// The error says why the path is ambiguous, and is answered with 400.
    pub fn new(mut head: request::Parts, host: String) -> Result<Self, &'static str> {
        if let Some(authority) = head.uri.authority() {
            if !head.headers.contains_key(HOST)
                && let Ok(value) = HeaderValue::from_str(authority.as_str())
            {
                head.headers.insert(HOST, value);
            }
            head.uri = match head.uri.path_and_query() {
                Some(target) if target.as_str().starts_with('/') => target.clone().into(),
                _ => origin_form(head.uri.path(), head.uri.query())?,
            };
        }
        let raw = head.uri.path();
        if !(raw.starts_with('/') || raw == "*" && head.method == Method::OPTIONS) {
            return Err("the path does not start with a slash");
        }
        let mut decoded = None;
        if !path::is_plain(raw) {
            let resolved = path::resolve_dots(raw)?;
            decoded = Some(decode(&resolved)?);
            if let Cow::Owned(resolved) = resolved {
                head.uri = origin_form(&resolved, head.uri.query())?;
            }
        }
        Ok(Self {
            head,
            host,
            is_streamed: false,
            decoded,
            received: Timestamp::now(),
        })
    }

    /// Percent-decoded once, with no dot segments and no repeated slashes.
    pub fn path(&self) -> &str {
        self.decoded
            .as_deref()
            .unwrap_or_else(|| self.head.uri.path())
    }

    /// Replaces the path and the query. A dot segment is refused, not resolved: the client may have
    /// made it from the pieces that a rewrite joins.
    pub(crate) fn rewrite(&mut self, target: &str) -> Result<(), &'static str> {
        let uri = origin_form(target, None)?;
        self.decoded = Some(decode(uri.path())?);
        self.head.uri = uri;
        Ok(())
    }

    /// The path and the query, as they are forwarded.
    pub(crate) fn target(&self) -> &str {
        self.head
            .uri
            .path_and_query()
            .map_or("/", PathAndQuery::as_str)
    }

    /// The port in the `Host` header, unless an action has put another host there.
    pub(crate) fn port(&self) -> Option<u16> {
        let (host, port) = self
            .head
            .headers
            .get(HOST)?
            .to_str()
            .ok()?
            .rsplit_once(':')?;
        let is_own = host.trim_end_matches('.').eq_ignore_ascii_case(&self.host);
        port.parse().ok().filter(|_| is_own)
    }
}

fn decode(raw: &str) -> Result<String, &'static str> {
    Ok(String::from_utf8_lossy(&path::decode(raw)?).into_owned())
}

fn origin_form(path: &str, query: Option<&str>) -> Result<Uri, &'static str> {
    let target = match query {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    let target = PathAndQuery::try_from(target).map_err(|_| "the target is not a valid path")?;
    Ok(target.into())
}

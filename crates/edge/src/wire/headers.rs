//! The headers that concern one connection, and never cross the edge.

use http::header::{
    CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::channel::Error;

/// What a message's hop-by-hop headers said. They are not among its other headers.
#[derive(Debug, Default)]
pub struct Hop {
    pub wants_close: bool,
    pub wants_keep_alive: bool,
    pub is_chunked: bool,
    /// `Upgrade`, if `Connection` names it.
    pub upgrade: Option<HeaderValue>,
    /// `TE: trailers`, which gRPC servers ask for.
    pub takes_trailers: bool,
}

/// Splits the fields of a head into end-to-end headers and the rest.
pub struct Sorter {
    headers: HeaderMap,
    hop: Hop,
    has_upgrade_token: bool,
    /// Other headers that `Connection` names.
    named: Vec<HeaderName>,
}

impl Sorter {
    pub fn with_capacity(fields: usize) -> Self {
        Self {
            headers: HeaderMap::with_capacity(fields),
            hop: Hop::default(),
            has_upgrade_token: false,
            named: Vec::new(),
        }
    }

    pub fn add(&mut self, name: HeaderName, value: HeaderValue) -> Result<(), Error> {
        match name {
            CONNECTION => tokens(&value).try_for_each(|token| self.add_option(token))?,
            TRANSFER_ENCODING => {
                if self.hop.is_chunked || !value.as_bytes().eq_ignore_ascii_case(b"chunked") {
                    return Err(Error::Malformed("Transfer-Encoding is not just chunked"));
                }
                self.hop.is_chunked = true;
            }
            UPGRADE => self.hop.upgrade = Some(value),
            TE => self.hop.takes_trailers |= has_token(&value, "trailers"),
            PROXY_AUTHENTICATE | PROXY_AUTHORIZATION => {}
            _ if matches!(name.as_str(), "keep-alive" | "proxy-connection") => {}
            _ => drop(self.headers.append(name, value)),
        }
        Ok(())
    }

    pub fn finish(mut self) -> (HeaderMap, Hop) {
        for name in self.named {
            self.headers.remove(name);
        }
        self.hop.upgrade.take_if(|_| !self.has_upgrade_token);
        (self.headers, self.hop)
    }

    fn add_option(&mut self, token: &[u8]) -> Result<(), Error> {
        if token.eq_ignore_ascii_case(b"keep-alive") {
            self.hop.wants_keep_alive = true;
        } else if token.eq_ignore_ascii_case(b"close") {
            self.hop.wants_close = true;
        } else if token.eq_ignore_ascii_case(b"upgrade") {
            self.has_upgrade_token = true;
        } else if let Ok(name) = HeaderName::from_bytes(token) {
            if name == HOST || name == CONTENT_LENGTH {
                return Err(Error::Malformed("Connection names Host or Content-Length"));
            }
            self.named.push(name);
        }
        Ok(())
    }
}

pub fn has_token(value: &HeaderValue, token: &str) -> bool {
    tokens(value).any(|it| it.eq_ignore_ascii_case(token.as_bytes()))
}

fn tokens(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let parts = value.as_bytes().split(|byte| *byte == b',');
    parts.map(<[u8]>::trim_ascii)
}

pub fn content_length(headers: &HeaderMap) -> Result<Option<u64>, Error> {
    let mut values = headers.get_all(CONTENT_LENGTH).into_iter();
    let Some(first) = values.next() else {
        return Ok(None);
    };
    let is_number = first.as_bytes().iter().all(u8::is_ascii_digit);
    let number = first.to_str().ok().and_then(|it| it.parse::<i64>().ok());
    match number {
        Some(number) if is_number && values.next().is_none() => Ok(Some(number.unsigned_abs())),
        _ => Err(Error::Malformed("Content-Length is not one number")),
    }
}

/// Whether the answer to `method` with this status has a body, whatever its headers say.
pub fn has_body(method: &Method, status: StatusCode) -> bool {
    let is_bare = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    !(is_bare || status.is_informational() || method == Method::HEAD)
}

//! What a policy decides.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};

const OUTAGE: &str = "AuthUnavailable";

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

impl Answer {
    /// With no body.
    pub(crate) fn new(status: StatusCode, reason: &'static str) -> Self {
        let mut response = http::Response::new(Bytes::new());
        *response.status_mut() = status;
        Self {
            response,
            reason,
            is_refusal: false,
            detail: None,
        }
    }

    pub(crate) fn refusal(status: StatusCode, reason: &'static str) -> Self {
        Self {
            is_refusal: true,
            ..Self::new(status, reason)
        }
    }

    /// For a request that cannot be judged, since an authentication service or an issuer has failed.
    pub(crate) fn outage() -> Self {
        Self::refusal(StatusCode::SERVICE_UNAVAILABLE, OUTAGE)
    }

    pub fn is_outage(&self) -> bool {
        self.reason == OUTAGE
    }

    pub(crate) fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.response.headers_mut().append(name, value);
        self
    }

    pub(crate) fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }
}

impl From<Answer> for Verdict {
    fn from(answer: Answer) -> Self {
        Self::Respond(Box::new(answer))
    }
}

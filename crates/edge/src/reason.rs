//! Why the edge did not get a request or a connection served. Each is a word in logs and metrics.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response, StatusCode};

pub const REASON_HEADER: HeaderName = HeaderName::from_static("smartnat-reason");

macro_rules! reasons {
    ($($name:ident = $status:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($name,)*
        }

        impl Reason {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// What a client is told, if it can still be told anything.
            pub fn status(self) -> StatusCode {
                let code = match self {
                    $(Self::$name => $status,)*
                };
                StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
            }
        }
    };
}

reasons! {
    BadRequest = 400,
    HandshakeFailed = 400,
    SourceDenied = 403,
    Revoked = 403,
    PortNotPublished = 404,
    NoHost = 404,
    NoRoute = 404,
    MethodNotAllowed = 405,
    ClientTimeout = 408,
    IdleTimeout = 408,
    BodyTooLarge = 413,
    TargetTooLong = 414,
    Misdirected = 421,
    TooManyFromSource = 429,
    TooManyResets = 429,
    HeadTooLarge = 431,
    // nginx's number for it, which is only ever logged.
    ClientLeft = 499,
    ConnectFailed = 502,
    UpstreamFailed = 502,
    RouteClosed = 503,
    NoReadyEndpoints = 503,
    NoConnector = 503,
    TooManyConnections = 503,
    TooManyBodies = 503,
    UpstreamTimeout = 504,
    ForwardingLoop = 508,
}

/// A reason, and what the access log and `explain` say about it. Clients get only the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub detail: Cow<'static, str>,
}

impl Reason {
    pub fn because(self, detail: impl Into<Cow<'static, str>>) -> Refusal {
        let detail = detail.into();
        Refusal {
            reason: self,
            detail,
        }
    }

    pub fn response(self) -> Response<Bytes> {
        let (status, name) = (self.status(), self.name());
        let mut response = plain_response(status, format!("{status}: {name}\n"));
        (response.headers_mut()).insert(REASON_HEADER, HeaderValue::from_static(name));
        response
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        reason.because("")
    }
}

pub fn plain_response(status: StatusCode, text: String) -> Response<Bytes> {
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}

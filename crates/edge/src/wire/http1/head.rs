//! Parses and writes the heads of HTTP/1 messages. Whatever two parsers could read differently is refused.

use std::io::Write;
use std::mem::MaybeUninit;

use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use http::{request, response};
use percent_encoding::{AsciiSet, utf8_percent_encode};

use crate::limits::{MAX_HEAD_BYTES, MAX_HEADER_FIELDS, MAX_TARGET_BYTES};
use crate::wire::channel::{Error, Length};
use crate::wire::headers::{self, Hop, Sorter};

/// Room for the forwarding headers, so that adding them moves nothing.
const ADDED_FIELDS: usize = 6;

/// A URI may not have these, and yet curl and some scripts send them as they are.
const UNESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

pub struct RequestHead {
    pub head: request::Parts,
    pub hop: Hop,
    pub length: Length,
}

pub struct ResponseHead {
    pub head: response::Parts,
    pub hop: Hop,
    pub length: Length,
}

/// Finds the empty line that ends a head or trailers. It looks at each byte once, however they arrive.
#[derive(Debug, Default)]
pub struct Scanner {
    scanned: usize,
    line_start: usize,
}

impl Scanner {
    /// Takes a whole head off the front of `input`. If `is_strict`, each line must end in CR LF.
    pub fn take(&mut self, input: &mut BytesMut, is_strict: bool) -> Result<Option<Bytes>, Error> {
        let window = input.len().min(MAX_HEAD_BYTES);
        while let Some(offset) = memchr::memchr(b'\n', &input[self.scanned..window]) {
            let line = &input[self.line_start..self.scanned + offset];
            self.scanned += offset + 1;
            self.line_start = self.scanned;
            if is_strict && !line.ends_with(b"\r") {
                return Err(Error::Malformed("a line ends without CR"));
            }
            if matches!(line, b"" | b"\r") {
                let head = input.split_to(self.scanned).freeze();
                *self = Self::default();
                return Ok(Some(head));
            }
        }
        self.scanned = window;
        match (window, self.line_start) {
            (MAX_HEAD_BYTES, 0) => Err(Error::TargetTooLong),
            (MAX_HEAD_BYTES, _) => Err(Error::HeadTooLarge),
            _ => Ok(None),
        }
    }
}

impl RequestHead {
    pub fn parse(text: &Bytes) -> Result<Self, Error> {
        let mut fields = [MaybeUninit::uninit(); MAX_HEADER_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        complete(parsed.parse_with_uninit_headers(text, &mut fields))?;
        let (method, target) = (parsed.method.unwrap_or(""), parsed.path.unwrap_or(""));
        if target.len() > MAX_TARGET_BYTES {
            return Err(Error::TargetTooLong);
        }
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = Method::from_bytes(method.as_bytes())
            .map_err(|_| Error::Malformed("the method is not a token"))?;
        head.uri = Uri::from_maybe_shared(text.slice_ref(target.as_bytes()))
            .or_else(|_| Uri::try_from(utf8_percent_encode(target, UNESCAPED).to_string()))
            .map_err(|_| Error::Malformed("the URL has a character that must be escaped"))?;
        head.version = version(parsed.version);
        let hop;
        (head.headers, hop) = sort(text, parsed.headers, ADDED_FIELDS)?;
        if head.version == Version::HTTP_11 && !head.headers.contains_key(HOST) {
            return Err(Error::Malformed("there is no Host header"));
        }
        let length = match declared_length(&head.headers, &hop, head.version)? {
            None | Some(Length::Known(0)) => Length::Empty,
            Some(length) => length,
        };
        Ok(Self { head, hop, length })
    }
}

impl ResponseHead {
    /// `method` is that of the request.
    pub fn parse(text: &Bytes, method: &Method) -> Result<Self, Error> {
        let mut fields = [MaybeUninit::uninit(); MAX_HEADER_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let config = httparse::ParserConfig::default();
        complete(config.parse_response_with_uninit_headers(&mut parsed, text, &mut fields))?;
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.status = StatusCode::from_u16(parsed.code.unwrap_or(0))
            .map_err(|_| Error::Malformed("the status is below 100"))?;
        head.version = version(parsed.version);
        let hop;
        (head.headers, hop) = sort(text, parsed.headers, 0)?;
        let length = match declared_length(&head.headers, &hop, head.version)? {
            _ if !headers::has_body(method, head.status) => Length::Empty,
            Some(Length::Known(0)) => Length::Empty,
            declared => declared.unwrap_or(Length::Unknown),
        };
        Ok(Self { head, hop, length })
    }
}

pub fn parse_trailers(text: &Bytes) -> Result<HeaderMap, Error> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_HEADER_FIELDS];
    let (_, fields) = complete(httparse::parse_headers(text, &mut fields))?;
    Ok(sort(text, fields, 0)?.0)
}

pub fn write_request_line(to: &mut Vec<u8>, method: &Method, uri: &Uri) {
    let target = uri.path_and_query().map_or("/", |it| it.as_str());
    for part in [method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        to.extend_from_slice(part.as_bytes());
    }
}

pub fn write_status_line(to: &mut Vec<u8>, status: StatusCode) {
    let phrase = status.canonical_reason().unwrap_or("");
    for part in ["HTTP/1.1 ", status.as_str(), " ", phrase, "\r\n"] {
        to.extend_from_slice(part.as_bytes());
    }
}

/// Writes the fields, with a `Content-Length` that agrees with `length` whatever they say.
pub fn write_fields(to: &mut Vec<u8>, headers: &HeaderMap, length: Length) {
    for (name, value) in headers {
        if length == Length::Empty || name != CONTENT_LENGTH {
            write_field(to, name.as_str(), value.as_bytes());
        }
    }
    if let Length::Known(length) = length {
        let _ = write!(to, "content-length: {length}\r\n");
    }
}

pub fn write_field(to: &mut Vec<u8>, name: &str, value: &[u8]) {
    to.reserve(name.len() + value.len() + 4);
    to.extend_from_slice(name.as_bytes());
    to.extend_from_slice(b": ");
    to.extend_from_slice(value);
    to.extend_from_slice(b"\r\n");
}

fn complete<T>(parsed: httparse::Result<T>) -> Result<T, Error> {
    match parsed {
        Ok(httparse::Status::Complete(value)) => Ok(value),
        Err(httparse::Error::TooManyHeaders) => Err(Error::HeadTooLarge),
        Err(httparse::Error::HeaderName | httparse::Error::HeaderValue) => Err(BAD_FIELD),
        _ => Err(Error::Malformed("the first line is not of HTTP/1")),
    }
}

const BAD_FIELD: Error = Error::Malformed("a header is folded, or has a forbidden character");

fn version(minor: Option<u8>) -> Version {
    match minor {
        Some(1) => Version::HTTP_11,
        _ => Version::HTTP_10,
    }
}

fn sort(text: &Bytes, fields: &[httparse::Header], room: usize) -> Result<(HeaderMap, Hop), Error> {
    let mut sorter = Sorter::with_capacity(fields.len() + room);
    for field in fields {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| BAD_FIELD)?;
        let value = HeaderValue::from_maybe_shared(text.slice_ref(field.value));
        sorter.add(name, value.map_err(|_| BAD_FIELD)?)?;
    }
    Ok(sorter.finish())
}

fn declared_length(headers: &HeaderMap, hop: &Hop, of: Version) -> Result<Option<Length>, Error> {
    match (headers::content_length(headers)?, hop.is_chunked) {
        (Some(_), true) => Err(Error::Malformed(
            "there are both Content-Length and Transfer-Encoding",
        )),
        (None, true) if of == Version::HTTP_10 => {
            Err(Error::Malformed("HTTP/1.0 has no Transfer-Encoding"))
        }
        (None, true) => Ok(Some(Length::Unknown)),
        (length, false) => Ok(length.map(Length::Known)),
    }
}

//! Turns the parts of an HTTP message into values.

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName, Uri};
use jiff::fmt::rfc2822::DateTimeParser;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};

use super::library;
use crate::value::{Eval, Value, list, lossy, map, multimap};

/// Escapes all but the unreserved characters of RFC 3986.
pub const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits
        .map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]))
        .collect()
}

pub fn all_headers(headers: &HeaderMap) -> Value {
    multimap(
        headers
            .iter()
            .map(|(name, value)| (name.as_str(), lossy(value.as_bytes()))),
    )
}

pub fn header_values(headers: &HeaderMap, name: &str) -> Value {
    list(
        headers
            .get_all(name)
            .iter()
            .map(|value| lossy(value.as_bytes())),
    )
}

/// Empty without the header.
pub fn first_header(headers: &HeaderMap, name: HeaderName) -> String {
    let value = headers.get(name).map_or(&[][..], |value| value.as_bytes());
    String::from_utf8_lossy(value).into_owned()
}

/// The work of parsing a header, however little comes of it.
pub fn parsing_cost(headers: &HeaderMap, name: HeaderName) -> usize {
    let lengths = headers
        .get_all(name)
        .iter()
        .map(|value| 4 * value.len() + 16);
    lengths.sum()
}

pub fn content_length(headers: &HeaderMap) -> Option<Value> {
    headers
        .get(CONTENT_LENGTH)?
        .to_str()
        .ok()?
        .parse()
        .ok()
        .map(Value::Int)
}

pub fn content_encoding(headers: &HeaderMap) -> Value {
    let lines = lines(headers, CONTENT_ENCODING);
    list(
        lines
            .iter()
            .flat_map(|line| line.split(','))
            .map(|name| name.trim().to_ascii_lowercase()),
    )
}

pub fn media_type(headers: &HeaderMap) -> Value {
    let line = first_header(headers, CONTENT_TYPE);
    line.split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
        .into()
}

pub fn media_parameters(headers: &HeaderMap) -> Value {
    let line = first_header(headers, CONTENT_TYPE);
    map(pairs(&line)
        .skip(1)
        .map(|(name, value)| (name.to_ascii_lowercase(), value.into())))
}

pub fn query_parameters(query: &str) -> Value {
    let pairs = form_urlencoded::parse(query.as_bytes());
    multimap(pairs.map(|(name, value)| (name, value.into_owned().into())))
}

/// Each with its name, in the order of the request.
pub fn request_cookies(headers: &HeaderMap) -> Vec<(String, Value)> {
    let cookie = |(name, value): (&str, &str)| {
        (
            name.to_owned(),
            map([("name", name.into()), ("value", value.into())]),
        )
    };
    lines(headers, COOKIE)
        .iter()
        .flat_map(|line| pairs(line))
        .map(cookie)
        .collect()
}

pub fn response_cookies(headers: &HeaderMap) -> Vec<(String, Value)> {
    lines(headers, SET_COOKIE)
        .iter()
        .filter_map(|line| set_cookie(line))
        .collect()
}

/// With the names of Go's `url.URL`, as in ngrok.
pub fn parse_url(text: &str) -> Eval {
    let uri: Uri = text.parse().map_err(|_| "the string is not a URL")?;
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let query = uri.query().unwrap_or_default();
    Ok(map([
        ("scheme", uri.scheme_str().unwrap_or_default().into()),
        (
            "host",
            authority.rsplit('@').next().unwrap_or_default().into(),
        ),
        (
            "path",
            percent_decode_str(uri.path())
                .decode_utf8_lossy()
                .into_owned()
                .into(),
        ),
        ("raw_path", uri.path().into()),
        ("raw_query", query.into()),
        ("query", query_parameters(query)),
        (
            "fragment",
            text.split_once('#').unwrap_or_default().1.into(),
        ),
    ]))
}

fn set_cookie(line: &str) -> Option<(String, Value)> {
    let mut pairs = pairs(line);
    let (name, value) = pairs.next()?;
    // Later entries replace these defaults.
    let mut fields: Vec<(&str, Value)> = vec![("name", name.into()), ("value", value.into())];
    fields.extend(["domain", "path", "same_site"].map(|field| (field, "".into())));
    fields.extend(["secure", "http_only"].map(|field| (field, false.into())));
    let mut unparsed = Vec::new();
    for (attribute, value) in pairs {
        let field = match attribute.to_ascii_lowercase().as_str() {
            "domain" => Some(("domain", value.into())),
            "path" => Some(("path", value.into())),
            "samesite" => Some(("same_site", value.into())),
            "secure" => Some(("secure", true.into())),
            "httponly" => Some(("http_only", true.into())),
            "max-age" => {
                let age = value
                    .parse()
                    .ok()
                    .and_then(|age| library::duration(age).ok());
                age.map(|age| ("max_age", age))
            }
            "expires" => {
                let time = DateTimeParser::new().parse_timestamp(value).ok();
                time.and_then(|time| library::timestamp(time).ok())
                    .map(|time| ("expires", time))
            }
            _ => None,
        };
        match field {
            Some(field) => fields.push(field),
            None => unparsed.push((attribute, value.into())),
        }
    }
    fields.push(("unparsed_attributes", map(unparsed)));
    Some((name.to_owned(), map(fields)))
}

fn lines(headers: &HeaderMap, name: HeaderName) -> Vec<std::borrow::Cow<'_, str>> {
    headers
        .get_all(name)
        .iter()
        .map(|line| String::from_utf8_lossy(line.as_bytes()))
        .collect()
}

/// Of `a=b; c="d"; e`.
fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split(';')
        .filter(|pair| !pair.trim().is_empty())
        .map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (name.trim(), value.trim().trim_matches('"'))
        })
}

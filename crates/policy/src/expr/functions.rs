//! The functions that expressions may call.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use http::HeaderMap;
use http::header::{COOKIE, SET_COOKIE};
use md5::{Digest, Md5};
use percent_encoding::{percent_decode_str, percent_encode};
use ring::digest;

use super::facts::Facts;
use super::message::{self, UNRESERVED, hex};
use crate::cidrs;
use crate::compiler::Phase;
use crate::value::Type::{self, Any, Bool, Bytes, Duration, List, Map, Number, Text, Timestamp};
use crate::value::{self, Eval, STEP, Value, as_bytes, as_list, as_str, to_text, weight};

pub struct Function {
    /// Its name in `name(a, b)`, or empty.
    pub global: &'static str,
    /// Its name in `a.name(b)`, or empty.
    pub method: &'static str,
    /// With a method's receiver.
    pub arity: RangeInclusive<usize>,
    pub returns: Type,
    pub phase: Phase,
    /// `None` for one of the `cel` crate's.
    pub body: Option<Body>,
    /// What it may cost beyond reading its arguments. That is charged before it runs.
    pub cost: fn(&[Value]) -> usize,
}

type Body = fn(&[Value], &Facts) -> Eval;

#[rustfmt::skip]
pub static FUNCTIONS: &[Function] = &[
    own("", "startsWith", 2, Bool, |a, _| Ok(as_str(&a[0])?.starts_with(as_str(&a[1])?).into())),
    own("", "endsWith", 2, Bool, |a, _| Ok(as_str(&a[0])?.ends_with(as_str(&a[1])?).into())),
    own("", "contains", 2, Bool, |a, _| Ok(as_str(&a[0])?.contains(as_str(&a[1])?).into())),
    own("", "lower", 1, Text, |a, _| Ok(as_str(&a[0])?.to_lowercase().into())),
    own("", "upper", 1, Text, |a, _| Ok(as_str(&a[0])?.to_uppercase().into())),
    own("inCidrRange", "", 2, Bool, |a, _| in_cidrs(&a[0], &a[1..])),
    own("inCidrRanges", "", 2, Bool, |a, _| in_cidrs(&a[0], as_list(&a[1])?)),
    own("", "isPrivateIp", 1, Bool, |a, _| Ok(address(&a[0]).is_ok_and(is_private).into())),
    own("hasReqHeader", "", 1, Bool, |a, f| Ok(req(f)?.contains_key(as_str(&a[0])?).into())).from(Phase::Request),
    own("getReqHeader", "", 1, List, |a, f| Ok(message::header_values(req(f)?, as_str(&a[0])?))).from(Phase::Request),
    own("hasResHeader", "", 1, Bool, |a, f| Ok(res(f)?.contains_key(as_str(&a[0])?).into())).from(Phase::Response),
    own("getResHeader", "", 1, List, |a, f| Ok(message::header_values(res(f)?, as_str(&a[0])?))).from(Phase::Response),
    own("hasReqCookie", "", 1, Bool, |a, f| Ok(request_cookie(&a[0], f)?.is_some().into())).from(Phase::Request),
    own("getReqCookie", "", 1, Map, |a, f| request_cookie(&a[0], f).map(or_empty)).from(Phase::Request),
    own("hasResCookie", "", 1, Bool, |a, f| Ok(response_cookie(&a[0], f)?.is_some().into())).from(Phase::Response),
    own("getResCookie", "", 1, Map, |a, f| response_cookie(&a[0], f).map(or_empty)).from(Phase::Response),
    own("hasQueryParam", "", 1, Bool, |a, f| Ok((!parameter(&a[0], f)?.is_empty()).into())).from(Phase::Request),
    own("getQueryParam", "", 1, List, |a, f| parameter(&a[0], f).map(value::list)).from(Phase::Request),
    own("base64.encode", "encodeBase64", 1, Text, |a, _| Ok(BASE64_STANDARD.encode(as_bytes(&a[0])?).into())),
    own("base64.decode", "", 1, Bytes, |a, _| from_base64(&a[0]).map(Value::from)),
    own("", "decodeBase64", 1, Text, |a, _| Ok(value::lossy(&from_base64(&a[0])?))),
    own("basic_auth.encode", "", 2, Text, basic_auth),
    own("json.encode", "encodeJson", 1, Text, |a, _| Ok(value::to_json(&a[0]).to_string().into())),
    own("json.decode", "decodeJson", 1, Any, |a, _| Ok(value::from_json(&json(&a[0])?))).costing(parsing),
    own("", "isJson", 1, Bool, |a, _| Ok(json(&a[0]).is_ok().into())).costing(parsing),
    own("queryString.encode", "encodeQueryString", 1, Text, encode_query).costing(query_length),
    own("queryString.decode", "decodeQueryString", 1, Map, |a, _| Ok(message::query_parameters(as_str(&a[0])?))).costing(parsing),
    own("", "isQueryString", 1, Bool, |a, _| Ok(is_query(as_str(&a[0])?).into())),
    own("encodeUri", "", 1, Text, |a, _| Ok(escape(as_bytes(&a[0])?).into())),
    own("url.escape", "escapeUrl", 1, Text, |a, _| Ok(escape(as_bytes(&a[0])?).into())),
    own("url.unescape", "unescapeUrl", 1, Text, |a, _| Ok(percent_decode_str(as_str(&a[0])?).decode_utf8_lossy().into_owned().into())),
    own("url.parse", "parseUrl", 1, Map, |a, _| message::parse_url(as_str(&a[0])?)).costing(parsing),
    own("", "isURL", 1, Bool, |a, _| Ok(as_str(&a[0])?.parse::<http::Uri>().is_ok_and(|uri| uri.scheme().is_some()).into())),
    own("hash.md5", "md5", 1, Text, |a, _| Ok(hex(&Md5::digest(as_bytes(&a[0])?)).into())),
    own("hash.sha1", "sha1", 1, Text, |a, _| sha(&digest::SHA1_FOR_LEGACY_USE_ONLY, &a[0])),
    own("hash.sha256", "sha256", 1, Text, |a, _| sha(&digest::SHA256, &a[0])),
    own("hash.sha512", "sha512", 1, Text, |a, _| sha(&digest::SHA512, &a[0])),
    own("hash.crc32", "crc32", 1, Text, |a, _| crc(32, 0xedb8_8320, &a[0])).costing(parsing),
    own("hash.crc64", "crc64", 1, Text, |a, _| crc(64, 0xd8 << 56, &a[0])).costing(parsing),
    own("rand.double", "", 0, Number, |_, _| Ok(fastrand::f64().into())),
    Function { arity: 0..=2, ..own("rand.int", "", 0, Number, random) },
    cel("size", "size", 1..=1, Number),
    cel("int", "", 1..=1, Number),
    cel("uint", "", 1..=1, Number),
    cel("double", "", 1..=1, Number),
    cel("string", "", 1..=1, Text),
    cel("bytes", "", 1..=1, Bytes),
    cel("bool", "", 1..=1, Bool),
    cel("dyn", "", 1..=1, Any),
    cel("type", "", 1..=1, Any),
    cel("timestamp", "", 1..=1, Timestamp),
    cel("duration", "", 1..=1, Duration),
    cel("strings.quote", "", 1..=1, Text),
    cel("lists.range", "", 1..=1, List).costing(|a| match a[0] { Value::Int(count) => STEP.saturating_mul(count as usize), _ => 0 }),
    cel("", "charAt", 2..=2, Text),
    cel("", "indexOf", 2..=3, Number).costing(|a| length(a, 0).saturating_mul(length(a, 1))),
    cel("", "lastIndexOf", 2..=3, Number).costing(|a| length(a, 0).saturating_mul(length(a, 1))),
    cel("", "substring", 2..=3, Text),
    cel("", "replace", 3..=4, Text).costing(|a| occurrences(a).saturating_mul(length(a, 2))),
    cel("", "split", 2..=3, List).costing(|a| occurrences(a).saturating_mul(STEP)),
    cel("", "join", 1..=2, Text).costing(|a| length(a, 0).saturating_mul(length(a, 1))),
    cel("", "format", 2..=2, Text),
    cel("", "trim", 1..=1, Text),
    cel("", "lowerAscii", 1..=1, Text),
    cel("", "upperAscii", 1..=1, Text),
    cel("", "reverse", 1..=1, Any),
    cel("", "slice", 3..=3, List),
    cel("", "flatten", 1..=2, List),
    cel("", "sort", 1..=1, List).costing(|a| weight(&a[0]).saturating_mul(8)),
    cel("", "distinct", 1..=1, List).costing(|a| weight(&a[0]).saturating_mul(length(a, 0)) / 8),
    cel("", "getFullYear", 1..=2, Number),
    cel("", "getMonth", 1..=2, Number),
    cel("", "getDate", 1..=2, Number),
    cel("", "getDayOfMonth", 1..=2, Number),
    cel("", "getDayOfWeek", 1..=2, Number),
    cel("", "getDayOfYear", 1..=2, Number),
    cel("", "getHours", 1..=2, Number),
    cel("", "getMinutes", 1..=2, Number),
    cel("", "getSeconds", 1..=2, Number),
    cel("", "getMilliseconds", 1..=2, Number),
];

const fn cel(
    global: &'static str,
    method: &'static str,
    arity: RangeInclusive<usize>,
    returns: Type,
) -> Function {
    Function {
        global,
        method,
        arity,
        returns,
        phase: Phase::Connect,
        body: None,
        cost: |_| 0,
    }
}

const fn own(
    global: &'static str,
    method: &'static str,
    arity: usize,
    returns: Type,
    body: Body,
) -> Function {
    Function {
        body: Some(body),
        ..cel(global, method, arity..=arity, returns)
    }
}

impl Function {
    const fn from(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }

    const fn costing(self, cost: fn(&[Value]) -> usize) -> Self {
        Self { cost, ..self }
    }
}

pub fn address(value: &Value) -> Eval<IpAddr> {
    let address = as_str(value)?.trim().parse::<IpAddr>();
    Ok(address
        .map_err(|_| "the string is not an IP address")?
        .to_canonical())
}

fn length(arguments: &[Value], index: usize) -> usize {
    match arguments.get(index) {
        Some(Value::String(text)) => text.len(),
        Some(Value::Bytes(bytes)) => bytes.len(),
        Some(Value::List(items)) => items.len(),
        _ => 0,
    }
}

fn occurrences(arguments: &[Value]) -> usize {
    match arguments {
        [Value::String(text), Value::String(part), ..] => text.matches(part.as_str()).count(),
        _ => 0,
    }
}

fn parsing(arguments: &[Value]) -> usize {
    length(arguments, 0).saturating_mul(STEP / 2)
}

/// A key is written once for each of its values.
fn query_length(arguments: &[Value]) -> usize {
    let Value::Map(map) = &arguments[0] else {
        return 0;
    };
    let entries = map.map.iter();
    let costs = entries.map(|(key, values)| {
        weight(&key.into()).saturating_mul(as_list(values).map_or(1, <[_]>::len))
    });
    costs.fold(0, usize::saturating_add)
}

fn req<'a>(facts: &Facts<'a>) -> Eval<&'a HeaderMap> {
    Ok(&facts.request()?.head.headers)
}

fn res<'a>(facts: &Facts<'a>) -> Eval<&'a HeaderMap> {
    Ok(&facts.response()?.headers)
}

fn in_cidrs(client: &Value, prefixes: &[Value]) -> Eval {
    let client = address(client)?;
    let mut is_inside = false;
    for prefix in prefixes {
        let prefix = cidrs::parse(as_str(prefix)?).map_err(|error| format!("a range {error}"))?;
        is_inside |= prefix.contains(&client);
    }
    Ok(is_inside.into())
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

fn request_cookie(name: &Value, facts: &Facts) -> Eval<Option<Value>> {
    (facts.memory).charge(message::parsing_cost(req(facts)?, COOKIE))?;
    find_cookie(message::request_cookies(req(facts)?), name, facts)
}

fn response_cookie(name: &Value, facts: &Facts) -> Eval<Option<Value>> {
    (facts.memory).charge(message::parsing_cost(res(facts)?, SET_COOKIE))?;
    find_cookie(message::response_cookies(res(facts)?), name, facts)
}

fn find_cookie(cookies: Vec<(String, Value)>, name: &Value, facts: &Facts) -> Eval<Option<Value>> {
    facts
        .memory
        .charge(cookies.iter().map(|(_, cookie)| weight(cookie)).sum())?;
    let name = as_str(name)?;
    Ok(cookies
        .into_iter()
        .find(|cookie| cookie.0 == name)
        .map(|cookie| cookie.1))
}

fn or_empty(cookie: Option<Value>) -> Value {
    cookie.unwrap_or_else(|| value::map([("name", "".into()), ("value", "".into())]))
}

fn parameter(name: &Value, facts: &Facts) -> Eval<Vec<String>> {
    let name = as_str(name)?;
    let query = facts.request()?.head.uri.query().unwrap_or_default();
    facts.memory.charge(4 * query.len())?;
    let pairs = form_urlencoded::parse(query.as_bytes());
    Ok(pairs
        .filter(|pair| pair.0 == name)
        .map(|pair| pair.1.into_owned())
        .collect())
}

fn from_base64(text: &Value) -> Eval<Vec<u8>> {
    let bytes = BASE64_STANDARD_NO_PAD.decode(as_str(text)?.trim_end_matches('='));
    bytes.map_err(|_| "the string is not base64".to_owned())
}

fn basic_auth(arguments: &[Value], _: &Facts) -> Eval {
    let pair = format!("{}:{}", as_str(&arguments[0])?, as_str(&arguments[1])?);
    Ok(format!("Basic {}", BASE64_STANDARD.encode(pair)).into())
}

fn json(text: &Value) -> Eval<serde_json::Value> {
    serde_json::from_slice(as_bytes(text)?).map_err(|_| "the string is not JSON".to_owned())
}

fn encode_query(arguments: &[Value], _: &Facts) -> Eval {
    let Value::Map(map) = &arguments[0] else {
        return value::wrong_type(&arguments[0], "a map");
    };
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (key, values) in value::sorted(map) {
        for value in as_list(values).unwrap_or(std::slice::from_ref(values)) {
            query.append_pair(&to_text(&key), &to_text(value));
        }
    }
    Ok(query.finish().into())
}

fn is_query(text: &str) -> bool {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    !text.contains(';') && text.split('%').skip(1).all(is_escape)
}

fn escape(bytes: &[u8]) -> String {
    percent_encode(bytes, UNRESERVED).to_string()
}

fn sha(algorithm: &'static digest::Algorithm, text: &Value) -> Eval {
    Ok(hex(digest::digest(algorithm, as_bytes(text)?).as_ref()).into())
}

/// A reflected CRC that starts and ends inverted.
fn crc(bits: usize, polynomial: u64, text: &Value) -> Eval {
    let ones = u64::MAX >> (64 - bits);
    let shift = |crc: u64, _| (crc >> 1) ^ (polynomial * (crc & 1));
    let crc = as_bytes(text)?
        .iter()
        .fold(ones, |crc, byte| (0..8).fold(crc ^ u64::from(*byte), shift));
    Ok(format!("{:01$x}", crc ^ ones, bits / 4).into())
}

fn random(arguments: &[Value], _: &Facts) -> Eval {
    match *arguments {
        [] => Ok(fastrand::i64(0..=1).into()),
        [Value::Int(min), Value::Int(max)] if min <= max => Ok(fastrand::i64(min..=max).into()),
        _ => Err("rand.int needs two integers, the lower one first".to_owned()),
    }
}

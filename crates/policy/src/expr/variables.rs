//! The variables. Each is built only when an expression reads it.

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, COOKIE, LOCATION, SET_COOKIE, USER_AGENT};
use jiff::Timestamp;

use super::facts::Facts;
use super::user_agent::UserAgent;
use super::{library, message};
use crate::compiler::Phase;
use crate::connection::ClientCertificate;
use crate::value::Type::{self, Bool, List, Map, Number, Text};
use crate::value::{Eval, Value, list, multimap};

/// The name, the type, and the reader, which gives `None` for what this request does not have.
pub type Variable = (&'static str, Type, fn(&Facts) -> Option<Value>);

#[rustfmt::skip]
pub static VARIABLES: &[Variable] = &[
    ("conn.client_ip", Text, |f| some(f.scope.connection.client.ip().to_canonical().to_string())),
    ("conn.client_port", Number, |f| number(f.scope.connection.client.port())),
    ("conn.server_ip", Text, |f| some(f.scope.connection.local.ip().to_canonical().to_string())),
    ("conn.server_port", Number, |f| number(f.scope.connection.local.port())),
    ("conn.ts.start", Type::Timestamp, |f| time(f.scope.connection.started)),
    ("conn.tls.cipher_suite", Text, |f| some(f.tls().map_or("", |tls| tls.cipher_suite))),
    ("conn.tls.version", Text, |f| some(f.tls().map_or("", |tls| tls.version))),
    ("conn.tls.sni", Text, |f| some(f.tls().and_then(|tls| tls.server_name.as_deref()).unwrap_or(""))),
    ("conn.tls.client.subject", Text, |f| client(f, |c| &c.subject)),
    ("conn.tls.client.subject.common_name", Text, |f| client(f, |c| &c.common_name)),
    ("conn.tls.client.issuer", Text, |f| client(f, |c| &c.issuer)),
    ("conn.tls.client.issuer.common_name", Text, |f| client(f, |c| &c.issuer_common_name)),
    ("conn.tls.client.serial_number", Text, |f| client(f, |c| &c.serial_number)),
    ("conn.tls.client.pem", Text, |f| client(f, |c| &c.pem)),
    ("conn.tls.client.san.dns_names", List, |f| names(f, |c| &c.dns_names)),
    ("conn.tls.client.san.email_addresses", List, |f| names(f, |c| &c.email_addresses)),
    ("conn.tls.client.san.uris", List, |f| names(f, |c| &c.uris)),
    ("conn.tls.client.validity.not_before", Type::Timestamp, |f| time(f.certificate()?.not_before)),
    ("conn.tls.client.validity.not_after", Type::Timestamp, |f| time(f.certificate()?.not_after)),
    ("endpoint.id", Text, |f| some(&*f.scope.endpoint.id)),
    ("endpoint.host", Text, |f| some(&*f.scope.endpoint.host)),
    ("endpoint.port", Number, |f| number(f.scope.connection.local.port())),
    ("endpoint.addr", Text, |f| some(format!("{}:{}", f.scope.endpoint.host, f.scope.connection.local.port()))),
    ("endpoint.protocol", Text, |f| some(f.scheme())),
    ("endpoint.url", Text, endpoint_url),
    ("time.now", Text, |_| some(format!("{:.0}", Timestamp::now()))),
    ("req.method", Text, |f| some(f.request?.head.method.as_str())),
    ("req.version", Text, |f| some(format!("{:?}", f.request?.head.version))),
    ("req.host", Text, |f| some(&*f.request?.host)),
    ("req.headers", Map, |f| req(f).map(message::all_headers)),
    ("req.cookies", Map, |f| req(f).map(message::request_cookies).map(multimap)),
    ("req.location", Text, |f| some(message::first_header(req(f)?, LOCATION))),
    ("req.content_length", Number, request_length),
    ("req.content_encoding", List, |f| req(f).map(message::content_encoding)),
    ("req.content_type", Text, |f| req(f).map(message::media_type)),
    ("req.content_type.parameters", Map, |f| req(f).map(message::media_parameters)),
    ("req.content_type.raw", Text, |f| some(message::first_header(req(f)?, CONTENT_TYPE))),
    ("req.ts.header_received", Type::Timestamp, |f| time(f.request?.received)),
    ("req.url", Text, |f| some(f.url().ok()?)),
    ("req.url.raw", Text, |f| some(f.raw_url().ok()?)),
    ("req.url.scheme", Text, |f| some(f.scheme())),
    ("req.url.authority", Text, |f| some(f.authority().ok()?)),
    ("req.url.host", Text, |f| some(&*f.request?.host)),
    ("req.url.port", Number, |f| number(f.request?.port().unwrap_or(f.default_port()))),
    ("req.url.path", Text, |f| some(f.request?.path())),
    ("req.url.raw_path", Text, |f| some(f.request?.head.uri.path())),
    ("req.url.query", Text, |f| some(f.request?.head.uri.query().unwrap_or(""))),
    ("req.url.query_params", Map, |f| some(message::query_parameters(f.request?.head.uri.query().unwrap_or("")))),
    ("req.url.uri", Text, |f| some(f.request?.target())),
    ("req.user_agent", Text, |f| some(message::first_header(req(f)?, USER_AGENT))),
    ("req.user_agent.raw", Text, |f| some(message::first_header(req(f)?, USER_AGENT))),
    ("req.user_agent.name", Text, |f| some(agent(f)?.name)),
    ("req.user_agent.version", Text, |f| some(agent(f)?.version)),
    ("req.user_agent.os", Text, |f| some(agent(f)?.os)),
    ("req.user_agent.os_version", Text, |f| some(agent(f)?.os_version)),
    ("req.user_agent.device", Text, |f| some(agent(f)?.device)),
    ("req.user_agent.url", Text, |f| some(agent(f)?.url)),
    ("req.user_agent.is_mobile", Bool, |f| some(agent(f)?.is_mobile)),
    ("req.user_agent.is_tablet", Bool, |f| some(agent(f)?.is_tablet)),
    ("req.user_agent.is_desktop", Bool, |f| some(agent(f)?.is_desktop)),
    ("req.user_agent.is_bot", Bool, |f| some(agent(f)?.is_bot)),
    ("res.status_code", Number, |f| number(f.response?.status.as_u16())),
    ("res.headers", Map, |f| res(f).map(message::all_headers)),
    ("res.cookies", Map, |f| res(f).map(message::response_cookies).map(multimap)),
    ("res.location", Text, |f| some(message::first_header(res(f)?, LOCATION))),
    ("res.content_length", Number, |f| message::content_length(res(f)?)),
    ("res.content_encoding", List, |f| res(f).map(message::content_encoding)),
    ("res.content_type", Text, |f| res(f).map(message::media_type)),
    ("res.content_type.parameters", Map, |f| res(f).map(message::media_parameters)),
    ("res.content_type.raw", Text, |f| some(message::first_header(res(f)?, CONTENT_TYPE))),
];

/// What actions record. Until then each is false or empty.
pub static RESULTS: &[(&str, Type)] = &[
    ("actions.ngrok.add_headers.headers_added", Map),
    ("actions.ngrok.basic_auth.credentials.authorized", Bool),
    ("actions.ngrok.basic_auth.credentials.presented", Bool),
    ("actions.ngrok.basic_auth.credentials.username", Text),
    ("actions.ngrok.compress.already_compressed", Bool),
    ("actions.ngrok.compress.negotiated_algorithm", Text),
    ("actions.ngrok.forward_internal.error.code", Text),
    ("actions.ngrok.forward_internal.error.message", Text),
    ("actions.ngrok.forward_internal.url", Text),
    ("actions.ngrok.jwt_validation.tokens", List),
    ("actions.ngrok.log.metadata", Map),
    ("actions.ngrok.rate_limit.bucket_key", Text),
    ("actions.ngrok.rate_limit.error.code", Text),
    ("actions.ngrok.rate_limit.error.message", Text),
    ("actions.ngrok.rate_limit.limited", Bool),
    ("actions.ngrok.remove_headers.headers_removed", List),
    ("actions.ngrok.restrict_ips.action", Text),
    ("actions.ngrok.restrict_ips.error.code", Text),
    ("actions.ngrok.restrict_ips.error.message", Text),
    ("actions.ngrok.restrict_ips.matched_cidr", Text),
    ("actions.ngrok.url_rewrite.matches", List),
    ("actions.ngrok.url_rewrite.url", Text),
    ("actions.ngrok.verify_webhook.error.code", Text),
    ("actions.ngrok.verify_webhook.error.message", Text),
    ("actions.ngrok.verify_webhook.verified", Bool),
];

/// The first phase that has the variable.
pub fn phase(name: &str) -> Phase {
    match name.split('.').next() {
        Some("req") => Phase::Request,
        Some("res") => Phase::Response,
        _ => Phase::Connect,
    }
}

pub fn read((name, _, read): &Variable, facts: &Facts) -> Eval {
    read(facts).ok_or_else(|| format!("{name} is not known here; test has({name}) first"))
}

/// What reading it costs beyond the size of its value.
pub fn cost((name, ..): &Variable, facts: &Facts) -> usize {
    let mut parts = name.split('.');
    let (headers, cookie) = match parts.next() {
        Some("req") => (req(facts), COOKIE),
        Some("res") => (res(facts), SET_COOKIE),
        _ => return 0,
    };
    let header = match parts.next() {
        Some("cookies") => cookie,
        Some("content_type") => CONTENT_TYPE,
        Some("content_encoding") => CONTENT_ENCODING,
        Some("user_agent") => USER_AGENT,
        Some("url") => return facts.request.map_or(0, |request| request.target().len()),
        _ => return 0,
    };
    headers.map_or(0, |headers| message::parsing_cost(headers, header))
}

fn some(value: impl Into<Value>) -> Option<Value> {
    Some(value.into())
}

fn number(number: u16) -> Option<Value> {
    Some(Value::Int(number.into()))
}

fn time(time: Timestamp) -> Option<Value> {
    library::timestamp(time).ok()
}

fn req<'a>(facts: &Facts<'a>) -> Option<&'a HeaderMap> {
    Some(&facts.request?.head.headers)
}

fn res<'a>(facts: &Facts<'a>) -> Option<&'a HeaderMap> {
    Some(&facts.response?.headers)
}

fn client(facts: &Facts, field: fn(&ClientCertificate) -> &str) -> Option<Value> {
    some(facts.certificate().map_or("", field))
}

fn names(facts: &Facts, field: fn(&ClientCertificate) -> &[String]) -> Option<Value> {
    some(list(
        facts.certificate().map_or(&[][..], field).iter().cloned(),
    ))
}

fn agent(facts: &Facts) -> Option<UserAgent> {
    let mut header = message::first_header(req(facts)?, USER_AGENT);
    header.truncate(header.floor_char_boundary(512));
    Some(UserAgent::parse(&header))
}

fn endpoint_url(facts: &Facts) -> Option<Value> {
    let (scheme, host) = (facts.scheme(), &facts.scope.endpoint.host);
    some(match facts.scope.connection.local.port() {
        port if port == facts.default_port() => format!("{scheme}://{host}"),
        port => format!("{scheme}://{host}:{port}"),
    })
}

/// A streamed body has no length. Calling it 0 would let it past a limit.
fn request_length(facts: &Facts) -> Option<Value> {
    let request = facts.request?;
    let declared = message::content_length(&request.head.headers);
    declared.or((!request.is_streamed).then_some(Value::Int(0)))
}

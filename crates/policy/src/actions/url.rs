//! Writes values into URLs, and reads the URLs that a policy calls.

use http::uri::Authority;
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::compiler::Compiler;
use crate::expr::{Expr, Facts, Part, Template};
use crate::field::{Checked, Field};
use crate::value::Eval;

/// What no part of a URL may hold.
const ILLEGAL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'`');
/// For a decoded path.
pub const PATH: &AsciiSet = &ILLEGAL
    .add(b'%')
    .add(b'?')
    .add(b'#')
    .add(b'^')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// For a decoded path that goes into a query.
pub const PATH_IN_QUERY: &AsciiSet = &PATH.add(b'&').add(b'+').add(b';').add(b'=');
/// For a parameter's value, which may be escaped already.
const PARAMETER: &AsciiSet = &ILLEGAL.add(b'&').add(b'#');

pub fn push_text(url: &mut String, text: &[u8]) {
    url.extend(percent_encode(text, ILLEGAL));
}

/// Appends the value of an expression, so that it stays in the part of the URL where it was put.
pub fn push_value(url: &mut String, value: &str, expr: &Expr, facts: &Facts) -> Eval<()> {
    facts.memory.charge(url.len())?;
    let host = url
        .split_once("://")
        .map(|(_, rest)| rest)
        .filter(|rest| !rest.contains(['/', '?']));
    if let Some(host) = host {
        let is_host = value
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte));
        let ends_host =
            !host.is_empty() && !host.ends_with(['.', '-', ':']) && value.starts_with(['/', '?']);
        if !is_host && !ends_host {
            return Err("a value in the URL's host is not part of a name".to_owned());
        }
    }
    let set = match (expr.is_path(), url.contains('?')) {
        (true, true) => PATH_IN_QUERY,
        (true, false) => PATH,
        (false, true) if url.ends_with('=') => PARAMETER,
        (false, _) => ILLEGAL,
    };
    url.extend(percent_encode(value.as_bytes(), set));
    Ok(())
}

pub fn render(template: &Template, facts: &Facts) -> Eval<String> {
    let mut url = String::new();
    let text = template.render_with(facts, |url, value, expr| {
        push_value(url, value, expr, facts)
    })?;
    push_text(&mut url, text.trim().as_bytes());
    Ok(url)
}

/// A browser takes `//name` for another site, so only the policy's own text may start that way.
pub fn location(url: &str, names_host: bool) -> Eval<HeaderValue> {
    let extra = url.len() - url.trim_start_matches('/').len();
    let mut escaped = String::new();
    push_text(
        &mut escaped,
        &url.as_bytes()[if names_host {
            0
        } else {
            extra.saturating_sub(1)
        }..],
    );
    HeaderValue::try_from(escaped).map_err(|_| "the location is not a URL".to_owned())
}

pub fn starts_with_host(template: &Template) -> bool {
    matches!(template.parts.first(), Some(Part::Text(text)) if text.starts_with("//"))
}

/// Reads a URL that the edge will call, and notes its origin if no expression is part of that.
pub fn read_called(field: &Field, compiler: &mut Compiler) -> Checked<Template> {
    let template = Template::read(field, compiler)?;
    let start = match (&template.parts[..], template.text()) {
        (_, Some(text)) => Some(text.trim()),
        ([Part::Text(text), next, ..], _) => {
            let has_path = text
                .split_once("://")
                .is_some_and(|(_, rest)| rest.contains(['/', '?']));
            (has_path || matches!(next, Part::Value(expr) if expr.starts_path()))
                .then_some(text.trim_start())
        }
        _ => None,
    };
    if let Some(start) = start {
        let mut escaped = String::new();
        push_text(&mut escaped, start.as_bytes());
        let uri = parse_called(&escaped).map_err(|message| field.error(message))?;
        let scheme = uri.scheme_str().unwrap_or_default();
        let port = uri
            .port_u16()
            .unwrap_or(if scheme == "https" { 443 } else { 80 });
        let host = uri.host().unwrap_or_default().to_ascii_lowercase();
        compiler
            .needs
            .origins
            .insert(format!("{scheme}://{host}:{port}"));
    }
    Ok(template)
}

pub fn parse_called(url: &str) -> Result<Uri, &'static str> {
    let is_called = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.authority().is_some_and(is_host_and_port)
    };
    let uri = url.parse().ok().filter(is_called);
    uri.ok_or("is not an http or https URL without a user; write one such as https://auth.example.com/path")
}

pub fn is_host_and_port(authority: &Authority) -> bool {
    let (all, host) = (authority.as_str(), authority.host());
    !host.is_empty()
        && !all.contains('@')
        && (all == host || authority.port_u16().is_some_and(|port| port != 0))
}

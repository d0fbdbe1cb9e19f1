//! Hostnames.

use std::net::IpAddr;

use super::name::name;
use crate::format::{self, Format};

const MAX_LABEL: usize = 63;
const MAX_HOST: usize = 253;
/// Leaves room for the name of its DomainReservation.
const MAX_WILDCARD: usize = 240;
const NOT_A_HOST: &str =
    "is not a hostname; write one like app.example.com, without scheme or port";
const NOT_A_SUBDOMAIN: &str =
    "is not a subdomain; write one label of up to 63 letters, digits and hyphens";
const LABELS: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*[.]?";

/// In lower case, and without a final dot.
pub fn hostname(text: &str) -> Result<String, String> {
    let host = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    if !host.is_ascii() {
        return Err("has letters outside ASCII; write its xn-- form".into());
    }
    if host.parse::<IpAddr>().is_ok() {
        return Err("is an IP address; write a name like app.example.com".into());
    }
    let checked = name(&host).ok();
    (checked.filter(|it| it.split('.').all(|label| label.len() <= MAX_LABEL)))
        .ok_or_else(|| NOT_A_HOST.into())
}

/// A [`hostname`], or `*.` and one.
pub fn host_pattern(text: &str) -> Result<String, String> {
    match text.strip_prefix("*.") {
        Some(_) if text.len() > MAX_WILDCARD => Err(format!(
            "is too long; a wildcard has up to {MAX_WILDCARD} characters"
        )),
        Some(parent) => hostname(parent).map(|parent| format!("*.{parent}")),
        None => hostname(text),
    }
}

pub fn subdomain(text: &str) -> Result<String, String> {
    let label = hostname(text).ok().filter(|_| !text.contains('.'));
    label.ok_or_else(|| NOT_A_SUBDOMAIN.into())
}

/// Whether only `forward-internal` reaches it.
pub fn is_internal(host: &str) -> bool {
    host.ends_with(".internal")
}

pub(crate) fn hostname_format() -> Format<String> {
    matching(format::string(hostname), LABELS, NOT_A_HOST)
}

pub(crate) fn host_pattern_format() -> Format<String> {
    let pattern = format!("([*][.])?{LABELS}");
    matching(format::string(host_pattern), &pattern, NOT_A_HOST)
}

pub(crate) fn subdomain_format() -> Format<String> {
    let pattern = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?";
    matching(format::string(subdomain), pattern, NOT_A_SUBDOMAIN)
}

fn matching(format: Format<String>, pattern: &str, complaint: &str) -> Format<String> {
    let rule = format!("self.trim().lowerAscii().matches('^{pattern}$')");
    format.cel(&rule, complaint).with("maxLength", MAX_HOST)
}

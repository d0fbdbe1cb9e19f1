//! Names of objects, aliases of ports, and patterns for names.

use regex::Regex;

use crate::format::{self, Format};

const MAX_NAME: usize = 253;
const MAX_PATTERN: usize = 256;
const NOT_AN_ALIAS: &str =
    "is not an alias; use up to 64 letters, digits, hyphens, dots and underscores, not only digits";

/// A DNS subdomain, as Kubernetes wants of most names.
pub fn name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !label.is_empty()
            && label.bytes().all(allowed)
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    if text.len() <= MAX_NAME && text.split('.').all(is_label) {
        return Ok(text.to_owned());
    }
    Err("is not a valid name; use up to 253 lower-case letters, digits, '-' and '.'".into())
}

/// A name that `parser` checks. It may be stricter than [`name`].
pub(crate) fn name_format(parser: fn(&str) -> Result<String, String>) -> Format<String> {
    format::string(parser)
        .cel(
            "self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",
            "is not a valid name; use lower-case letters, digits, hyphens and dots",
        )
        .with("maxLength", MAX_NAME)
}

pub(crate) fn service_name_format() -> Format<String> {
    format::string(name)
        .cel(
            "self.trim().matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
            "is not the name of a Service; give only the name, in lower case",
        )
        .cluster_needs(
            |text| !text.contains('.'),
            "give the Service a name without dots",
        )
}

/// Never only digits, which a Tunnel's `portOrAlias` reads as a port.
pub fn alias(text: &str) -> Result<String, String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
    match text.len() <= 64 && text.bytes().all(allowed) && !is_number {
        true => Ok(text.to_owned()),
        false => Err(NOT_AN_ALIAS.into()),
    }
}

pub(crate) fn alias_format() -> Format<String> {
    format::string(alias).cel(
        "self.trim().matches('^[-._a-zA-Z0-9]+$') && !self.trim().matches('^[0-9]+$')",
        NOT_AN_ALIAS,
    )
}

/// A regular expression. The rule fails by the error of evaluating one that is invalid.
pub(crate) fn pattern_format() -> Format<String> {
    const COMPLAINT: &str = "is not a regular expression; write one like ^eth[01]$";
    let parser = |text: &str| match text.chars().count() {
        ..=MAX_PATTERN if Regex::new(text).is_ok() => Ok(text.to_owned()),
        ..=MAX_PATTERN => Err(COMPLAINT.into()),
        _ => Err(format!("is too long; use up to {MAX_PATTERN} characters")),
    };
    format::string(parser)
        .rule("'a'.matches(self) || !'a'.matches(self)", COMPLAINT)
        .with("maxLength", MAX_PATTERN)
}

/// For names that are derived from others. It is FNV-1a, since the standard library's hash may change.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

//! Ports, counts and booleans.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use serde_json::json;

use crate::format::{self, Format};

pub const MAX_COUNT: u32 = 1_000_000_000;

pub fn port(text: &str) -> Result<u16, String> {
    // Some JSON writers give every number a fraction, and kubectl accepts that.
    match text.strip_suffix(".0").unwrap_or(text).parse() {
        Ok(0) | Err(_) => Err("is not a port; write a number from 1 to 65535".into()),
        Ok(_) if text.starts_with('0') => {
            Err("starts with a zero, which kubectl reads as octal; remove the zero".into())
        }
        Ok(port) => Ok(port),
    }
}

pub(crate) fn port_format() -> Format<u16> {
    format::integer("a port", 1..=u16::MAX.into(), port)
}

pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (port(first.trim()), port(last.trim())) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("is not a range of ports; write one like 20000-29999, the lower first".into()),
    }
}

pub(crate) fn port_range_format() -> Format<RangeInclusive<u16>> {
    let write = |range: &RangeInclusive<u16>| json!(format!("{}-{}", range.start(), range.end()));
    let is_plain = |text: &str| {
        text.bytes()
            .all(|it| matches!(it, b'0'..=b'9' | b' ' | b'-'))
    };
    format::int_or_string(port_range, write)
        .rule(
            "type(self) == int || self.matches('^[0-9 ]+(-[0-9 ]+)?$')",
            "is not a range of ports; write one like 20000-29999",
        )
        .cluster_needs(is_plain, "write it like 20000-29999")
}

pub fn count(text: &str) -> Result<u32, String> {
    match text.strip_suffix(".0").unwrap_or(text).parse() {
        Ok(count @ ..=MAX_COUNT) => Ok(count),
        _ => Err(format!(
            "is not in range; write a number from 0 to {MAX_COUNT}"
        )),
    }
}

pub(crate) fn count_format() -> Format<u32> {
    format::integer("in range", 0..=MAX_COUNT, count)
}

/// A count that is not zero.
pub(crate) fn limit_format() -> Format<NonZeroU32> {
    format::integer("in range", 1..=MAX_COUNT, |text| {
        let limit = count(text).ok().and_then(NonZeroU32::new);
        limit.ok_or_else(|| format!("is not a limit; write a number from 1 to {MAX_COUNT}"))
    })
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("is not a boolean; write true or false".into()),
    }
}

pub(crate) fn boolean_format() -> Format<bool> {
    format::scalar(json!({"type": "boolean"}), boolean, |flag| json!(flag))
}

//! Parsers of single values. Each error continues a sentence that starts with the value.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::forwarding::{Protocol, Timeouts};

pub const MAX_COUNT: u32 = 1_000_000_000;
pub const NOT_AN_ALIAS: &str =
    "is not an alias; use up to 64 letters, digits, hyphens, dots and underscores, not only digits";

pub fn address(text: &str) -> Result<IpAddr, String> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() != address => Err(format!(
            "is an IPv4 address in IPv6 form; write {}",
            address.to_canonical()
        )),
        Ok(address) => Ok(address),
        Err(_) => Err("is not an IP address; write one like 203.0.113.10 or 2001:db8::10".into()),
    }
}

pub fn public_address(text: &str) -> Result<IpAddr, String> {
    let address = address(text)?;
    match unroutable(address) {
        Some(what) => Err(format!("is {what}; use an external address of a NAT node")),
        None => Ok(address),
    }
}

/// Why packets cannot be forwarded from or to this address, if they cannot.
pub fn unroutable(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_unspecified() => Some("the unspecified address"),
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_multicast() => Some("a multicast address"),
        IpAddr::V4(v4) if v4.is_broadcast() => Some("the broadcast address"),
        IpAddr::V4(v4) if v4.is_link_local() => Some("a link-local address"),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some("a link-local address"),
        _ => None,
    }
}

/// A bare address is a host prefix, and host bits are cleared.
pub fn prefix(text: &str) -> Result<IpNet, String> {
    let malformed = || "is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32".into();
    let (host, length) = text.split_once('/').map_or((text, None), |(host, length)| {
        (host.trim_end(), Some(length.trim_start()))
    });
    // Not `IpNet`'s own parser, which reads 010 as ten where other tools read eight.
    let host: IpAddr = host.parse().map_err(|_| malformed())?;
    if host.to_canonical() != host {
        return Err("is an IPv4 prefix in IPv6 form; write it like 198.51.100.0/24".into());
    }
    let Some(length) = length else {
        return Ok(host.into());
    };
    let prefix = length.parse().ok().and_then(|n| IpNet::new(host, n).ok());
    prefix.map(|prefix| prefix.trunc()).ok_or_else(malformed)
}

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

pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (port(first.trim()), port(last.trim())) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("is not a range of ports; write one like 20000-29999, the lower first".into()),
    }
}

pub fn count(text: &str) -> Result<u32, String> {
    match text.strip_suffix(".0").unwrap_or(text).parse() {
        Ok(count @ ..=MAX_COUNT) => Ok(count),
        _ => Err(format!(
            "is not in range; write a number from 0 to {MAX_COUNT}"
        )),
    }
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

pub fn protocol(text: &str) -> Result<Protocol, String> {
    match text.to_ascii_lowercase().as_str() {
        "tcp" => Ok(Protocol::Tcp),
        "udp" => Ok(Protocol::Udp),
        _ => Err("is not a supported protocol; write tcp or udp".into()),
    }
}

/// The protocol of a Service's or slice's port. SCTP is valid there, and cannot be mapped.
pub fn service_protocol(text: &str) -> Result<Option<Protocol>, String> {
    if text.eq_ignore_ascii_case("sctp") {
        return Ok(None);
    }
    protocol(text).map(Some)
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("is not a boolean; write true or false".into()),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<SignedDuration>().ok();
    match parsed.and_then(|signed| Duration::try_from(signed).ok()) {
        Some(duration) if (Duration::from_secs(1)..=Timeouts::MAX).contains(&duration) => {
            Ok(duration)
        }
        _ => Err("is not a duration from 1s to 720h; write one like 30s, 5m or 2h4m".into()),
    }
}

/// A DNS subdomain, as Kubernetes wants of most names.
pub fn name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !label.is_empty()
            && label.bytes().all(allowed)
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    if text.len() <= 253 && text.split('.').all(is_label) {
        return Ok(text.to_owned());
    }
    Err("is not a valid name; use up to 253 lower-case letters, digits, '-' and '.'".into())
}

impl Serialize for Protocol {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        protocol(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

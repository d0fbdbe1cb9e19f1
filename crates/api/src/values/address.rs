//! IP addresses and prefixes.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::format::{self, Format};

const NOT_AN_ADDRESS: &str = "is not an IP address; write one like 203.0.113.10 or 2001:db8::10";
const NOT_A_PREFIX: &str = "is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32";

pub fn address(text: &str) -> Result<IpAddr, String> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() != address => Err(format!(
            "is an IPv4 address in IPv6 form; write {}",
            address.to_canonical()
        )),
        Ok(address) => Ok(address),
        Err(_) => Err(NOT_AN_ADDRESS.into()),
    }
}

pub fn public_address(text: &str) -> Result<IpAddr, String> {
    let address = address(text)?;
    match unroutable(address) {
        Some(what) => Err(format!("is {what}; use an external address of a NAT node")),
        None => Ok(address),
    }
}

pub(crate) fn public_address_format() -> Format<IpAddr> {
    format::string(public_address).cel("isIP(self.trim())", NOT_AN_ADDRESS)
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
    let malformed = || NOT_A_PREFIX.into();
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

pub(crate) fn prefix_format() -> Format<IpNet> {
    format::string(prefix)
        .cel("isCIDR(self.trim()) || isIP(self.trim())", NOT_A_PREFIX)
        .cluster_needs(is_plain_prefix, "write it like 198.51.100.0/24")
}

/// Whether the length, if there is one, is written as the API server's `isCIDR` wants it.
pub(crate) fn is_plain_prefix(text: &str) -> bool {
    text.trim().split_once('/').is_none_or(|(host, length)| {
        let is_padded = length != "0" && length.starts_with(['0', '+']);
        !is_padded && host == host.trim_end() && length == length.trim_start()
    })
}

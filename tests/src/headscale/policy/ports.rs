//! The protocols and ports of a grant or an ACL.

use crate::tailscale::Ports;

const PROTOCOLS: [(&str, u8); 7] = [
    ("icmp", 1),
    ("tcp", Ports::TCP),
    ("udp", Ports::UDP),
    ("gre", 47),
    ("esp", 50),
    ("ipv6-icmp", 58),
    ("sctp", 132),
];

/// One entry of `ip`, such as `*`, `53`, `tcp:80,443` or `udp:5000-5009`.
pub fn of_grant(text: &str) -> Result<Vec<Ports>, String> {
    let (protocol, ranges) = text.split_once(':').unwrap_or(("", text));
    of(protocol, ranges)
}

/// No protocol means TCP and UDP.
pub fn of(protocol: &str, ranges: &str) -> Result<Vec<Ports>, String> {
    let named = PROTOCOLS.iter().find(|it| it.0 == protocol).map(|it| it.1);
    let numbered = protocol.parse().ok().filter(|_| !protocol.starts_with('0'));
    let protocols = match named.or(numbered) {
        Some(number) => vec![number],
        None if protocol.is_empty() => vec![Ports::TCP, Ports::UDP],
        None => return Err(format!("invalid protocol {protocol:?}")),
    };
    let parsed = match ranges {
        "*" => Some(vec![(0, u16::MAX)]),
        _ => ranges.split(',').map(range).collect(),
    };
    let mut all = Vec::new();
    for (first, last) in parsed.ok_or_else(|| format!("invalid port range {ranges:?}"))? {
        all.extend(protocols.iter().map(|&protocol| Ports {
            protocol,
            first,
            last,
        }));
    }
    Ok(all)
}

fn range(text: &str) -> Option<(u16, u16)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.parse().ok()?, last.parse().ok()?);
    (first <= last && text != "0").then_some((first, last))
}

//! Sets of prefixes.

use std::net::IpAddr;

use ipnet::IpNet;

/// Sorted and disjoint, for a binary search.
pub struct Cidrs(Vec<IpNet>);

impl Cidrs {
    pub fn new(mut prefixes: Vec<IpNet>) -> Self {
        prefixes.sort_by_key(|prefix| (prefix.network(), prefix.prefix_len()));
        prefixes.dedup_by(|prefix, wider| wider.contains(&*prefix));
        Self(prefixes)
    }

    pub fn find(&self, address: IpAddr) -> Option<IpNet> {
        let address = address.to_canonical();
        let after = self.0.partition_point(|prefix| prefix.network() <= address);
        self.0[..after]
            .last()
            .copied()
            .filter(|prefix| prefix.contains(&address))
    }
}

/// A bare address is a prefix of one.
pub fn parse(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let prefix = text
        .parse::<IpNet>()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let prefix = prefix
        .map_err(|_| "is not a CIDR; write one such as 192.0.2.0/24")?
        .trunc();
    // Clients are compared as IPv4 addresses, so a mapped prefix would never match.
    match prefix.addr().to_canonical() {
        address if address != prefix.addr() => Err("is an IPv4-mapped CIDR; write it as IPv4"),
        _ => Ok(prefix),
    }
}

//! One entry of a pool's list of addresses: an address, a prefix or a range.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv4Subnets, Ipv6AddrRange, Ipv6Subnets};

use crate::format::{self, Format};
use crate::values;

const NOT_A_BLOCK: &str = "is not an address, a prefix or a range; write one like 198.51.100.0/24 \
    or 198.51.100.10-198.51.100.20";
/// Two IPv6 addresses in full, with room for spaces.
const MAX_CHARS: usize = 100;
/// It uses `substring`, because the API server cannot bound the cost of a rule on the parts of a
/// `split`. CEL cannot compare addresses, so only the parser refuses a range that runs backwards.
const RULE: &str = "isCIDR(self.trim()) || isIP(self.trim()) || (self.contains('-') \
    && isIP(self.substring(0, self.indexOf('-')).trim()) \
    && isIP(self.substring(self.indexOf('-') + 1).trim()) \
    && self.contains('.') != self.contains(':'))";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressBlock {
    /// A single address is a host prefix.
    Prefix(IpNet),
    /// Both ends are included. They are of one family, and the first is not above the last.
    Range(IpAddr, IpAddr),
}

impl AddressBlock {
    /// The error continues a sentence that starts with the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some((first, last)) = text.split_once('-') else {
            return values::prefix(text).map(Self::Prefix);
        };
        let end = |text: &str| match text.trim().parse::<IpAddr>() {
            Ok(address) if address.to_canonical() == address => Ok(address),
            Ok(_) => Err("has an IPv4 address in IPv6 form; write it like 198.51.100.10"),
            Err(_) => Err(NOT_A_BLOCK),
        };
        match (end(first)?, end(last)?) {
            (first, last) if first.is_ipv4() != last.is_ipv4() => {
                Err("has ends of two families; write one range for each".into())
            }
            (first, last) if first > last => Err(format!("runs backwards; write {last}-{first}")),
            (first, last) => Ok(Self::Range(first, last)),
        }
    }

    pub(super) fn format() -> Format<Self> {
        format::string(Self::parse)
            .cel(RULE, NOT_A_BLOCK)
            .with("maxLength", MAX_CHARS)
            .cluster_needs(values::is_plain_prefix, "write it like 198.51.100.0/24")
            .cluster_needs(
                |text| !(text.contains('-') && text.contains('.') && text.contains(':')),
                "write the IPv6 addresses without dots",
            )
            .described("An address, a prefix, or a range such as 198.51.100.10-198.51.100.20.")
    }

    pub fn first(self) -> IpAddr {
        match self {
            Self::Prefix(prefix) => prefix.network(),
            Self::Range(first, _) => first,
        }
    }

    pub fn last(self) -> IpAddr {
        match self {
            Self::Prefix(prefix) => prefix.broadcast(),
            Self::Range(_, last) => last,
        }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        (self.first()..=self.last()).contains(&address)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first() <= other.last() && other.first() <= self.last()
    }

    /// The fewest prefixes that have exactly its addresses.
    pub fn prefixes(self) -> Vec<IpNet> {
        match (self.first(), self.last()) {
            _ if let Self::Prefix(prefix) = self => vec![prefix],
            (IpAddr::V4(a), IpAddr::V4(b)) => Ipv4Subnets::new(a, b, 0).map(IpNet::V4).collect(),
            (IpAddr::V6(a), IpAddr::V6(b)) => Ipv6Subnets::new(a, b, 0).map(IpNet::V6).collect(),
            _ => Vec::new(),
        }
    }

    /// The addresses from `start` on that smartnat picks by itself. Of a range, that is every one.
    /// A prefix is usually a slice of a larger subnet, so its ends are ordinary. Only the addresses
    /// that are likely to be a subnet's own are left out, unless they are listed alone or as a pair.
    pub fn usable(self, start: Option<IpAddr>) -> impl Iterator<Item = IpAddr> {
        let first = start.map_or(self.first(), |it| it.max(self.first()));
        let all: Option<IpAddrRange> = match (first, self.last()) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4AddrRange::new(first, last).into()),
            (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6AddrRange::new(first, last).into()),
            _ => None,
        };
        let is_listed = match self {
            Self::Prefix(prefix) => prefix.max_prefix_len() - prefix.prefix_len() <= 1,
            Self::Range(..) => true,
        };
        all.into_iter().flatten().filter(move |address| {
            is_listed
                || match address {
                    IpAddr::V4(v4) => !matches!(v4.octets()[3], 0 | 255),
                    IpAddr::V6(v6) => v6.segments()[4..] != [0; 4],
                }
        })
    }
}

impl From<IpNet> for AddressBlock {
    fn from(prefix: IpNet) -> Self {
        Self::Prefix(prefix)
    }
}

impl fmt::Display for AddressBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prefix(prefix) => prefix.fmt(f),
            Self::Range(first, last) => write!(f, "{first}-{last}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use fastrand::Rng;

    use super::*;

    #[test]
    fn a_range_has_exactly_the_addresses_between_its_ends_however_it_is_spaced() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            // Some ranges reach the highest address of their family.
            let top = if seed % 3 == 0 { 0 } else { rng.u32(..1 << 31) };
            let at = |below: u32| match seed % 2 {
                0 => IpAddr::from(Ipv4Addr::from_bits(!(top + below))),
                _ => Ipv6Addr::from_bits(!u128::from(top + below)).into(),
            };
            let (last, count) = (rng.u32(..3), rng.u32(1..600));
            let all = Vec::from_iter((last..last + count).rev().map(at));
            let dash = rng.choice(["-", " - ", "\t-  "]).unwrap();
            let text = format!("{}{dash}{}", all[0], at(last)).to_uppercase();
            let block = AddressBlock::parse(&text).unwrap();
            assert_eq!(AddressBlock::parse(&block.to_string()), Ok(block));
            assert!(block.usable(None).eq(all.iter().copied()), "{text}");
            let prefixes = block.prefixes();
            for address in (0..last + count + 2).map(at) {
                let is_inside = all.contains(&address);
                assert_eq!(block.contains(address), is_inside, "{text}");
                assert_eq!(prefixes.iter().any(|it| it.contains(&address)), is_inside);
            }
        }
    }

    #[test]
    fn a_wrong_range_is_refused_with_the_remedy() {
        for (text, expected) in [
            ("192.0.2.9-192.0.2.1", "write 192.0.2.1-192.0.2.9"),
            ("192.0.2.1-2001:db8::1", "two families"),
            ("::ffff:192.0.2.1-::ffff:192.0.2.9", "IPv6 form"),
            ("192.0.2.1-9", "is not an address"),
            ("192.0.2.0/28-192.0.2.20", "is not an address"),
            ("192.0.2.1-192.0.2.2-192.0.2.3", "is not an address"),
            ("-", "is not an address"),
        ] {
            let error = AddressBlock::parse(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}

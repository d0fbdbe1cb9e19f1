//! The node's own addresses, and which of them the host's own connections leave from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use super::links::{Kind, Link};
use super::route::{Query, far_away, unspecified};
use super::tables::Tables;
use crate::netlink::{Attributes, Request, malformed, word};

/// The size of `ifaddrmsg`.
const HEADER: usize = 8;
/// A local route gives the node its addresses if it has at most so many host bits.
pub const MOST_HOST_BITS: u8 = 8;
/// The most addresses from all local routes together.
const MOST_ROUTED: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub ip: IpAddr,
    pub ifindex: u32,
    /// The host's own connections leave from it.
    pub primary: bool,
    prefix: IpNet,
    /// `IFA_F_*`, or `None` if only a local route makes it the node's.
    flags: Option<u32>,
}

impl Address {
    /// Whether a neighbour with this address would be on the same link.
    pub fn is_in_subnet(&self, other: IpAddr) -> bool {
        self.prefix.contains(&other)
    }

    pub fn subnet(&self) -> IpNet {
        self.prefix.trunc()
    }

    fn has(&self, flag: u32) -> bool {
        self.flags.is_some_and(|flags| flags & flag != 0)
    }

    /// It is a /32 or a /128.
    fn is_alone(&self) -> bool {
        self.prefix.prefix_len() == self.prefix.max_prefix_len()
    }

    /// The kernel picks it as a source only if it must.
    fn is_spare(&self) -> bool {
        let spare = match self.ip {
            IpAddr::V4(_) => libc::IFA_F_SECONDARY,
            IpAddr::V6(_) => libc::IFA_F_DEPRECATED,
        };
        self.flags.is_none() || self.has(spare)
    }
}

/// The addresses on interfaces, in the kernel's order, with none marked as primary.
pub fn list() -> io::Result<Vec<Address>> {
    let request = Request::route(libc::RTM_GETADDR, &[0; HEADER]);
    request.dump(|addresses: &mut Vec<_>, payload| read(payload).map(|it| addresses.extend(it)))
}

/// Adds what local routes give to the node. Clouds' guest agents install forwarded addresses so.
pub fn add_routed(addresses: &mut Vec<Address>, tables: &Tables) {
    let mut known: BTreeSet<_> = addresses.iter().map(|it| it.ip).collect();
    let mut prefixes: Vec<_> = tables.local.iter().filter(|it| is_small(it.0)).collect();
    // The limit should cost single addresses last.
    prefixes.sort_by_key(|(prefix, _)| prefix.max_prefix_len() - prefix.prefix_len());
    let all = prefixes.into_iter().flat_map(|&(prefix, ifindex)| {
        let singles = prefix.subnets(prefix.max_prefix_len()).into_iter();
        singles.flatten().map(move |prefix| Address {
            ip: prefix.addr(),
            ifindex,
            primary: false,
            prefix,
            flags: None,
        })
    });
    let new = all.filter(|it| is_routable(it.ip) && known.insert(it.ip));
    addresses.extend(new.take(MOST_ROUTED));
}

pub fn is_small(prefix: IpNet) -> bool {
    prefix.max_prefix_len() - prefix.prefix_len() <= MOST_HOST_BITS
}

/// `routed` is [`Tables::routed`].
pub fn mark_primary(
    addresses: &mut [Address],
    links: &BTreeMap<u32, Link>,
    tables: &Tables,
    routed: &BTreeMap<(u32, bool), bool>,
) -> io::Result<()> {
    let kind = |address: &Address| links.get(&address.ifindex).map(|link| &link.kind);
    let mut candidates: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for address in addresses.iter().filter(|it| !it.is_spare()) {
        let key = (address.ifindex, address.ip.is_ipv4());
        candidates.entry(key).or_default().push(address);
    }
    // keepalived's `use_vmac` puts an address on a macvlan, in the subnet of the NIC below it.
    let is_stacked = |it: &Address| kind(it).is_some_and(|it| it.is_one_of(&["macvlan", "ipvlan"]));
    let has_own_subnet = |address: &Address| {
        let covers = |other: &Address| other.is_in_subnet(address.ip) && !is_stacked(other);
        !(address.is_alone() || is_stacked(address) && addresses.iter().any(covers))
    };
    let mut primary = tables.sources.clone();
    for (key, candidates) in &candidates {
        for (position, &address) in candidates.iter().enumerate() {
            // IPv4 sends from the first address of each subnet. IPv6 sends from the newest address,
            // which is listed first. The oldest counts too, as the one that peers know the host by.
            let also = match address.ip {
                IpAddr::V4(_) => !address.is_alone(),
                IpAddr::V6(_) => position + 1 == candidates.len(),
            };
            if (position == 0 || also)
                && kind(address) != Some(&Kind::Loopback)
                && (routed.contains_key(key) || has_own_subnet(address))
            {
                primary.insert(address.ip);
            }
        }
    }
    // An uplink without an address borrows one, such as loopback's.
    for (&(oif, is_ipv4), &is_default) in routed {
        if is_default && !candidates.contains_key(&(oif, is_ipv4)) {
            let query = Query::to(far_away(is_ipv4));
            primary.extend(Query { oif, ..query }.route()?.and_then(|it| it.source));
        }
    }
    for address in addresses {
        address.primary = primary.contains(&address.ip);
    }
    Ok(())
}

/// The address to use for source NAT, where the kernel has `chosen` one.
///
/// IPv6 chooses the newest address, which is often one that floats between nodes or expires, and
/// every flow would end with it. This prefers the most lasting one that is as good.
pub fn lasting_source(addresses: &[Address], chosen: IpAddr) -> IpAddr {
    let (IpAddr::V6(v6), Some(of_kernel)) = (chosen, addresses.iter().find(|it| it.ip == chosen))
    else {
        return chosen;
    };
    let is_as_good = |other: &Address| match other.ip {
        IpAddr::V6(ip) if other.is_alone() => ip.segments()[..4] == v6.segments()[..4],
        IpAddr::V6(ip) if of_kernel.is_alone() => ip.is_unique_local() == v6.is_unique_local(),
        _ => other.is_in_subnet(chosen),
    };
    let candidates = (addresses.iter().enumerate())
        .filter(|(_, it)| it.ifindex == of_kernel.ifindex && !it.is_spare() && is_as_good(it));
    let best = candidates.min_by_key(|&(position, it)| {
        let may_float = it.is_alone() && it.has(libc::IFA_F_PERMANENT);
        let is_elsewhere = !(it.is_alone() || it.is_in_subnet(chosen));
        let is_temporary = it.has(libc::IFA_F_TEMPORARY);
        (is_temporary, may_float, is_elsewhere, Reverse(position))
    });
    best.map_or(chosen, |(_, it)| it.ip)
}

/// `None` if the address cannot serve clients.
fn read(payload: &[u8]) -> io::Result<Option<Address>> {
    let (header, attributes) = Attributes::after::<HEADER>(payload)?;
    if unspecified(header[0]).is_none() {
        return Ok(None);
    }
    // On a point-to-point link, `IFA_ADDRESS` is the peer's.
    let subnet = attributes.ip(libc::IFA_ADDRESS);
    let ip = (attributes.ip(libc::IFA_LOCAL).or(subnet)).ok_or_else(malformed)?;
    let flags = u32::from(header[2]);
    let is_tentative = flags & (libc::IFA_F_TENTATIVE | libc::IFA_F_OPTIMISTIC);
    let is_usable = is_tentative != libc::IFA_F_TENTATIVE && flags & libc::IFA_F_DADFAILED == 0;
    // An address with a peer leads somewhere, so it must not count as a lone /32.
    let has_peer = subnet.is_some_and(|subnet| subnet != ip);
    let bits = header[1].min(IpNet::from(ip).max_prefix_len() - u8::from(has_peer));
    let address = Address {
        ip,
        ifindex: word(header, 4),
        primary: false,
        prefix: IpNet::new(ip, bits).map_err(|_| malformed())?,
        flags: Some(flags),
    };
    Ok((is_usable && is_routable(ip)).then_some(address))
}

pub fn is_routable(ip: IpAddr) -> bool {
    let link_local = matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    !(link_local || ip.is_loopback() || ip.is_multicast() || ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_nat_takes_the_most_lasting_address_that_is_as_good() {
        let (fixed, temporary) = (libc::IFA_F_PERMANENT, libc::IFA_F_TEMPORARY);
        // The newest first, as the kernel lists them. It chooses that one.
        let cases: [(&[(&str, u32)], &str); 6] = [
            (
                &[("2001:db8::3/64", fixed), ("2001:db8::2/64", fixed)],
                "2001:db8::2",
            ),
            (
                &[("2001:db8:1::3/128", fixed), ("2001:db8::2/64", 0)],
                "2001:db8::2",
            ),
            (
                &[("2001:db8::3/64", 0), ("2001:db8::2/128", fixed)],
                "2001:db8::3",
            ),
            (
                &[("2001:db8::3/64", 0), ("2001:db8::2/64", temporary)],
                "2001:db8::3",
            ),
            (
                &[("2001:db8:1::3/64", fixed), ("2001:db8::2/64", fixed)],
                "2001:db8:1::3",
            ),
            (
                &[("2001:db8::3/128", fixed), ("fd00::2/64", fixed)],
                "2001:db8::3",
            ),
        ];
        for (held, expected) in cases {
            let addresses = held.iter().map(|(text, flags)| {
                let prefix: IpNet = text.parse().unwrap();
                Address {
                    ip: prefix.addr(),
                    ifindex: 2,
                    primary: false,
                    prefix,
                    flags: Some(*flags),
                }
            });
            let addresses: Vec<_> = addresses.collect();
            let source = lasting_source(&addresses, addresses[0].ip);
            assert_eq!(source.to_string(), expected, "{held:?}");
        }
    }
}

//! One route of the kernel, and how to ask for one.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::netlink::{self, Attributes, Request, malformed, records};

/// The sizes of `rtmsg` and `rtnexthop`.
pub const HEADER: usize = 12;
const HOP_HEADER: usize = 8;
const RTA_VIA: u16 = 18;
const RTA_ENCAP_TYPE: u16 = 21;
const RTA_UID: u16 = 25;
const RTA_IP_PROTO: u16 = 27;
const RTA_SPORT: u16 = 28;
const RTA_DPORT: u16 = 29;
const RTA_NH_ID: u16 = 30;
const RTAX_MTU: u16 = 2;
/// Without it, IPv4 answers that every route is in the main table.
const RTM_F_LOOKUP_TABLE: u32 = 0x1000;
const RTM_F_FIB_MATCH: u32 = 0x2000;

/// The `protocol` of the routes and neighbour entries that smartnat adds.
pub const OWN_PROTOCOL: u8 = 83;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub prefix: IpNet,
    /// It applies only to some sources, which IPv6 allows.
    pub has_source_prefix: bool,
    pub table: u32,
    /// One of `RTN_*`.
    pub kind: u8,
    /// The kernel made it for an address.
    pub is_automatic: bool,
    /// smartnat has added it for a floating address.
    pub is_own: bool,
    /// It is a cached exception, such as a path MTU.
    pub is_cloned: bool,
    pub source: Option<IpAddr>,
    pub metric: u32,
    pub mtu: Option<u16>,
    /// The id of its nexthop object. With `nexthop_compat_mode=0`, `hops` is then empty.
    pub nexthop: Option<u32>,
    pub hops: BTreeSet<Hop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    pub ifindex: u32,
    pub gateway: Option<IpAddr>,
    /// One of `LWTUNNEL_ENCAP_*`, or zero.
    pub encap: u16,
}

/// A packet to look up, as `ip route get` takes it. Zero leaves a number unspecified.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub to: IpAddr,
    pub from: Option<IpAddr>,
    pub iif: u32,
    pub oif: u32,
    pub protocol: u8,
    pub source_port: u16,
    pub port: u16,
    pub tos: u8,
    pub mark: u32,
}

impl Entry {
    /// `None` for another family than IPv4 and IPv6.
    pub fn read(payload: &[u8]) -> io::Result<Option<Self>> {
        let (header, attributes) = Attributes::after::<HEADER>(payload)?;
        let Some(any) = unspecified(header[0]) else {
            return Ok(None);
        };
        let start = attributes.ip(libc::RTA_DST).unwrap_or(any);
        let multipath = attributes.get(libc::RTA_MULTIPATH).unwrap_or_default();
        let several = records(multipath, HOP_HEADER).map(|it| {
            let ifindex = u32::from_ne_bytes([it[4], it[5], it[6], it[7]]);
            hop(ifindex, Attributes(&it[HOP_HEADER..]))
        });
        let single = (attributes.u32(libc::RTA_OIF)).map(|ifindex| hop(ifindex, attributes));
        let mtu = attributes.nested(libc::RTA_METRICS).u32(RTAX_MTU);
        let table = attributes.u32(libc::RTA_TABLE).unwrap_or(header[4].into());
        Ok(Some(Self {
            prefix: IpNet::new(start, header[1]).map_err(|_| malformed())?,
            has_source_prefix: header[2] != 0,
            table,
            kind: header[7],
            is_automatic: header[5] == libc::RTPROT_KERNEL,
            is_own: header[5] == OWN_PROTOCOL && table == u32::from(libc::RT_TABLE_LOCAL),
            is_cloned: netlink::word(header, 8) & libc::RTM_F_CLONED != 0,
            source: attributes.ip(libc::RTA_PREFSRC),
            metric: attributes.u32(libc::RTA_PRIORITY).unwrap_or(0),
            mtu: mtu.map(|it| it.try_into().unwrap_or(u16::MAX)),
            nexthop: attributes.u32(RTA_NH_ID),
            hops: several.chain(single).collect(),
        }))
    }

    pub fn is_local(&self) -> bool {
        self.kind == libc::RTN_LOCAL
    }
}

impl Query {
    pub fn to(to: IpAddr) -> Self {
        Self {
            to,
            from: None,
            iif: 0,
            oif: 0,
            // Without a protocol IPv4 assumes UDP, and would apply the rules for that.
            protocol: if to.is_ipv4() {
                libc::IPPROTO_ICMP as u8
            } else {
                0
            },
            source_port: 0,
            port: 0,
            tos: 0,
            mark: 0,
        }
    }

    /// The one hop and the source that the packet gets. `None` unless it would be delivered.
    pub fn route(&self) -> io::Result<Option<Entry>> {
        self.ask(0)
    }

    /// The entry of a routing table that the packet matches.
    pub fn matched(&self) -> io::Result<Option<Entry>> {
        self.ask(RTM_F_FIB_MATCH | RTM_F_LOOKUP_TABLE)
    }

    fn ask(&self, flags: u32) -> io::Result<Option<Entry>> {
        let (family, bits) = match self.to {
            IpAddr::V4(_) => (libc::AF_INET as u8, 32),
            IpAddr::V6(_) => (libc::AF_INET6 as u8, 128),
        };
        let mut header = [0; HEADER];
        header[..4].copy_from_slice(&[family, bits, self.from.map_or(0, |_| bits), self.tos]);
        header[8..].copy_from_slice(&flags.to_ne_bytes());
        let mut request = Request::route(libc::RTM_GETROUTE, &header);
        for (kind, address) in [(libc::RTA_DST, Some(self.to)), (libc::RTA_SRC, self.from)] {
            match address {
                Some(IpAddr::V4(address)) => request.add(kind, &address.octets()),
                Some(IpAddr::V6(address)) => request.add(kind, &address.octets()),
                None => {}
            }
        }
        // The programs look up as root, whoever asks here.
        request.add(RTA_UID, &[0; 4]);
        let numbers: [(u16, &[u8]); 6] = [
            (libc::RTA_IIF, &self.iif.to_ne_bytes()),
            (libc::RTA_OIF, &self.oif.to_ne_bytes()),
            (libc::RTA_MARK, &self.mark.to_ne_bytes()),
            (RTA_IP_PROTO, &[self.protocol]),
            (RTA_SPORT, &self.source_port.to_be_bytes()),
            (RTA_DPORT, &self.port.to_be_bytes()),
        ];
        for (kind, value) in numbers {
            if value.iter().any(|&byte| byte != 0) {
                request.add(kind, value);
            }
        }
        match request.get() {
            Ok(answer) => {
                let entry = Entry::read(&answer)?.ok_or_else(malformed)?;
                Ok(matches!(entry.kind, libc::RTN_UNICAST | libc::RTN_LOCAL).then_some(entry))
            }
            Err(error) => match error.raw_os_error() {
                // Unreachable, a blackhole, prohibited, a martian source, or the interface is gone.
                Some(
                    libc::ENETUNREACH
                    | libc::EHOSTUNREACH
                    | libc::EINVAL
                    | libc::EACCES
                    | libc::EAGAIN
                    | libc::EOPNOTSUPP
                    | libc::EXDEV
                    | libc::ENODEV,
                ) => Ok(None),
                _ => Err(error),
            },
        }
    }
}

/// Folds the routes of every table into a `T`.
pub fn dump<T: Default>(mut add: impl FnMut(&mut T, &Entry)) -> io::Result<T> {
    Request::route(libc::RTM_GETROUTE, &[0; HEADER]).dump(|all, payload| {
        if let Some(route) = Entry::read(payload)? {
            add(all, &route);
        }
        Ok(())
    })
}

/// The zero address of `AF_INET` or `AF_INET6`.
pub fn unspecified(family: u8) -> Option<IpAddr> {
    match family.into() {
        libc::AF_INET => Some(Ipv4Addr::UNSPECIFIED.into()),
        libc::AF_INET6 => Some(Ipv6Addr::UNSPECIFIED.into()),
        _ => None,
    }
}

/// Stands for the Internet in a lookup: no network has these, so a default route matches them.
pub fn far_away(is_ipv4: bool) -> IpAddr {
    match is_ipv4 {
        true => Ipv4Addr::new(192, 0, 0, 8).into(),
        false => Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 1).into(),
    }
}

fn hop(ifindex: u32, attributes: Attributes) -> Hop {
    // `RTA_VIA` is a gateway of the other family, after two bytes that name the family.
    let via = || netlink::ip(attributes.get(RTA_VIA)?.get(2..)?);
    Hop {
        ifindex,
        gateway: attributes.ip(libc::RTA_GATEWAY).or_else(via),
        encap: (attributes.array(RTA_ENCAP_TYPE)).map_or(0, u16::from_ne_bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::tests::{damaged, payload};

    #[test]
    fn each_hop_of_a_multipath_route_is_read_with_its_encapsulation() {
        let hop = |ifindex: u32, attributes: &[(u16, &[u8])]| {
            let body = payload(&[], attributes);
            let length = ((HOP_HEADER + body.len()) as u16).to_ne_bytes();
            [&length[..], &[0; 2], &ifindex.to_ne_bytes(), &body].concat()
        };
        let hops = [
            hop(2, &[(libc::RTA_GATEWAY, &[10, 0, 0, 1])]),
            hop(3, &[(RTA_ENCAP_TYPE, &1_u16.to_ne_bytes())]),
        ];
        let bytes = payload(
            &[2, 8, 0, 0, 254, 0, 0, 1, 0, 0, 0, 0],
            &[
                (libc::RTA_DST, &[10, 0, 0, 0]),
                (libc::RTA_MULTIPATH, &hops.concat()),
            ],
        );
        let entry = Entry::read(&bytes).unwrap().unwrap();
        assert_eq!(entry.prefix.to_string(), "10.0.0.0/8");
        let read = entry
            .hops
            .iter()
            .map(|it| (it.ifindex, it.gateway, it.encap));
        let expected = [(2, Some([10, 0, 0, 1].into()), 0), (3, None, 1)];
        assert_eq!(Vec::from_iter(read), expected);
        for entry in damaged(&bytes).filter_map(|it| Entry::read(&it).ok()?) {
            assert!(entry.hops.len() <= 3);
        }
    }
}

//! The node's IPsec (xfrm) policies. A redirected packet skips them, so what they cover is refused.

use std::io;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use smartnat_core::plan::{Listener, Protocol};

use super::route::unspecified;
use crate::netlink::{self, Attributes, Events, Request, is_unsupported, malformed, word};

const NETLINK_XFRM: isize = libc::NETLINK_XFRM as isize;
/// `XFRMNLGRP_EXPIRE` and `XFRMNLGRP_POLICY`.
const GROUPS: [u32; 2] = [2, 4];
const XFRM_MSG_GETPOLICY: u16 = 0x15;
const XFRM_MSG_GETDEFAULT: u16 = 0x28;
const XFRMA_TMPL: u16 = 5;
const XFRMA_MARK: u16 = 21;
const XFRMA_IF_ID: u16 = 31;
const XFRM_USERPOLICY_BLOCK: u8 = 1;
const XFRM_POLICY_IN: u8 = 0;
const XFRM_POLICY_OUT: u8 = 1;
const XFRM_POLICY_FWD: u8 = 2;

/// The size of `xfrm_userpolicy_info`, and where its fields are.
const HEADER: usize = 168;
mod at {
    /// Each is the address, the prefix length, and the port with its mask.
    pub const DESTINATION: [usize; 3] = [0, 42, 32];
    pub const SOURCE: [usize; 3] = [16, 43, 36];
    pub const FAMILY: usize = 40;
    pub const PROTOCOL: usize = 44;
    pub const IFINDEX: usize = 48;
    pub const PRIORITY: usize = 152;
    pub const DIRECTION: usize = 160;
    pub const ACTION: usize = 161;
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Policies {
    list: Vec<Policy>,
    /// A policy blocks some forwarded packets. That is a firewall, and smartnat's packets skip it.
    pub blocks_forwarding: bool,
}

/// Addresses and ports at one end of some traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub addresses: IpNet,
    pub ports: RangeInclusive<u16>,
}

#[derive(Debug, PartialEq, Eq)]
struct Policy {
    /// The end on this node's side, whichever direction the policy has.
    near: End,
    far: End,
    /// Zero for any.
    protocol: u8,
    is_for_one_interface: bool,
    is_inbound: bool,
    /// The firewall mark that a packet needs to match. smartnat's packets have none.
    mark: u32,
    /// The lowest wins.
    priority: u64,
    /// It lets the traffic pass in the clear.
    is_bypass: bool,
}

impl End {
    pub fn all_ports(addresses: impl Into<IpNet>) -> Self {
        Self {
            addresses: addresses.into(),
            ports: 0..=u16::MAX,
        }
    }

    /// Every address of the family of `like`.
    pub fn anyone(like: IpAddr) -> Self {
        Self::all_ports(IpNet::new_assert(like, 0).trunc())
    }

    fn contains(&self, other: &Self) -> bool {
        self.addresses.contains(&other.addresses)
            && self.ports.contains(other.ports.start())
            && self.ports.contains(other.ports.end())
    }

    fn intersection(&self, other: &Self) -> Option<Self> {
        let (a, b) = (self.addresses, other.addresses);
        let addresses = (a.contains(&b).then_some(b)).or(b.contains(&a).then_some(a))?;
        let (a, b) = (&self.ports, &other.ports);
        let ports = *a.start().max(b.start())..=*a.end().min(b.end());
        (!ports.is_empty()).then_some(Self { addresses, ports })
    }
}

impl Policy {
    /// The programs leave some packets to `bpf_redirect_neigh`, which looks for a policy without their
    /// ports, and loses them if it finds one.
    fn matches_without_ports(&self) -> bool {
        !self.is_inbound && self.near.ports.contains(&0) && self.far.ports.contains(&0)
    }
}

impl Policies {
    pub fn load() -> io::Result<Self> {
        let request = Request::new(NETLINK_XFRM, XFRM_MSG_GETPOLICY, &[]);
        let add = |all: &mut Self, payload: &[u8]| {
            let (header, _) = Attributes::after::<HEADER>(payload)?;
            all.blocks_forwarding |=
                header[at::DIRECTION] == XFRM_POLICY_FWD && header[at::ACTION] != 0;
            read(payload).map(|it| all.list.extend(it))
        };
        let mut policies = match request.dump(add) {
            Err(error) if is_unsupported(&error) => return Ok(Self::default()),
            policies => policies?,
        };
        // What no policy matches can be blocked too. The answer is for in, forward and out.
        let defaults = Request::new(NETLINK_XFRM, XFRM_MSG_GETDEFAULT, &[0; 4]).get()?;
        policies.blocks_forwarding |= defaults.get(1) == Some(&XFRM_USERPOLICY_BLOCK);
        for (at, is_inbound) in [(0, true), (2, false)] {
            if defaults.get(at) == Some(&XFRM_USERPOLICY_BLOCK) {
                let families = [IpAddr::from([0; 4]), IpAddr::from([0_u8; 16])];
                policies.list.extend(families.map(|family| Policy {
                    near: End::anyone(family),
                    far: End::anyone(family),
                    protocol: 0,
                    is_for_one_interface: false,
                    is_inbound,
                    mark: 0,
                    priority: u64::MAX,
                    is_bypass: false,
                }));
            }
        }
        Ok(policies)
    }

    /// `None` if this kernel has no IPsec.
    pub(super) fn subscribe() -> io::Result<Option<Events>> {
        match Events::subscribe(NETLINK_XFRM, &GROUPS) {
            Err(error) if is_unsupported(&error) => Ok(None),
            events => events.map(Some),
        }
    }

    /// The far addresses whose share of this traffic the node would encrypt or block, sorted.
    pub fn covered(&self, protocol: Protocol, near: &End, far: &End) -> Vec<IpNet> {
        let number = crate::encoding::protocol_number(protocol);
        let applies = |policy: &&Policy| policy.mark == 0 && [0, number].contains(&policy.protocol);
        let policies = || self.list.iter().filter(applies);
        let covered = policies().filter(|it| !it.is_bypass).filter_map(|policy| {
            let (near, far) = (
                policy.near.intersection(near)?,
                policy.far.intersection(far)?,
            );
            let overrides = |other: &Policy| {
                other.is_bypass
                    && !other.is_for_one_interface
                    && other.is_inbound == policy.is_inbound
                    && other.priority < policy.priority
                    && other.near.contains(&near)
                    && other.far.contains(&far)
                    && (other.matches_without_ports() || !policy.matches_without_ports())
            };
            (!policies().any(overrides)).then_some(far.addresses)
        });
        IpNet::aggregate(&covered.collect())
    }

    /// Whether a policy covers any traffic with this address, whatever its ports and its mark.
    pub(super) fn may_cover(&self, far: IpAddr) -> bool {
        (self.list.iter()).any(|it| !it.is_bypass && it.far.addresses.contains(&far))
    }

    /// The mark of a policy that covers marked packets to this address.
    pub(super) fn mark_toward(&self, far: IpAddr) -> Option<u32> {
        let outbound = self
            .list
            .iter()
            .filter(|it| !(it.is_inbound || it.is_bypass));
        let mut marked = outbound.filter(|it| it.mark != 0);
        (marked.find(|it| it.far.addresses.contains(&far))).map(|it| it.mark)
    }

    /// The clients of a listener whose packets must not travel in the clear.
    pub fn clients_of(&self, listener: &Listener) -> Vec<IpNet> {
        let public = End {
            addresses: listener.address.into(),
            ports: listener.port..=listener.last_port,
        };
        self.covered(listener.protocol, &public, &End::anyone(listener.address))
    }

    /// The destinations that are covered for any of these sources.
    pub fn destinations_of(&self, sources: [IpAddr; 2]) -> Vec<IpNet> {
        let covered = sources.into_iter().flat_map(|source| {
            let (near, far) = (End::all_ports(source), End::anyone(source));
            [Protocol::Tcp, Protocol::Udp].map(|it| self.covered(it, &near, &far))
        });
        IpNet::aggregate(&covered.flatten().collect())
    }
}

/// `None` for a policy that cannot match: one of a socket or of an xfrm interface.
fn read(payload: &[u8]) -> io::Result<Option<Policy>> {
    let (header, attributes) = Attributes::after::<HEADER>(payload)?;
    let family = u16::from_ne_bytes([header[at::FAMILY], header[at::FAMILY + 1]]);
    let mark = attributes
        .array::<8>(XFRMA_MARK)
        .map_or(0, |it| word(&it, 0));
    let direction = header[at::DIRECTION];
    let applies = matches!(direction, XFRM_POLICY_IN | XFRM_POLICY_OUT)
        && attributes.u32(XFRMA_IF_ID).unwrap_or(0) == 0;
    let Some(any) = unspecified(family as u8).filter(|_| applies) else {
        return Ok(None);
    };
    let end = |[address, bits, port]: [usize; 3]| {
        let size = if any.is_ipv4() { 4 } else { 16 };
        let addresses = IpNet::new(netlink::ip(&header[address..][..size])?, header[bits]).ok()?;
        let [port, mask] =
            [port, port + 2].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
        Some(End {
            addresses: addresses.trunc(),
            ports: port & mask..=port | !mask,
        })
    };
    let is_inbound = direction == XFRM_POLICY_IN;
    let mut ends = [at::SOURCE, at::DESTINATION];
    if is_inbound {
        ends.reverse();
    }
    Ok(Some(Policy {
        near: end(ends[0]).ok_or_else(malformed)?,
        far: end(ends[1]).ok_or_else(malformed)?,
        protocol: header[at::PROTOCOL],
        is_for_one_interface: word(header, at::IFINDEX) != 0,
        is_inbound,
        mark,
        priority: word(header, at::PRIORITY).into(),
        is_bypass: header[at::ACTION] == 0 && attributes.get(XFRMA_TMPL).is_none(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::tests::{damaged, payload};

    #[test]
    fn a_damaged_policy_is_an_error_or_a_policy() {
        let mut header = [0; HEADER];
        header[at::FAMILY..][..2].copy_from_slice(&2_u16.to_ne_bytes());
        (header[0], header[42], header[at::DIRECTION]) = (10, 8, XFRM_POLICY_OUT);
        let bytes = payload(&header, &[(XFRMA_TMPL, &[0; 64])]);
        let policy = read(&bytes).unwrap().unwrap();
        assert_eq!(policy.far.addresses.to_string(), "10.0.0.0/8");
        assert!(!policy.is_bypass);
        for policy in damaged(&bytes).filter_map(|it| read(&it).ok()?) {
            assert_eq!(policy.far.intersection(&policy.far), Some(policy.far));
        }
    }
}

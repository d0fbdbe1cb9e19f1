//! The sizes, offsets and numbers of packet headers, from `network-types`.

use core::mem::offset_of;

use network_types::eth::{EthHdr, EtherType};
use network_types::icmp::Icmpv4Hdr;
use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};
use network_types::tcp::TcpHdr;
use network_types::udp::UdpHdr;
use smartnat_common::TCP;
use smartnat_common::address::Address;

pub const ETHERNET_LEN: u32 = EthHdr::LEN as u32;
pub const IPV4_LEN: u32 = Ipv4Hdr::LEN as u32;
pub const IPV6_LEN: u32 = Ipv6Hdr::LEN as u32;
pub const TCP_LEN: u32 = TcpHdr::LEN as u32;
pub const UDP_LEN: u32 = UdpHdr::LEN as u32;
/// ICMPv6 has the same header.
pub const ICMP_LEN: u32 = Icmpv4Hdr::LEN as u32;

pub const ETHER_TYPE_AT: u32 = offset_of!(EthHdr, ether_type) as u32;
pub const IPV4_ID_AT: u32 = offset_of!(Ipv4Hdr, id) as u32;
pub const IPV4_CHECKSUM_AT: u32 = offset_of!(Ipv4Hdr, check) as u32;
pub const ICMP_CHECKSUM_AT: u32 = offset_of!(Icmpv4Hdr, check) as u32;

// In network byte order.
pub const ETHER_IPV4: u16 = EtherType::Ipv4 as u16;
pub const ETHER_IPV6: u16 = EtherType::Ipv6 as u16;
pub const ETHER_ARP: u16 = EtherType::Arp as u16;
pub const ETHER_VLAN: u16 = EtherType::Ieee8021q as u16;
pub const ETHER_QINQ: u16 = EtherType::Ieee8021ad as u16;

pub const DONT_FRAGMENT: u16 = 0x4000;
pub const MORE_FRAGMENTS: u16 = 0x2000;
pub const FRAGMENT_OFFSET: u16 = 0x1fff;

// IPv6 extension headers.
pub const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
pub const ROUTING: u8 = IpProto::Ipv6Route as u8;
pub const FRAGMENT_HEADER: u8 = IpProto::Ipv6Frag as u8;
pub const DESTINATION: u8 = IpProto::Ipv6Opts as u8;

/// Without options or extension headers.
#[inline(always)]
pub const fn ip_len<A: Address>() -> u32 {
    if A::V6 { IPV6_LEN } else { IPV4_LEN }
}

/// The offset of an IP header's source address, which its destination address follows.
#[inline(always)]
pub const fn addresses_at<A: Address>() -> u32 {
    if A::V6 {
        offset_of!(Ipv6Hdr, src_addr) as u32
    } else {
        offset_of!(Ipv4Hdr, src_addr) as u32
    }
}

/// The offset of the word with the TTL or hop limit. The addresses follow that word.
#[inline(always)]
pub const fn ttl_word_at<A: Address>() -> u32 {
    if A::V6 {
        offset_of!(Ipv6Hdr, payload_len) as u32
    } else {
        offset_of!(Ipv4Hdr, ttl) as u32
    }
}

/// The offset of a TCP or UDP header's checksum.
#[inline(always)]
pub const fn checksum_at(protocol: u8) -> u32 {
    if protocol == TCP {
        offset_of!(TcpHdr, check) as u32
    } else {
        offset_of!(UdpHdr, check) as u32
    }
}

#[inline(always)]
pub const fn ether_type<A: Address>() -> u16 {
    if A::V6 { ETHER_IPV6 } else { ETHER_IPV4 }
}

#[inline(always)]
pub const fn icmp_protocol<A: Address>() -> u8 {
    if A::V6 {
        IpProto::Ipv6Icmp as u8
    } else {
        IpProto::Icmp as u8
    }
}

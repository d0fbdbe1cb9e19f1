//! The two address families behind one trait.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable, cast, cast_ref};

#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Ip4 {
    pub octets: [u8; 4],
}

/// Maps that serve both families hold an IPv4 address as `::ffff:a.b.c.d`.
#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Ip6 {
    pub octets: [u8; 16],
}

pub trait Address: Pod {
    const V6: bool;
    /// The length in 32-bit words.
    const WORDS: usize;

    /// One word in network byte order; zero past the end.
    fn word(&self, index: usize) -> u32;
    fn widen(&self) -> Ip6;
    fn narrow(wide: &Ip6) -> Self;
    fn is_loopback(&self) -> bool;
    fn is_link_local(&self) -> bool;
    /// Whether a host can send from this address.
    fn is_unicast(&self) -> bool;

    /// Zero if they are equal. It compares words: a derived comparison calls `memcmp`, which eBPF
    /// runs byte by byte.
    #[inline(always)]
    fn difference(&self, other: &Self) -> u32 {
        (0..Self::WORDS).fold(0, |bits, i| bits | (self.word(i) ^ other.word(i)))
    }

    /// This address's part of an Internet checksum, unfolded.
    #[inline(always)]
    fn sum(&self) -> u64 {
        (0..Self::WORDS).fold(0, |sum, i| sum + u64::from(self.word(i)))
    }
}

impl Address for Ip4 {
    const V6: bool = false;
    const WORDS: usize = 1;

    #[inline(always)]
    fn word(&self, index: usize) -> u32 {
        if index == 0 { *cast_ref(self) } else { 0 }
    }

    #[inline(always)]
    fn widen(&self) -> Ip6 {
        cast([0, 0, 0xffff_u32.to_be(), self.word(0)])
    }

    #[inline(always)]
    fn narrow(wide: &Ip6) -> Self {
        cast(wide.word(3))
    }

    #[inline(always)]
    fn is_loopback(&self) -> bool {
        self.octets[0] == 127
    }

    #[inline(always)]
    fn is_link_local(&self) -> bool {
        self.octets[0] == 169 && self.octets[1] == 254
    }

    #[inline(always)]
    fn is_unicast(&self) -> bool {
        !matches!(self.octets[0], 0 | 127 | 224..=239) && self.word(0) != u32::MAX
    }
}

impl Address for Ip6 {
    const V6: bool = true;
    const WORDS: usize = 4;

    #[inline(always)]
    fn word(&self, index: usize) -> u32 {
        let words: &[u32; 4] = cast_ref(self);
        words.get(index).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn widen(&self) -> Ip6 {
        *self
    }

    #[inline(always)]
    fn narrow(wide: &Ip6) -> Self {
        *wide
    }

    #[inline(always)]
    fn is_loopback(&self) -> bool {
        self.word(0) | self.word(1) | self.word(2) == 0 && self.word(3) == 1_u32.to_be()
    }

    #[inline(always)]
    fn is_link_local(&self) -> bool {
        self.octets[0] == 0xfe && self.octets[1] & 0xc0 == 0x80
    }

    /// `::/64` holds the unspecified, loopback and IPv4-mapped addresses.
    #[inline(always)]
    fn is_unicast(&self) -> bool {
        self.octets[0] != 0xff && self.word(0) | self.word(1) != 0
    }
}

impl From<IpAddr> for Ip6 {
    fn from(address: IpAddr) -> Self {
        let octets = match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
            IpAddr::V6(v6) => v6.octets(),
        };
        Self { octets }
    }
}

impl From<Ip6> for IpAddr {
    fn from(address: Ip6) -> Self {
        Ipv6Addr::from(address.octets).to_canonical()
    }
}

impl From<Ip4> for IpAddr {
    fn from(address: Ip4) -> Self {
        Ipv4Addr::from(address.octets).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wide(text: &str) -> Ip6 {
        text.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn the_program_and_the_agent_widen_alike() {
        let narrow = Ip4 {
            octets: [192, 0, 2, 1],
        };
        assert_eq!(narrow.widen(), wide("192.0.2.1"));
        assert_eq!(Ip4::narrow(&wide("192.0.2.1")), narrow);
    }

    #[test]
    fn only_unicast_addresses_can_be_sources() {
        for text in ["0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255"] {
            assert!(!Ip4::narrow(&wide(text)).is_unicast(), "{text}");
        }
        for text in ["::", "::1", "::ffff:192.0.2.1", "ff02::1"] {
            assert!(!wide(text).is_unicast(), "{text}");
        }
        assert!(Ip4::narrow(&wide("240.0.0.1")).is_unicast());
        assert!(wide("fe80::1").is_unicast());
    }
}

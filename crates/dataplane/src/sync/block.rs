//! A frontend's key: a block of ports that is aligned to its size, like a CIDR prefix.
//!
//! A block of one port goes in the frontends' hash map, and a larger one in the LPM trie of ranges.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use smartnat_common::policy::FrontendKey;
use smartnat_core::plan::Protocol;

use crate::encoding::protocol_number;

/// Whether a frontend matches a packet's destination or, for egress, its source.
#[derive(Clone, Copy)]
pub enum Side {
    Destination,
    Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortBlock {
    /// Its port is the block's first.
    pub key: FrontendKey,
    /// The prefix length of the port.
    pub port_bits: u32,
}

impl PortBlock {
    pub const ONE_PORT: u32 = u16::BITS;

    /// The fewest blocks that hold exactly these ports: at most 30.
    pub fn cover(
        side: Side,
        address: IpAddr,
        protocol: Protocol,
        ports: RangeInclusive<u16>,
    ) -> impl Iterator<Item = Self> {
        let side = match side {
            Side::Destination => 0,
            Side::Source => FrontendKey::BY_SOURCE,
        };
        let (mut next, end) = (u32::from(*ports.start()), u32::from(*ports.end()) + 1);
        std::iter::from_fn(move || {
            let free_bits = next
                .trailing_zeros()
                .min(end.checked_sub(next)?.checked_ilog2()?);
            let key = FrontendKey {
                address: address.into(),
                port: next as u16,
                protocol: protocol_number(protocol),
                family: side | if address.is_ipv4() { 4 } else { 6 },
            };
            next += 1 << free_bits;
            Some(Self {
                key,
                port_bits: Self::ONE_PORT - free_bits,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_hold_a_range_exactly() {
        let mut rng = fastrand::Rng::with_seed(4);
        let random = std::iter::repeat_with(|| (rng.u16(..), rng.u16(..))).take(200);
        for (a, b) in random.chain([
            (0, 65_535),
            (1, 65_534),
            (80, 80),
            (65_535, 65_535),
            (10_000, 19_999),
        ]) {
            let ports = a.min(b)..=a.max(b);
            let blocks: Vec<_> = PortBlock::cover(
                Side::Destination,
                [192, 0, 2, 1].into(),
                Protocol::Udp,
                ports.clone(),
            )
            .collect();
            assert!(blocks.len() <= 30);
            let held = blocks.iter().flat_map(|block| {
                let (first, size) = (
                    u32::from(block.key.port),
                    1 << (PortBlock::ONE_PORT - block.port_bits),
                );
                assert_eq!(first % size, 0);
                first..first + size
            });
            assert!(held.eq(ports.map(u32::from)));
        }
    }
}

//! The addresses that other products leave out of a prefix or a range.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpAdd, IpNet, IpSub};

use smartnat_api::pool::AddressBlock;

/// The prefix without its first and last address. One of up to two addresses stays whole.
pub fn without_ends(prefix: IpNet) -> AddressBlock {
    match prefix {
        _ if prefix.max_prefix_len() - prefix.prefix_len() <= 1 => prefix.into(),
        IpNet::V4(net) => AddressBlock::Range(
            net.network().saturating_add(1).into(),
            net.broadcast().saturating_sub(1).into(),
        ),
        IpNet::V6(net) => AddressBlock::Range(
            net.network().saturating_add(1).into(),
            net.broadcast().saturating_sub(1).into(),
        ),
    }
}

/// Blocks from which smartnat picks no IPv4 address that ends in .0 or .255. Prefixes shorter than
/// /24 stay whole, since smartnat skips those addresses there by itself.
pub fn without_0_and_255(block: AddressBlock) -> Vec<AddressBlock> {
    if !has_0_or_255(block) {
        return vec![block];
    }
    let mut blocks = Vec::new();
    for prefix in block.prefixes() {
        let (IpNet::V4(net), 24..) = (prefix, prefix.prefix_len()) else {
            blocks.push(prefix.into());
            continue;
        };
        let subnet = net.network().to_bits() & !255;
        let mut first = net.network().to_bits().max(subnet + 1);
        let last = net.broadcast().to_bits().min(subnet + 254);
        if first > last {
            continue;
        }
        if let Some(&AddressBlock::Range(IpAddr::V4(start), IpAddr::V4(end))) = blocks.last()
            && end.to_bits() + 1 == first
        {
            blocks.pop();
            first = start.to_bits();
        }
        let [first, last] = [first, last].map(|it| Ipv4Addr::from_bits(it).into());
        blocks.push(AddressBlock::Range(first, last));
    }
    blocks
}

pub fn has_0_or_255(block: AddressBlock) -> bool {
    let (IpAddr::V4(first), IpAddr::V4(last)) = (block.first(), block.last()) else {
        return false;
    };
    let (first, last) = (first.to_bits(), last.to_bits());
    first & 255 == 0 || last >= first | 255
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn smartnat_picks_every_address_of_a_range_but_those_that_end_in_0_or_255() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let base = [0, 0x0a00_0000, u32::MAX - 1023][rng.usize(..3)];
            let mut end =
                || base + rng.u32(..4) * 256 + [0, 1, 254, 255, rng.u32(..256)][rng.usize(..5)];
            let (a, b) = (end(), end());
            let address = |bits| IpAddr::from(Ipv4Addr::from_bits(bits));
            let range = AddressBlock::Range(address(a.min(b)), address(a.max(b)));
            let picked = without_0_and_255(range).into_iter();
            let picked: Vec<_> = picked.flat_map(|it| it.usable(None)).collect();
            let expected = (a.min(b)..=a.max(b)).filter(|it| !matches!(it & 255, 0 | 255));
            assert_eq!(picked, Vec::from_iter(expected.map(address)), "{range}");
        }
    }
}

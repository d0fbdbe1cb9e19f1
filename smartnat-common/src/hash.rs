//! The two hashes of a tuple: a keyed one picks its bucket, and a fixed one its backend.

use crate::address::Address;
use crate::flow::Tuple;

pub type Secret = [u32; 10];

/// The NH hash of a flow key. The secret keeps a sender from filling one bucket on purpose.
#[inline(always)]
pub fn flow<A: Address>(secret: &Secret, tuple: &Tuple<A>, protocol: u32) -> u32 {
    let product = |pair: usize, a: u32, b: u32| {
        u64::from(a.wrapping_add(secret[2 * pair]))
            * u64::from(b.wrapping_add(secret[2 * pair + 1]))
    };
    let mut sum = product(4, tuple.ports(), protocol);
    for word in 0..A::WORDS {
        sum = sum.wrapping_add(product(word, tuple.src.word(word), tuple.dst.word(word)));
    }
    (mix(sum) >> 32) as u32
}

/// Hashes a client the same way on every node, so that all of them pick the same backend.
#[inline(always)]
pub fn client<A: Address>(address: &A, port: u16) -> u32 {
    let mut state = 0x736d_6172_746e_6174 ^ u64::from(port);
    for word in 0..A::WORDS {
        state = mix(state) ^ u64::from(u32::from_be(address.word(word)));
    }
    (mix(mix(state)) >> 32) as u32
}

/// Spreads a hash over `0..count`.
#[inline(always)]
pub const fn scale(hash: u32, count: u32) -> u32 {
    ((hash as u64 * count as u64) >> 32) as u32
}

#[inline(always)]
pub(crate) const fn mix(value: u64) -> u64 {
    (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;

    use super::*;
    use crate::address::Ip4;
    use crate::flow::{OVERHANG, PROBES, SLOTS_PER_FLOW, distance};

    fn ip(number: u32) -> Ip4 {
        Ip4 {
            octets: number.to_be_bytes(),
        }
    }

    #[test]
    fn a_table_takes_its_stated_capacity_of_regular_keys() {
        const FLOWS: u32 = 1 << 20;
        let buckets = FLOWS * SLOTS_PER_FLOW;
        let secret: Secret = core::array::from_fn(|i| client(&ip(i as u32), 7));
        let mut taken = vec![false; (buckets + OVERHANG) as usize];
        for number in 0..2 * FLOWS {
            let tuple = Tuple {
                src: ip(0x0a00_0000 + number / 1000),
                dst: ip(0xcb00_710a),
                src_port: 20_000 + (number % 1000) as u16,
                dst_port: 53,
            };
            let bucket = scale(flow(&secret, &tuple, 0), buckets);
            let free = (0..PROBES)
                .map(|probe| (bucket + distance(probe)) as usize)
                .find(|&slot| !taken[slot]);
            taken[free.expect("every probe is taken")] = true;
        }
    }

    #[test]
    fn clients_spread_evenly_by_port_and_by_address() {
        let by_port = |n: u32| client(&ip(0xc633_6401), 32_768 + n as u16);
        let by_address = |n: u32| client(&ip(0x0a00_0000 + n), 5060);
        for hash in [&by_port as &dyn Fn(u32) -> u32, &by_address] {
            let mut share = [0; 7];
            for n in 0..28_000 {
                share[scale(hash(n), 7) as usize] += 1;
            }
            assert!(share.iter().all(|n| (3700..4300).contains(n)), "{share:?}");
        }
    }
}

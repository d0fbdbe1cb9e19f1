//! A set of addresses, written as ranges so that a status stays small.

use std::borrow::Cow;
use std::net::IpAddr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const MAX_RANGES: usize = 256;

/// Each range is its first and its last address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct AddressRanges(Vec<(IpAddr, IpAddr)>);

impl AddressRanges {
    /// The `members` among the addresses that are `known`. Both ascend. If that takes too many
    /// ranges, they also span addresses that are not known. If it still does, the last are left out.
    pub fn new(members: &[IpAddr], known: &[IpAddr]) -> Self {
        let join = |is_next: &dyn Fn(&IpAddr, &IpAddr) -> bool| -> Vec<_> {
            let runs = members.chunk_by(|a, b| a.is_ipv4() == b.is_ipv4() && is_next(a, b));
            runs.map(|run| (run[0], run[run.len() - 1])).collect()
        };
        let mut ranges = join(&|a, b| bits(*b).wrapping_sub(bits(*a)) == 1);
        if ranges.len() > MAX_RANGES {
            ranges = join(&|a, b| known.get(known.partition_point(|it| it <= a)) == Some(b));
            ranges.truncate(MAX_RANGES);
        }
        Self(ranges)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|(first, _)| *first <= address);
        self.0[..after].last().is_some_and(|it| address <= it.1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Vec<String>> for AddressRanges {
    fn from(texts: Vec<String>) -> Self {
        let ranges = texts.iter().filter_map(|text| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some((first.parse().ok()?, last.parse().ok()?))
        });
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_unstable();
        Self(ranges)
    }
}

impl From<AddressRanges> for Vec<String> {
    fn from(ranges: AddressRanges) -> Self {
        let texts = ranges.0.iter().map(|(first, last)| match first == last {
            true => first.to_string(),
            false => format!("{first}-{last}"),
        });
        texts.collect()
    }
}

impl JsonSchema for AddressRanges {
    fn schema_name() -> Cow<'static, str> {
        "AddressRanges".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "array", "items": {"type": "string"}})
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    #[test]
    fn ranges_stay_few_and_admit_no_known_address_that_is_not_a_member() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (density, gaps) = (rng.u8(1..), rng.u8(..80));
            let v4 = (0..1000).map(|it| IpAddr::from(Ipv4Addr::from_bits(it)));
            let v6 = (1000..2000).map(|it| IpAddr::from(Ipv6Addr::from_bits(it)));
            let known: Vec<_> = v4.chain(v6).filter(|_| rng.u8(..) <= density).collect();
            let mut members = known.clone();
            members.retain(|_| rng.u8(..) >= gaps);

            let mut texts = Vec::from(AddressRanges::new(&members, &known));
            assert!(texts.len() <= MAX_RANGES, "seed {seed}");
            let is_whole = texts.len() < MAX_RANGES;
            texts.extend(["", "-", "a-b", "192.0.2.9-192.0.2.1"].map(String::from));
            let read = AddressRanges::from(texts);
            let found = known.iter().filter(|it| read.contains(**it));
            let found: Vec<_> = found.copied().collect();
            assert!(members.starts_with(&found), "seed {seed}");
            assert!(!is_whole || found == members, "seed {seed}");
        }
    }
}

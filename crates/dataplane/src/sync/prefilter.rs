//! Keeps the prefilter map in step with the long source sets. `smartnat_common::prefilter` explains it.

use std::sync::Arc;

use anyhow::{Context, Result};
use smartnat_common::maps;
use smartnat_common::prefilter::{self, PAGES, Page, WORDS};

use super::tables::SourceSet;
use crate::pins::Pins;

/// The shortest list that gets a prefilter. A shorter one's trie fits in the CPU's cache anyway.
const LONG: usize = 64;

pub struct Prefilter {
    map: maps::handle::PREFILTER,
    /// The sets whose bits the map holds. `None` at the start and after a failed write.
    covered: Option<Vec<(u32, Arc<SourceSet>)>>,
}

impl Prefilter {
    pub fn open(pins: &Pins) -> Result<Self> {
        Ok(Self {
            map: pins.map(maps::PREFILTER)?,
            covered: None,
        })
    }

    /// Makes the map hold the bits of exactly these sets. A bit that is set before and after is never
    /// clear in between.
    pub fn cover<'a>(
        &mut self,
        sets: impl Iterator<Item = (u32, &'a Arc<SourceSet>)>,
    ) -> Result<()> {
        let long = sets.filter(|(_, set)| set.len() >= LONG);
        let long: Vec<_> = long.map(|(id, set)| (id, set.clone())).collect();
        // This is cheap: `Arc` compares pointers before it compares contents.
        if self.covered.take().as_ref() != Some(&long) {
            for (index, page) in (0..).zip(pages(&long)) {
                self.map
                    .set(index, page, 0)
                    .with_context(|| format!("cannot write to {}", maps::PREFILTER))?;
            }
        }
        self.covered = Some(long);
        Ok(())
    }
}

/// The value of `Frontend::prefilter` for this set: its shortest allowing prefix length, or zero if
/// it has no prefilter.
pub fn length(set: &SourceSet) -> u16 {
    let allowing = set.iter().filter(|(_, allows)| **allows);
    let shortest = allowing.map(|((_, bits), _)| u16::from(*bits)).min();
    shortest.filter(|_| set.len() >= LONG).unwrap_or(0)
}

fn pages(sets: &[(u32, Arc<SourceSet>)]) -> Vec<Page> {
    let mut pages = vec![[0; WORDS]; PAGES];
    for (id, set) in sets {
        let length = length(set);
        for ((address, _), _) in set.iter().filter(|(_, allows)| **allows && length != 0) {
            let bit = prefilter::bit(*id, address, length);
            pages[bit.page as usize][bit.word] |= bit.mask;
        }
    }
    pages
}

#[cfg(test)]
mod tests {
    use smartnat_common::address::Ip6;

    use super::*;

    #[test]
    fn every_listed_source_passes_and_few_others_do() {
        let mut rng = fastrand::Rng::with_seed(7);
        let ip = |bits: u128| Ip6 {
            octets: bits.to_be_bytes(),
        };
        for shortest in [24, 63, 64, 65, 120, 128] {
            let host = |bits: u8| u128::MAX.checked_shr(bits.into()).unwrap_or(0);
            let listed: Vec<_> = (0..1000)
                .map(|n| {
                    (
                        rng.u128(..),
                        if n == 0 {
                            shortest
                        } else {
                            rng.u8(shortest..=128)
                        },
                    )
                })
                .collect();
            let prefixes = listed
                .iter()
                .map(|&(source, bits)| ((ip(source & !host(bits)), bits), true));
            let set = Arc::new(prefixes.collect::<SourceSet>());
            let pages = pages(&[(5, set.clone())]);
            let passes = |id, source| {
                let bit = prefilter::bit(id, &ip(source), length(&set));
                pages[bit.page as usize][bit.word] & bit.mask != 0
            };
            assert!(
                listed.iter().all(|(source, _)| passes(5, *source)),
                "/{shortest}"
            );
            let others = listed.iter().filter(|(source, _)| {
                passes(6, *source) || passes(5, source ^ 1 << (128 - shortest))
            });
            assert!(others.count() < 10, "/{shortest}");
        }
    }
}

//! The maps whose sizes come from flags.

use anyhow::Result;
use smartnat_common::flow::{OVERHANG, SLOTS_PER_FLOW};
use smartnat_common::maps::{self, FLOWS, NEXT_FLOWS};
use smartnat_common::policy::preallocated_counters;
use smartnat_common::replica;
use smartnat_common::slots::MAX_LISTED;

use crate::loader::{Elf, SizedMap};
use crate::options::Options;
use crate::pins::Pins;

/// The size of a flow table for this many flows.
pub const fn slots(flows: u32) -> u32 {
    flows * SLOTS_PER_FLOW + OVERHANG
}

/// The inverse of [`slots`].
pub const fn capacity(slots: u32) -> u32 {
    slots.saturating_sub(OVERHANG) / SLOTS_PER_FLOW
}

/// The size that the flags ask for. A table that exists only during a resize has none.
///
/// A policy map gets twice its limit, because it holds old and new entries during an update.
pub fn desired_entries(options: &Options, map: maps::Info) -> Option<u32> {
    let [v4, v6] = options.flow_limits();
    let sizes = [
        (maps::FRONTENDS.info(), 2 * options.max_frontends),
        (maps::RANGES.info(), 2 * options.max_frontends),
        (maps::BACKENDS.info(), 2 * options.max_backends),
        (maps::MEMBERS.info(), 2 * options.max_backends),
        // A page serves at least two backends, and a bitmap more than all pages do.
        (maps::SLOT_PAGES.info(), options.max_backends),
        (
            maps::SLOT_BITMAPS.info(),
            (2 * options.max_backends).div_ceil(MAX_LISTED),
        ),
        (maps::SOURCES.info(), 2 * options.max_prefixes),
        (maps::COUNTERS.info(), preallocated_counters(v4.max(v6))),
        (maps::EXPORTS.info(), replica::ring_size(v4.max(v6))),
        (FLOWS[0], slots(v4)),
        (FLOWS[1], slots(v6)),
    ];
    let found = sizes.into_iter().find(|(sized, _)| *sized == map);
    found.map(|(_, entries)| entries)
}

/// Each of these maps with the size that it is pinned with, or else the size that the flags ask for.
pub fn sized_maps(pins: &Pins, options: &Options) -> Result<Vec<SizedMap>> {
    let mut sized = Vec::new();
    let pinned = maps::pinned().filter(|map| map.entries.is_none());
    for map in pinned.chain(NEXT_FLOWS) {
        let present = pins.max_entries(map.name)?;
        if let Some(entries) = present.or(desired_entries(options, map)) {
            sized.push(SizedMap {
                name: map.name,
                path: pins.map_path(map.name),
                entries,
            });
        }
    }
    Ok(sized)
}

/// Creates an empty map with the types of `like`, and pins it under the name `pin`.
pub fn create(
    pins: &Pins,
    options: &Options,
    like: maps::Info,
    pin: &str,
    entries: u32,
) -> Result<()> {
    let mut sized = sized_maps(pins, options)?;
    sized.retain(|map| map.name != like.name);
    sized.push(SizedMap {
        name: like.name,
        path: pins.map_path(pin),
        entries,
    });
    Elf::open(pins, &sized).map(drop)
}

//! Replaces a policy map with a larger copy when its limit has been raised.

use std::fs;

use anyhow::Result;
use aya::Pod;
use aya::maps::{HashMap, LpmTrie, MapData, MapError};
use smartnat_common::maps::{self, Map};

use super::sizes;
use crate::options::Options;
use crate::pins::{self, Pins};

/// The pin of a copy until it is complete.
const DRAFT: &str = "draft";

/// The running programs keep the old maps. Only the agent writes to them, so they stay current
/// until the programs are replaced.
pub fn grow_policy_maps(pins: &Pins, options: &Options) -> Result<()> {
    grow(pins, options, maps::FRONTENDS, copy_hash)?;
    grow(pins, options, maps::BACKENDS, copy_hash)?;
    grow(pins, options, maps::MEMBERS, copy_hash)?;
    grow(pins, options, maps::SLOT_PAGES, copy_hash)?;
    grow(pins, options, maps::SLOT_BITMAPS, copy_hash)?;
    grow(pins, options, maps::SOURCES, copy_trie)?;
    grow(pins, options, maps::RANGES, copy_trie)
}

fn grow<H: TryFrom<aya::maps::Map, Error = MapError>>(
    pins: &Pins,
    options: &Options,
    map: Map<H>,
    copy: fn(H, H) -> Result<(), MapError>,
) -> Result<()> {
    let present = pins.max_entries(map.name())?;
    let sizes = present.zip(sizes::desired_entries(options, map.info()));
    let Some((_, entries)) = sizes.filter(|(present, desired)| present < desired) else {
        return Ok(());
    };
    let draft = pins.map_path(DRAFT);
    pins::remove(&draft)?;
    sizes::create(pins, options, map.info(), DRAFT, entries)?;
    let larger = aya::maps::Map::from_map_data(MapData::from_pin(&draft)?)?;
    copy(pins.map(map)?, larger.try_into()?)?;
    Ok(fs::rename(draft, pins.map_path(map.name()))?)
}

fn copy_hash<K: Pod, V: Pod>(
    from: HashMap<MapData, K, V>,
    mut to: HashMap<MapData, K, V>,
) -> Result<(), MapError> {
    from.iter().try_for_each(|entry| {
        let (key, value) = entry?;
        to.insert(key, value, 0)
    })
}

fn copy_trie<K: Pod, V: Pod>(
    from: LpmTrie<MapData, K, V>,
    mut to: LpmTrie<MapData, K, V>,
) -> Result<(), MapError> {
    from.iter().try_for_each(|entry| {
        let (key, value) = entry?;
        to.insert(&key, value, 0)
    })
}

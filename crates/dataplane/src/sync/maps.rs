//! Reads and writes the pinned policy maps.

use anyhow::{Context, Result};
use aya::Pod;
use aya::maps::lpm_trie::Key;
use aya::maps::{HashMap, LpmTrie, MapData};
use smartnat_common::maps;
use smartnat_common::policy::{RangeKey, Source};

use super::block::PortBlock;
use super::tables::{Tables, Write};
use crate::counters::CounterMaps;
use crate::encoding::{decode_name, encode_name};
use crate::pins::Pins;

pub struct PolicyMaps {
    frontends: maps::handle::FRONTENDS,
    ranges: maps::handle::RANGES,
    sources: maps::handle::SOURCES,
    backends: maps::handle::BACKENDS,
    members: maps::handle::MEMBERS,
    slot_pages: maps::handle::SLOT_PAGES,
    slot_bitmaps: maps::handle::SLOT_BITMAPS,
    names: maps::handle::NAMES,
    objects: maps::handle::OBJECTS,
    pub counters: CounterMaps,
}

impl PolicyMaps {
    pub fn open(pins: &Pins) -> Result<Self> {
        Ok(Self {
            frontends: pins.map(maps::FRONTENDS)?,
            ranges: pins.map(maps::RANGES)?,
            sources: pins.map(maps::SOURCES)?,
            backends: pins.map(maps::BACKENDS)?,
            members: pins.map(maps::MEMBERS)?,
            slot_pages: pins.map(maps::SLOT_PAGES)?,
            slot_bitmaps: pins.map(maps::SLOT_BITMAPS)?,
            names: pins.map(maps::NAMES)?,
            objects: pins.map(maps::OBJECTS)?,
            counters: CounterMaps::open(pins)?,
        })
    }

    pub fn read(&self) -> Result<Tables> {
        let mut tables = Tables::default();
        for entry in self.frontends.iter() {
            let (key, frontend) = entry?;
            tables.frontends.insert(
                PortBlock {
                    key,
                    port_bits: PortBlock::ONE_PORT,
                },
                frontend,
            );
        }
        for entry in self.ranges.iter() {
            let (key, frontend) = entry?;
            let port_bits = key.prefix_len().saturating_sub(RangeKey::BITS_BEFORE_PORT);
            tables.frontends.insert(
                PortBlock {
                    key: key.data().into(),
                    port_bits,
                },
                frontend,
            );
        }
        for entry in self.sources.iter() {
            let (key, rule) = entry?;
            let bits = key.prefix_len().saturating_sub(Source::SET_BITS) as u8;
            let set = tables.sources.entry(key.data().set).or_default();
            set.insert((key.data().address, bits), rule.admits != 0);
        }
        // Sort first: inserting into a `LiteMap` out of order takes quadratic time.
        let mut backends = self.backends.iter().collect::<Result<Vec<_>, _>>()?;
        backends.sort_unstable_by_key(|(key, _)| key.index);
        let mut members = self.members.iter().collect::<Result<Vec<_>, _>>()?;
        members.sort_unstable_by_key(|(key, _)| (key.address, key.port));
        for (key, backend) in backends {
            tables
                .backends
                .entry(key.set)
                .or_default()
                .active
                .insert(key.index, backend);
        }
        for (key, ifindex) in members {
            let set = tables.backends.entry(key.set).or_default();
            set.members.insert((key.address, key.port), ifindex);
        }
        for entry in self.slot_pages.iter() {
            let (key, page) = entry?;
            let set = tables.backends.entry(key.set).or_default();
            set.pages.insert(key.page, page);
        }
        for entry in self.slot_bitmaps.iter() {
            let (set, bitmap) = entry?;
            tables.backends.entry(set).or_default().bitmap = Some(Box::new(bitmap));
        }
        for entry in self.names.iter() {
            let (id, name) = entry?;
            tables.names.insert(id as u16, decode_name(&name));
            tables.objects.insert(id as u16, self.objects.get(&id, 0)?);
        }
        Ok(tables)
    }

    /// Writes in order, and stops at the first failure.
    pub fn write_all(&mut self, writes: &[Write]) -> Result<()> {
        writes.iter().try_for_each(|write| {
            (self.write(write)).with_context(|| format!("cannot write to {}", write.map()))
        })
    }

    fn write(&mut self, write: &Write) -> Result<()> {
        match write {
            Write::Frontend(
                PortBlock {
                    key,
                    port_bits: PortBlock::ONE_PORT,
                },
                value,
            ) => put(&mut self.frontends, key, *value),
            &Write::Frontend(PortBlock { key, port_bits }, value) => put_prefix(
                &mut self.ranges,
                RangeKey::BITS_BEFORE_PORT + port_bits,
                key.into(),
                value,
            ),
            Write::Backend(key, value) => put(&mut self.backends, key, *value),
            Write::Member(key, value) => put(&mut self.members, key, *value),
            Write::SlotPage(key, value) => put(&mut self.slot_pages, key, *value),
            Write::SlotBitmap(set, value) => {
                put(&mut self.slot_bitmaps, set, value.as_deref().copied())
            }
            Write::Name(id, name) => {
                let name = name.as_ref().map(encode_name);
                put(&mut self.names, &u32::from(*id), name)?;
                name.map_or_else(|| self.counters.free(*id), |_| Ok(()))
            }
            &Write::Source(set, (address, bits), rule) => put_prefix(
                &mut self.sources,
                Source::SET_BITS + u32::from(bits),
                Source { set, address },
                rule,
            ),
            Write::Object(id, record) => Ok(self.objects.set(u32::from(*id), record, 0)?),
            Write::ResetCounters(id) => self.counters.reset(*id),
        }
    }
}

fn put<K: Pod, V: Pod>(map: &mut HashMap<MapData, K, V>, key: &K, value: Option<V>) -> Result<()> {
    Ok(match value {
        Some(value) => map.insert(key, value, 0),
        None => map.remove(key),
    }?)
}

fn put_prefix<K: Pod, V: Pod>(
    trie: &mut LpmTrie<MapData, K, V>,
    bits: u32,
    data: K,
    value: Option<V>,
) -> Result<()> {
    let key = Key::new(bits, data);
    Ok(match value {
        Some(value) => trie.insert(&key, value, 0),
        None => trie.remove(&key),
    }?)
}

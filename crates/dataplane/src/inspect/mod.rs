//! Reads the pinned maps for people. None of it needs the agent, or gets in its way.

pub mod event;
pub mod filter;
pub mod flows;
pub mod kill;
pub mod pcap;
mod table;
pub mod trace;
pub mod usage;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use aya::Pod;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapData, MapError};
use smartnat_common::address::Ip6;
use smartnat_common::node::{MAX_SNAT_ADDRESSES, Settings};
use smartnat_common::policy::{Frontend, FrontendKey, NODE_OBJECT, Name, RangeKey};
use smartnat_common::{TCP, UDP};

use crate::{CounterMaps, Pins, decode_name, pinned};
use smartnat_core::plan::{ObjectRef, Protocol};
use smartnat_core::report::{Counters, node_object};

pub struct Maps {
    pub pins: Pins,
}

/// The objects' names, by id.
pub struct Names(BTreeMap<u16, ObjectRef>);

impl Maps {
    pub fn open(pin_dir: &Path) -> Result<Self> {
        Pins::existing(pin_dir).map(|pins| Self { pins })
    }

    pub fn map<T: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<T> {
        pinned(&self.pins.map(name))
    }

    pub fn element<V: Pod>(&self, array: &str, index: u32) -> Result<V> {
        Ok(self.map::<Array<MapData, V>>(array)?.get(&index, 0)?)
    }

    pub fn lookup<K: Pod, V: Pod>(&self, hash: &str, key: &K) -> Result<Option<V>> {
        found(self.map::<HashMap<MapData, K, V>>(hash)?.get(key, 0))
    }

    /// An entry that the agent removes meanwhile is left out, and others may then come twice.
    pub fn entries<K: Pod, V: Pod>(&self, hash: &str) -> Result<Vec<(K, V)>> {
        let map: HashMap<MapData, K, V> = self.map(hash)?;
        let entries = map.iter().filter_map(|entry| found(entry).transpose());
        entries.collect()
    }

    /// The frontends of more than one port, each under its first.
    pub fn ranges(&self) -> Result<Vec<(FrontendKey, Frontend)>> {
        let map: LpmTrie<MapData, RangeKey, Frontend> = self.map("sn_ranges")?;
        let entries = map.iter().filter_map(|entry| found(entry).transpose());
        entries
            .map(|entry| entry.map(|(key, frontend)| (key.data().into(), frontend)))
            .collect()
    }

    pub fn settings(&self) -> Result<Settings> {
        self.element("sn_settings", 0)
    }

    /// The flows in each family's table.
    pub fn fill(&self) -> Result<[u32; 2]> {
        Ok([self.element("sn_fill", 0)?, self.element("sn_fill", 1)?])
    }

    /// `--snat-addresses` of one family.
    pub fn snat_addresses(&self, v6: bool) -> Result<Vec<IpAddr>> {
        let first = u32::from(v6) * MAX_SNAT_ADDRESSES;
        let indexes = first..first + self.settings()?.snat_addresses[usize::from(v6)];
        let address = |index| Ok(self.element::<Ip6>("sn_snat", index)?.into());
        indexes.map(address).collect()
    }

    pub fn snat_ports(&self) -> Result<Vec<RangeInclusive<u16>>> {
        let ranges = self.settings()?.snat_ranges.into_iter();
        let used = ranges.filter(|range| range.count != 0);
        Ok(used
            .map(|range| range.first..=range.first.saturating_add(range.count - 1))
            .collect())
    }

    pub fn names(&self) -> Result<Names> {
        let entries = self.entries::<u32, Name>("sn_names")?.into_iter();
        let named = entries.map(|(id, name)| (id as u16, decode_name(&name)));
        Ok(Names(named.chain([(NODE_OBJECT, node_object())]).collect()))
    }

    /// One object's label, as it is now.
    pub fn label(&self, id: u16) -> Result<String> {
        let name = self.lookup::<u32, Name>("sn_names", &id.into())?;
        Ok(match name {
            _ if id == NODE_OBJECT => label(&node_object()),
            Some(name) => label(&decode_name(&name)),
            None => format!("#{id}"),
        })
    }

    pub fn counters(&self) -> Result<BTreeMap<ObjectRef, Counters>> {
        CounterMaps::open(&self.pins)?.read_all(self.names()?.iter())
    }
}

impl Names {
    pub fn iter(&self) -> impl Iterator<Item = (&ObjectRef, u16)> {
        self.0.iter().map(|(id, name)| (name, *id))
    }

    pub fn label(&self, id: u16) -> String {
        self.0.get(&id).map_or_else(|| format!("#{id}"), label)
    }
}

/// `kind/namespace/name`, without the parts that an object lacks.
pub fn label(object: &ObjectRef) -> String {
    let parts = [&*object.kind, &object.namespace, &object.name];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("/")
}

/// A label where room is short. Most objects are Mappings.
pub fn brief(label: &str) -> &str {
    label.strip_prefix("Mapping/").unwrap_or(label)
}

pub const fn protocol_number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => TCP,
        Protocol::Udp => UDP,
    }
}

pub fn show_ranges(ranges: &[RangeInclusive<u16>]) -> String {
    let show = |range: &RangeInclusive<u16>| match range.len() {
        1 => range.start().to_string(),
        _ => format!("{}-{}", range.start(), range.end()),
    };
    ranges.iter().map(show).collect::<Vec<_>>().join(", ")
}

/// The first few, and how many more there are.
pub fn show_some<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 4;
    let mut items = items.into_iter();
    let first = items.by_ref().take(SHOWN).map(|item| item.to_string());
    let first = first.collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// A count with its noun, which takes an s.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub fn found<V>(result: Result<V, MapError>) -> Result<Option<V>> {
    match result {
        Err(MapError::KeyNotFound) => Ok(None),
        result => Ok(Some(result?)),
    }
}

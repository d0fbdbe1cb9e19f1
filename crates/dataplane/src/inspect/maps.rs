//! Typed reads of the pinned maps.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use aya::Pod;
use aya::maps::{Array, HashMap, MapData, MapError};
use smartnat_common::floating::Floating;
use smartnat_common::maps::{self, Map};
use smartnat_common::node::{MAX_SNAT_ADDRESSES, Settings};
use smartnat_common::policy::{Frontend, FrontendKey};
use smartnat_core::plan::ObjectRef;
use smartnat_core::report::Counters;

use super::names::Names;
use crate::counters::CounterMaps;
use crate::edge::{self, Listeners};
use crate::encoding::decode_name;
use crate::pins::{LINKS, Pins};

pub struct Maps {
    pub pins: Pins,
}

impl Maps {
    pub fn open(pin_dir: &Path) -> Result<Self> {
        Pins::existing(pin_dir).map(|pins| Self { pins })
    }

    pub fn map<H: TryFrom<aya::maps::Map, Error = MapError>>(&self, map: Map<H>) -> Result<H> {
        self.pins.map(map)
    }

    pub fn element<V: Pod>(&self, array: Map<Array<MapData, V>>, index: u32) -> Result<V> {
        Ok(self.map(array)?.get(&index, 0)?)
    }

    pub fn lookup<K: Pod, V: Pod>(
        &self,
        hash: Map<HashMap<MapData, K, V>>,
        key: &K,
    ) -> Result<Option<V>> {
        found(self.map(hash)?.get(key, 0))
    }

    /// If the agent removes an entry during the walk, the kernel starts over, so entries may repeat.
    pub fn entries<K: Pod, V: Pod>(
        &self,
        hash: Map<HashMap<MapData, K, V>>,
    ) -> Result<Vec<(K, V)>> {
        let map = self.map(hash)?;
        let entries = map.iter().filter_map(|entry| found(entry).transpose());
        entries.collect()
    }

    /// The frontends of port blocks, each keyed by its first port.
    pub fn ranges(&self) -> Result<Vec<(FrontendKey, Frontend)>> {
        let map = self.map(maps::RANGES)?;
        let entries = map.iter().filter_map(|entry| found(entry).transpose());
        entries
            .map(|entry| entry.map(|(key, frontend)| (key.data().into(), frontend)))
            .collect()
    }

    pub fn settings(&self) -> Result<Settings> {
        self.element(maps::SETTINGS, 0)
    }

    /// The number of flows in the IPv4 table, and in the IPv6 one.
    pub fn fill(&self) -> Result<[u32; 2]> {
        Ok([self.element(maps::FILL, 0)?, self.element(maps::FILL, 1)?])
    }

    /// `--snat-addresses` of one family.
    pub fn snat_addresses(&self, v6: bool) -> Result<Vec<IpAddr>> {
        let first = u32::from(v6) * MAX_SNAT_ADDRESSES;
        let indexes = first..first + self.settings()?.snat_addresses[usize::from(v6)];
        let address = |index| Ok(self.element(maps::SNAT, index)?.into());
        indexes.map(address).collect()
    }

    /// The floating addresses that are served. The pins of an earlier release have no such map.
    pub fn floating(&self) -> BTreeMap<IpAddr, Floating> {
        let entries = self.entries(maps::FLOATING).into_iter().flatten();
        let served = entries.filter(|(_, entry)| entry.has(Floating::SERVED));
        served.map(|(ip, entry)| (ip.into(), entry)).collect()
    }

    pub fn floating_sources(&self) -> BTreeSet<IpAddr> {
        let all = self.floating().into_iter();
        (all.filter_map(|(ip, entry)| entry.has(Floating::SOURCE).then_some(ip))).collect()
    }

    /// The edge's ports, each with its object's id.
    pub fn edge_ports(&self) -> Result<BTreeMap<SocketAddr, u16>> {
        edge_ports(&self.pins)
    }

    /// Whether the `sk_lookup` program is attached.
    pub fn steers_to_edge(&self) -> bool {
        edge::is_attached(&self.pins.folder(LINKS))
    }

    /// Whether the edge listens for this address's family.
    pub fn has_edge_listener(&self, family: IpAddr) -> Result<bool> {
        Ok(Listeners::open(&self.pins)?.has(family))
    }

    /// Whether the client is one of the cluster's nodes or pods.
    pub fn is_insider(&self, client: IpAddr) -> Result<bool> {
        let key = aya::maps::lpm_trie::Key::new(128, client.into());
        Ok(found(self.map(maps::INSIDERS)?.get(&key, 0))?.is_some())
    }

    pub fn snat_ports(&self) -> Result<Vec<RangeInclusive<u16>>> {
        let ranges = self.settings()?.snat_ranges.into_iter();
        let used = ranges.filter(|range| range.count != 0);
        Ok(used
            .map(|range| range.first..=range.first.saturating_add(range.count - 1))
            .collect())
    }

    pub fn names(&self) -> Result<Names> {
        let entries = self.entries(maps::NAMES)?.into_iter();
        Ok(Names::new(
            entries.map(|(id, name)| (id as u16, decode_name(&name))),
        ))
    }

    /// One object's label, without reading all the names.
    pub fn label(&self, id: u16) -> Result<String> {
        let name = self.lookup(maps::NAMES, &id.into())?;
        Ok(Names::new(name.map(|name| (id, decode_name(&name)))).label(id))
    }

    pub fn counters(&self) -> Result<BTreeMap<ObjectRef, Counters>> {
        CounterMaps::open(&self.pins)?.read_all(self.names()?.iter())
    }
}

pub fn edge_ports(pins: &Pins) -> Result<BTreeMap<SocketAddr, u16>> {
    let mut ports = BTreeMap::new();
    for entry in pins.map(maps::FRONTENDS)?.iter() {
        if let Some((key, frontend)) = found(entry)?.filter(|(_, it)| it.has(Frontend::EDGE)) {
            let socket = SocketAddr::new(key.address.into(), key.port);
            ports.insert(socket, frontend.object);
        }
    }
    Ok(ports)
}

/// Turns a missing key into `None`.
pub fn found<V>(result: Result<V, MapError>) -> Result<Option<V>> {
    match result {
        Err(MapError::KeyNotFound) => Ok(None),
        result => Ok(Some(result?)),
    }
}

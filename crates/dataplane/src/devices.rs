//! Tells the programs about each interface and address of the node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result};
use aya::Pod;
use aya::maps::{HashMap, MapData};
use smartnat_common::address::Ip6;
use smartnat_common::maps;
use smartnat_common::node::{Device, MAX_DEVICES};

use super::host::{Host, Kind};
use super::pins::Pins;

pub struct Devices {
    devices: maps::handle::DEVICES,
    ifindexes: maps::handle::IFINDEXES,
    addresses: maps::handle::ADDRESSES,
    /// For each ifindex, the index and the content of its entry in `devices`.
    written: BTreeMap<u32, (u32, Device)>,
    last_index: u32,
    tunnel_mtu: u16,
}

impl Devices {
    pub fn open(pins: &Pins, tunnel_mtu: Option<u16>) -> Result<Self> {
        let devices = pins.map(maps::DEVICES)?;
        let ifindexes = pins.map(maps::IFINDEXES)?;
        let mut written = BTreeMap::new();
        for entry in ifindexes.iter() {
            let (ifindex, index) = entry?;
            let device = devices.get(&index, 0)?;
            if device.ifindex == ifindex {
                written.insert(ifindex, (index, device));
            }
        }
        Ok(Self {
            devices,
            ifindexes,
            addresses: pins.map(maps::ADDRESSES)?,
            last_index: written.values().map(|(index, _)| *index).max().unwrap_or(0),
            written,
            tunnel_mtu: tunnel_mtu.unwrap_or(u16::MAX),
        })
    }

    /// A source NAT address that is on no interface gets ifindex zero. An address that is on several
    /// gets one that clients can come in on.
    pub fn write_addresses(
        &mut self,
        host: &Host,
        snat: impl Iterator<Item = IpAddr>,
    ) -> Result<()> {
        let outer = host
            .held()
            .filter(|(_, link)| link.is_running && link.kind != Kind::Loopback);
        let local = host
            .addresses
            .iter()
            .chain(outer.map(|(address, _)| address));
        let all = (snat.map(|address| (address, 0))).chain(local.map(|it| (it.ip, it.ifindex)));
        let desired = all.map(|(address, ifindex)| (Ip6::from(address), ifindex));
        mirror(&mut self.addresses, &desired.collect())
    }

    /// A bridge port has no entry of its own: its ifindex maps to the bridge's entry.
    pub fn write(&mut self, host: &Host, runs_xdp: impl Fn(u32) -> bool) -> Result<()> {
        let has_entry = |ifindex: &u32| {
            host.links
                .get(ifindex)
                .is_some_and(|link| link.controller.is_none())
        };
        for (&ifindex, link) in host.links.iter().filter(|(ifindex, _)| has_entry(ifindex)) {
            let flags = [
                (Device::XDP, runs_xdp(ifindex)),
                (Device::L3_DEVICE, link.mac.is_none()),
                (Device::LOOPBACK, link.kind == Kind::Loopback),
                (
                    Device::NEEDS_ROUTE,
                    link.mac.is_none() && !link.kind.is_one_of(&["tun", "wireguard"]),
                ),
                (
                    Device::CHECKS_SOURCE,
                    matches!(link.kind, Kind::Veth | Kind::Bridge { .. })
                        || link.kind.is_one_of(&["netkit"]),
                ),
            ];
            let mtu = link.mtu.try_into().unwrap_or(u16::MAX);
            let device = Device {
                ifindex,
                group: host.group(ifindex),
                mac: link.mac.unwrap_or_default(),
                mtu: link.mac.map_or(mtu.min(self.tunnel_mtu), |_| mtu),
                flags: flags
                    .iter()
                    .filter(|(_, set)| *set)
                    .map(|(flag, _)| flag)
                    .sum(),
            };
            let index = match self.written.get(&ifindex) {
                Some((_, present)) if *present == device => continue,
                Some((index, _)) => *index,
                None => self.free_index()?,
            };
            self.devices.set(index, device, 0)?;
            self.written.insert(ifindex, (index, device));
        }

        let index_of = |&ifindex: &u32| {
            let owner = host.bridge_of(ifindex).unwrap_or(ifindex);
            Some((
                ifindex,
                self.written.get(&owner).filter(|_| has_entry(&owner))?.0,
            ))
        };
        let indexes = host.links.keys().filter_map(index_of).collect();
        mirror(&mut self.ifindexes, &indexes)?;
        for (_, (index, _)) in self
            .written
            .extract_if(.., |ifindex, _| !has_entry(ifindex))
        {
            self.devices.set(index, Device::default(), 0)?;
        }
        Ok(())
    }

    /// Allocates round-robin, because flows may still refer to an index that was just freed. Index
    /// zero means no device.
    fn free_index(&mut self) -> Result<u32> {
        let taken: BTreeSet<_> = self.written.values().map(|(index, _)| *index).collect();
        let mut candidates = (self.last_index + 1..MAX_DEVICES).chain(1..=self.last_index);
        self.last_index = candidates
            .find(|index| !taken.contains(index))
            .with_context(|| format!("this node has more than {} interfaces", MAX_DEVICES - 1))?;
        Ok(self.last_index)
    }
}

/// Makes the map hold exactly these entries.
pub fn mirror<K: Pod + Ord>(
    map: &mut HashMap<MapData, K, u32>,
    desired: &BTreeMap<K, u32>,
) -> Result<()> {
    let present: BTreeMap<_, _> = map.iter().collect::<Result<_, _>>()?;
    for key in present.keys().filter(|key| !desired.contains_key(key)) {
        map.remove(key)?;
    }
    for (key, value) in desired
        .iter()
        .filter(|(key, value)| present.get(key) != Some(value))
    {
        map.insert(key, value, 0)?;
    }
    Ok(())
}

//! The election's handle on the floating addresses in the kernel.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use smartnat_common::address::Ip6;
use smartnat_common::floating::{Failover, Floating};
use smartnat_common::maps::{self, program::TRANSMIT};
use smartnat_common::node::{Device, Settings};
use tracing::debug;

use super::frames::{self, Mac};
use crate::host::presence;
use crate::inspect::found;
use crate::pins::{PROGRAMS, Pins};
use crate::settings::SettingsMap;

pub struct FloatingMaps {
    floating: maps::handle::FLOATING,
    failover: maps::handle::FAILOVER,
    ifindexes: maps::handle::IFINDEXES,
    devices: maps::handle::DEVICES,
    settings: SettingsMap,
    transmit: SchedClassifier,
}

impl FloatingMaps {
    /// An agent of this version must have started on the folder. It need not be running.
    pub fn open(pin_dir: &Path) -> Result<Self> {
        let pins = Pins::existing(pin_dir)?;
        let program = pins.folder(PROGRAMS).join(TRANSMIT);
        Ok(Self {
            floating: pins.map(maps::FLOATING)?,
            failover: pins.map(maps::FAILOVER)?,
            ifindexes: pins.map(maps::IFINDEXES)?,
            devices: pins.map(maps::DEVICES)?,
            settings: SettingsMap::open(&pins)?,
            transmit: SchedClassifier::from_pin(&program)
                .with_context(|| format!("cannot open {}", program.display()))?,
        })
    }

    pub fn entries(&self) -> Result<BTreeMap<IpAddr, Floating>> {
        entries(&self.floating)
    }

    pub fn get(&self, address: IpAddr) -> Result<Option<Floating>> {
        found(self.floating.get(&address.into(), 0))
    }

    /// Takes effect for the very next packet, also of an established flow. Flows keep their source.
    ///
    /// It replaces the whole entry, and with it a rival that the programs have noted meanwhile.
    pub fn set(&mut self, address: IpAddr, entry: &Floating) -> Result<()> {
        let before = self.get(address)?;
        (self.floating.insert(Ip6::from(address), entry, 0))
            .with_context(|| format!("cannot write {address} to {}", maps::FLOATING))?;
        // The dataplane's thread turns the feature off only while it finds the map empty.
        (self.settings).update(|settings| settings.features |= Settings::FLOATING)?;
        self.revalidate(before, entry)
    }

    /// The flows of the address stay in the table, and their packets are dropped.
    pub fn remove(&mut self, address: IpAddr) -> Result<()> {
        let before = self.get(address)?;
        if let Some(before) = before {
            if before.has(Floating::SERVED) && !before.has(Floating::SOURCE) {
                presence::remove_route(address)?;
            }
            self.floating.remove(&address.into())?;
        }
        self.revalidate(before, &Floating::default())
    }

    /// Sends one gratuitous ARP or unsolicited neighbour advertisement.
    ///
    /// It fails if the interface is gone. A frame that the interface drops is lost like any other.
    pub fn announce(&self, address: IpAddr, ifindex: u32) -> Result<()> {
        self.send(ifindex, |mac| frames::announcement(mac, address))
    }

    /// Asks the link once who has the address. An answer sets `has_rival` in its entry, which must
    /// exist and name this interface. It fails as [`announce`](Self::announce) does.
    pub fn probe(&self, address: IpAddr, ifindex: u32) -> Result<()> {
        self.send(ifindex, |mac| frames::probe(mac, address, ifindex))
    }

    pub fn failover(&self) -> Result<Failover> {
        Ok(self.failover.get(&0, 0)?)
    }

    pub fn set_failover(&mut self, failover: &Failover) -> Result<()> {
        Ok(self.failover.set(0, failover, 0)?)
    }

    /// Established flows skip the map. They rely on their public address being served on its
    /// interface, and their replies may rely on their source address being announced.
    fn revalidate(&mut self, before: Option<Floating>, now: &Floating) -> Result<()> {
        let Some(before) = before.filter(|it| it.has(Floating::SERVED)) else {
            return Ok(());
        };
        let relied_on = match before.has(Floating::SOURCE) {
            true => Floating::SERVED | Floating::ANNOUNCED,
            false => Floating::SERVED,
        };
        if before.flags & !now.flags & relied_on != 0 || before.ifindex != now.ifindex {
            self.settings.invalidate_flows()?;
        }
        Ok(())
    }

    /// The MAC is the one that the programs answer with.
    fn send(&self, ifindex: u32, build: impl FnOnce(Mac) -> Vec<u8>) -> Result<()> {
        let index = found(self.ifindexes.get(&ifindex, 0))?
            .with_context(|| format!("the interface with index {ifindex} is gone"))?;
        let device = self.devices.get(&index, 0)?;
        if device.flags & (Device::L3_DEVICE | Device::LOOPBACK) != 0 {
            return Ok(());
        }
        let mut data = build(device.mac);
        data.extend(device.ifindex.to_ne_bytes());
        let options = TestRunOptions {
            data_in: Some(&data),
            ..TestRunOptions::default()
        };
        let outcome = (self.transmit.test_run(options)).context("cannot send a frame")?;
        if outcome.return_value != 0 {
            debug!(ifindex, "the interface has dropped a frame");
        }
        Ok(())
    }
}

pub(super) fn entries(map: &maps::handle::FLOATING) -> Result<BTreeMap<IpAddr, Floating>> {
    let entries = map.iter().filter_map(|entry| found(entry).transpose());
    (entries.map(|entry| entry.map(|(address, entry)| (address.into(), entry)))).collect()
}

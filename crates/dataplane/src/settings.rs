//! The node-wide settings record that the programs read.

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use smartnat_common::node::Settings;
use smartnat_common::{clock, maps};

use crate::clock::Now;
use crate::pins::{MAPS, Pins};

pub struct SettingsMap {
    map: maps::handle::SETTINGS,
    /// As of the last update.
    value: Settings,
    /// The dataplane's thread and the election both change the record, and it is written whole.
    lock: File,
}

impl SettingsMap {
    pub fn open(pins: &Pins) -> Result<Self> {
        let map = pins.map(maps::SETTINGS)?;
        let value = map.get(&0, 0)?;
        let lock = File::open(pins.folder(MAPS))?;
        let mut settings = Self { map, value, lock };
        if value.secret == Settings::default().secret {
            let mut secret = value.secret;
            getrandom::fill(bytemuck::cast_slice_mut(&mut secret))?;
            settings.update(|settings| settings.secret = secret)?;
        }
        Ok(settings)
    }

    /// No other update runs while `change` does.
    pub fn update(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        self.lock.lock()?;
        let updated = self.read_and_write(change);
        self.lock.unlock()?;
        updated
    }

    pub fn is_resizing(&self) -> bool {
        self.value.resizing != 0
    }

    /// Tells the programs that an agent follows route changes for this long, so that flows need not
    /// look up their routes periodically.
    pub fn renew_heartbeat(&mut self, duration: Duration) -> Result<()> {
        let until = Now::read()?.tick().wrapping_add(clock::ticks(duration));
        self.update(|settings| settings.watched_until = until)
    }

    /// Raises the node's epoch. Each flow revalidates its source, backend and next hop at its next
    /// packet.
    pub fn invalidate_flows(&mut self) -> Result<()> {
        self.update(|settings| settings.epoch = settings.epoch.wrapping_add(1))
    }

    fn read_and_write(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let before = self.map.get(&0, 0)?;
        let mut value = before;
        change(&mut value);
        if value != before {
            self.map.set(0, value, 0)?;
        }
        self.value = value;
        Ok(())
    }
}

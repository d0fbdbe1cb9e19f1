//! The node-wide settings record that the programs read.

use std::time::Duration;

use anyhow::Result;
use smartnat_common::node::Settings;
use smartnat_common::{clock, maps};

use crate::clock::Now;
use crate::pins::Pins;

pub struct SettingsMap {
    map: maps::handle::SETTINGS,
    value: Settings,
}

impl SettingsMap {
    pub fn open(pins: &Pins) -> Result<Self> {
        let map = pins.map(maps::SETTINGS)?;
        let value = map.get(&0, 0)?;
        let mut settings = Self { map, value };
        if value.secret == Settings::default().secret {
            let mut secret = value.secret;
            getrandom::fill(bytemuck::cast_slice_mut(&mut secret))?;
            settings.update(|settings| settings.secret = secret)?;
        }
        Ok(settings)
    }

    pub fn update(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut value = self.value;
        change(&mut value);
        if value != self.value {
            self.map.set(0, value, 0)?;
            self.value = value;
        }
        Ok(())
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
}

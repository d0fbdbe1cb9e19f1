//! The BFD sessions that the TC program keeps Up, with or without an agent.

use std::path::Path;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use smartnat_common::bfd::{BfdKey, BfdSession};
use smartnat_common::maps;

use crate::inspect::found;
use crate::pins::Pins;

pub struct BfdReflector(HashMap<MapData, BfdKey, BfdSession>);

impl BfdReflector {
    pub fn open(pin_dir: &Path) -> Result<Self> {
        Pins::existing(pin_dir)?.map(maps::BFD).map(Self)
    }

    pub fn keys(&self) -> Result<Vec<BfdKey>> {
        Ok(self.0.keys().collect::<Result<_, _>>()?)
    }

    pub fn get(&self, key: &BfdKey) -> Result<Option<BfdSession>> {
        found(self.0.get(key, 0))
    }

    pub fn set(&mut self, key: &BfdKey, session: &BfdSession) -> Result<()> {
        Ok(self.0.insert(key, session, 0)?)
    }

    pub fn remove(&mut self, key: &BfdKey) -> Result<()> {
        if self.get(key)?.is_some() {
            self.0.remove(key)?;
        }
        Ok(())
    }
}

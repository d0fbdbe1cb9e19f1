//! Makes the policy maps hold a plan.
//!
//! `lower`, `amend`, `admit` and `installed` decide and do no I/O. `maps` carries out their writes.

mod admit;
mod amend;
mod installed;
mod lower;
mod maps;
mod place;
mod prefilter;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use smartnat_common::clock;
use smartnat_common::policy::{COPY_SHIFT, NODE_OBJECT, OBJECT_IDS};

use self::admit::Limits;
use self::installed::Installed;
use self::lower::{Routes, Wanted};
pub use self::lower::{backend_addresses, features};
use self::maps::PolicyMaps;
use self::prefilter::Prefilter;
use self::tables::Write;
use super::options::Options;
use super::pins::Pins;
use smartnat_core::plan::{ObjectRef, Plan};
use smartnat_core::report::{Counters, Fault, Programmed, node_object};

/// How long a set stays after the last frontend has left it, for programs that have a copy of that.
const GRACE: Duration = Duration::from_nanos((clock::TICK_NANOS << COPY_SHIFT) as u64 + 50_000_000);

pub struct MapSyncer {
    maps: PolicyMaps,
    prefilter: Prefilter,
    limits: Limits,
    /// `None` after a failed write, until the maps have been read again.
    installed: Option<Installed>,
    epoch: u32,
    last_change: Instant,
}

impl MapSyncer {
    pub fn open(pins: &Pins, options: &Options) -> Result<Self> {
        let maps = PolicyMaps::open(pins)?;
        let installed = Installed::adopt(maps.read()?);
        Ok(Self {
            maps,
            prefilter: Prefilter::open(pins)?,
            limits: Limits {
                objects: OBJECT_IDS as usize - 1,
                frontends: options.max_frontends as usize,
                backends: options.max_backends as usize,
                prefixes: options.max_prefixes as usize,
            },
            epoch: installed.epoch(),
            installed: Some(installed),
            last_change: Instant::now(),
        })
    }

    /// Returns the objects that carry no traffic. `earlier` is the outcome of the last call, if that
    /// succeeded and no route has changed since.
    pub fn apply(
        &mut self,
        plan: &Plan,
        earlier: Option<&Programmed>,
        routes: &Routes,
    ) -> Result<BTreeMap<ObjectRef, Fault>> {
        let amended = earlier
            .zip(self.installed.as_ref())
            .and_then(|(earlier, installed)| {
                amend::amend(plan, earlier, routes, installed, &self.limits)
            });
        let wanted = amended.map_or_else(|| self.lower_whole(plan, routes), Ok)?;
        let mut installed = self.take()?;
        let writes = installed.update(&wanted);
        let outcome = self.commit(installed, &writes);
        if !writes.is_empty() {
            self.last_change = Instant::now();
        }
        outcome.map(|()| wanted.faults)
    }

    /// Frees the sets that no frontend uses, and the ids of objects that are gone with their flows.
    pub fn collect_garbage(&mut self) -> Result<()> {
        if self.last_change.elapsed() < GRACE {
            return Ok(());
        }
        let mut installed = self.take()?;
        let writes = installed.collect(|id| self.maps.counters.has_flows(id).unwrap_or(true));
        self.commit(installed, &writes)
    }

    /// The newest epoch that any object has.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn counters(&mut self) -> Result<BTreeMap<ObjectRef, Counters>> {
        let installed = self.take()?;
        let objects = self.installed.insert(installed).objects();
        let node = node_object();
        (self.maps.counters).read_all(objects.chain([(&node, NODE_OBJECT)]))
    }

    fn lower_whole(&mut self, plan: &Plan, routes: &Routes) -> Result<Wanted> {
        let mut wanted = lower::lower(plan, routes);
        let installed = self.take()?;
        if self
            .installed
            .insert(installed)
            .is_crowded(&self.limits, &wanted)
        {
            thread::sleep(GRACE.saturating_sub(self.last_change.elapsed()));
            self.collect_garbage()?;
        }
        let installed = self.take()?;
        admit::admit(&mut wanted, self.installed.insert(installed), &self.limits);
        Ok(wanted)
    }

    fn take(&mut self) -> Result<Installed> {
        self.installed
            .take()
            .map_or_else(|| self.maps.read().map(Installed::adopt), Ok)
    }

    fn commit(&mut self, installed: Installed, writes: &[Write]) -> Result<()> {
        self.prefilter.cover(installed.source_sets())?;
        for write in writes {
            self.maps
                .write(write)
                .with_context(|| format!("cannot write to {}", write.map()))?;
        }
        self.epoch = installed.epoch();
        self.installed = Some(installed);
        Ok(())
    }
}

//! Reads the ring to which the programs write the changes of flows.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::Result;
use smartnat_common::maps;
use smartnat_common::replica::Export;
use tokio::io::unix::AsyncFd;

use crate::pins::Pins;
use crate::sys;

pub struct Exports {
    ring: maps::handle::EXPORTS,
    wakeups: AsyncFd<OwnedFd>,
    lost: maps::handle::EXPORTS_LOST,
    known_lost: u64,
}

impl Exports {
    /// It needs a tokio runtime.
    pub fn open(pin_dir: &Path) -> Result<Self> {
        let pins = Pins::existing(pin_dir)?;
        let (ring, lost) = (pins.map(maps::EXPORTS)?, pins.map(maps::EXPORTS_LOST)?);
        Ok(Self {
            wakeups: sys::watch(ring.as_fd())?,
            ring,
            known_lost: lost.get(&0, 0)?,
            lost,
        })
    }

    /// The oldest records. They are fewer than `most` only if no more are ready.
    pub fn read(&mut self, most: usize) -> Vec<Export> {
        let next = || Some(bytemuck::try_pod_read_unaligned(&self.ring.next()?));
        std::iter::from_fn(next).flatten().take(most).collect()
    }

    /// Waits for a record after the last that was read. It is safe to cancel, and may end early.
    pub async fn next_record(&self) -> Result<()> {
        self.wakeups.readable().await?.clear_ready();
        Ok(())
    }

    /// Whether a record has found the ring full since the last call.
    pub fn has_overflowed(&mut self) -> Result<bool> {
        let lost = self.lost.get(&0, 0)?;
        Ok(std::mem::replace(&mut self.known_lost, lost) != lost)
    }
}

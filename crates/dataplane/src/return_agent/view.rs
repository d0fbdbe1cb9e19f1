//! Reads a worker's pins, whether or not its agent runs.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use smartnat_common::LAYOUT;
use smartnat_common::maps;
use smartnat_common::return_path::{ReturnCounters, obstacle};

use super::FOLDER;
use super::hooks::Hook;
use crate::pins::{LINKS, MAPS};

/// The folder of the current layout.
pub struct View(PathBuf);

impl View {
    /// `None` if no return agent has run here.
    pub fn open(pin_dir: &Path) -> Option<Self> {
        let folder = pin_dir.join(FOLDER).join(format!("v{LAYOUT}"));
        folder.is_dir().then_some(Self(folder))
    }

    pub fn interfaces(&self) -> Result<BTreeSet<u32>> {
        let hooks = Hook::list(&self.0.join(LINKS))?;
        Ok(hooks.into_iter().map(|it| it.ifindex).collect())
    }

    /// The NAT nodes on the same link that have greeted it.
    pub fn gateways(&self) -> Result<BTreeSet<IpAddr>> {
        let gateways = maps::GATEWAYS.open(&self.0.join(MAPS))?;
        let addresses = gateways.iter().map(|it| Ok(it?.1.address.into()));
        addresses.collect()
    }

    /// The worker's addresses that have an obstacle, each with that.
    pub fn obstacles(&self) -> Result<Vec<(IpAddr, u8)>> {
        let addresses = maps::WORKER_ADDRESSES.open(&self.0.join(MAPS))?;
        let all = addresses
            .iter()
            .map(|it| it.map(|(ip, obstacle)| (ip.into(), obstacle as u8)));
        let mut all: Vec<_> = all.collect::<Result<_, _>>()?;
        all.retain(|(_, it)| *it != obstacle::NONE);
        all.sort_unstable();
        Ok(all)
    }

    pub fn counters(&self) -> Result<ReturnCounters> {
        let counters = maps::RETURN_COUNTERS.open(&self.0.join(MAPS))?.get(&0, 0)?;
        let sum = |field: fn(&ReturnCounters) -> u64| counters.iter().map(field).sum();
        Ok(ReturnCounters {
            hellos: sum(|it| it.hellos),
            wrong_key: sum(|it| it.wrong_key),
            replies_direct: sum(|it| it.replies_direct),
            replies_tunnel: sum(|it| it.replies_tunnel),
            too_big: sum(|it| it.too_big),
            malformed: sum(|it| it.malformed),
        })
    }
}

//! The dataplane thread's part: it follows what the election has written to `sn_floating`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use smartnat_common::maps;
use smartnat_common::node::Settings;
use smartnat_core::plan::Plan;
use tracing::warn;

use super::table::entries;
use crate::host::{Host, presence};
use crate::pins::Pins;
use crate::settings::SettingsMap;

pub struct Follower {
    floating: maps::handle::FLOATING,
    /// The last sync found no entry, and left nothing of earlier ones on the host.
    is_clean: bool,
    warning: Option<String>,
}

impl Follower {
    pub fn open(pins: &Pins) -> Result<Self> {
        Ok(Self {
            floating: pins.map(maps::FLOATING)?,
            is_clean: false,
            warning: None,
        })
    }

    /// The programs look at the map while a pool announces or an entry is left. Without a plan, the
    /// first is not known.
    pub fn sync_feature(&self, settings: &mut SettingsMap, plan: Option<&Plan>) -> Result<()> {
        settings.update(|settings| {
            let has_pools = plan.is_some_and(|plan| !plan.floating.pools.is_empty());
            if has_pools || self.floating.keys().next().is_some() {
                settings.features |= Settings::FLOATING;
            } else if plan.is_some() {
                settings.features &= !Settings::FLOATING;
            }
        })
    }

    /// A failure is only logged, since clients may well be served. Each resync tries again.
    /// `edge` has the addresses with a port of the edge.
    pub fn sync_presence(&mut self, host: &Host, edge: &BTreeSet<IpAddr>) {
        let warning = self.try_sync(host, edge).err().map(|it| format!("{it:#}"));
        if let Some(warning) = warning.as_ref().filter(|_| warning != self.warning) {
            warn!("{warning}; check that IPv6 is enabled, and that the agent has NET_ADMIN");
        }
        self.warning = warning;
    }

    fn try_sync(&mut self, host: &Host, edge: &BTreeSet<IpAddr>) -> Result<()> {
        let entries = entries(&self.floating)?;
        if self.is_clean && entries.is_empty() && !presence::has_routes(host) {
            return Ok(());
        }
        self.is_clean = false;
        presence::sync(host, &entries, edge)?;
        self.is_clean = entries.is_empty();
        Ok(())
    }
}

//! What the network checks look at.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result};
use smartnat_common::floating::Floating;
use smartnat_common::maps;
use smartnat_common::policy::{Frontend, FrontendKey};
use smartnat_dataplane::inspect::Maps;
use smartnat_dataplane::{Attachment, Hooks, Host, LINKS};

pub struct Node {
    pub host: Host,
    /// `None` before the first agent has run.
    pub maps: Option<Maps>,
}

impl Node {
    pub fn maps(&self) -> Result<&Maps> {
        self.maps.as_ref().context("it needs an agent to have run")
    }

    pub fn attached(&self) -> Result<BTreeSet<(Attachment, u32)>> {
        self.hooks()
            .map_or(Ok(BTreeSet::new()), |hooks| hooks.list())
    }

    pub fn hooks(&self) -> Option<Hooks> {
        Some(Hooks(self.maps.as_ref()?.pins.folder(LINKS)))
    }

    /// The floating addresses that are served.
    pub fn floating(&self) -> BTreeMap<IpAddr, Floating> {
        self.maps.as_ref().map(Maps::floating).unwrap_or_default()
    }

    /// The ids of the backend sets that serve clients. Other sets belong to egress, or are garbage.
    pub fn backend_sets(&self) -> Result<BTreeSet<u32>> {
        Ok(self
            .frontends()?
            .iter()
            .map(|(_, it)| it.backends)
            .collect())
    }

    /// The frontends that serve clients. A block of ports is keyed by its first.
    pub fn frontends(&self) -> Result<Vec<(FrontendKey, Frontend)>> {
        let maps = self.maps()?;
        let mut frontends = maps.entries(maps::FRONTENDS)?;
        frontends.extend(maps.ranges()?);
        frontends.retain(|(key, _)| key.family & FrontendKey::BY_SOURCE == 0);
        Ok(frontends)
    }
}

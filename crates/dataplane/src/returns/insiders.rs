//! Tells the programs which clients are inside the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::lpm_trie::Key;
use ipnet::IpNet;
use smartnat_common::address::Ip6;
use smartnat_common::maps;
use smartnat_common::return_path::MAX_RETURN_PATHS;

use crate::pins::Pins;

pub struct Insiders {
    map: maps::handle::INSIDERS,
    /// `None` until this agent has written the map in full.
    written: Option<Arc<BTreeSet<IpNet>>>,
}

impl Insiders {
    pub fn open(pins: &Pins) -> Result<Self> {
        let map = pins.map(maps::INSIDERS)?;
        Ok(Self { map, written: None })
    }

    pub fn write(&mut self, prefixes: &Arc<BTreeSet<IpNet>>) -> Result<()> {
        if self.written.take().as_ref() != Some(prefixes) {
            let keys = self
                .map
                .keys()
                .map(|key| key.map(|it| (it.prefix_len(), it.data())));
            let mut stale: BTreeSet<(u32, Ip6)> = keys.collect::<Result<_, _>>()?;
            for prefix in prefixes.iter() {
                let bits = u32::from(prefix.prefix_len() + (128 - prefix.max_prefix_len()));
                let address = prefix.network().into();
                if !stale.remove(&(bits, address)) {
                    (self.map.insert(&Key::new(bits, address), 1, 0)).with_context(|| {
                        format!(
                            "cannot store {prefix}; the nodes can have {MAX_RETURN_PATHS} prefixes"
                        )
                    })?;
                }
            }
            for (bits, address) in stale {
                self.map.remove(&Key::new(bits, address))?;
            }
        }
        self.written = Some(prefixes.clone());
        Ok(())
    }
}

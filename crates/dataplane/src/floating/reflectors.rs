//! Tells the TC program whose liveness probes to send back. It goes on while no agent runs.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use smartnat_common::address::Ip6;
use smartnat_common::maps;

use crate::devices::mirror;
use crate::pins::Pins;

pub struct Reflectors {
    peers: maps::handle::PEERS,
}

impl Reflectors {
    pub fn open(pin_dir: &Path) -> Result<Self> {
        let pins = Pins::existing(pin_dir)?;
        Ok(Self {
            peers: pins.map(maps::PEERS)?,
        })
    }

    /// Replaces the set of peers whose probes to this UDP port are reflected.
    pub fn set_peers(&mut self, port: u16, peers: &BTreeSet<IpAddr>) -> Result<()> {
        let desired = peers.iter().map(|&peer| (Ip6::from(peer), port.into()));
        mirror(&mut self.peers, &desired.collect())
            .with_context(|| format!("cannot write {} peers to {}", peers.len(), maps::PEERS))
    }
}

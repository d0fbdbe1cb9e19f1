//! A pinned map from each pod to the way there. Flows cache those ways, so the order of writes matters.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use aya::Pod;
use aya::maps::{HashMap, MapData};
use smartnat_common::address::Ip6;

pub struct PodMap<Way> {
    map: HashMap<MapData, Ip6, Way>,
    written: BTreeMap<IpAddr, Way>,
    /// At first, what the last agent has written.
    pub desired: BTreeMap<IpAddr, Way>,
}

impl<Way: Pod + PartialEq> PodMap<Way> {
    pub fn adopt(map: HashMap<MapData, Ip6, Way>) -> Result<Self> {
        let entries = map.iter().map(|it| it.map(|(pod, way)| (pod.into(), way)));
        let written: BTreeMap<_, _> = entries.collect::<Result<_, _>>()?;
        Ok(Self {
            map,
            desired: written.clone(),
            written,
        })
    }

    /// This bit of `Settings::features` if there are entries, and else zero.
    pub fn feature(&self, bit: u32) -> u32 {
        if self.desired.is_empty() { 0 } else { bit }
    }

    /// Whether [`write`](Self::write) changes the way to a pod, which its flows have cached.
    pub fn moves_flows(&self) -> bool {
        (self.desired.iter()).any(|(pod, way)| self.written.get(pod).is_some_and(|it| it != way))
    }

    /// It comes before the pods' frontends are written, and [`prune`](Self::prune) after.
    pub fn write(&mut self) -> Result<()> {
        for (&pod, way) in &self.desired {
            if self.written.get(&pod) != Some(way) {
                (self.map.insert(Ip6::from(pod), way, 0))
                    .with_context(|| format!("cannot store the way to {pod}"))?;
                self.written.insert(pod, *way);
            }
        }
        Ok(())
    }

    pub fn prune(&mut self) -> Result<()> {
        let gone = (self.written.keys()).filter(|it| !self.desired.contains_key(it));
        for pod in gone.copied().collect::<Vec<_>>() {
            self.map.remove(&pod.into())?;
            self.written.remove(&pod);
        }
        Ok(())
    }
}

//! Where `smartnat top` gets its numbers: from a node's maps and agent, or from a connector.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use smartnat_api::status::Counters;
use smartnat_core::report::node_object;
use smartnat_dataplane::inspect::{Maps, label};

use super::Global;
use crate::agent::socket::{self, Tunnel};

pub struct Source<'a> {
    state_dir: &'a Path,
    /// `None` beside a connector.
    maps: Option<Maps>,
    /// An agent that has not answered is not waited for again.
    is_stuck: bool,
}

pub struct Reading {
    pub tables: Vec<Table>,
    pub tunnel: Tunnel,
}

#[derive(Serialize)]
pub struct Table {
    pub family: &'static str,
    pub flows: u32,
    pub capacity: u32,
}

impl<'a> Source<'a> {
    pub fn open(global: &'a Global) -> Result<Self> {
        let mut source = Self {
            state_dir: &global.state_dir,
            maps: None,
            is_stuck: false,
        };
        if source.tunnel().connector.is_none() {
            source.maps = Some(Maps::open(&global.pin_dir)?);
        }
        Ok(source)
    }

    /// By the objects' labels.
    pub fn counters(&self) -> Result<BTreeMap<String, Counters>> {
        if let Some(maps) = &self.maps {
            let mut all = maps.counters()?;
            all.retain(|object, it| *object != node_object() || !it.dropped.is_empty());
            return Ok(all
                .iter()
                .map(|(object, it)| (label(object), it.into()))
                .collect());
        }
        let items = socket::ask_status(self.state_dir)?.items;
        let counted = items.iter().filter_map(|it| {
            let parts = [
                &it["kind"],
                &it["metadata"]["namespace"],
                &it["metadata"]["name"],
            ];
            let label = Vec::from_iter(parts.into_iter().filter_map(|it| it.as_str())).join("/");
            Some((
                label,
                Counters::deserialize(it["status"].get("counters")?).ok()?,
            ))
        });
        Ok(counted.collect())
    }

    pub fn read(&mut self) -> Result<Reading> {
        let Some(maps) = &self.maps else {
            return Ok(Reading {
                tables: Vec::new(),
                tunnel: socket::ask_sessions(self.state_dir)?,
            });
        };
        let (fill, capacity) = (maps.fill()?, maps.settings()?.max_flows);
        let tables = [(0, "IPv4"), (1, "IPv6")].map(|(index, family)| Table {
            family,
            flows: fill[index],
            capacity: capacity[index],
        });
        let tunnel = Tunnel {
            connector: None,
            ..self.tunnel()
        };
        Ok(Reading {
            tables: tables.into(),
            tunnel,
        })
    }

    /// Empty while nothing answers, since the maps can be read without an agent.
    fn tunnel(&mut self) -> Tunnel {
        if self.is_stuck {
            return Tunnel::default();
        }
        let answer = socket::ask_sessions(self.state_dir);
        self.is_stuck = answer.as_ref().is_err_and(socket::has_timed_out);
        answer.unwrap_or_default()
    }
}

//! A trace's events, with names in place of numbers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use anyhow::Result;
use jiff::Timestamp;
use nix::net::if_::if_indextoname;
use serde::Serialize;
use smartnat_common::counters::Reason;
use smartnat_common::trace::{CAPTURED, Event};

use super::flows::sockets;
use super::{Maps, brief};
use crate::clock::Now;
use smartnat_core::report::protocol_name;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting<'a> {
    /// `new` or `drop`.
    event: &'static str,
    pub time: Timestamp,
    reason: Option<&'static str>,
    object: String,
    protocol: String,
    source: SocketAddr,
    destination: SocketAddr,
    /// What a new flow's source and destination become, where they change.
    source_nat: Option<SocketAddr>,
    backend: Option<SocketAddr>,
    interface: String,
    hook: &'static str,
    pub length: u32,
    #[serde(skip)]
    pub packet: &'a [u8],
}

/// For one batch, since an id may later be another object's.
pub struct Reader<'a> {
    maps: &'a Maps,
    now: Now,
    objects: HashMap<u16, String>,
    interfaces: HashMap<u32, String>,
}

impl<'a> Reader<'a> {
    pub fn new(maps: &'a Maps) -> Result<Self> {
        Ok(Self {
            maps,
            now: Now::read()?,
            objects: HashMap::new(),
            interfaces: HashMap::new(),
        })
    }

    pub fn read<'e>(&mut self, event: &'e Event) -> Result<Sighting<'e>> {
        let object = match self.objects.entry(event.object) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(self.maps.label(event.object)?),
        };
        let interface = self.interfaces.entry(event.ingress).or_insert_with(|| {
            let name = if_indextoname(event.ingress)
                .ok()
                .and_then(|it| it.into_string().ok());
            name.filter(|it| !it.is_empty())
                .unwrap_or_else(|| format!("if{}", event.ingress))
        });
        let ((source, destination), (from, to)) = (sockets(&event.tuple), sockets(&event.to));
        let is_new = event.outcome == Event::OPENED;
        Ok(Sighting {
            event: if is_new { "new" } else { "drop" },
            time: self.now.time_of_nanos(event.nanos),
            reason: Reason::ALL
                .get(event.outcome as usize)
                .map(|reason| reason.name()),
            object: object.clone(),
            protocol: protocol_name(event.protocol),
            source,
            destination,
            source_nat: (is_new && from != source).then_some(from),
            backend: (is_new && to != destination).then_some(to),
            interface: interface.clone(),
            hook: if event.by_xdp == 0 { "tc" } else { "xdp" },
            length: event.length,
            packet: &event.packet[..CAPTURED.min(event.captured as usize)],
        })
    }
}

impl Sighting<'_> {
    /// The parts of its line. None is to be split.
    pub fn words(&self) -> Vec<String> {
        let mut words = vec![
            self.time.strftime("%H:%M:%S").to_string(),
            self.reason.unwrap_or(self.event).to_owned(),
            format!("{} {}", self.protocol, self.source),
            format!("> {}", self.destination),
            brief(&self.object).to_owned(),
        ];
        words.extend(self.backend.map(|pod| format!("pod {pod}")));
        words.extend(self.source_nat.map(|source| format!("as {source}")));
        words
    }

    pub fn comment(&self) -> String {
        let what = self.reason.unwrap_or(self.event);
        format!(
            "{what} {} on {} in {}",
            self.object, self.interface, self.hook
        )
    }
}

//! Decodes trace events, with names in place of ids and ifindexes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use anyhow::Result;
use jiff::Timestamp;
use nix::net::if_::if_indextoname;
use serde::Serialize;
use smartnat_common::counters::Reason;
use smartnat_common::trace::{CAPTURED, Event};
use smartnat_core::report::protocol_name;

use super::flows::sockets;
use super::maps::Maps;
use crate::clock::Now;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TraceRecord<'a> {
    /// `new` or `drop`.
    pub event: &'static str,
    pub time: Timestamp,
    pub reason: Option<&'static str>,
    pub object: String,
    pub protocol: String,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// A new flow's source and destination after NAT. Each is `None` if it does not change.
    pub source_nat: Option<SocketAddr>,
    pub backend: Option<SocketAddr>,
    /// It opens a connection to the edge, which nothing translates.
    pub edge: bool,
    pub interface: String,
    pub hook: &'static str,
    pub length: u32,
    #[serde(skip)]
    pub packet: &'a [u8],
}

/// Caches names for one batch of events only, because object ids and ifindexes are reused.
pub struct Decoder<'a> {
    maps: &'a Maps,
    now: Now,
    objects: HashMap<u16, String>,
    interfaces: HashMap<u32, String>,
}

impl<'a> Decoder<'a> {
    pub fn new(maps: &'a Maps) -> Result<Self> {
        Ok(Self {
            maps,
            now: Now::read()?,
            objects: HashMap::new(),
            interfaces: HashMap::new(),
        })
    }

    pub fn decode<'e>(&mut self, event: &'e Event) -> Result<TraceRecord<'e>> {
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
        Ok(TraceRecord {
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
            edge: is_new && (from, to) == (source, destination),
            interface: interface.clone(),
            hook: if event.by_xdp == 0 { "tc" } else { "xdp" },
            length: event.length,
            packet: &event.packet[..CAPTURED.min(event.captured as usize)],
        })
    }
}

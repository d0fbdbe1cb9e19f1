//! What a soak measures, and which values fail it.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fmt, fs};

use smartnat_common::maps;

use super::flood;
use crate::{Agent, Maps, Tally};

/// The maps whose entries come and go, other than the flow tables.
const SPARSE_MAPS: [&str; 8] = [
    maps::ADDRESSES.name(),
    maps::BACKENDS.name(),
    maps::FRONTENDS.name(),
    maps::IFINDEXES.name(),
    maps::MEMBERS.name(),
    maps::NAMES.name(),
    maps::SLOT_PAGES.name(),
    maps::SOURCES.name(),
];
/// The heap varies by about this much without a leak.
const HEAP_SLACK_KIB: u64 = 2048;
/// After the lab has stalled for a second, a pod may answer a flow that is evicted. That must stay rare.
const CONNECTIONS_PER_LATE_ANSWER: u64 = 500;

#[derive(Default)]
pub struct Figures {
    pub(super) elapsed: Duration,
    pub(super) kills: u64,
    pub(super) outages: u64,
    pub(super) edits: u64,
    pub(super) pods: u64,
    pub(super) tally: Tally,
    pub(super) flood: flood::Report,
    /// The last agent's, once it has warmed up and at the end.
    pub(super) heap_kib: [u64; 2],
    /// Each of these is the number found, then its limit.
    pub(super) flows: [u64; 2],
    pub(super) stream_flows: [u64; 2],
    pub(super) footprint: Footprint,
}

/// The entries of each map, and the number of pinned links.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Footprint(BTreeMap<&'static str, usize>);

impl Figures {
    pub fn failures(&self) -> Vec<String> {
        let checks = [
            (self.tally.gaps != 0, "datagrams were lost"),
            (
                self.tally.late_answers * CONNECTIONS_PER_LATE_ANSWER
                    > self.tally.short_connections,
                "too many clients got the answer to an evicted flow",
            ),
            (
                !self.flood.has_exhausted_everything(),
                "the flood did not use up the source ports and maxFlows",
            ),
            // A new agent's backlogs are empty until its first gc pass.
            (
                self.flood.turned_away > self.kills,
                "the flood kept clients out at maxFlows",
            ),
            (
                self.stream_flows[0] > self.stream_flows[1],
                "a stream lost its flow",
            ),
            (self.flows[0] > self.flows[1], "flows stay in the table"),
            (
                self.heap_kib[1] > self.heap_kib[0] + HEAP_SLACK_KIB,
                "the agent's memory grew",
            ),
        ];
        let failed = checks.into_iter().filter(|(failed, _)| *failed);
        failed
            .map(|(_, what)| what.to_owned())
            .chain(self.tally.faults.clone())
            .chain(self.flood.faults.clone())
            .collect()
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tally, [warm, last], [flows, most]) = (&self.tally, self.heap_kib, self.flows);
        let [opened, streams] = self.stream_flows;
        let shed = (self.flood.shed.iter())
            .map(|(name, shed, capacity)| format!("{shed} by {name}, which holds {capacity}"));
        let rows: [(&str, &dyn fmt::Display); 18] = [
            ("seconds", &self.elapsed.as_secs()),
            ("agent kills", &self.kills),
            ("API server restarts", &self.outages),
            ("edits", &self.edits),
            ("pods that came and went", &self.pods),
            ("streams", &format!("{streams}, on {opened} flows")),
            (
                "messages echoed",
                &format!("{}, {} bytes", tally.messages, tally.bytes),
            ),
            ("short connections", &tally.short_connections),
            ("denied packets sent", &tally.denied_packets),
            ("forged packets sent", &self.flood.packets),
            ("flows shed in the fill", &Vec::from_iter(shed).join("; ")),
            ("flooded clients served", &self.flood.clients),
            ("turned away at maxFlows", &self.flood.turned_away),
            ("datagrams lost", &tally.gaps),
            ("late answers", &tally.late_answers),
            (
                "the last agent's heap",
                &format!("{warm} KiB, then {last} KiB"),
            ),
            ("flows left", &format!("{flows}, of at most {most}")),
            (
                "entries, first and last",
                &format!("{:?}", self.footprint.0),
            ),
        ];
        rows.iter()
            .try_for_each(|(name, value)| writeln!(f, "{name:<25}{value}"))
    }
}

impl Footprint {
    pub fn of(agent: &Agent) -> Self {
        let pinned = Maps::of(agent);
        let mut counts = BTreeMap::from(SPARSE_MAPS.map(|map| (map, pinned.count(map))));
        let maps = agent.pin(maps::FILL.name()).with_file_name("");
        counts.insert(
            "links",
            fs::read_dir(maps.with_file_name("links")).unwrap().count(),
        );
        Self(counts)
    }
}

/// Its anonymous memory, without the pages of its binary, which the kernel takes back at will.
pub(super) fn heap_kib(agent: &mut Agent) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", agent.process().id())).unwrap();
    let (_, rest) = status.split_once("RssAnon:").expect("the agent runs");
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

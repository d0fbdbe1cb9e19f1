//! What happened to real packets like this one, according to flows, recent drops and counters.

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::flow::{flag, phase};
use smartnat_common::trace::RECENT;
use smartnat_common::{clock, lifecycle};
use smartnat_core::report::Counters;
use smartnat_dataplane::CounterMaps;
use smartnat_dataplane::inspect::flows::Flow;
use smartnat_dataplane::inspect::protocol_number;

use super::report::{Conclusion, Seen, Verdict};
use super::walk::Walk;
use crate::text::{counted, show_seconds};

impl<A: Address> Walk<'_, A> {
    pub(super) fn evidence(&self, id: u16) -> Result<Seen> {
        let counters = CounterMaps::open(&self.maps.pins)?.read(id)?;
        let (object, _) = self.reader.object(id)?;
        let (packet, source) = (self.packet, self.packet.source);
        let age = |tick: u32| clock::remaining(self.now.tick(), tick);
        let last_packet =
            |flow: &Flow| (flow.expires).wrapping_sub(lifecycle::timeout(flow.state, &object));
        let is_same_port = |flow: &Flow| Some(flow.key.src.port()) == packet.source_port;
        let flow =
            (self.flows.iter()).max_by_key(|flow| (is_same_port(flow), -age(last_packet(flow))));
        let drop = counters.recent.iter().find(|drop| {
            (drop.source, drop.destination) == (source, packet.destination)
                && drop.protocol == protocol_number(packet.protocol)
        });
        let ago = |tick| show_seconds(-self.now.seconds_until(tick));
        let may_be_dropped = self.out.verdict == Verdict::Drop
            || counters.dropped.contains_key(Reason::RateLimited.name());

        // A source can have both a flow and a recorded drop. Report the drop if its reason still
        // applies, or if it is newer than the flow's last packet.
        let drop = drop.filter(|drop| {
            self.out.reason.as_deref() == Some(drop.reason)
                || flow.is_none_or(|it| age(drop.tick) < age(last_packet(it)))
        });
        let (conclusion, message) = match (drop, flow) {
            (Some(drop), _) => (
                Conclusion::Dropped,
                format!(
                    "smartnat dropped such a packet {} ago, as {}",
                    ago(drop.tick),
                    drop.reason
                ),
            ),
            (None, Some(flow)) => progress(flow, &ago(last_packet(flow))),
            (None, None) if self.out.edge.is_some() && counters.packets_in != 0 => (
                Conclusion::Unknown,
                format!(
                    "the edge's connections have no flows. See its access log, or try again under \
                     `smartnat trace --from {source}`"
                ),
            ),
            (None, None) if may_be_dropped && counters.recent.len() == RECENT => (
                Conclusion::Unknown,
                format!(
                    "only the last {RECENT} drops are kept, and they are others'. Try again under \
                     `smartnat trace --from {source}`"
                ),
            ),
            (None, None) => {
                let when = match counters.flows_total == 0 && counters.dropped.is_empty() {
                    true => "no packet has ever arrived for this object".to_owned(),
                    false => format!("nothing has arrived from {source} lately"),
                };
                let advice = match self
                    .out
                    .floating
                    .as_ref()
                    .is_some_and(|it| !it.announced_here)
                {
                    true => "Ask the node that announces the address",
                    false => {
                        "If it was sent, look before this node: routes, firewalls, and a NAT \
                              that changes the source"
                    }
                };
                (Conclusion::NeverArrived, format!("{when}. {advice}"))
            }
        };
        Ok(Seen {
            conclusion,
            message,
            totals: totals(&counters),
        })
    }
}

fn progress(flow: &Flow, ago: &str) -> (Conclusion, String) {
    let (peer, state) = (flow.to.dst, flow.state);
    let never_opened = state.has(flag::CLIENT_RESET) && state.has(flag::POD_RESET);
    match state.phase {
        phase::OPENING => (
            Conclusion::NeverAnswered,
            format!(
                "smartnat forwarded such a packet {ago} ago, and {peer} never answered. Check that \
                 it listens, that it admits {}, and that its replies come back here",
                flow.to.src.ip()
            ),
        ),
        phase::CLOSED if never_opened => (
            Conclusion::Refused,
            format!("a connection to {peer} was reset {ago} ago; does anything listen there?"),
        ),
        phase::ANSWERED if state.has(flag::TCP) => (
            Conclusion::Answered,
            format!("{peer} answered {ago} ago, and the sender has not acknowledged it"),
        ),
        _ => (
            Conclusion::Answered,
            format!("{peer} has answered this source; last packet {ago} ago"),
        ),
    }
}

fn totals(counters: &Counters) -> String {
    let dropped = counters.dropped.iter();
    let dropped: Vec<_> = dropped.map(|(why, n)| format!("{n} {why}")).collect();
    format!(
        "{} in, {} out, {} open; dropped {}",
        counted(counters.packets_in, "packet"),
        counters.packets_out,
        counted(counters.flows_active, "flow"),
        if dropped.is_empty() {
            "none".to_owned()
        } else {
            dropped.join(", ")
        }
    )
}

//! Follows a packet through the maps as the programs would, and changes nothing.
//!
//! Each decision is made by the function in `smartnat_common::decision` that the programs call, in
//! the order of `smartnat-ebpf/src/flows/decide.rs`. This module adds the words.

mod backend;
mod edge;
mod evidence;
mod floating;
mod frontend;
mod health;
mod overlay;
mod reader;
mod report;
mod return_path;
mod room;
mod route;
mod sources;
mod steering;
mod tunnel;
mod walk;

use anyhow::Result;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::counters::Reason;
use smartnat_common::decision::frontend::by_destination;
use smartnat_common::policy::Frontend;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Host;
use smartnat_dataplane::inspect::Maps;

use self::reader::Reader;
pub use self::report::{Explanation, Verdict};
pub use self::walk::Packet;
use self::walk::{Outcome, Target, Walk};
use crate::failover::View;

pub fn explain(
    maps: &Maps,
    host: &Host,
    view: Option<&View>,
    packet: Packet,
) -> Result<Explanation> {
    let reader = Reader::new(maps)?;
    let explanation = if packet.source.is_ipv4() {
        Walk::<Ip4>::new(maps, &reader, host, view, packet)?.run()?
    } else {
        Walk::<Ip6>::new(maps, &reader, host, view, packet)?.run()?
    };
    reader.finish()?;
    Ok(explanation)
}

impl<A: Address> Walk<'_, A> {
    fn run(mut self) -> Result<Explanation> {
        let local_ifindex = self.local_ifindex(&self.tuple.dst);
        let published = by_destination(self.reader, &self.tuple, self.tcp).zip(local_ifindex);
        if let Some((frontend, ifindex)) = published.filter(|(it, _)| it.has(Frontend::EDGE)) {
            self.hand_off(&frontend, ifindex)?;
            self.out.seen = Some(self.evidence(frontend.object)?);
            return Ok(self.out);
        }
        let (object, target, is_egress) = if let Some((frontend, ifindex)) = published {
            let target = self.enter(&frontend, ifindex)?;
            self.say_steering(&frontend, &target)?;
            (frontend.object, target, false)
        } else if let Some(egress) = self.egress() {
            (egress.object, self.leave(egress)?, true)
        } else {
            self.pass(local_ifindex);
            return Ok(self.out);
        };
        self.out.object = Some(self.names.label(object));
        let outcome = match target {
            Ok(target) => self.send(object, &target, is_egress)?,
            Err(reason) => Err(reason),
        };
        match outcome {
            Ok(()) => {
                self.out.verdict = Verdict::Forward;
                self.say("Verdict", "FORWARD");
            }
            Err(reason) => {
                (self.out.verdict, self.out.reason) = (Verdict::Drop, Some(reason.name().into()));
                let answer = match (reason, self.packet.protocol) {
                    (Reason::NoBackend, Protocol::Tcp) => "a reset",
                    (Reason::NoBackend, Protocol::Udp) => "\"port unreachable\"",
                    _ => "no answer",
                };
                let text = format!("DROP as {}; the sender gets {answer}", reason.name());
                self.say("Verdict", text);
            }
        }
        self.out.seen = Some(self.evidence(object)?);
        Ok(self.out)
    }

    fn send(&mut self, object: u16, target: &Target, is_egress: bool) -> Outcome<()> {
        self.out.backend = Some(target.destination);
        self.out.source_nat = Some(target.source).filter(|&source| source != self.packet.source);
        if target.is_new
            && let Some(reason) = self.check_room(object, target, is_egress)?
        {
            return Ok(Err(reason));
        }
        let routed = self.route(target, is_egress)?;
        match routed {
            Ok(()) if is_egress => self.say_failover(target.source, target),
            Ok(()) => {
                self.reply_route()?;
                self.say_failover(self.packet.destination.ip(), target);
            }
            Err(_) => {}
        }
        Ok(routed)
    }

    fn pass(&mut self, local_ifindex: Option<u32>) {
        let Packet {
            protocol,
            destination,
            ..
        } = self.packet;
        let address = destination.ip();
        let entry = self.served(address);
        let verdict = match local_ifindex {
            Some(ifindex) if entry.is_some_and(|it| !it.ends_here()) => {
                self.say_address(ifindex);
                "PASS to the host, which routes it to the node that announces it"
            }
            Some(ifindex) => {
                self.say_address(ifindex);
                let port = destination.port();
                let text = format!(
                    "none has {protocol} port {port} of this address. If one should, \
                     `smartnat status` says why it does not"
                );
                self.say("Object", text);
                if entry.is_some() {
                    let reason = Reason::UnmappedPort.name();
                    (self.out.verdict, self.out.reason) = (Verdict::Drop, Some(reason.into()));
                    let text = format!("DROP as {reason}; the sender gets no answer");
                    return self.say("Verdict", text);
                }
                "PASS to the host's own firewall and sockets"
            }
            None => {
                self.say("Address", format!("{address} is not on this node"));
                self.say_owner(address);
                self.say_foreign_egress();
                "PASS to the host, which may route it"
            }
        };
        self.say("Verdict", verdict);
    }
}

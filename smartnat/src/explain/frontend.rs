//! The two ways through a frontend: in to a published port, and out from a pod with `egress`.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::decision::{backend, egress, frontend};
use smartnat_common::flow::Tuple;
use smartnat_common::node::Settings;
use smartnat_common::policy::Frontend;

use super::walk::{Outcome, Target, Walk};
use crate::text::show_ranges;

/// What `egress` makes of a pod's packet.
pub struct Egress<A> {
    pub object: u16,
    to: Tuple<A>,
    /// The interface that has the public address.
    ifindex: u32,
}

impl<A: Address> Walk<'_, A> {
    /// Checks the source of a packet to a published port. Returns why it is dropped, if it is.
    pub(super) fn admit(
        &mut self,
        frontend: &Frontend,
        local_ifindex: u32,
    ) -> Result<Option<Reason>> {
        self.say_address(local_ifindex);
        let client = self.packet.source;
        let reason = frontend::drop_reason(self.reader, frontend, &self.tuple.src);
        if reason == Some(Reason::UnmappedPort) {
            let text = "none has this port, and the address's pool is dedicated or announces it";
            self.say("Object", text);
        } else {
            self.say("Object", self.names.label(frontend.object));
            self.say_source(frontend, client, reason)?;
        }
        if reason.is_none() && !self.tuple.src.is_unicast() {
            self.say("Source", format!("no host can send from {client}"));
            return Ok(Some(Reason::Malformed));
        }
        Ok(reason)
    }

    /// A packet to a published port that leads to pods.
    pub(super) fn enter(&mut self, frontend: &Frontend, local_ifindex: u32) -> Outcome<Target> {
        if let Some(reason) = self.admit(frontend, local_ifindex)? {
            return Ok(Err(reason));
        }
        let client = self.packet.source;
        if let Some(target) = self.open_flow(frontend) {
            return Ok(Ok(target));
        }
        let Some(chosen) = self.choose_backend(frontend)? else {
            return Ok(Err(Reason::NoBackend));
        };
        let pod = A::narrow(&chosen.address);
        let Some(ifindex) = backend::member(self.reader, frontend, &pod, chosen.port) else {
            self.say("Backend", "it has just been removed from the set");
            return Ok(Err(Reason::NoBackend));
        };
        let preserved = backend::preserves_client(frontend, &self.tuple.src, &pod);
        let source = if preserved && self.is_insider(frontend, chosen.address.into())? {
            let text = "is inside the cluster, so the pod must not see its address";
            self.say("Client", text);
            self.source_nat(&chosen, ifindex, frontend.has(Frontend::HIDE_INSIDERS))?
        } else if preserved {
            let text = "none; the pod's replies must come back through a NAT node";
            self.say("Source NAT", text);
            client
        } else {
            self.source_nat(&chosen, ifindex, true)?
        };
        Ok(Ok(Target {
            destination: self.pod(frontend, &chosen),
            source,
            ifindex,
            allocates_port: !preserved,
            is_new: true,
        }))
    }

    /// `None` if no object's `egress` takes the packet.
    pub(super) fn egress(&self) -> Option<Egress<A>> {
        let (object, to) = self.egress_translation()?;
        let ifindex = egress::public_ifindex(self.reader, &to.src)?;
        Some(Egress {
            object,
            to,
            ifindex,
        })
    }

    /// Explains why a pod with `egress` is left to the host, if another node has its address.
    pub(super) fn say_foreign_egress(&mut self) {
        let public = (self.egress_translation()).map(|(_, to)| IpAddr::from(to.src.widen()));
        if let Some(public) = public.filter(|it| self.served(*it).is_some()) {
            let text = format!("the pod's leaves from {public} only on the node that announces it");
            self.say("Egress", text);
            self.say_owner(public);
        }
    }

    fn egress_translation(&self) -> Option<(u16, Tuple<A>)> {
        if !self.reader.uses(Settings::EGRESS) {
            return None;
        }
        let object = frontend::by_source(self.reader, &self.tuple, self.tcp)?.object;
        let mut to = self.tuple;
        egress::translate(self.reader, &self.tuple, &mut to, self.tcp, object)?;
        Some((object, to))
    }

    /// A pod's packet that `egress` takes.
    pub(super) fn leave(
        &mut self,
        Egress {
            object,
            to,
            ifindex,
        }: Egress<A>,
    ) -> Outcome<Target> {
        let name = self.names.label(object);
        self.say("Object", format!("{name}, whose pods have egress"));
        let reason = egress::drop_reason(self.reader, &to, self.tcp, object);
        let address = IpAddr::from(to.src.widen());
        self.say_owner(address);
        if to.src_port == 0 {
            let ports = show_ranges(&self.maps.snat_ports()?);
            self.say("Source NAT", format!("{address}, with a port from {ports}"));
        } else {
            let mapped = SocketAddr::new(address, to.src_port);
            self.say("Source NAT", format!("{mapped}, which answers come in by"));
            let inbound = frontend::by_destination(self.reader, &to.reversed(), self.tcp);
            if let Some(inbound) = inbound.filter(|inbound| inbound.object == object) {
                self.say_source(&inbound, self.packet.destination.ip(), reason)?;
            }
        }
        let port = self.packet.source_port;
        let target = Target {
            destination: self.packet.destination,
            source: address,
            ifindex,
            allocates_port: to.src_port == 0,
            is_new: !(self.flows.iter()).any(|flow| Some(flow.key.src.port()) == port),
        };
        Ok(reason.map_or(Ok(target), Err))
    }
}

//! A packet to a port of the edge. It gets no flow, and goes to the host.

use anyhow::Result;
use smartnat_api::kind::Kind;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::policy::Frontend;
use smartnat_core::plan::Protocol;

use super::report::{Edge, Verdict};
use super::walk::Walk;
use crate::netfilter::{Ruleset, Syn};

/// The host refuses the connection, so this is not one of the programs' reasons.
const NO_LISTENER: &str = "NoListener";

impl<A: Address> Walk<'_, A> {
    pub(super) fn hand_off(&mut self, frontend: &Frontend, local_ifindex: u32) -> Result<()> {
        let address = self.packet.destination.ip();
        let listening = self.maps.has_edge_listener(address)?;
        self.out.edge = Some(Edge { listening });
        let object = self.names.label(frontend.object);
        let is_binding = object.split('/').next() == Some(Kind::TunnelBinding.name());
        self.out.object = Some(object);
        let (verdict, reason, text) = if let Some(reason) = self.admit(frontend, local_ifindex)? {
            let text = format!("DROP as {}; the sender gets no answer", reason.name());
            (Verdict::Drop, Some(reason.name()), text)
        } else if self.served(address).is_some_and(|it| !it.is_announced()) {
            let text = format!(
                "PASS to the owner, whose edge serves it. What arrives here on {} is dropped as {}",
                self.host.name_of(local_ifindex),
                Reason::NoRoute.name()
            );
            (Verdict::Pass, None, text)
        } else if listening {
            self.say_firewall()?;
            let text = match (is_binding, self.packet.protocol) {
                (true, _) => "listens on this node, and relays this port to a connector",
                (false, Protocol::Udp) => "listens on this node, for connectors that use QUIC",
                (false, Protocol::Tcp) => {
                    "listens on this node, and checks each hostname's own sources"
                }
            };
            self.say("Edge", text);
            (Verdict::Forward, None, "FORWARD to the edge".to_owned())
        } else {
            let text = "none listens on this node; run `smartnat edge`, or see its log";
            self.say("Edge", text);
            let answer = match self.packet.protocol {
                Protocol::Tcp => "a reset",
                Protocol::Udp => "\"port unreachable\"",
            };
            let text = format!("DROP as {NO_LISTENER}; the sender gets {answer}");
            (Verdict::Drop, Some(NO_LISTENER), text)
        };
        (self.out.verdict, self.out.reason) = (verdict, reason.map(Into::into));
        self.say("Verdict", text);
        Ok(())
    }

    /// Says nothing unless a rule of nftables is in the way.
    fn say_firewall(&mut self) -> Result<()> {
        let hop = self.host.next_hop(self.packet.source, None)?;
        // The node's own packets pass other chains.
        if hop.as_ref().is_some_and(|it| it.is_local) {
            return Ok(());
        }
        let syn = Syn {
            protocol: self.packet.protocol,
            source: Some(self.packet.source),
            destination: self.packet.destination,
            interface: hop.map(|it| (it.ifindex, self.host.name_of(it.ifindex))),
        };
        let text = match Ruleset::read().and_then(|rules| rules.obstacle(&syn)) {
            Ok(None) => return Ok(()),
            Ok(Some(obstacle)) => format!(
                "the host's chain {} {} {} it before the edge",
                obstacle.chain,
                if obstacle.is_certain { "will" } else { "may" },
                if obstacle.is_captured {
                    "redirect"
                } else {
                    "drop"
                },
            ),
            Err(error) => format!("{error:#}"),
        };
        self.say("Firewall", text);
        Ok(())
    }
}

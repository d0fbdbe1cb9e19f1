//! The route and the neighbour, as the kernel has them now.

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_dataplane::NextHop;

use super::report::Route;
use super::walk::{Outcome, Target, Walk};

impl<A: Address> Walk<'_, A> {
    pub(super) fn route(&mut self, target: &Target, is_egress: bool) -> Outcome<()> {
        let address = target.destination.ip();
        let mut hop = self.host.next_hop(address, Some(target.ifindex))?;
        // Only a pod's packet may leave by another interface than the one in the maps.
        if hop.is_none() && is_egress {
            hop = self.host.next_hop(address, None)?;
        }
        if !is_egress {
            hop = self.hop_past_tunnel(target)?.or(hop);
            hop = self.hop_of_return_path(target)?.or(hop);
        }
        let Some(hop) = hop.filter(|_| target.ifindex != 0) else {
            let text = match self.host.next_hop(address, None)? {
                Some(_) if self.is_refused => format!("to {address} is not used"),
                Some(hop) => format!(
                    "to {address} has moved to {}, and the maps have not; is the agent running?",
                    self.host.name_of(hop.ifindex)
                ),
                None => format!("none to {address}"),
            };
            self.say("Route", text);
            return Ok(Err(Reason::NoRoute));
        };
        let interface = self.host.name_of(hop.ifindex);
        self.say("Route", self.show(&hop));
        self.out.route = Some(Route {
            interface,
            gateway: hop.gateway,
        });
        if hop.is_local {
            return Ok(Ok(()));
        }

        let next = hop.gateway.unwrap_or(address);
        let neighbour = self.host.neighbour(hop.ifindex, next)?;
        let is_l3_device =
            (self.host.links.get(&hop.ifindex)).is_some_and(|link| link.mac.is_none());
        let text = match &neighbour {
            _ if is_l3_device => "none is needed on this device".to_owned(),
            Some(known) => match &known.mac {
                Some(mac) => format!("{next} is at {mac} ({})", known.state),
                None => format!("{next} has not answered ARP or NDP ({})", known.state),
            },
            None => format!("{next} is not known yet; the kernel will ask for it"),
        };
        self.say("Neighbour", text);
        self.out.neighbour = neighbour;
        Ok(Ok(()))
    }

    /// Assumes that the client's packet comes in on the interface that has the public address.
    pub(super) fn reply_route(&mut self) -> Result<()> {
        let client = self.packet.source;
        let local_ifindex = self.local_ifindex(&self.tuple.dst).unwrap_or(0);
        let hops = [
            self.host.next_hop(client, Some(local_ifindex))?,
            self.host.next_hop(client, None)?,
        ];
        let text = match hops.into_iter().flatten().next() {
            Some(hop) => self.show(&hop),
            None => format!(
                "have no route. They get back only if the request comes in on {}",
                self.host.name_of(local_ifindex)
            ),
        };
        self.say("Replies", text);
        Ok(())
    }

    fn show(&self, hop: &NextHop) -> String {
        let name = self.host.name_of(hop.ifindex);
        match hop.gateway {
            _ if hop.is_local => "to this host itself".to_owned(),
            Some(gateway) => format!("via {gateway} on {name}"),
            None => format!("directly on {name}"),
        }
    }
}

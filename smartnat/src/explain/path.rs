//! The route and the neighbour, as the kernel has them now.

use anyhow::Result;
use smartnat_common::counters::Reason;

use super::{Outcome, Route, Target, Walk};
use smartnat_dataplane::NextHop;

impl Walk<'_> {
    pub(super) async fn route(&mut self, target: &Target, is_egress: bool) -> Outcome<()> {
        let address = target.destination.ip();
        let mut way = self.host.next_hop(address, Some(target.toward)).await?;
        // Only what comes from a pod may leave by another interface than the one in the maps.
        if way.is_none() && is_egress {
            way = self.host.next_hop(address, None).await?;
        }
        let Some(way) = way.filter(|_| target.toward != 0) else {
            let text = match self.host.next_hop(address, None).await? {
                Some(way) => format!(
                    "to {address} has moved to {}, and the maps have not; is the agent running?",
                    self.host.name_of(way.ifindex)
                ),
                None => format!("none to {address}"),
            };
            self.say("Route", text);
            return Ok(Err(Reason::NoRoute));
        };
        let interface = self.host.name_of(way.ifindex);
        self.say("Route", self.show(&way));
        self.out.route = Some(Route {
            interface,
            gateway: way.gateway,
        });
        if way.is_local {
            return Ok(Ok(()));
        }

        let next = way.gateway.unwrap_or(address);
        let neighbour = self.host.neighbour(way.ifindex, next).await?;
        let is_bare = (self.host.links.get(&way.ifindex)).is_some_and(|link| link.mac.is_none());
        let text = match &neighbour {
            _ if is_bare => "none is needed on this device".to_owned(),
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

    /// It takes the request to come in on the interface that holds the address.
    pub(super) async fn way_back(&mut self) -> Result<()> {
        let client = self.packet.source;
        let holder = self.holder(self.packet.destination.ip())?.unwrap_or(0);
        let ways = [
            self.host.next_hop(client, Some(holder)).await?,
            self.host.next_hop(client, None).await?,
        ];
        let text = match ways.into_iter().flatten().next() {
            Some(way) => self.show(&way),
            None => format!(
                "have no route. They get back only if the request comes in on {}",
                self.host.name_of(holder)
            ),
        };
        self.say("Replies", text);
        Ok(())
    }

    fn show(&self, way: &NextHop) -> String {
        let name = self.host.name_of(way.ifindex);
        match way.gateway {
            _ if way.is_local => "to this host itself".to_owned(),
            Some(gateway) => format!("via {gateway} on {name}"),
            None => format!("directly on {name}"),
        }
    }
}

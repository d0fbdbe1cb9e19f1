//! Who announces a floating address, and what a failover would do to the packet's flow.
//!
//! The maps say what this node does. Only a running agent knows the other nodes.

use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use smartnat_api::field::escape;
use smartnat_common::address::Address;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::floating::Floating as Entry;
use smartnat_core::ownership;

use super::report::Floating;
use super::walk::{Target, Walk};
use crate::failover::{
    View, candidates, has_standby, obstacle_name, show_nodes, show_owners, why_no_standby,
};
use crate::text::show_seconds;

impl<'a, A: Address> Walk<'a, A> {
    pub(super) fn served(&self, address: IpAddr) -> Option<Entry> {
        self.reader.served(&address.into())
    }

    /// Says nothing about an address that does not float.
    pub(super) fn say_owner(&mut self, ip: IpAddr) {
        let (entry, known) = (self.served(ip), self.known(ip));
        if entry.is_none() && known.is_none() {
            return;
        }
        let address = known.map(|(_, address)| address);
        self.out.floating = Some(Floating {
            announced_here: entry.is_some_and(|it| it.is_announced()),
            owners: address.map(|it| it.owners.iter().map(|it| it.node.clone()).collect()),
            standbys: address.map(|it| it.standbys.clone()),
            keeps_connections: None,
        });
        let Some((view, address)) = known else {
            let text = "the maps name no other node, and no agent says who the owner and the \
                        standbys are";
            return self.say("Owner", text);
        };
        let mut text = match address.owners.iter().max_by_key(|it| it.since) {
            Some(newest) => format!(
                "{}, for {} ({:?})",
                show_owners(address),
                show_seconds(Timestamp::now().duration_since(newest.since).as_secs()),
                newest.reason
            ),
            None => format!("none: {}", why_no_standby(&view.ownership, address)),
        };
        if let Some(it) = &address.obstacle {
            text += &format!(". {}: {}", obstacle_name(it), escape(it.message()));
        }
        self.say("Owner", text);
    }

    pub(super) fn say_failover(&mut self, ip: IpAddr, target: &Target) {
        let Some((view, address)) = self.known(ip).filter(|(_, it)| !it.owners.is_empty()) else {
            return;
        };
        let takers = match address.owners.len() {
            1 => show_nodes(&address.standbys),
            _ => format!("the rest of {}", show_nodes(candidates(address))),
        };
        let (keeps, text) = if !has_standby(address) {
            let why = why_no_standby(&view.ownership, address);
            (false, format!("no node could take over: {why}"))
        } else if let Some(why) = self.why_flow_stays(view, (ip, address), target) {
            let text = format!("{takers} would take over, and connections would end: {why}");
            (false, text)
        } else if target.source == self.packet.source {
            let condition = "if the pod's replies then route through that node";
            let text = format!("{takers} would take over with the connections, {condition}");
            (true, text)
        } else {
            (
                true,
                format!("{takers} would take over with the connections"),
            )
        };
        if let Some(floating) = &mut self.out.floating {
            floating.keeps_connections = Some(keeps);
        }
        self.say("Failover", text);
    }

    /// Why the pod's replies could not follow the flow to another node.
    fn why_flow_stays(
        &self,
        view: &View,
        (ip, address): (IpAddr, &ownership::Address),
        target: &Target,
    ) -> Option<String> {
        let source = target.source;
        if source == self.packet.source || source == ip {
            return None;
        }
        let is_here = self.served(ip).is_some_and(|it| it.is_announced());
        let unkept = view.unkept.get(&address.pool);
        if (is_here || !target.is_new || unkept.is_some()) && self.served(source).is_none() {
            let cause = unkept.map_or(String::new(), |why| {
                format!(". PodBehindTunnel: {}", escape(why))
            });
            return Some(format!(
                "{source} stays on this node, unlike a pool's sourceAddresses{cause}"
            ));
        }
        let owners = address.owners.iter().map(|it| &it.node);
        let lacking = owners.filter(|node| target.is_new && view.home(node, ip, address).is_none());
        let lacking = Some(show_nodes(lacking)).filter(|it| !it.is_empty())?;
        Some(format!("{lacking} has none of the pool's sourceAddresses"))
    }

    fn known(&self, ip: IpAddr) -> Option<(&'a View, &'a ownership::Address)> {
        let view = self.view?;
        Some((view, view.ownership.addresses.get(&ip)?))
    }
}

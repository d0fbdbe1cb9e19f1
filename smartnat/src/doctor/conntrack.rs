//! Whether netfilter could drop a connection that moves between nodes.
//!
//! The flows of a pod on this node pass its netfilter only while another node owns the address.
//! Conntrack that saw a handshake, and then missed part of the stream, finds the rest out of window.
//! It calls that invalid unless it is liberal, and kube-proxy drops what is invalid.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use anyhow::Result;
use smartnat_common::{TCP, maps};
use smartnat_dataplane::Kind;

use super::check::Check;
use super::node::Node;
use crate::text::show_some;

const SETTINGS: &str = "/proc/sys/net/netfilter";
const LIBERAL: &str = "nf_conntrack_tcp_be_liberal";

impl Node {
    pub(super) fn strict_conntrack(&self, check: &mut Check) -> Result<()> {
        let floating = self.floating();
        let is_zero = |name: &str| {
            fs::read_to_string(format!("{SETTINGS}/{name}")).map(|text| text.trim() == "0")
        };
        // Conntrack runs only in a namespace whose rules need it, and has entries there.
        let is_tracking = is_zero("nf_conntrack_count").is_ok_and(|is_empty| !is_empty);
        if floating.is_empty() || !is_tracking || !is_zero(LIBERAL)? {
            return Ok(());
        }
        let frontends = self.frontends()?.into_iter();
        let sets: BTreeSet<_> = frontends
            .filter(|(key, _)| key.protocol == TCP && floating.contains_key(&key.address.into()))
            .map(|(_, frontend)| frontend.backends)
            .collect();
        let mut here = BTreeSet::<IpAddr>::new();
        for (key, ifindex) in self.maps()?.entries(maps::MEMBERS)? {
            if sets.contains(&key.set) && self.leads_to_own_pods(ifindex) {
                let hop = self.host.next_hop(key.address.into(), Some(ifindex))?;
                here.extend(
                    hop.filter(|it| it.gateway.is_none())
                        .map(|_| IpAddr::from(key.address)),
                );
            }
        }
        if !here.is_empty() {
            check.warn(
                format!(
                    "it checks TCP windows, and {} seems to be on this node. A connection whose \
                     address moves here and away again becomes invalid, which kube-proxy drops",
                    show_some(here)
                ),
                format!("sysctl -w net.netfilter.{LIBERAL}=1"),
            );
        }
        Ok(())
    }

    /// A veth, or a bridge of nothing else.
    fn leads_to_own_pods(&self, ifindex: u32) -> bool {
        let links = &self.host.links;
        let mut ports = links.values().filter(|it| it.controller == Some(ifindex));
        match links.get(&ifindex).map(|link| &link.kind) {
            Some(Kind::Veth) => true,
            Some(Kind::Bridge { .. }) => ports.all(|port| port.kind == Kind::Veth),
            _ => false,
        }
    }
}

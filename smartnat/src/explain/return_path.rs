//! How a pod that sees its client answers, as `smartnat-ebpf/src/return_path.rs` decides.

use std::net::IpAddr;

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::maps;
use smartnat_common::node::Settings;
use smartnat_common::policy::Frontend;
use smartnat_common::return_path::ReturnPath;
use smartnat_dataplane::NextHop;

use super::walk::{Target, Walk};

impl<A: Address> Walk<'_, A> {
    /// Whether a new flow gets source NAT although its frontend preserves clients' addresses.
    pub(super) fn is_insider(&self, frontend: &Frontend, pod: IpAddr) -> Result<bool> {
        let matters = frontend.has(Frontend::HIDE_INSIDERS) || self.return_path(pod)?.is_some();
        Ok(matters && self.maps.is_insider(self.packet.source)?)
    }

    /// The next hop toward the pod's node, if the packet takes the return path.
    pub(super) fn hop_of_return_path(&mut self, target: &Target) -> Result<Option<NextHop>> {
        let path = self.return_path(target.destination.ip())?;
        let Some(path) = path.filter(|_| target.source == self.packet.source) else {
            return Ok(None);
        };
        let floating = self.served(self.packet.destination.ip());
        let floating = floating.and_then(|it| it.source::<A>());
        let returns_to = floating.map_or(path.own, |it| it.widen());
        let (node, shown) = (IpAddr::from(path.node), IpAddr::from(returns_to));
        if returns_to == path.returns_to {
            let text = format!("{node} gets the packet as it is, and sends the replies to {shown}");
            self.say("Return path", text);
            return Ok(Some(NextHop {
                ifindex: path.ifindex,
                gateway: Some(node),
                is_local: false,
            }));
        }
        let (port, mtu) = (
            self.maps.element(maps::RETURN_KEY, 0)?.port,
            path.tunnel_mtu,
        );
        let text = format!(
            "a tunnel between {shown} and {node}, on UDP port {port}, with an MTU of {mtu}"
        );
        self.say("Return path", text);
        self.host.next_hop(node, Some(path.ifindex))
    }

    fn return_path(&self, pod: IpAddr) -> Result<Option<ReturnPath>> {
        let path = match self.reader.uses(Settings::RETURNS) {
            true => self.maps.lookup(maps::RETURNS, &pod.into())?,
            false => None,
        };
        Ok(path.filter(|it| it.ifindex != 0))
    }
}

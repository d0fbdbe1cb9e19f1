//! Whether a flow goes past the tunnel to its pod, as `smartnat-ebpf/src/overlay.rs` decides.

use std::net::IpAddr;

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::bypass::Bypass;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::floating::Floating;
use smartnat_common::maps;
use smartnat_common::node::Settings;
use smartnat_dataplane::{Host, NextHop};

use super::walk::{Target, Walk};

impl<A: Address> Walk<'_, A> {
    /// The entry of a pod that is behind a tunnel.
    pub(super) fn bypass(&self, pod: IpAddr) -> Result<Option<Bypass>> {
        match self.reader.uses(Settings::BYPASSES) {
            true => self.maps.lookup(maps::BYPASSES, &pod.into()),
            false => Ok(None),
        }
    }

    /// The pod's node, if the packet goes there in place of the tunnel.
    pub(super) fn hop_past_tunnel(&mut self, target: &Target) -> Result<Option<NextHop>> {
        let pod = target.destination.ip();
        let Some(bypass) = self.bypass(pod)?.filter(|_| target.ifindex != 0) else {
            return Ok(None);
        };
        let public = self.served(self.packet.destination.ip());
        if let Some(why) = Host::why_no_bypass(pod, &bypass) {
            if public.is_some() {
                self.say("Overlay", format!("no floating source, since {why}"));
            }
            return Ok(None);
        }
        if !(self.served(target.source)).is_some_and(|it| it.has(Floating::SOURCE)) {
            return Ok(None);
        }
        let (tunnel, mtu) = (self.host.name_of(target.ifindex), bypass.mtu);
        let text = format!("{tunnel} is bypassed for a floating source; its MTU of {mtu} holds");
        self.say("Overlay", text);
        Ok(Some(NextHop {
            ifindex: bypass.ifindex,
            gateway: Some(bypass.node.into()),
            is_local: false,
        }))
    }
}

//! A NAT node's part in the return path; see [`smartnat_common::return_path`].

use smartnat_common::UDP;
use smartnat_common::address::Address;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::flow::Tuple;
use smartnat_common::node::{self, Settings};
use smartnat_common::policy::Frontend;
use smartnat_common::return_path::ReturnPath;
use smartnat_common::scratch::Packet;

use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::kernel::{fib, return_maps};

/// The way to the pod of a flow that is translated from `key` to `to`, if it keeps its client's address.
#[inline(always)]
pub fn of_flow<A: Address>(key: &Tuple<A>, to: &Tuple<A>) -> Option<&'static ReturnPath> {
    if key.src.difference(&to.src) != 0 || !Maps.uses(Settings::RETURNS) {
        return None;
    }
    return_maps::path(&to.dst).filter(|path| path.ifindex != 0)
}

/// Sets `packet.gateway` for a request, and returns the link toward it.
#[inline(always)]
pub fn take<A: Address>(packet: &mut Packet<A>, path: &ReturnPath) -> u32 {
    let gateway = &mut packet.gateway;
    gateway.family = fib::family::<A>().into();
    gateway.address = A::narrow(&path.node);
    // The replies go to a floating source address if there is one, since that outlives this node.
    gateway.tunnel_source = A::narrow(&path.own);
    if let Some(source) = maps::floating(&packet.tuple.dst).and_then(|it| it.source::<A>()) {
        gateway.tunnel_source = source;
    }
    gateway.is_tunnel = (gateway.tunnel_source).difference(&A::narrow(&path.returns_to)) != 0;
    let mtu = if gateway.is_tunnel {
        path.tunnel_mtu
    } else {
        path.mtu
    };
    gateway.mtu = node::mtu_for::<A>(mtu);
    path.ifindex
}

#[inline(always)]
pub fn has_tunnel_port<A: Address>(packet: &Packet<A>) -> bool {
    packet.protocol == UDP
        && Maps.uses(Settings::RETURNS)
        && return_maps::settings().is_some_and(|it| it.port == packet.tuple.dst_port.into())
}

global_fn!(
    /// Whether the flow in `packet.pair` has its pod on this node and its public address on another.
    /// This node is then only its worker.
    #[symbols(sn_elsewhere4, sn_elsewhere6)]
    pub fn leads_elsewhere<A: Address>(packet: &mut Packet<A>) -> bool {
        let flow = &packet.pair.original.flow;
        flow.key.src.difference(&flow.to.src) == 0
            && return_maps::path(&flow.to.dst).is_some_and(|path| path.ifindex == 0)
            && maps::floating(&flow.key.dst).is_some_and(|entry| !entry.is_announced())
    }
);

global_fn!(
    /// Whether the client is inside the cluster, and so must not be shown to the pod `packet.to.dst`. That
    /// might answer it across a bridge or through an overlay, where no program sees the reply.
    #[symbols(sn_insider4, sn_insider6)]
    pub fn needs_source_nat<A: Address>(packet: &mut Packet<A>) -> bool {
        if packet.frontend.has(Frontend::HIDE_INSIDERS) {
            return return_maps::is_insider(&packet.tuple.src);
        }
        let is_needed = Maps.uses(Settings::RETURNS)
            && return_maps::is_insider(&packet.tuple.src)
            && return_maps::path(&packet.to.dst).is_some_and(|path| path.ifindex != 0);
        // This frontend's pods have no way past an overlay for a floating source.
        packet.has_floating_source &= !is_needed;
        is_needed
    }
);

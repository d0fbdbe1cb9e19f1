//! Sends flows straight to their pod's node, past any overlay: those from a floating source address
//! (see [`smartnat_common::bypass`]), and those that have a return path.
//!
//! Each function is global, to keep its map keys out of its caller's frame.

use smartnat_common::address::Address;
use smartnat_common::bypass::Bypass;
use smartnat_common::floating::Floating;
use smartnat_common::flow::Tuple;
use smartnat_common::node;
use smartnat_common::scratch::Packet;

use crate::kernel::function::global_fn;
use crate::kernel::{fib, maps};
use crate::return_path;

global_fn!(
    /// The interface to route the packet by: `ifindex`, or the link to the pod's node. It sets
    /// `packet.gateway`, with the address to look up in either case.
    #[symbols(sn_way4, sn_way6)]
    pub fn way<A: Address>(packet: &mut Packet<A>, ifindex: u32) -> u32 {
        packet.gateway.family = 0;
        packet.gateway.is_tunnel = false;
        packet.gateway.address = packet.to.dst;
        if packet.is_reply || packet.is_egress {
            return ifindex;
        }
        if let Some(path) = return_path::of_flow(&packet.tuple, &packet.to) {
            return return_path::take(packet, path);
        }
        let Some(bypass) = of_flow(&packet.to) else {
            return ifindex;
        };
        packet.gateway.family = fib::family::<A>().into();
        packet.gateway.address = A::narrow(&bypass.node);
        packet.gateway.mtu = node::mtu_for::<A>(bypass.mtu);
        bypass.ifindex
    }
);

global_fn!(
    /// Whether the flow in `packet.pair` goes to its pod's node over an interface of this group.
    #[symbols(sn_bypasses_by4, sn_bypasses_by6)]
    pub fn goes_by<A: Address>(packet: &mut Packet<A>, group: u32) -> bool {
        if packet.is_egress || packet.pair.backend_ifindex == 0 {
            return false;
        }
        let flow = &packet.pair.original.flow;
        let ifindex = match return_path::of_flow(&flow.key, &flow.to) {
            Some(path) => Some(path.ifindex),
            None => of_flow(&flow.to).map(|bypass| bypass.ifindex),
        };
        (ifindex.and_then(maps::device_of)).is_some_and(|link| link.group == group)
    }
);

global_fn!(
    /// Whether the pod `packet.to.dst` could not answer a floating source address.
    #[symbols(sn_needs_own4, sn_needs_own6)]
    pub fn needs_own_source<A: Address>(packet: &mut Packet<A>) -> bool {
        maps::bypass(&packet.to.dst).is_some_and(|bypass| bypass.ifindex == 0)
    }
);

#[inline(always)]
fn of_flow<A: Address>(to: &Tuple<A>) -> Option<&'static Bypass> {
    let bypass = maps::bypass(&to.dst).filter(|bypass| bypass.ifindex != 0)?;
    (maps::floating(&to.src)?.has(Floating::SOURCE)).then_some(bypass)
}

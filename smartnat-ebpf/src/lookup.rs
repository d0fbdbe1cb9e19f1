//! Steers the connections to a port of the edge to its listener, whatever else listens on that port.

use aya_ebpf::bindings::sk_action::{SK_DROP, SK_PASS};
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::decision::frontend;
use smartnat_common::floating::Floating;

use crate::kernel::maps::{self, Maps};
use crate::kernel::socket::Query;

/// After `SK_DROP` the host finds no socket, and sends a reset.
#[inline(always)]
pub fn run(query: &Query) -> u32 {
    if query.is_ipv6() {
        steer::<Ip6>(query)
    } else {
        steer::<Ip4>(query)
    }
}

#[inline(never)]
fn steer<A: Address>(query: &Query) -> u32 {
    let tuple = query.tuple::<A>();
    // A floating address is local only for the edge's sake, and only while this node announces it.
    // Its route stays if the programs give the address up while no agent runs.
    let flags = maps::floating(&tuple.dst).map_or(0, |entry| entry.flags);
    let is_floating = flags & (Floating::SERVED | Floating::SOURCE) == Floating::SERVED;
    if is_floating && flags & Floating::ANNOUNCED == 0 {
        return SK_DROP;
    }
    // The edge binds a socket to each of its UDP ports, which the host finds by itself.
    if !is_floating && !query.is_tcp() {
        return SK_PASS;
    }
    let Some(found) = frontend::of_edge(Maps, &tuple, query.is_tcp().into()) else {
        return if is_floating { SK_DROP } else { SK_PASS };
    };
    // The packet may have come in on an interface that runs none of the other programs.
    let is_admitted = frontend::drop_reason(Maps, &found, &tuple.src).is_none();
    if is_admitted && (!query.is_tcp() || query.choose_listener::<A>()) {
        SK_PASS
    } else {
        SK_DROP
    }
}

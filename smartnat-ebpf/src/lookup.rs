//! Steers the connections to a port of the edge to its listener, whatever else listens on that port.

use aya_ebpf::bindings::sk_action::{SK_DROP, SK_PASS};
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::decision::frontend;

use crate::kernel::maps::Maps;
use crate::kernel::socket::Query;

/// After `SK_DROP` the host finds no socket, and sends a reset.
#[inline(always)]
pub fn run(query: &Query) -> u32 {
    if !query.is_tcp() {
        SK_PASS
    } else if query.is_ipv6() {
        steer::<Ip6>(query)
    } else {
        steer::<Ip4>(query)
    }
}

#[inline(never)]
fn steer<A: Address>(query: &Query) -> u32 {
    let tuple = query.tuple::<A>();
    let Some(found) = frontend::of_edge(Maps, &tuple) else {
        return SK_PASS;
    };
    // The packet may have come in on an interface that runs none of the other programs.
    let is_admitted = frontend::drop_reason(Maps, &found, &tuple.src).is_none();
    if is_admitted && query.choose_listener::<A>() {
        SK_PASS
    } else {
        SK_DROP
    }
}

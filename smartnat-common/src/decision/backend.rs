//! Picks a new flow's pod and source address, and checks that an open flow may keep its pod.

use super::lookup::Lookup;
use crate::address::Address;
use crate::flow::Tuple;
use crate::hash;
use crate::policy::{Backend, BackendKey, Frontend, MemberKey};

/// How many of a set's pods are searched for the one that a client has affinity to.
pub const AFFINITY_SEARCH: u32 = 1024;

/// The hash that [picks](super::choice::pick) a new flow's pod. Under session affinity it is the same
/// for all of a client's ports.
#[inline(always)]
pub fn client_hash<A: Address>(frontend: &Frontend, tuple: &Tuple<A>) -> u32 {
    let has_affinity = frontend.has(Frontend::AFFINITY);
    hash::client(&tuple.src, if has_affinity { 0 } else { tuple.src_port })
}

/// An index below `count` that is the same for all of a client's ports. It picks the SNAT address
/// ("paired" pooling, RFC 4787, REQ-2).
#[inline(always)]
pub fn by_address<A: Address>(client: &A, count: u32) -> u32 {
    hash::scale(hash::client(client, 0), count)
}

#[inline(always)]
pub fn at(maps: impl Lookup, set: u32, index: u32) -> Option<Backend> {
    maps.backend(&BackendKey { set, index })
}

/// Whether the pod sees the client's own address. A pod that reaches itself gets SNAT all the same,
/// or its replies would not pass through the node.
#[inline(always)]
pub fn preserves_client<A: Address>(frontend: &Frontend, client: &A, pod: &A) -> bool {
    frontend.has(Frontend::PRESERVE_CLIENT) && client.difference(pod) != 0
}

/// The interface that routes to a pod, if the pod is in the frontend's set.
#[inline(always)]
pub fn member<A: Address>(
    maps: impl Lookup,
    frontend: &Frontend,
    pod: &A,
    port: u16,
) -> Option<u32> {
    maps.member(&MemberKey {
        set: frontend.backends,
        address: pod.widen(),
        port,
        reserved: 0,
    })
}

/// [`member`] for the pod of a flow that is translated from `key` to `to`.
#[inline(always)]
pub fn member_of_flow<A: Address>(
    maps: impl Lookup,
    frontend: &Frontend,
    key: &Tuple<A>,
    to: &Tuple<A>,
) -> Option<u32> {
    let first_port = to.dst_port.wrapping_sub(frontend.offset(key.dst_port));
    member(maps, frontend, &to.dst, first_port)
}

//! SNAT of the flows that a pod opens, to its object's public address.
//!
//! They have frontends too, which are found by a packet's source. Such a frontend's one backend is
//! the public address, with a port if the pod's port is a mapped one. Its source set lists the
//! destinations that are exempt, and its one member is the pod.

use super::lookup::Lookup;
use super::{backend, frontend};
use crate::address::Address;
use crate::counters::Reason;
use crate::flow::Tuple;

/// If `object` translates packets with this `key`, fills `to` and returns the pod's interface.
/// The source port in `to` is zero unless the pod's port is mapped.
#[inline(always)]
pub fn translate<A: Address>(
    maps: impl Lookup,
    key: &Tuple<A>,
    to: &mut Tuple<A>,
    tcp: u32,
    object: u16,
) -> Option<u32> {
    let egress = frontend::by_source(maps, key, tcp).filter(|found| found.object == object)?;
    let remote = &key.dst;
    if !remote.is_unicast()
        || remote.is_link_local()
        || maps.local_ifindex(&remote.widen()).is_some()
        || frontend::admitting_rule(maps, &egress, remote).is_some()
    {
        return None;
    }
    let public = backend::at(maps, egress.backends, 0)?;
    *to = Tuple {
        src: A::narrow(&public.address),
        src_port: match public.port {
            0 => 0,
            first => egress.translate_port(key.src_port, first),
        },
        ..*key
    };
    backend::member(maps, &egress, &key.src, 0)
}

/// The interface of a public address that new flows may leave from. The answers to a floating
/// address go to the node that announces it.
#[inline(always)]
pub fn public_ifindex<A: Address>(maps: impl Lookup, public: &A) -> Option<u32> {
    let public = public.widen();
    match maps.served(&public) {
        Some(entry) => entry.is_announced().then_some(entry.ifindex),
        None => maps.held_ifindex(&public),
    }
}

/// Why a packet may not leave as `to`. Replies to a mapped port come in through that port's
/// frontend, so the remote end must be a source that it admits.
#[inline(always)]
pub fn drop_reason<A: Address>(
    maps: impl Lookup,
    to: &Tuple<A>,
    tcp: u32,
    object: u16,
) -> Option<Reason> {
    if to.src_port == 0 {
        return None;
    }
    let reply = to.reversed();
    match frontend::by_destination(maps, &reply, tcp).filter(|found| found.object == object) {
        Some(mapped) => frontend::drop_reason(maps, &mapped, &reply.src),
        None => Some(Reason::Withdrawn),
    }
}

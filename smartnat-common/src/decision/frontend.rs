//! Finds a packet's frontend, and checks its source against the frontend's list.

use super::lookup::Lookup;
use crate::address::Address;
use crate::counters::Reason;
use crate::flow::Tuple;
use crate::node::Settings;
use crate::policy::{Frontend, FrontendKey, Source};
use crate::rule::Rule;
use crate::{TCP, UDP, prefilter};

/// The frontend that a packet is sent to.
#[inline(always)]
pub fn by_destination<A: Address>(
    maps: impl Lookup,
    tuple: &Tuple<A>,
    tcp: u32,
) -> Option<Frontend> {
    find(maps, &tuple.dst, tuple.dst_port, tcp, 0)
}

/// The port of the edge that a packet is sent to.
#[inline(always)]
pub fn of_edge<A: Address>(maps: impl Lookup, tuple: &Tuple<A>, tcp: u32) -> Option<Frontend> {
    let found = by_destination(maps, tuple, tcp)?;
    // Without `black_box`, LLVM tests the flags of a `None` too, and the verifier refuses that.
    core::hint::black_box(found.has(Frontend::EDGE)).then_some(found)
}

/// The egress frontend of the pod that sends a packet.
#[inline(always)]
pub fn by_source<A: Address>(maps: impl Lookup, tuple: &Tuple<A>, tcp: u32) -> Option<Frontend> {
    find(
        maps,
        &tuple.src,
        tuple.src_port,
        tcp,
        FrontendKey::BY_SOURCE,
    )
    .filter(|frontend| !frontend.has(Frontend::WITHDRAWN))
}

#[inline(always)]
fn find<A: Address>(
    maps: impl Lookup,
    address: &A,
    port: u16,
    tcp: u32,
    side: u8,
) -> Option<Frontend> {
    let key = FrontendKey {
        address: address.widen(),
        port,
        protocol: if tcp != 0 { TCP } else { UDP },
        family: side | if A::V6 { 6 } else { 4 },
    };
    let range = || {
        maps.uses(Settings::RANGES)
            .then(|| maps.range(key.into()))?
    };
    maps.frontend(&key).or_else(range)
}

/// Why this frontend drops the client's packets, if it does.
#[inline(always)]
pub fn drop_reason<A: Address>(
    maps: impl Lookup,
    frontend: &Frontend,
    client: &A,
) -> Option<Reason> {
    drop_reason_with(frontend, || {
        admitting_rule(maps, frontend, client).is_some()
    })
}

/// [`drop_reason`], for a caller that has a faster way to search the source list.
#[inline(always)]
pub fn drop_reason_with(frontend: &Frontend, is_listed: impl FnOnce() -> bool) -> Option<Reason> {
    if frontend.has(Frontend::WITHDRAWN) {
        return Some(Reason::Withdrawn);
    }
    if frontend.has(Frontend::UNMAPPED) {
        return Some(Reason::UnmappedPort);
    }
    (!frontend.has(Frontend::OPEN) && !is_listed()).then_some(Reason::SourceDenied)
}

/// The longest match for this address in the frontend's source set, if it admits the address.
#[inline(always)]
pub fn admitting_rule<A: Address>(
    maps: impl Lookup,
    frontend: &Frontend,
    address: &A,
) -> Option<Rule> {
    let source = Source {
        set: frontend.sources,
        address: address.widen(),
    };
    if frontend.prefilter != 0
        && !maps.prefilter_has(&prefilter::bit(
            source.set,
            &source.address,
            frontend.prefilter,
        ))
    {
        return None;
    }
    maps.source(source).filter(|rule| rule.admits != 0)
}

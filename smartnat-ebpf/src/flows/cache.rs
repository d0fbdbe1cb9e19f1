//! Per-CPU caches of frontends and backends, which spare a new flow its hash map lookups.
//!
//! Such a lookup misses the CPU's cache twice on a busy node: for the bucket, and for the element.
//! A cached copy is one line of a small array. It expires before the sets that it names can be
//! freed, so the agent never has to invalidate it.

use smartnat_common::address::Address;
use smartnat_common::cache::{CachedBackend, CachedFrontend};
use smartnat_common::decision::{backend, frontend};
use smartnat_common::policy::{CACHE_SHIFT, Frontend};
use smartnat_common::rule::Admitted;
use smartnat_common::scratch::Packet;
use smartnat_common::slots::{PageKey, SlotPage};

use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::kernel::shared::fence;
use crate::verdict::Verdict;

global_fn!(
    /// Sets `packet.frontend`, and adds its object's epoch to the cookie. `PASS` if there is none.
    #[symbols(sn_frontend4, sn_frontend6)]
    pub fn frontend<A: Address>(packet: &mut Packet<A>) -> Verdict {
        let (address, period) = (packet.tuple.dst.widen(), packet.now >> CACHE_SHIFT);
        let Some((cached, port_and_kind)) = line(packet) else {
            return Verdict::AGAIN;
        };
        let is_current = cached.port_and_kind == port_and_kind
            && cached.period == period
            && cached.address.difference(&address) == 0
            && maps::object(cached.frontend.object)
                .is_some_and(|object| object.epoch == cached.epoch);
        if is_current {
            packet.frontend = cached.frontend;
            packet.cookie = packet.cookie.wrapping_add(cached.epoch);
            return Verdict::FORWARD;
        }

        let Some(first) = frontend::by_destination(Maps, &packet.tuple, packet.tcp()) else {
            return Verdict::PASS;
        };
        let Some(epoch) = maps::object(first.object).map(|object| object.epoch) else {
            return Verdict::AGAIN;
        };
        packet.frontend = first;
        packet.cookie = packet.cookie.wrapping_add(epoch);
        // Read the frontend again after loading the epoch, or a stale one could be cached as
        // current.
        fence(&mut packet.tuple);
        if !frontend::by_destination(Maps, &packet.tuple, packet.tcp())
            .is_some_and(|now| same(&now, &packet.frontend))
        {
            return Verdict::AGAIN;
        }
        // Never cache the catch-all: its epoch does not rise when another object takes this port.
        if !packet.frontend.has(Frontend::UNMAPPED) {
            (cached.address, cached.port_and_kind) = (packet.tuple.dst.widen(), port_and_kind);
            (cached.period, cached.epoch, cached.frontend) = (period, epoch, packet.frontend);
            cached.admitted = Admitted::default();
        }
        Verdict::FORWARD
    }
);

/// Whether the set of `packet.frontend` admits the packet's source. Call after [`frontend`].
#[inline(always)]
pub fn is_listed<A: Address>(packet: &Packet<A>) -> bool {
    let (frontend, source) = (&packet.frontend, &packet.tuple.src);
    let Some((cached, port_and_kind)) = line(packet) else {
        return false;
    };
    if (cached.port_and_kind, cached.frontend.sources) != (port_and_kind, frontend.sources) {
        return false;
    }
    if cached.admitted.holds(source) {
        return true;
    }
    let Some(rule) = frontend::admitting_rule(Maps, frontend, source) else {
        return false;
    };
    if let Some(admitted) = Admitted::around(source, rule) {
        cached.admitted = admitted;
    }
    true
}

/// The cache line for the packet's frontend, and the `port_and_kind` of a hit.
#[inline(always)]
fn line<A: Address>(packet: &Packet<A>) -> Option<(&'static mut CachedFrontend, u32)> {
    let (address, port) = (packet.tuple.dst.widen(), u32::from(packet.tuple.dst_port));
    let kind = packet.tcp() | if A::V6 { 4 } else { 2 };
    // Neighbouring ports never share a line.
    let start = (address.word(3) ^ address.word(1) ^ kind).wrapping_mul(0x9e37_79b9) >> 20;
    Some((maps::cached_frontend(start + port)?, port << 8 | kind))
}

#[inline(always)]
fn same(a: &Frontend, b: &Frontend) -> bool {
    (a.object, a.flags, a.sources, a.backends, a.first_port)
        == (b.object, b.flags, b.sources, b.backends, b.first_port)
}

/// The pod at `index` of the set of `packet.frontend`.
#[inline(always)]
pub fn backend<A: Address>(packet: &Packet<A>, index: u32) -> Option<&'static CachedBackend> {
    let (set, period) = (packet.frontend.backends, packet.now >> CACHE_SHIFT);
    let cached = backend_line(set, index)?;
    if (cached.set, cached.index, cached.period) != (set, index, period) {
        cached.set = 0;
        let pod = backend::at(Maps, set, index)?;
        (cached.address, cached.source, cached.port) = (pod.address, pod.source, pod.port);
        cached.ifindex = backend::member(Maps, &packet.frontend, &cached.address, cached.port)?;
        (cached.set, cached.index, cached.period) = (set, index, period);
    }
    Some(cached)
}

/// A page of the slots of a set of `active` pods. It is cached as if it were one more pod.
#[inline(always)]
pub fn slot_page(set: u32, active: u32, page: u32, now: u32) -> Option<&'static SlotPage> {
    let (index, period) = (active.wrapping_add(page), now >> CACHE_SHIFT);
    let cached = backend_line(set, index)?.as_page();
    if (cached.set, cached.index, cached.period) != (set, index, period) {
        cached.page = *maps::slot_page(&PageKey { set, page })?;
        (cached.set, cached.index, cached.period) = (set, index, period);
    }
    Some(&cached.page)
}

#[inline(always)]
fn backend_line(set: u32, index: u32) -> Option<&'static mut CachedBackend> {
    // Set ids are consecutive and most sets are small, so this stride rarely collides.
    maps::cached_backend(set.wrapping_add(index.wrapping_mul(1367)))
}

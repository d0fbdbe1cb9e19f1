//! Each CPU's copies of the frontends and backends that it has just used.
//!
//! A lookup in a hash map reads a bucket and an element, on two pages that a busy node has long
//! lost from its caches. A copy is one line of a small array. It lapses before the sets that it
//! names can be freed, so the agent never has to know of it.

use smartnat_common::address::{Address, Ip6};
use smartnat_common::policy::{COPY_SHIFT, Frontend};
use smartnat_common::rule::Admitted;

use super::{backend, policy};
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::packet::Packet;
use crate::verdict::Verdict;

/// A per-CPU value may not exceed 32 KiB, so the lines come in pages.
pub const LINES: usize = 256;

#[repr(C)]
pub struct KnownFrontend {
    address: Ip6,
    /// Never zero in a line that is in use.
    port_and_kind: u32,
    period: u32,
    epoch: u32,
    frontend: Frontend,
    /// The prefix that last let a client in.
    admitted: Admitted,
}

#[repr(C)]
pub struct KnownBackend {
    /// Zero in a line that is not in use.
    set: u32,
    index: u32,
    period: u32,
    pub ifindex: u32,
    pub address: Ip6,
    pub source: Ip6,
    pub port: u16,
    reserved: [u16; 7],
}

const _: () = assert!(size_of::<KnownFrontend>() == 64 && size_of::<KnownBackend>() == 64);

separate! {
    /// Sets `packet.frontend`, and adds its object's epoch to the cookie. `PASS` if there is none.
    [sn_frontend4, sn_frontend6]
    pub fn frontend<A>(packet: &mut Packet<A>) -> Verdict {
        let (address, period) = (packet.tuple.dst.widen(), packet.now >> COPY_SHIFT);
        let Some((known, port_and_kind)) = line(packet) else { return Verdict::AGAIN };
        let is_current = known.port_and_kind == port_and_kind
            && known.period == period
            && known.address.difference(&address) == 0
            && maps::object(known.frontend.object).is_some_and(|object| object.epoch == known.epoch);
        if is_current {
            packet.frontend = known.frontend;
            packet.cookie = packet.cookie.wrapping_add(known.epoch);
            return Verdict::FORWARD;
        }

        let Some(first) = policy::frontend(&packet.tuple, packet.tcp()) else { return Verdict::PASS };
        let Some(epoch) = maps::object(first.object).map(|object| object.epoch) else { return Verdict::AGAIN };
        packet.frontend = first;
        packet.cookie = packet.cookie.wrapping_add(epoch);
        // An epoch vouches only for what was read after it, so the frontend is read once more.
        if !policy::frontend(&packet.tuple, packet.tcp()).is_some_and(|now| same(&now, &packet.frontend)) {
            return Verdict::AGAIN;
        }
        // No epoch tells that a port of a dedicated address has found an object.
        if !packet.frontend.has(Frontend::UNMAPPED) {
            (known.address, known.port_and_kind) = (packet.tuple.dst.widen(), port_and_kind);
            (known.period, known.epoch, known.frontend) = (period, epoch, packet.frontend);
            known.admitted = Admitted::default();
        }
        Verdict::FORWARD
    }
}

/// Whether the set of `packet.frontend` admits the packet's source. Call after [`frontend`].
#[inline(always)]
pub fn is_listed<A: Address>(packet: &Packet<A>) -> bool {
    let (frontend, source) = (&packet.frontend, &packet.tuple.src);
    let Some((known, port_and_kind)) = line(packet) else {
        return false;
    };
    if (known.port_and_kind, known.frontend.sources) != (port_and_kind, frontend.sources) {
        return false;
    }
    if known.admitted.holds(source) {
        return true;
    }
    let Some(rule) = policy::admitting(frontend, source) else {
        return false;
    };
    if let Some(admitted) = Admitted::around(source, rule) {
        known.admitted = admitted;
    }
    true
}

/// The place for a copy of the packet's frontend, and the `port_and_kind` that it would have.
#[inline(always)]
fn line<A: Address>(packet: &Packet<A>) -> Option<(&'static mut KnownFrontend, u32)> {
    let (address, port) = (packet.tuple.dst.widen(), u32::from(packet.tuple.dst_port));
    let kind = packet.tcp() | if A::V6 { 4 } else { 2 };
    // Neighbouring ports never share a line.
    let start = (address.word(3) ^ address.word(1) ^ kind).wrapping_mul(0x9e37_79b9) >> 20;
    Some((maps::known_frontend(start + port)?, port << 8 | kind))
}

#[inline(always)]
fn same(a: &Frontend, b: &Frontend) -> bool {
    (a.object, a.flags, a.sources, a.backends, a.first_port)
        == (b.object, b.flags, b.sources, b.backends, b.first_port)
}

/// The pod at `index` of the set of `packet.frontend`.
#[inline(always)]
pub fn backend<A: Address>(packet: &Packet<A>, index: u32) -> Option<&'static KnownBackend> {
    let (set, period) = (packet.frontend.backends, packet.now >> COPY_SHIFT);
    // Sets are numbered in turn, and most have few pods.
    let known = maps::known_backend(set.wrapping_add(index.wrapping_mul(1367)))?;
    if (known.set, known.index, known.period) != (set, index, period) {
        known.set = 0;
        let pod = backend::at(set, index)?;
        (known.address, known.source, known.port) = (pod.address, pod.source, pod.port);
        known.ifindex = policy::member(&packet.frontend, &known.address, known.port)?;
        (known.set, known.index, known.period) = (set, index, period);
    }
    Some(known)
}

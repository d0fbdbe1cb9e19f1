//! Safe access to every map but the flow tables and the ring.
//!
//! Per-CPU values are handed out as `&mut`: a program is not interrupted by another that uses the
//! same entry, and no caller holds two references to one entry.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::lpm_trie::Key;
use smartnat_common::address::Address;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::flow::{Hop, State};
use smartnat_common::maps::types::*;
use smartnat_common::{hash, lifecycle, prefilter};

use super::shared::Shared;
use super::statics::*;

/// The maps, as the shared decisions read them.
#[derive(Clone, Copy)]
pub struct Maps;

impl Lookup for Maps {
    #[inline(always)]
    fn settings(&self) -> Option<&Settings> {
        settings()
    }

    #[inline(always)]
    fn frontend(self, key: &FrontendKey) -> Option<Frontend> {
        copy(FRONTENDS.get_ptr(key))
    }

    #[inline(always)]
    fn range(self, key: RangeKey) -> Option<Frontend> {
        RANGES.get(&Key::new(RangeKey::ALL_BITS, key)).copied()
    }

    #[inline(always)]
    fn prefilter_has(self, bit: &prefilter::Bit) -> bool {
        PREFILTER
            .get(bit.page)
            .is_some_and(|page| page[bit.word % prefilter::WORDS] & bit.mask != 0)
    }

    #[inline(always)]
    fn source(self, source: Source) -> Option<Rule> {
        SOURCES.get(&Key::new(Source::ALL_BITS, source)).copied()
    }

    #[inline(always)]
    fn backend(self, key: &BackendKey) -> Option<Backend> {
        copy(BACKENDS.get_ptr(key))
    }

    #[inline(always)]
    fn member(self, key: &MemberKey) -> Option<u32> {
        copy(MEMBERS.get_ptr(key))
    }

    #[inline(always)]
    fn held_ifindex(self, address: &Ip6) -> Option<u32> {
        copy(ADDRESSES.get_ptr(address))
    }

    #[inline(always)]
    fn floating(self, address: &Ip6) -> Option<Floating> {
        copy(FLOATING.get_ptr(address))
    }

    #[inline(always)]
    fn idle_timeout(self, id: u16, state: State) -> Option<u32> {
        Some(lifecycle::routine_timeout(state, object(id)?))
    }

    #[inline(always)]
    fn flows(self, object: u16) -> Option<u32> {
        Some(open_flows(object)?.get())
    }
}

#[inline(always)]
pub(super) fn per_cpu<T>(value: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: it is a per-CPU value; see the top of this file.
    value.map(|value| unsafe { &mut *value })
}

#[inline(always)]
fn copy<T: Copy>(value: Option<*const T>) -> Option<T> {
    // SAFETY: the kernel keeps a value that it has looked up until the program ends.
    value.map(|value| unsafe { *value })
}

#[inline(always)]
fn immutable<T>(value: Option<*const T>) -> Option<&'static T> {
    // SAFETY: as in `copy`. It is part of a set, which nobody changes while a frontend can name it.
    value.map(|value| unsafe { &*value })
}

#[inline(always)]
fn shared<T: Copy>(value: Option<*mut T>) -> Option<Shared<T>> {
    // SAFETY: each caller passes an aligned integer in a map's value.
    value.map(|value| unsafe { Shared::new(value) })
}

#[inline(always)]
pub(super) fn scratch<A: Address>(index: u32) -> Option<&'static mut Packet<A>> {
    per_cpu(if A::V6 {
        PACKET6.get_ptr_mut(index).map(|packet| packet.cast())
    } else {
        PACKET4.get_ptr_mut(index).map(|packet| packet.cast())
    })
}

#[inline(always)]
pub fn packet<A: Address>() -> Option<&'static mut Packet<A>> {
    scratch(0)
}

/// The gc program has its own, since older kernels let packets interrupt it.
#[inline(always)]
pub fn gc_scratch<A: Address>() -> Option<&'static mut Packet<A>> {
    scratch(1)
}

/// `smartnat flows --kill` runs in its own process, and may preempt the agent's gc.
#[inline(always)]
pub fn kill_scratch<A: Address>() -> Option<&'static mut Packet<A>> {
    scratch(2)
}

/// For evicting a flow of the other family than the packet's, or of the same.
#[inline(always)]
pub fn backlog_scratch<A: Address>(is_import: bool) -> Option<&'static mut Packet<A>> {
    scratch(3 + u32::from(is_import))
}

/// Older kernels let packets and gc interrupt an import. The agent runs one import at a time.
#[inline(always)]
pub fn import_scratch<A: Address>() -> Option<&'static mut Import<A>> {
    per_cpu(if A::V6 {
        IMPORT6.get_ptr_mut(0).map(|import| import.cast())
    } else {
        IMPORT4.get_ptr_mut(0).map(|import| import.cast())
    })
}

#[inline(always)]
pub fn exports_lost() -> Option<Shared<u64>> {
    shared(EXPORTS_LOST.get_ptr_mut(0))
}

#[inline(always)]
pub fn workspace() -> Option<&'static mut Workspace> {
    per_cpu(WORKSPACE.get_ptr_mut(0))
}

#[inline(always)]
pub fn counters(object: u16) -> Option<&'static mut Counters> {
    let id = u32::from(object);
    per_cpu(
        COUNTERS
            .get_ptr_mut(id)
            .or_else(|| MORE_COUNTERS.get_ptr_mut(id)),
    )
}

#[inline(always)]
pub fn pool_hint(key: u32) -> Option<&'static mut PoolHint> {
    per_cpu(POOL_HINT.get_ptr_mut(key % POOL_HINTS as u32))
}

#[inline(always)]
pub fn object_budget(index: u32) -> Option<Shared<u64>> {
    shared(OBJECT_BUDGET.get_ptr_mut(index))
}

#[inline(always)]
pub fn source_budget(hash: u32) -> Option<Shared<u64>> {
    shared(SOURCE_BUDGET.get_ptr_mut(hash::scale(hash, SOURCE_BUDGETS)))
}

/// How many cells have been pushed onto an object's backlog, and how many popped.
#[inline(always)]
pub fn backlog_ends(object: u16) -> Option<(Shared<u32>, Shared<u32>)> {
    let ends = BACKLOG_ENDS.get_ptr_mut(object.into())?;
    let popped = ends.wrapping_byte_add(core::mem::offset_of!(BacklogEnds, popped));
    shared(Some(ends.cast())).zip(shared(Some(popped.cast())))
}

#[inline(always)]
pub fn backlog_len() -> u32 {
    (BACKLOG_PAGE_MASK.load() + 1) * BACKLOG_PAGE
}

#[inline(always)]
pub fn backlog_cell(object: u16, position: u32) -> Option<Shared<u32>> {
    let page = (position / BACKLOG_PAGE) & BACKLOG_PAGE_MASK.load();
    let cells = BACKLOG.get_ptr_mut(page * BACKLOGS + u32::from(object) % BACKLOGS)?;
    let index = (position % BACKLOG_PAGE) as usize;
    shared(Some(cells.cast::<u32>().wrapping_add(index)))
}

/// The MTU of the route to this address over this interface, if the route sets one.
#[inline(always)]
pub fn route_mtu<A: Address>(ifindex: u32, address: &A) -> Option<u16> {
    let key = RouteKey {
        ifindex,
        family: if A::V6 { 6 } else { 4 },
        address: address.widen(),
    };
    ROUTE_MTUS.get(&Key::new(RouteKey::ALL_BITS, key)).copied()
}

/// The entry of a pod that is behind a tunnel.
#[inline(always)]
pub fn bypass<A: Address>(pod: &A) -> Option<&'static Bypass> {
    if !Maps.uses(Settings::BYPASSES) {
        return None;
    }
    // SAFETY: as in `copy`.
    (BYPASSES.get_ptr(pod.widen())).map(|entry| unsafe { &*entry })
}

#[inline(always)]
pub fn recent_drops(object: u16) -> Option<&'static mut RecentDrops> {
    // SAFETY: other CPUs write it too, but any bytes are valid, no index is taken from them
    // unchecked, and the reader discards an entry that is torn.
    (RECENT_DROPS.get_ptr_mut(object.into())).map(|recent| unsafe { &mut *recent })
}

#[inline(always)]
pub fn trace() -> Option<&'static Trace> {
    TRACE.get(0)
}

#[inline(always)]
pub fn trace_budget() -> Option<&'static mut TraceBudget> {
    per_cpu(TRACE_BUDGET.get_ptr_mut(0))
}

#[inline(always)]
pub fn settings() -> Option<&'static Settings> {
    SETTINGS.get(0)
}

#[inline(always)]
pub fn cached_frontend(line: u32) -> Option<&'static mut CachedFrontend> {
    let page = FRONTEND_CACHE.get_ptr_mut((line / LINES as u32) & CACHE_PAGE_MASK.load());
    Some(&mut per_cpu(page)?[line as usize % LINES])
}

#[inline(always)]
pub fn cached_backend(line: u32) -> Option<&'static mut CachedBackend> {
    let page = BACKEND_CACHE.get_ptr_mut((line / LINES as u32) & CACHE_PAGE_MASK.load());
    Some(&mut per_cpu(page)?[line as usize % LINES])
}

#[inline(always)]
pub fn slot_page(key: &PageKey) -> Option<&'static SlotPage> {
    immutable(SLOT_PAGES.get_ptr(key))
}

#[inline(always)]
pub fn slot_bitmap(set: u32) -> Option<&'static SlotBitmap> {
    immutable(SLOT_BITMAPS.get_ptr(set))
}

#[inline(always)]
pub fn affinity(key: &ClientKey) -> Option<Affinity> {
    copy(AFFINITY.get_ptr(key))
}

#[inline(always)]
pub fn set_affinity(key: &ClientKey, affinity: &Affinity) {
    // If this fails, the hash still picks the same pod until the pods change.
    let _ = AFFINITY.insert(key, affinity, 0);
}

#[inline(always)]
pub fn object_rate(object: u16) -> Option<Shared<u64>> {
    shared(OBJECT_RATES.get_ptr_mut(object.into()))
}

#[inline(always)]
pub fn source_rate(key: &ClientKey) -> Option<u64> {
    copy(SOURCE_RATES.get_ptr(key))
}

#[inline(always)]
pub fn set_source_rate(key: &ClientKey, arrival: u64) {
    // An LRU map makes room, so this fails only in a race. The flow is then not charged.
    let _ = SOURCE_RATES.insert(key, arrival, 0);
}

#[inline(always)]
pub fn object(id: u16) -> Option<&'static ObjectConfig> {
    OBJECTS.get(id.into())
}

#[inline(always)]
pub fn open_flows(object: u16) -> Option<Shared<u32>> {
    shared(USAGE.get_ptr_mut(object.into()).map(|usage| usage.cast()))
}

#[inline(always)]
pub fn closed_flows(object: u16) -> Option<Shared<u32>> {
    let field = |usage: *mut Usage| usage.wrapping_byte_add(core::mem::offset_of!(Usage, closed));
    shared(
        USAGE
            .get_ptr_mut(object.into())
            .map(|usage| field(usage).cast()),
    )
}

#[inline(always)]
pub fn usage(object: u16) -> Usage {
    Usage {
        flows: open_flows(object).map_or(0, Shared::get),
        closed: closed_flows(object).map_or(0, Shared::get),
    }
}

#[inline(always)]
pub fn fill<A: Address>() -> Option<Shared<u32>> {
    shared(FILL.get_ptr_mut(A::V6.into()))
}

#[inline(always)]
pub fn device(index: u16) -> Option<&'static Device> {
    DEVICES.get(index.into())
}

/// An interface's entry and its index. A bridge's port gives the bridge.
#[inline(always)]
pub fn find_device(ifindex: u32) -> Option<(u16, &'static Device)> {
    let place = |hints: *mut [u16; _]| {
        hints
            .cast::<u16>()
            .wrapping_add((ifindex % MAX_DEVICES) as usize)
    };
    let hint = shared(DEVICE_HINTS.get_ptr_mut(0).map(place))?;
    let index = hint.get();
    if let Some(device) = device(index).filter(|device| device.ifindex == ifindex && ifindex != 0) {
        return Some((index, device));
    }
    let index = copy(IFINDEXES.get_ptr(ifindex))? as u16;
    let device = device(index)?;
    if device.ifindex == ifindex {
        hint.set(index);
    }
    Some((index, device))
}

#[inline(always)]
pub fn device_of(ifindex: u32) -> Option<&'static Device> {
    Some(find_device(ifindex)?.1)
}

/// The interface that has this address, if it is local.
#[inline(always)]
pub fn local_ifindex<A: Address>(address: &A) -> Option<u32> {
    Maps.local_ifindex(&address.widen())
}

/// The entry of a floating address, served or not.
#[inline(always)]
pub fn floating<A: Address>(address: &A) -> Option<&'static Floating> {
    if !Maps.uses(Settings::FLOATING) {
        return None;
    }
    // SAFETY: as in `copy`.
    (FLOATING.get_ptr(address.widen())).map(|entry| unsafe { &*entry })
}

/// An entry's flags, and its `has_rival` and `rival` as one word. Write them at once: an update by
/// the agent replaces the element, and the kernel reuses the old one without waiting for programs.
#[inline(always)]
pub fn floating_words<A: Address>(address: &A) -> Option<(Shared<u32>, Shared<u64>)> {
    let entry = FLOATING.get_ptr_mut(address.widen())?;
    let flags = entry.wrapping_byte_add(core::mem::offset_of!(Floating, flags));
    let rival = entry.wrapping_byte_add(core::mem::offset_of!(Floating, has_rival));
    shared(Some(flags.cast())).zip(shared(Some(rival.cast())))
}

/// The UDP port on which this peer's probes are reflected.
#[inline(always)]
pub fn peer_port<A: Address>(peer: &A) -> Option<u32> {
    copy(PEERS.get_ptr(peer.widen()))
}

#[inline(always)]
pub fn bfd(key: &BfdKey) -> Option<&'static mut BfdSession> {
    // SAFETY: any bytes are valid, and each field stands alone. One router's packets reach one CPU.
    // If the agent replaces the element meanwhile, the next packet rewrites what this one wrote.
    BFD.get_ptr_mut(key).map(|session| unsafe { &mut *session })
}

#[inline(always)]
pub fn failover() -> Option<&'static Failover> {
    FAILOVER.get(0)
}

#[inline(always)]
pub fn snat_address<A: Address>(index: u32) -> Option<A> {
    SNAT.get(u32::from(A::V6) * MAX_SNAT_ADDRESSES + index)
        .map(A::narrow)
}

/// When this neighbour, or one that hashes alike, last got a packet through the kernel.
#[inline(always)]
pub fn confirmed(hop: Hop) -> Option<Shared<u32>> {
    let hash = bytemuck::cast::<_, u64>(hop).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    shared(CONFIRMED.get_ptr_mut((hash >> (64 - NEIGHBOUR_BITS)) as u32))
}

#[inline(always)]
pub fn fragment_id() -> Option<Shared<u32>> {
    shared(FRAGMENT_ID.get_ptr_mut(0))
}

#[inline(always)]
pub fn datagram(key: &DatagramKey) -> Option<Datagram> {
    copy(DATAGRAMS.get_ptr(key))
}

#[inline(always)]
pub fn set_datagram(key: &DatagramKey, datagram: &Datagram) -> bool {
    DATAGRAMS.insert(key, datagram, 0).is_ok()
}

#[inline(always)]
pub fn early(key: &EarlyKey) -> Option<&'static Early> {
    // SAFETY: as in `copy`. A flood can reuse the entry meanwhile, so its reader checks its key.
    EARLY.get_ptr(key).map(|early| unsafe { &*early })
}

/// Fails if the key is taken.
#[inline(always)]
pub fn add_early(key: &EarlyKey, early: &Early) -> bool {
    EARLY.insert(key, early, BPF_NOEXIST.into()).is_ok()
}

#[inline(always)]
pub fn remove_early(key: &EarlyKey) -> bool {
    EARLY.remove(key).is_ok()
}

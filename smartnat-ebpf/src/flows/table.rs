//! Finds, adds and removes single entries, without locks. `smartnat_common::flow` has the layout.

use smartnat_common::address::Address;
use smartnat_common::flow::{PROBE_MASK, PROBES, State, Tuple, distance, flag, occupancy};
use smartnat_common::hash;
use smartnat_common::node::Settings;

use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::slot::{self, MAIN, NEXT, NONE, Slot};
use crate::packet::Half;

/// What [`link`] returns.
pub const LINKED: u32 = 1;
pub const EXISTS: u32 = 2;
pub const NO_ROOM: u32 = 0;

/// How often an insertion may lose to others at the same home.
const ATTEMPTS: u32 = 8;

#[inline(always)]
pub fn home<A: Address>(settings: &Settings, key: &Tuple<A>, tcp: u32, table: u32) -> u32 {
    table
        | hash::scale(
            hash::flow(&settings.secret, key, tcp),
            slot::homes::<A>(table),
        )
}

/// The table that takes new flows.
#[inline(always)]
pub fn current<A: Address>(settings: &Settings) -> u32 {
    let switched = settings.resizing & (1 << u32::from(A::V6)) != 0;
    if slot::is_resizing::<A>() && switched {
        NEXT
    } else {
        MAIN
    }
}

#[inline(always)]
pub fn holds<A: Address>(slot: Slot<A>, state: State, key: &Tuple<A>, tcp: u32) -> bool {
    state.is_live() && u32::from(state.flags & flag::TCP) == tcp && slot.has_key(key)
}

/// The slot that holds this key, or `NONE`.
///
/// A resize adds an entry to the next table before it takes it from the main one, so this order
/// cannot miss it.
#[inline(always)]
pub fn locate<A: Address>(key: &mut Tuple<A>, tcp: u32) -> u32 {
    let at = search(key, tcp, MAIN);
    if at == NONE && slot::is_resizing::<A>() {
        search(key, tcp, NEXT)
    } else {
        at
    }
}

/// Copies the entry at `half.at` into `half`, and says whether the copy is whole and live.
#[inline(always)]
pub fn copy<A: Address>(half: &mut Half<A>) -> bool {
    copy_entry(half) != 0
}

separate! {
    [sn_search4, sn_search6]
    fn search<A>(key: &mut Tuple<A>, tcp: u32, table: u32) -> u32 {
        let Some(settings) = maps::settings() else { return NONE };
        let home = home(settings, key, tcp, table);
        let Some(slot) = Slot::<A>::at(home) else { return NONE };
        let mut places = slot.occupied().get() & PROBE_MASK;
        for probe in 0..PROBES {
            if places == 0 {
                break;
            }
            let at = home + distance(probe);
            if places & 1 != 0 && is_at(key, tcp, at) != 0 {
                return at;
            }
            places >>= 1;
        }
        NONE
    }
}

separate! {
    [sn_is_at4, sn_is_at6]
    fn is_at<A>(key: &mut Tuple<A>, tcp: u32, at: u32) -> u32 {
        Slot::<A>::at(at).is_some_and(|slot| holds(slot, slot.state(), key, tcp)).into()
    }
}

separate! {
    [sn_copy4, sn_copy6]
    fn copy_entry<A>(half: &mut Half<A>) -> u32 {
        let Some(slot) = Slot::<A>::at(half.at) else { return 0 };
        let flow = &mut half.flow;
        flow.state = slot.state();
        flow.cookie = slot.cookie();
        flow.hop = slot.hop();
        flow.expires = slot.expires();
        flow.ingress = slot.ingress();
        flow.ack = slot.ack();
        flow.object = slot.object();
        flow.mtu = slot.mtu();
        flow.key = slot.key();
        flow.to = slot.to();
        (flow.state.is_live() && slot.state().version == flow.state.version).into()
    }
}

separate! {
    /// Adds `half.flow` to a table unless its key is there, and sets `half.at`.
    [sn_link4, sn_link6]
    pub fn link<A>(half: &mut Half<A>, table: u32) -> u32 {
        let Some(settings) = maps::settings() else { return NO_ROOM };
        let home = home(settings, &half.flow.key, half.tcp(), table);
        let Some(occupied) = Slot::<A>::at(home).map(Slot::occupied) else { return NO_ROOM };
        let mut probe = PROBES;
        let mut outcome = NO_ROOM;
        for _ in 0..ATTEMPTS {
            let before = occupied.get();
            let tcp = half.tcp();
            if before & PROBE_MASK != 0 && search(&mut half.flow.key, tcp, table) != NONE {
                outcome = EXISTS;
                break;
            }
            if probe >= PROBES {
                probe = claim(half, home);
                if probe >= PROBES {
                    break;
                }
            }
            // The count in the top bits fails the swap after any other insertion here.
            if occupied.swap(before, (before | 1 << probe).wrapping_add(1 << PROBES)) {
                return LINKED;
            }
        }
        if probe < PROBES {
            free::<A>(half.at);
        }
        outcome
    }
}

separate! {
    /// Writes `half.flow` to a free place of this home, and returns which, or `PROBES`.
    [sn_claim4, sn_claim6]
    fn claim<A>(half: &mut Half<A>, home: u32) -> u32 {
        for probe in 0..PROBES {
            if occupy(half, home + distance(probe)) != 0 {
                return probe;
            }
        }
        PROBES
    }
}

separate! {
    [sn_occupy4, sn_occupy6]
    fn occupy<A>(half: &mut Half<A>, at: u32) -> u32 {
        let Some(slot) = Slot::<A>::at(at) else { return 0 };
        let state = slot.state();
        let claimed = State { occupancy: occupancy::CLAIMED, ..state };
        if state.occupancy != occupancy::FREE || !slot.swap_state(state, claimed) {
            return 0;
        }
        half.at = at;
        let flow = &mut half.flow;
        flow.state.version = state.version;
        slot.set_hop(flow.hop);
        slot.set_stamp(flow.cookie);
        slot.set_expires(flow.expires);
        slot.set_ingress(flow.ingress);
        slot.set_ack(flow.ack);
        slot.set_object(flow.object);
        slot.set_mtu(flow.mtu);
        slot.set_tuples(&flow.key, &flow.to);
        // A swap, unlike a store, lets no CPU see the state before the rest.
        slot.swap_state(claimed, flow.state).into()
    }
}

separate! {
    /// Removes the entry with this key from the slot `at`. The caller holds its pair.
    [sn_unlink4, sn_unlink6]
    pub fn unlink<A>(key: &mut Tuple<A>, tcp: u32, at: u32) -> u32 {
        let Some(settings) = maps::settings() else { return 0 };
        let home = home(settings, key, tcp, at & NEXT);
        let Some(occupied) = Slot::<A>::at(home).map(Slot::occupied) else { return 0 };
        let Some(probe) = (0..PROBES).find(|&probe| home + distance(probe) == at) else {
            return 0;
        };
        occupied.add((1_u64 << probe).wrapping_neg());
        free::<A>(at);
        1
    }
}

#[inline(always)]
fn free<A: Address>(at: u32) {
    if let Some(slot) = Slot::<A>::at(at) {
        slot.set_state(State {
            version: slot.state().version.wrapping_add(1),
            ..State::default()
        });
    }
}

//! The gc program: it sweeps a table, migrates its flows for a resize, or kills one flow.

use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::decision::provisional;
use smartnat_common::flow::{flag, occupancy};
use smartnat_common::node::FlowOp;
use smartnat_common::scratch::{CtEntry, Packet};
use smartnat_common::{clock, hash};

use super::revalidate::revalidate;
use super::table::{self, LINKED};
use super::{backlog, export, pair};
use crate::header::ETHERNET_LEN;
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::kernel::slot::{NEXT, NONE, Slot};
use crate::kernel::{helpers, maps};
use crate::verdict::Verdict;

#[inline(always)]
pub fn run(skb: Skb) -> i32 {
    let result = skb
        .load::<FlowOp>(ETHERNET_LEN)
        .and_then(|op| match op.family {
            4 => perform::<Ip4>(skb, op),
            _ => perform::<Ip6>(skb, op),
        });
    result.map_or(-1, u32::cast_signed)
}

#[inline(always)]
fn perform<A: Address>(skb: Skb, op: FlowOp) -> Option<u32> {
    if matches!(op.task, FlowOp::KILL_TCP | FlowOp::KILL_UDP) {
        let pair = &mut maps::kill_scratch::<A>()?.pair;
        pair.original.flow.key = skb.load(ETHERNET_LEN + size_of::<FlowOp>() as u32)?;
        let tcp = if op.task == FlowOp::KILL_TCP {
            flag::TCP
        } else {
            0
        };
        return Some(match pair::load(pair, tcp.into()) {
            pair::ABSENT | pair::BY_REPLY => FlowOp::ABSENT,
            pair::BY_ORIGINAL if pair::remove(pair) => {
                export::killed(pair);
                FlowOp::KILLED
            }
            _ => FlowOp::BUSY,
        });
    }
    let scratch = maps::gc_scratch::<A>()?;
    scratch.now = clock::from_nanos(helpers::nanos());
    let mut total = 0_u32;
    if op.task == FlowOp::SWEEP {
        for offset in 0..FlowOp::SLOTS {
            total = total.wrapping_add(sweep(scratch, op.first + offset, op.revalidated));
        }
    } else {
        for offset in 0..FlowOp::SLOTS {
            total = total.wrapping_add(migrate(scratch, op.first + offset));
        }
    }
    Some(total)
}

global_fn!(
    /// Removes the flow in this slot if it has expired or is revoked. Returns 1 if that lost a
    /// race.
    #[symbols(sn_sweep4, sn_sweep6)]
    fn sweep<A: Address>(scratch: &mut Packet<A>, at: u32, revalidated: u32) -> u32 {
        let Some(slot) = Slot::<A>::at(at) else {
            return 0;
        };
        let state = slot.state();
        if !state.is_live() || state.has(flag::REPLY) {
            return 0;
        }
        let changed = maps::object(slot.object()).is_some_and(|object| object.epoch > revalidated);
        if backlog::is_listable(state) {
            tend_evictable(scratch, at, changed);
        }
        let idle = clock::remaining(slot.expires(), scratch.now) < 0;
        if !(idle || changed) {
            return 0;
        }
        let pair = &mut scratch.pair;
        pair.original.slot = at;
        let revoked =
            changed && table::copy(&mut pair.original) && revalidate(pair) != Verdict::FORWARD;
        if !(idle || revoked) {
            return 0;
        }
        pair.original.flow.key = slot.key();
        if pair::load(pair, (state.flags & flag::TCP).into()) != pair::BY_ORIGINAL {
            return 1;
        }
        let same_flow =
            pair.original.slot == at && pair.original.flow.state.version == state.version;
        let ends = pair.has_expired(scratch.now) || (revoked && same_flow);
        (ends && !pair::remove(pair)).into()
    }
);

global_fn!(
    /// Keeps an evictable flow in its object's backlog, and ends its provisional state once the
    /// shortage in which it was opened is over.
    #[symbols(sn_tend_evictable4, sn_tend_evictable6)]
    fn tend_evictable<A: Address>(scratch: &mut Packet<A>, at: u32, changed: bool) {
        let Some(slot) = Slot::<A>::at(at) else {
            return;
        };
        let id = slot.object();
        let (Some(settings), Some(object), Some(fill)) =
            (maps::settings(), maps::object(id), maps::fill::<A>())
        else {
            return;
        };
        if object.max_flows != 0 {
            scratch.object = id;
            backlog::list_found(scratch, at, changed);
        }
        let (fill, usage) = (fill.get(), maps::usage(id));
        if !slot.state().is_provisional()
            || provisional::is_crowded(settings, A::V6.into(), fill, object, usage)
        {
            return;
        }
        scratch.to = slot.to().reversed();
        if !provisional::is_quiet(settings, fill) && !are_ports_plenty(scratch) {
            return;
        }
        scratch.pair.original.flow.key = slot.key();
        if pair::load(&mut scratch.pair, 0) == pair::BY_ORIGINAL && protect(&scratch.pair.reply) {
            protect(&scratch.pair.original);
        }
    }
);

global_fn!(
    /// Probes the UDP pool that has the reply tuple `scratch.to`. Any number of objects may share it.
    #[symbols(sn_ports_plenty4, sn_ports_plenty6)]
    fn are_ports_plenty<A: Address>(scratch: &mut Packet<A>) -> bool {
        let Some(settings) = maps::settings() else {
            return false;
        };
        for _ in 0..provisional::PROBES {
            let index = hash::scale(helpers::random(), settings.snat_ports);
            scratch.to.dst_port = settings.snat_port(index);
            if table::locate(&mut scratch.to, 0) != NONE {
                return false;
            }
        }
        true
    }
);

/// Clears an entry's provisional flag. Returns false if that lost a race.
#[inline(always)]
fn protect<A: Address>(entry: &CtEntry<A>) -> bool {
    let (before, mut after) = (entry.flow.state, entry.flow.state);
    after.flags &= !flag::PROVISIONAL;
    Slot::<A>::at(entry.slot).is_some_and(|slot| slot.compare_exchange_state(before, after))
}

global_fn!(
    /// Moves the flow in this slot to the next table. Returns 1 if it is still here.
    #[symbols(sn_migrate4, sn_migrate6)]
    fn migrate<A: Address>(scratch: &mut Packet<A>, at: u32) -> u32 {
        let Some(slot) = Slot::<A>::at(at) else {
            return 0;
        };
        let state = slot.state();
        if state.occupancy == occupancy::FREE || state.has(flag::REPLY) {
            return 0;
        }
        let (old, new) = (&mut scratch.pair, &mut scratch.other);
        old.original.flow.key = slot.key();
        let loaded = pair::load(old, (state.flags & flag::TCP).into()) == pair::BY_ORIGINAL;
        if !loaded || old.original.slot != at || !pair::try_lock(old) {
            return 1;
        }
        new.original.slot = old.original.slot;
        new.reply.slot = old.reply.slot;
        let copied = table::copy(&mut new.original)
            && table::copy(&mut new.reply)
            && table::link(&mut new.reply, NEXT) == LINKED
            && pair::link_original(new, NEXT) == LINKED;
        if !copied {
            pair::unlock(old);
            return 1;
        }
        pair::unlink(old);
        pair::unlock(new);
        0
    }
);

//! Chores: sweeping a table, moving its flows to one of another size, and ending one flow.

use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::clock;
use smartnat_common::flow::{flag, occupancy};
use smartnat_common::node::FlowOp;

use super::table::{self, LINKED};
use super::{pair, policy};
use crate::kernel::function::separate;
use crate::kernel::skb::Skb;
use crate::kernel::slot::{NEXT, Slot};
use crate::kernel::{helpers, maps};
use crate::packet::Packet;
use crate::parse::ETHERNET;
use crate::verdict::Verdict;

#[inline(always)]
pub fn run(skb: Skb) -> i32 {
    let result = skb.load::<FlowOp>(ETHERNET).and_then(|op| match op.family {
        4 => perform::<Ip4>(skb, op),
        _ => perform::<Ip6>(skb, op),
    });
    result.map_or(-1, u32::cast_signed)
}

#[inline(always)]
fn perform<A: Address>(skb: Skb, op: FlowOp) -> Option<u32> {
    if matches!(op.task, FlowOp::KILL_TCP | FlowOp::KILL_UDP) {
        let pair = &mut maps::kill_memory::<A>()?.pair;
        pair.request.flow.key = skb.load(ETHERNET + size_of::<FlowOp>() as u32)?;
        let tcp = if op.task == FlowOp::KILL_TCP {
            flag::TCP
        } else {
            0
        };
        return Some(match pair::load(pair, tcp.into()) {
            pair::ABSENT | pair::BY_REPLY => FlowOp::ABSENT,
            pair::BY_REQUEST if pair::remove(pair) != 0 => FlowOp::KILLED,
            _ => FlowOp::BUSY,
        });
    }
    let memory = maps::chore_memory::<A>()?;
    memory.now = clock::from_nanos(helpers::nanos());
    let mut total = 0_u32;
    if op.task == FlowOp::SWEEP {
        for offset in 0..FlowOp::SLOTS {
            total = total.wrapping_add(sweep(memory, op.first + offset, op.revalidated));
        }
    } else {
        for offset in 0..FlowOp::SLOTS {
            total = total.wrapping_add(relocate(memory, op.first + offset));
        }
    }
    Some(total)
}

separate! {
    /// Returns 1 if the flow in this slot should go, and another CPU was in the way.
    [sn_sweep4, sn_sweep6]
    fn sweep<A>(memory: &mut Packet<A>, at: u32, revalidated: u32) -> u32 {
        let Some(slot) = Slot::<A>::at(at) else { return 0 };
        let state = slot.state();
        if !state.is_live() || state.has(flag::REPLY) {
            return 0;
        }
        let changed = maps::object(slot.object()).is_some_and(|object| object.epoch > revalidated);
        let idle = clock::remaining(slot.expires(), memory.now) < 0;
        if !(idle || changed) {
            return 0;
        }
        let pair = &mut memory.pair;
        pair.request.at = at;
        let barred = changed && table::copy(&mut pair.request) && policy::review(pair) != Verdict::FORWARD;
        if !(idle || barred) {
            return 0;
        }
        pair.request.flow.key = slot.key();
        if pair::load(pair, (state.flags & flag::TCP).into()) != pair::BY_REQUEST {
            return 1;
        }
        let same_flow = pair.request.at == at && pair.request.flow.state.version == state.version;
        let ends = pair.has_expired(memory.now) || (barred && same_flow);
        (ends && pair::remove(pair) == 0).into()
    }
}

separate! {
    /// Returns 1 if a flow is still in this slot afterwards.
    [sn_relocate4, sn_relocate6]
    fn relocate<A>(memory: &mut Packet<A>, at: u32) -> u32 {
        let Some(slot) = Slot::<A>::at(at) else { return 0 };
        let state = slot.state();
        if state.occupancy == occupancy::FREE || state.has(flag::REPLY) {
            return 0;
        }
        let (old, new) = (&mut memory.pair, &mut memory.other);
        old.request.flow.key = slot.key();
        let loaded = pair::load(old, (state.flags & flag::TCP).into()) == pair::BY_REQUEST;
        if !loaded || old.request.at != at || !pair::hold(old) {
            return 1;
        }
        new.request.at = old.request.at;
        new.reply.at = old.reply.at;
        let copied = table::copy(&mut new.request)
            && table::copy(&mut new.reply)
            && table::link(&mut new.reply, NEXT) == LINKED
            && pair::complete(new, NEXT) == LINKED;
        if !copied {
            pair::release(old);
            return 1;
        }
        pair::unlink(old);
        pair::release(new);
        0
    }
}

//! Adds a replica as a new flow, if this node's policy allows it and no live flow has its tuples.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::limits::is_at_max_flows;
use smartnat_common::decision::{frontend, provisional, replica};
use smartnat_common::floating::Floating;
use smartnat_common::flow::{Hop, State, flag, occupancy, phase};
use smartnat_common::policy::Frontend;
use smartnat_common::replica::{Outcome, kind};
use smartnat_common::scratch::{CtPair, Import};
use smartnat_common::{clock, lifecycle};

use super::{Step, is_carried};
use crate::flows::revalidate::revalidate;
use crate::flows::table::{self, EXISTS, LINKED};
use crate::flows::{backend, backlog, evict, limits, pair};
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::kernel::slot::{self, NONE};
use crate::verdict::Verdict;

/// It is inlined, so that its steps are sibling calls. Nested, they would not fit the stack budget.
#[inline(always)]
pub(super) fn add<A: Address>(scratch: &mut Import<A>) -> Step {
    let mut step = identify(scratch);
    if step == Step::GO_ON {
        step = check_policy(scratch);
    }
    if step == Step::GO_ON {
        step = clear_tuples(scratch);
    }
    if step == Step::GO_ON {
        prepare_entries(scratch);
        step = make_room(scratch);
    }
    if step == Step::GO_ON {
        step = commit(scratch);
    }
    step
}

global_fn!(
    /// Finds the replica's object, and caps its deadline.
    #[symbols(sn_import_object4, sn_import_object6)]
    fn identify<A: Address>(scratch: &mut Import<A>) -> Step {
        let Import { packet, replica } = scratch;
        let found = if replica.state().has(flag::EGRESS) {
            frontend::by_source(Maps, &packet.tuple, packet.tcp())
        } else {
            frontend::by_destination(Maps, &packet.tuple, packet.tcp())
        };
        let Some(found) = found else {
            return Step::ends(Outcome::NoFrontend);
        };
        packet.frontend = found;
        packet.object = found.object;
        if let Some(object) = maps::object(packet.object) {
            let timeout = lifecycle::timeout(replica.state(), object);
            super::cap_deadline(replica, packet.now, timeout);
        }
        Step::GO_ON
    }
);

global_fn!(
    /// Sets `packet.ingress` to the interface on which the flow's first direction would arrive.
    #[symbols(sn_import_policy4, sn_import_policy6)]
    fn check_policy<A: Address>(scratch: &mut Import<A>) -> Step {
        let Import { packet, replica } = scratch;
        let flow = &mut packet.pair.original.flow;
        (flow.key, flow.to) = (packet.tuple, packet.to);
        (flow.state, flow.object) = (replica.state(), packet.object);
        let verdict = revalidate(&mut packet.pair);
        if verdict == Verdict::drop(Reason::SourceDenied) || !packet.tuple.src.is_unicast() {
            return Step::ends(Outcome::SourceDenied);
        }
        if verdict == Verdict::drop(Reason::NoBackend) {
            return Step::ends(Outcome::NoBackend);
        }
        if verdict != Verdict::FORWARD {
            return Step::ends(Outcome::NoFrontend);
        }
        let flow = &packet.pair.original.flow;
        let is_served = |it: &A| maps::floating(it).is_some_and(|it| it.has(Floating::SERVED));
        let public = maps::floating(replica::public_address(flow));
        let Some(public) = public.filter(|_| replica::can_move(flow, is_served)) else {
            return Step::ends(Outcome::NotServed);
        };
        // Replies leave by it, also when no request ever passes this node.
        packet.ingress = if flow.state.has(flag::EGRESS) {
            packet.pair.backend_ifindex
        } else {
            public.ifindex
        };
        Step::GO_ON
    }
);

global_fn!(
    /// Removes the other flows that have one of the replica's two keys, unless either must stay.
    #[symbols(sn_import_clash4, sn_import_clash6)]
    fn clear_tuples<A: Address>(scratch: &mut Import<A>) -> Step {
        let packet = &mut scratch.packet;
        let tcp = packet.tcp();
        packet.pair.original.flow.key = packet.tuple;
        packet.other.original.flow.key = packet.to.reversed();
        let first = pair::load(&mut packet.pair, tcp);
        let second = pair::load(&mut packet.other, tcp);
        if first == pair::BUSY || second == pair::BUSY {
            return Step::ends(Outcome::Busy);
        }
        let (has_first, has_second) = (first != pair::ABSENT, second != pair::ABSENT);
        if (has_first || has_second) && scratch.replica.phase == phase::CLOSED {
            return Step::ends(Outcome::Obsolete);
        }
        if (has_first && must_stay(scratch, false)) || (has_second && must_stay(scratch, true)) {
            return Step::ends(Outcome::Clash);
        }
        // If both are one flow, the second removal fails, and the next attempt finds no clash.
        let packet = &mut scratch.packet;
        if (has_first && !pair::remove(&mut packet.pair))
            || (has_second && !pair::remove(&mut packet.other))
        {
            return Step::ends(Outcome::Busy);
        }
        Step::GO_ON
    }
);

global_fn!(
    /// Whether the flow in `packet.pair`, or in `packet.other`, wins against the replica.
    #[symbols(sn_import_stays4, sn_import_stays6)]
    fn must_stay<A: Address>(scratch: &mut Import<A>, is_other: bool) -> bool {
        let Import { packet, replica } = scratch;
        let local: &CtPair<A> = if is_other {
            &packet.other
        } else {
            &packet.pair
        };
        let flow = &local.original.flow;
        let (Some(own_object), Some(object)) =
            (maps::object(flow.object), maps::object(packet.object))
        else {
            return false;
        };
        let lead = clock::remaining(
            (local.expires()).wrapping_sub(lifecycle::timeout(flow.state, own_object)),
            (replica.expires).wrapping_sub(lifecycle::timeout(replica.state(), object)),
        );
        flow.state.phase != phase::CLOSED
            && !local.has_expired(packet.now)
            && replica::wins_clash(is_carried(local), lead)
    }
);

global_fn!(
    /// Fills `packet.pair` and `packet.table`. Without a cookie, each direction's first packet takes
    /// the slow path, which finds its next hop.
    #[symbols(sn_import_entries4, sn_import_entries6)]
    fn prepare_entries<A: Address>(scratch: &mut Import<A>) {
        let Import { packet, replica } = scratch;
        let state = State {
            occupancy: occupancy::LIVE,
            ..replica.state()
        };
        let (original, reply) = (&mut packet.pair.original.flow, &mut packet.pair.reply.flow);
        for flow in [&mut *original, &mut *reply] {
            flow.state = state;
            flow.hop = Hop::default();
            flow.cookie = 0;
            flow.expires = replica.expires;
            flow.ack = replica.expires.wrapping_sub(replica.acks[0]);
            flow.object = packet.object;
            flow.mtu = 0;
        }
        (original.key, original.to) = (packet.tuple, packet.to);
        (reply.key, reply.to) = (packet.to.reversed(), packet.tuple.reversed());
        (original.ingress, reply.ingress) = (packet.ingress, 0);
        reply.hop.mac = replica.neighbour;
        reply.state.flags |= flag::REPLY;
        if state.has(flag::TCP) {
            reply.state.flags &= !(lifecycle::FINS | lifecycle::RESETS);
            (original.ack, reply.ack) = (replica.acks[0], replica.acks[1]);
        }

        let (Some(settings), Some(object), Some(fill)) = (
            maps::settings(),
            maps::object(packet.object),
            maps::fill::<A>(),
        ) else {
            return;
        };
        packet.table = table::current::<A>(settings);
        // A flow that a scan found may be older than this node's shortage.
        let usage = maps::usage(packet.object);
        if replica.kind == kind::STARTED
            && provisional::is_crowded(settings, A::V6.into(), fill.get(), object, usage)
        {
            packet.mark_provisional();
        }
    }
);

/// Evicts as a new flow would. Rates do not apply, since the node that opened the flow has checked
/// them. Neither does `maxFlows` refuse a flow that may never be evicted: a failover would lose it.
#[inline(always)]
fn make_room<A: Address>(scratch: &mut Import<A>) -> Step {
    let packet = &mut scratch.packet;
    if scratch.replica.phase == phase::CLOSED {
        return match limits::check(packet, true) {
            Verdict::FORWARD => Step::GO_ON,
            _ => Step::ends(Outcome::Obsolete),
        };
    }
    let is_at_limit = maps::object(packet.object)
        .is_some_and(|object| is_at_max_flows(object, || maps::usage(packet.object)));
    if is_at_limit
        && !backlog::make_room(packet)
        && backlog::is_listable(packet.pair.original.flow.state)
    {
        return Step::ends(Outcome::FlowLimit);
    }
    if limits::check(packet, true) != Verdict::FORWARD && !evict::make_room(packet) {
        return Step::ends(Outcome::TableFull);
    }
    Step::GO_ON
}

global_fn!(
    /// Links both entries, and counts the flow.
    #[symbols(sn_import_commit4, sn_import_commit6)]
    fn commit<A: Address>(scratch: &mut Import<A>) -> Step {
        let packet = &mut scratch.packet;
        let tcp = packet.tcp();
        // `link` looks for duplicates only in its own table, and a resize has two.
        if slot::is_resizing::<A>() && table::locate(&mut packet.pair.reply.flow.key, tcp) != NONE {
            return Step::ends(Outcome::Busy);
        }
        let mut linked = table::link(&mut packet.pair.reply, packet.table);
        if linked == LINKED {
            linked = pair::link_original(&mut packet.pair, packet.table);
        }
        match linked {
            LINKED => {}
            EXISTS => return Step::ends(Outcome::Busy),
            _ => return Step::ends(Outcome::TableFull),
        }
        pair::count::<A>(packet.object, 1);
        if scratch.replica.phase == phase::CLOSED {
            pair::count_closed(packet.object, true);
        }
        pair::unlock(&packet.pair);
        if backlog::is_listable(packet.pair.original.flow.state)
            && maps::object(packet.object).is_some_and(|object| object.max_flows != 0)
        {
            backlog::list_new(packet);
        }
        if packet.frontend.has(Frontend::AFFINITY) {
            backend::adopt_affinity(packet, scratch.replica.kind == kind::STARTED);
        }
        Step::ends(Outcome::Added)
    }
);

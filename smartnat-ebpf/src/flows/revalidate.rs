//! Checks an existing flow against the current frontends, source lists and backends.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::{backend, frontend};
use smartnat_common::flow::flag;
use smartnat_common::scratch::CtPair;

use super::egress;
use crate::kernel::function::global_fn;
use crate::kernel::maps::Maps;
use crate::verdict::Verdict;

/// `FORWARD`, with `pair.backend_ifindex` set, if the flow in `pair.original` is still allowed.
/// Otherwise a drop with the reason.
#[inline(always)]
pub fn revalidate<A: Address>(pair: &mut CtPair<A>) -> Verdict {
    if pair.original.flow.state.has(flag::EGRESS) {
        outbound(pair)
    } else {
        inbound(pair)
    }
}

global_fn!(
    #[symbols(sn_revalidate_in4, sn_revalidate_in6)]
    fn inbound<A: Address>(pair: &mut CtPair<A>) -> Verdict {
        let flow = &pair.original.flow;
        let frontend = match frontend::by_destination(Maps, &flow.key, pair.original.tcp()) {
            Some(frontend) if frontend.object == flow.object => frontend,
            _ => return Verdict::drop(Reason::NoFlow),
        };
        if let Some(reason) = frontend::drop_reason(Maps, &frontend, &flow.key.src) {
            return Verdict::drop(reason);
        }
        let Some(ifindex) = backend::member_of_flow(Maps, &frontend, &flow.key, &flow.to) else {
            return Verdict::drop(Reason::NoBackend);
        };
        pair.backend_ifindex = ifindex;
        Verdict::FORWARD
    }
);

global_fn!(
    #[symbols(sn_revalidate_out4, sn_revalidate_out6)]
    fn outbound<A: Address>(pair: &mut CtPair<A>) -> Verdict {
        let before = pair.original.flow.to;
        let (tcp, object) = (pair.original.tcp(), pair.original.flow.object);
        let verdict = egress::translate(pair, tcp, object.into());
        let has_moved = pair.original.flow.to.src.difference(&before.src) != 0;
        pair.original.flow.to = before;
        if verdict == Verdict::PASS || has_moved {
            Verdict::drop(Reason::NoFlow)
        } else {
            verdict
        }
    }
);

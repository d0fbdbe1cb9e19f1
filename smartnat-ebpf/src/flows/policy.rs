//! Who may reach what: frontends, source lists and backend sets.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::flow::Tuple;
use smartnat_common::policy::{Frontend, FrontendKey, MemberKey, Source};
use smartnat_common::{TCP, UDP};

use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::packet::Pair;
use crate::verdict::Verdict;

#[inline(always)]
pub fn frontend<A: Address>(request: &Tuple<A>, tcp: u32) -> Option<Frontend> {
    maps::frontend(&FrontendKey {
        address: request.dst.widen(),
        port: request.dst_port,
        protocol: if tcp != 0 { TCP } else { UDP },
        family: if A::V6 { 6 } else { 4 },
    })
}

/// Why this frontend turns the client away, if it does.
#[inline(always)]
pub fn objection<A: Address>(frontend: &Frontend, client: &A) -> Option<Reason> {
    if frontend.flags & Frontend::WITHDRAWN != 0 {
        return Some(Reason::Withdrawn);
    }
    let listed = || {
        maps::source(Source {
            set: frontend.sources,
            address: client.widen(),
        })
    };
    let allowed = frontend.flags & Frontend::OPEN != 0 || listed() == Some(Source::ALLOW);
    (!allowed).then_some(Reason::SourceDenied)
}

/// The interface that routes to a flow's backend, if the backend is in the frontend's set.
#[inline(always)]
pub fn backend_ifindex<A: Address>(frontend: &Frontend, to: &Tuple<A>) -> Option<u32> {
    maps::member(&MemberKey {
        set: frontend.backends,
        address: to.dst.widen(),
        port: to.dst_port,
        reserved: 0,
    })
}

separate! {
    /// Whether the flow in `pair.request` could still exist: `FORWARD`, or why not.
    [sn_review4, sn_review6]
    pub fn review<A>(pair: &mut Pair<A>) -> Verdict {
        let flow = &pair.request.flow;
        let frontend = match frontend(&flow.key, pair.request.tcp()) {
            Some(frontend) if frontend.object == flow.object => frontend,
            _ => return Verdict::drop(Reason::NoFlow),
        };
        if let Some(reason) = objection(&frontend, &flow.key.src) {
            return Verdict::drop(reason);
        }
        let Some(ifindex) = backend_ifindex(&frontend, &flow.to) else {
            return Verdict::drop(Reason::NoBackend);
        };
        pair.backend_ifindex = ifindex;
        Verdict::FORWARD
    }
}

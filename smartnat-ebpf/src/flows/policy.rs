//! Who may reach what: frontends, source lists and backend sets.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::flow::{Tuple, flag};
use smartnat_common::node::Settings;
use smartnat_common::policy::{Frontend, FrontendKey, MemberKey, Source};
use smartnat_common::rule::Rule;
use smartnat_common::{TCP, UDP, prefilter};

use super::egress;
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::packet::Pair;
use crate::verdict::Verdict;

/// The frontend that a request is sent to.
#[inline(always)]
pub fn frontend<A: Address>(request: &Tuple<A>, tcp: u32) -> Option<Frontend> {
    lookup(&request.dst, request.dst_port, tcp, 0)
}

/// The egress frontend of the pod that sends this.
#[inline(always)]
pub fn by_source<A: Address>(request: &Tuple<A>, tcp: u32) -> Option<Frontend> {
    lookup(&request.src, request.src_port, tcp, FrontendKey::BY_SOURCE)
        .filter(|frontend| !frontend.has(Frontend::WITHDRAWN))
}

#[inline(always)]
fn lookup<A: Address>(address: &A, port: u16, tcp: u32, side: u8) -> Option<Frontend> {
    let key = FrontendKey {
        address: address.widen(),
        port,
        protocol: if tcp != 0 { TCP } else { UDP },
        family: side | if A::V6 { 6 } else { 4 },
    };
    maps::frontend(&key).or_else(|| uses(Settings::RANGES).then(|| maps::range(key.into()))?)
}

/// Whether any object of the node has this feature.
#[inline(always)]
pub fn uses(feature: u32) -> bool {
    maps::settings().is_some_and(|settings| settings.features & feature != 0)
}

/// Why this frontend turns the client away, if it does.
#[inline(always)]
pub fn objection<A: Address>(frontend: &Frontend, client: &A) -> Option<Reason> {
    objection_unless(frontend, || is_listed(frontend, client))
}

#[inline(always)]
pub fn objection_unless(frontend: &Frontend, is_listed: impl FnOnce() -> bool) -> Option<Reason> {
    if frontend.has(Frontend::WITHDRAWN) {
        return Some(Reason::Withdrawn);
    }
    if frontend.has(Frontend::UNMAPPED) {
        return Some(Reason::UnmappedPort);
    }
    (!frontend.has(Frontend::OPEN) && !is_listed()).then_some(Reason::SourceDenied)
}

#[inline(always)]
pub fn is_listed<A: Address>(frontend: &Frontend, address: &A) -> bool {
    admitting(frontend, address).is_some()
}

/// The rule of the frontend's set that decides about this address, if it admits it.
#[inline(always)]
pub fn admitting<A: Address>(frontend: &Frontend, address: &A) -> Option<Rule> {
    let source = Source {
        set: frontend.sources,
        address: address.widen(),
    };
    if frontend.prefilter != 0
        && !maps::is_set(&prefilter::bit(
            source.set,
            &source.address,
            frontend.prefilter,
        ))
    {
        return None;
    }
    maps::source(source).filter(|rule| rule.admits != 0)
}

/// The interface that routes to a pod, if the pod is in the frontend's set.
#[inline(always)]
pub fn member<A: Address>(frontend: &Frontend, pod: &A, port: u16) -> Option<u32> {
    maps::member(&MemberKey {
        set: frontend.backends,
        address: pod.widen(),
        port,
        reserved: 0,
    })
}

separate! {
    /// Whether the flow in `pair.request` could still exist: `FORWARD`, or why not.
    [sn_review4, sn_review6]
    pub fn review<A>(pair: &mut Pair<A>) -> Verdict {
        let flow = &pair.request.flow;
        if flow.state.has(flag::EGRESS) {
            return egress::review(pair);
        }
        let frontend = match frontend(&flow.key, pair.request.tcp()) {
            Some(frontend) if frontend.object == flow.object => frontend,
            _ => return Verdict::drop(Reason::NoFlow),
        };
        if let Some(reason) = objection(&frontend, &flow.key.src) {
            return Verdict::drop(reason);
        }
        let port = flow.to.dst_port.wrapping_sub(frontend.offset(flow.key.dst_port));
        let Some(ifindex) = member(&frontend, &flow.to.dst, port) else {
            return Verdict::drop(Reason::NoBackend);
        };
        pair.backend_ifindex = ifindex;
        Verdict::FORWARD
    }
}

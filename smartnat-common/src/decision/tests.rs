use super::evict::{Candidate, Newcomer, Shortage, rank};
use super::lookup::Lookup;
use super::victim::Victim;
use super::{backend, egress, evict, frontend, limits, ports};
use crate::TCP;
use crate::address::{Address, Ip4, Ip6};
use crate::counters::{Reason, Usage};
use crate::floating::Floating;
use crate::flow::{State, Tuple, flag, phase};
use crate::lifecycle::TRANSITORY;
use crate::node::Settings;
use crate::policy::{
    Backend, BackendKey, Frontend, FrontendKey, MemberKey, ObjectConfig, RangeKey, Source,
};
use crate::prefilter::Bit;
use crate::rule::Rule;

const PUBLIC: Ip4 = ip(1);
const POD: Ip4 = ip(2);
const LISTED: Ip4 = ip(3);
const DENIED: Ip4 = ip(4);
const STRANGER: Ip4 = ip(5);
const EXEMPT: Ip4 = ip(6);
const POD_IFINDEX: u32 = 9;
const IS_TCP: u32 = flag::TCP as u32;

/// Of a table of 160 flows, `SMALL` has just less than its share, and `LARGE` has all of it.
const SMALL: u16 = 1;
const LARGE: u16 = 2;
const MAX_FLOWS: u32 = 160;
const TIMEOUT: u32 = 100_000;
const NOW: u32 = u32::MAX - 5;

/// `SMALL` maps TCP ports 80 and up of `PUBLIC` to ports 8080 and up of `POD`, which has egress.
const INGRESS: Frontend = Frontend {
    object: SMALL,
    flags: 0,
    sources: 1,
    backends: 1,
    active: 1,
    first_port: 80,
    prefilter: 0,
    reserved: [0; 2],
};
const EGRESS: Frontend = Frontend {
    sources: 2,
    backends: 2,
    first_port: 8080,
    ..INGRESS
};

const fn ip(last: u8) -> Ip4 {
    Ip4 {
        octets: [192, 0, 2, last],
    }
}

fn tuple((src, src_port): (Ip4, u16), (dst, dst_port): (Ip4, u16)) -> Tuple<Ip4> {
    Tuple {
        src,
        dst,
        src_port,
        dst_port,
    }
}

#[derive(Clone, Copy)]
struct Node(Settings);

fn node(features: u32) -> Node {
    Node(Settings {
        features,
        max_flows: [MAX_FLOWS, 0],
        objects: 2,
        ..Settings::default()
    })
}

impl Lookup for Node {
    fn settings(&self) -> Option<&Settings> {
        Some(&self.0)
    }

    fn frontend(self, key: &FrontendKey) -> Option<Frontend> {
        match (
            Ip4::narrow(&key.address),
            key.port,
            key.protocol,
            key.family,
        ) {
            (PUBLIC, 80, TCP, 4) => Some(INGRESS),
            (POD, 8080 | 8081, TCP, 132) => Some(EGRESS),
            _ => None,
        }
    }

    fn range(self, key: RangeKey) -> Option<Frontend> {
        (key.address == PUBLIC.widen() && key.port == [0, 81]).then_some(INGRESS)
    }

    fn prefilter_has(self, _: &Bit) -> bool {
        false
    }

    fn source(self, source: Source) -> Option<Rule> {
        let admits = match (source.set, Ip4::narrow(&source.address)) {
            (1, LISTED) | (2, EXEMPT) => 1,
            (1, DENIED) => 0,
            _ => return None,
        };
        Some(Rule {
            admits,
            ..Rule::default()
        })
    }

    fn backend(self, key: &BackendKey) -> Option<Backend> {
        (key.set == EGRESS.backends).then_some(Backend {
            address: PUBLIC.widen(),
            source: Ip6::default(),
            port: 80,
            reserved: 0,
        })
    }

    fn member(self, key: &MemberKey) -> Option<u32> {
        let member = (key.set, Ip4::narrow(&key.address), key.port);
        matches!(member, (1, POD, 8080) | (2, POD, 0)).then_some(POD_IFINDEX)
    }

    fn held_ifindex(self, address: &Ip6) -> Option<u32> {
        (*address == PUBLIC.widen()).then_some(2)
    }

    fn floating(self, _: &Ip6) -> Option<Floating> {
        None
    }

    fn idle_timeout(self, _: u16, _: State) -> Option<u32> {
        Some(TIMEOUT)
    }

    fn flows(self, object: u16) -> Option<u32> {
        Some(MAX_FLOWS / 2 - u32::from(object == SMALL))
    }
}

#[test]
fn ranges_are_searched_only_when_some_object_has_one() {
    let find = |features, port, tcp| {
        frontend::by_destination(node(features), &tuple((LISTED, 1), (PUBLIC, port)), tcp)
    };
    assert_eq!(find(0, 80, IS_TCP), Some(INGRESS));
    assert_eq!(find(0, 80, 0), None);
    assert_eq!(find(0, 81, IS_TCP), None);
    assert_eq!(find(Settings::RANGES, 81, IS_TCP), Some(INGRESS));
}

#[test]
fn a_frontend_admits_only_listed_sources_unless_it_is_open() {
    let denied = Some(Reason::SourceDenied);
    for (flags, prefilter, client, expected) in [
        (0, 0, LISTED, None),
        (0, 0, DENIED, denied),
        (0, 0, STRANGER, denied),
        (0, 120, LISTED, denied),
        (Frontend::OPEN, 0, DENIED, None),
        (
            Frontend::OPEN | Frontend::WITHDRAWN,
            0,
            LISTED,
            Some(Reason::Withdrawn),
        ),
        (
            Frontend::OPEN | Frontend::UNMAPPED,
            0,
            LISTED,
            Some(Reason::UnmappedPort),
        ),
    ] {
        let frontend = Frontend {
            flags,
            prefilter,
            ..INGRESS
        };
        let reason = frontend::drop_reason(node(0), &frontend, &client);
        assert_eq!(reason, expected, "{frontend:?} {client:?}");
    }
}

#[test]
fn a_flow_keeps_its_pod_while_the_ports_keep_their_offset() {
    let member = |public, pod| {
        let key = tuple((LISTED, 1), (PUBLIC, public));
        backend::member_of_flow(node(0), &INGRESS, &key, &tuple((PUBLIC, 2), (POD, pod)))
    };
    assert_eq!(member(81, 8081), Some(POD_IFINDEX));
    assert_eq!(member(81, 8080), None);
}

#[test]
fn a_pod_that_reaches_itself_never_sees_its_own_address() {
    let preserving = Frontend {
        flags: Frontend::PRESERVE_CLIENT,
        ..INGRESS
    };
    assert!(backend::preserves_client(&preserving, &LISTED, &POD));
    assert!(!backend::preserves_client(&preserving, &POD, &POD));
    assert!(!backend::preserves_client(&INGRESS, &LISTED, &POD));
}

#[test]
fn egress_leaves_from_the_mapped_port_toward_admitted_sources() {
    let leave = |port, remote| {
        let key = tuple((POD, port), (remote, 443));
        let mut to = key;
        egress::translate(node(0), &key, &mut to, IS_TCP, SMALL)?;
        let reason = egress::drop_reason(node(0), &to, IS_TCP, SMALL);
        Some((to.src, to.src_port, reason))
    };
    assert_eq!(leave(8080, LISTED), Some((PUBLIC, 80, None)));
    assert_eq!(
        leave(8080, STRANGER),
        Some((PUBLIC, 80, Some(Reason::SourceDenied)))
    );
    assert_eq!(
        leave(8081, LISTED),
        Some((PUBLIC, 81, Some(Reason::Withdrawn)))
    );
    let [link_local, multicast] = [[169, 254, 0, 1], [224, 0, 0, 1]].map(|octets| Ip4 { octets });
    for untouched in [EXEMPT, PUBLIC, link_local, multicast] {
        assert_eq!(leave(8080, untouched), None, "{untouched:?}");
    }
}

#[test]
fn closed_flows_do_not_count_toward_max_flows() {
    let is_at_limit = |max_flows, closed| {
        let object = ObjectConfig {
            max_flows,
            ..ObjectConfig::default()
        };
        limits::is_at_max_flows(&object, || Usage { flows: 10, closed })
    };
    assert!(is_at_limit(10, 0));
    assert!(!is_at_limit(10, 1) && !is_at_limit(0, 0));
}

#[test]
fn a_rate_allows_one_seconds_burst_and_then_one_flow_an_interval() {
    const INTERVAL: u32 = 100_000_000;
    let mut arrival = 0;
    let mut admitted = |now| {
        let next = |_: &u32| {
            limits::gcra(arrival, now, INTERVAL)
                .map(|next| arrival = next)
                .is_some()
        };
        (0..100).filter(next).count()
    };
    assert_eq!(admitted(5_000_000_000), 10);
    assert_eq!(admitted(5_250_000_000), 2);
    assert_eq!(admitted(60_000_000_000), 10);
}

#[test]
fn the_last_sixteenth_is_for_objects_within_their_share() {
    let room = |fill| [SMALL, LARGE].map(|id| evict::has_room::<Ip4>(node(0), fill, MAX_FLOWS, id));
    assert_eq!(room(149), [true, true]);
    assert_eq!(room(150), [true, false]);
    assert_eq!(room(160), [false, false]);
}

#[test]
fn flows_are_ranked_by_phase_owner_and_silence() {
    const OTHER: u16 = 3;
    let half_closed = flag::TCP | flag::POD_FIN;
    for (flags, phase, object, silence, newcomer, expected) in [
        (
            flag::TCP,
            phase::ESTABLISHED,
            LARGE,
            TIMEOUT,
            LARGE,
            rank::PROTECTED,
        ),
        (
            flag::TCP,
            phase::ESTABLISHED,
            SMALL,
            TIMEOUT + 1,
            OTHER,
            rank::EXPIRED,
        ),
        (
            half_closed,
            phase::ESTABLISHED,
            SMALL,
            TRANSITORY,
            OTHER,
            rank::PROTECTED,
        ),
        (
            half_closed,
            phase::ESTABLISHED,
            SMALL,
            TRANSITORY + 1,
            OTHER,
            rank::UNCONFIRMED,
        ),
        (flag::TCP, phase::CLOSED, SMALL, 0, OTHER, rank::CLOSED),
        (0, phase::OPENING, SMALL, 0, OTHER, rank::PROTECTED),
        (0, phase::OPENING, SMALL, 0, SMALL, rank::UNCONFIRMED),
        (0, phase::ANSWERED, LARGE, 0, OTHER, rank::UNCONFIRMED),
    ] {
        let state = State {
            flags,
            phase,
            ..State::default()
        };
        let expires = NOW.wrapping_add(TIMEOUT).wrapping_sub(silence);
        let flow = Candidate {
            state,
            object,
            expires,
            first_deadline: expires,
        };
        let newcomer = Newcomer {
            object: newcomer,
            shortage: Shortage::TABLE,
        };
        let actual = evict::rank::<Ip4>(node(0), flow, newcomer, NOW);
        assert_eq!(
            actual, expected,
            "{state:?} of {object}, silent for {silence}"
        );
    }
}

#[test]
fn an_unconfirmed_udp_flow_counts_as_confirmed_only_while_it_streams() {
    let second = crate::clock::ticks(core::time::Duration::from_secs(1));
    for (flags, lasted, silence, expected) in [
        (0, second, second, rank::PROTECTED),
        (0, 1, 0, rank::UNCONFIRMED),
        (0, second, 11 * second, rank::UNCONFIRMED),
        (flag::PROVISIONAL, second, 0, rank::PROTECTED),
        (flag::PROVISIONAL, second, 2 * second, rank::PROVISIONAL),
        (flag::PROVISIONAL, 1, 0, rank::UNCONFIRMED),
        (flag::TCP, second, 0, rank::UNCONFIRMED),
    ] {
        let expires = TIMEOUT - silence;
        let flow = Candidate {
            state: State {
                flags,
                ..State::default()
            },
            object: SMALL,
            expires,
            first_deadline: expires - lasted,
        };
        let newcomer = Newcomer {
            object: SMALL,
            shortage: Shortage::MAX_FLOWS,
        };
        let actual = evict::rank::<Ip4>(node(0), flow, newcomer, 0);
        assert_eq!(actual, expected, "{flags}, {lasted}, {silence}");
    }
}

#[test]
fn a_lead_by_chance_costs_no_object_its_own_stream() {
    let loses_own = |sample: &[u16], collisions| {
        let mut victim = Victim::<Ip4> {
            newcomer: Newcomer {
                object: SMALL,
                shortage: Shortage::PORTS,
            },
            key: tuple((LISTED, 1), (PUBLIC, 80)),
            tcp: 0,
            rank: rank::PROTECTED,
            expires: 0,
            object: 0,
            votes: 0,
            is_contested: false,
        };
        for &object in sample {
            victim.offer(rank::PROVISIONAL, object, 0);
        }
        ports::is_outvoted(node(0), &victim, collisions)
    };
    assert!(loses_own(&[SMALL; 3], 16));
    assert!(!loses_own(&[SMALL; 2], 16));
    assert!(loses_own(&[SMALL], 64));
    assert!(!loses_own(&[SMALL, LARGE, SMALL], 16));
    assert!(loses_own(&[SMALL, LARGE, SMALL], 64));
}

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::time::Instant;

use fastrand::Rng;

use super::router::{FOUR_BYTES, IPV4, MODERN, Router, frame, keepalive, open};
use super::{HOLD_TIME, ROUTER_ASN, drain, ip, next_hops, peer, routes};
use crate::bgp::message::Family;
use crate::bgp::open::{Open, Restart};
use crate::bgp::session::{End, Session, router_id};

const WIDE_ASN: u32 = 0x0102_0304;

/// A session with one route of each family that has heard `bytes`, and the router that heard it.
fn converse(my_asn: u32, bytes: &[u8]) -> (Session, Router, Result<(), End>) {
    let (now, mut router) = (Instant::now(), Router::default());
    let mut session = Session::new(&peer(my_asn), ip("10.0.0.1"), None, now);
    let list = ["192.0.2.1", "2001:db8::1"].map(|it| (ip(it), [0xfde8_0064].into()));
    session.announce(&routes(list), &next_hops());
    let outcome = session.receive(bytes, now);
    router.receive(&drain(&mut session, now));
    (session, router, outcome)
}

fn greeting(capabilities: &[&[u8]]) -> Vec<u8> {
    [open(capabilities), keepalive()].concat()
}

#[test]
fn attributes_suit_the_kind_of_neighbour() {
    let common: [(u8, &[u8]); _] = [(1, &[0]), (3, &[10, 0, 0, 1]), (8, &[0xfd, 0xe8, 0, 100])];
    let check = |asn, capabilities, own: &[(u8, &[u8])]| {
        let (_, router, _) = converse(asn, &greeting(capabilities));
        let expected = common.iter().chain(own).map(|it| (it.0, it.1.to_vec()));
        assert_eq!(router.table[&ip("192.0.2.1")], expected.collect());
    };
    check(WIDE_ASN, MODERN, &[(2, &[2, 1, 1, 2, 3, 4])]);
    check(ROUTER_ASN, MODERN, &[(2, &[]), (5, &[0, 0, 0, 7])]);
    check(0x0102, &[], &[(2, &[2, 1, 1, 2])]);
    let old: [(u8, &[u8]); _] = [(2, &[2, 1, 0x5b, 0xa0]), (17, &[2, 1, 1, 2, 3, 4])];
    check(WIDE_ASN, &[], &old);
}

#[test]
fn a_family_that_cannot_be_announced_is_named() {
    let problem = |session: &Session| session.rib().unwrap().problem.clone().unwrap_or_default();
    let (session, router, _) = converse(WIDE_ASN, &greeting(&[IPV4, FOUR_BYTES]));
    assert!(problem(&session).contains("enable IPv6 unicast"));
    assert_eq!(router.table.len(), 1);

    let (mut session, mut router, _) = converse(WIDE_ASN, &greeting(MODERN));
    assert_eq!((&*problem(&session), router.table.len()), ("", 2));
    let mut only_v4 = next_hops();
    only_v4.remove(&Family::V6);
    session.announce(&routes([(ip("2001:db8::1"), [].into())]), &only_v4);
    router.receive(&drain(&mut session, Instant::now()));
    assert!(problem(&session).contains("has no IPv6 address"));
    assert!(router.table.is_empty());
}

#[test]
fn a_refresh_sends_one_family_again_and_a_flood_of_them_costs_no_memory() {
    let (mut session, mut router, _) = converse(WIDE_ASN, &greeting(MODERN));
    let (now, refresh) = (Instant::now(), frame(5, &[0, 2, 0, 1]));
    session.receive(&refresh, now).unwrap();
    router.receive(&drain(&mut session, now));
    assert_eq!(router.announcements, 3);
    for _ in 0..100 {
        session.receive(&refresh, now).unwrap();
        session.poll(now).unwrap();
    }
    router.receive(session.output());
    assert_eq!(router.announcements, 4);
}

#[test]
fn each_fault_gets_its_notification() {
    let edited = |at: usize, new: &[u8]| {
        let mut message = open(&[IPV4]);
        message[at..][..new.len()].copy_from_slice(new);
        message
    };
    let later = |message: Vec<u8>| [greeting(MODERN), message].concat();
    let cases = [
        (b"SSH-2.0".to_vec(), (1, 1), "not BGP"),
        (edited(16, &[0x10, 1]), (1, 2), "length"),
        (later(frame(4, &[0])), (1, 2), "length"),
        (later(frame(6, &[])), (1, 3), "unknown type"),
        (edited(19, &[3]), (2, 1), "BGP-4"),
        (
            edited(20, &[0, 9]),
            (2, 2),
            "ASN is 9, and peerASN is 65000",
        ),
        (edited(22, &[0, 2]), (2, 6), "hold time"),
        (edited(24, &[0; 4]), (2, 3), "another id"),
        (edited(29, &[1]), (2, 4), "unknown parameter"),
        (edited(32, &[5]), (2, 0), "malformed OPEN"),
        (later(frame(2, &[0, 0, 0, 1])), (3, 1), "overrun"),
        (keepalive(), (5, 1), "out of order"),
        ([open(MODERN), frame(2, &[0; 4])].concat(), (5, 2), "order"),
        (later(open(MODERN)), (5, 3), "out of order"),
    ];
    for (bytes, code, words) in cases {
        let (_, router, outcome) = converse(WIDE_ASN, &bytes);
        assert_eq!(router.notifications, [code]);
        let is_named = matches!(&outcome, Err(End::Refused(text)) if text.contains(words));
        assert!(is_named, "{words}: {outcome:?}");
    }
}

#[test]
fn silence_ends_a_session_after_the_shorter_hold_time() {
    let (mut session, mut router, _) = converse(WIDE_ASN, &greeting(MODERN));
    let now = Instant::now();
    session.receive(&keepalive(), now).unwrap();
    assert_eq!(drain(&mut session, now + HOLD_TIME / 3), keepalive());
    router.receive(&drain(&mut session, now + HOLD_TIME));
    assert_eq!(router.notifications, [(4, 0)]);
}

#[test]
fn an_open_reads_as_it_was_written_also_with_extended_lengths() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..1000 {
        let has_four_byte_asn = rng.bool();
        let open = Open {
            asn: rng.u32(..) >> if has_four_byte_asn { 0 } else { 16 },
            hold_seconds: rng.u16(..),
            router_id: rng.u32(..),
            has_four_byte_asn,
            families: Family::BOTH[rng.usize(..2)..].iter().copied().collect(),
            restart: rng.bool().then(|| Restart {
                seconds: rng.u16(..4096),
                is_restarting: rng.bool(),
                has_forwarded: rng.bool(),
            }),
        };
        let mut bytes = Vec::new();
        open.write(&mut bytes);
        let (head, list) = (&bytes[19..28], &bytes[31..]);
        let length = list.len() as u8;
        let extended = [head, &[255, 255, 0, length + 3, 2, 0, length], list].concat();
        assert_eq!(Open::read(&bytes[19..]).as_ref(), Ok(&open));
        assert_eq!(Open::read(&extended), Ok(open));
    }
}

#[test]
fn damaged_streams_are_judged_alike_however_they_are_split() {
    let update = frame(2, &[0, 2, 8, 10, 0, 4, 0x40, 1, 1, 0, 8, 11]);
    let refresh = frame(5, &[0, 1, 0, 1]);
    let cease = frame(3, &[6, 2, 2, b'h', b'i']);
    let stream = [greeting(MODERN), update, refresh, cease].concat();
    let mut answers = BTreeSet::new();
    for seed in 0..20_000 {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), stream.clone());
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..8) {
                0 => drop(bytes.remove(at)),
                1 => bytes.insert(at, rng.u8(..)),
                2..5 => bytes[at] = rng.u8(..6),
                _ => bytes[at] ^= 1 << rng.u8(..8),
            }
        }
        let (_, router, whole) = converse(WIDE_ASN, &bytes);
        let (mut session, _, _) = converse(WIDE_ASN, &[]);
        let mut parts = bytes.chunks(rng.usize(1..30));
        let split = parts.try_for_each(|part| session.receive(part, Instant::now()));
        assert_eq!(split, whole, "seed {seed}");
        let is_refused = matches!(whole, Err(End::Refused(_)));
        assert_eq!(
            router.notifications.len(),
            usize::from(is_refused),
            "seed {seed}"
        );
        if let Err(End::Notified(notification)) = whole {
            assert!(
                !notification.explain().contains(char::is_control),
                "seed {seed}"
            );
        }
        answers.extend(router.notifications);
    }
    assert!(answers.len() >= 10, "only {answers:?} were reached");
}

#[test]
fn neighbouring_ipv6_nodes_get_different_unicast_ids() {
    let id = |host: u128| router_id(Ipv6Addr::from_bits(0xfd << 120 | host << 64 | 1).into());
    let ids: BTreeSet<_> = (0..1000).map(id).collect();
    assert_eq!(ids.len(), 1000);
    assert!(ids.iter().all(|id| (1..127).contains(&(id >> 24))));
}

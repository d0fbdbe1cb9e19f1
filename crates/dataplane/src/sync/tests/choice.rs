//! The choice of a pod in sets of every size, as the agent places them and the programs search them.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use fastrand::Rng;
use smartnat_common::decision::choice::{SetSlots, pick};
use smartnat_common::hash;
use smartnat_common::policy::Backend;
use smartnat_common::slots::{MAX_LISTED, SLOTS, SlotBitmap, SlotPage};

use crate::sync::lower::place;
use crate::sync::tables::BackendSet;

impl SetSlots for BackendSet {
    fn page(&self, page: u32) -> Option<impl Borrow<SlotPage>> {
        self.pages.get(&page)
    }

    fn bitmap(&self) -> Option<impl Borrow<SlotBitmap>> {
        self.bitmap.as_deref()
    }
}

fn set_of(pods: &BTreeSet<SocketAddr>) -> BackendSet {
    let backend = |pod: &SocketAddr| Backend {
        address: pod.ip().into(),
        source: pod.ip().into(),
        port: pod.port(),
        reserved: 0,
    };
    place(&Vec::from_iter(pods.iter().map(backend)))
}

/// The pod of each of so many clients.
fn choices(pods: &BTreeSet<SocketAddr>, clients: usize) -> Vec<SocketAddr> {
    let (set, mut rng) = (set_of(pods), Rng::with_seed(7));
    let choose = |_| set.active[&pick(&set, pods.len() as u32, rng.u32(..))];
    let chosen = (0..clients).map(choose);
    chosen
        .map(|pod| SocketAddr::new(pod.address.into(), pod.port))
        .collect()
}

/// Neighbouring addresses of either family, and the ports of one address.
const KINDS: [fn(u32) -> SocketAddr; 3] = [
    |n| (Ipv4Addr::from_bits(0x0af4_0000 + n), 80).into(),
    |n| (Ipv6Addr::from_bits(0xfd00 << 112 | u128::from(n)), 80).into(),
    |n| (Ipv4Addr::new(10, 0, 0, 1), 1000 + n as u16).into(),
];

#[test]
fn one_more_pod_takes_its_share_and_few_other_clients_move() {
    // Around each size at which the search changes, and far above.
    for size in [2, 10, 26, 52, MAX_LISTED - 1, MAX_LISTED, 300] {
        let (clients, mut needless) = (100 * (size as usize + 1), 0);
        for kind in KINDS {
            let all: BTreeSet<_> = (0..=size).map(kind).collect();
            let after = choices(&all, clients);
            for new in [0, size / 2, size].map(kind) {
                let before = choices(&(&all - &[new].into()), clients);
                let moved = before.iter().zip(&after).filter(|(old, now)| old != now);
                let (taken, others): (Vec<_>, Vec<_>) = moved.partition(|(_, now)| **now == new);
                assert!((60..140).contains(&taken.len()), "{new} among {size}");
                needless += others.len();
            }
        }
        // Only a pod that loses its slot to the new one moves others: once, at most, in nine edits.
        assert!(needless <= 250, "{needless} among {size}");
    }
}

#[test]
fn thousands_of_pods_keep_nearly_all_their_clients() {
    let all: BTreeSet<_> = (0..5000).map(KINDS[0]).collect();
    let after = choices(&all, 100_000);
    let fewer = (0..5000).filter(|n| n % 100 != 0).map(KINDS[0]);
    let before = choices(&fewer.collect(), 100_000);
    let moved = before.iter().zip(&after).filter(|(old, now)| old != now);
    // A hundredth of the pods is new, and in so full a set some of them take another's slot.
    assert!((1000..2000).contains(&moved.count()));
}

#[test]
fn every_pod_gets_an_even_share() {
    for (size, kind) in [2, 3, 11, 30, MAX_LISTED + 1, 1000, SLOTS]
        .into_iter()
        .zip(KINDS.iter().cycle())
    {
        let each = (200_000 / size) as f64;
        let mut shares = BTreeMap::<_, f64>::new();
        for pod in choices(
            &(0..size).map(kind).collect(),
            (each as u32 * size) as usize,
        ) {
            *shares.entry(pod).or_default() += 1.0;
        }
        assert_eq!(shares.len(), size as usize);
        // Five standard deviations of a fair draw.
        let is_fair = |share: &f64| (share - each).abs() < 5.0 * each.sqrt();
        assert!(shares.values().all(is_fair), "{size}: {shares:?}");
    }
}

#[test]
fn sets_that_differ_only_in_their_port_agree() {
    let on_port = |port| (0..40).map(|n| (KINDS[0](n).ip(), port).into()).collect();
    let [web, tls] = [80, 443].map(|port| choices(&on_port(port), 1000));
    assert!(web.iter().zip(&tls).all(|(a, b)| a.ip() == b.ip()));
}

#[test]
fn a_set_without_its_own_slots_still_gives_one_of_its_pods() {
    let sized = |size| set_of(&(0..size).map(KINDS[0]).collect());
    let (too_large, mut rng) = (sized(SLOTS + 1), Rng::with_seed(1));
    for client in std::iter::repeat_with(|| rng.u32(..)).take(100) {
        let by_hash = hash::scale(client, SLOTS + 1);
        assert_eq!(pick(&too_large, SLOTS + 1, client), by_hash);
    }
    for stale in [1, 2, 60, 500].map(sized) {
        for active in [2, 27, MAX_LISTED, MAX_LISTED + 1, 400] {
            assert!((0..100).all(|_| pick(&stale, active, rng.u32(..)) < active));
        }
    }
}

/// Nodes of different releases serve one address during an upgrade.
#[test]
fn the_choices_are_those_of_other_releases() {
    let pods = [(11, KINDS[0]), (500, KINDS[1]), (11, KINDS[2])];
    let chosen = pods.map(|(size, kind)| {
        let set = set_of(&(0..size).map(kind).collect());
        let pod = set.active[&pick(&set, size, 0x1234_5678)];
        SocketAddr::new(pod.address.into(), pod.port).to_string()
    });
    assert_eq!(chosen, ["10.244.0.2:80", "[fd00::cb]:80", "10.0.0.1:1007"]);
}

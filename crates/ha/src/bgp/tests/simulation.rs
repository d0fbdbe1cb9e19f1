//! Edits, stalls, broken connections and restarts, in every order.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::router::{MODERN, Router, frame, keepalive, open};
use super::{ip, next_hops, peer, routes};
use crate::bgp::notification::DECONFIGURED;
use crate::bgp::open::Restart;
use crate::bgp::session::Session;
use crate::bgp::update::MAX_COMMUNITIES;

struct World {
    rng: Rng,
    now: Instant,
    session: Session,
    router: Router,
    to_session: Vec<u8>,
    desired: BTreeMap<IpAddr, BTreeSet<u32>>,
}

impl World {
    fn new(seed: u64) -> Self {
        let now = Instant::now();
        Self {
            rng: Rng::with_seed(seed),
            now,
            session: connect(now, false),
            router: Router::default(),
            to_session: [open(MODERN), keepalive()].concat(),
            desired: BTreeMap::new(),
        }
    }

    /// Whatever was on its way is lost.
    fn reconnect(&mut self, has_forwarded: bool) {
        self.router.disconnect();
        self.session = connect(self.now, has_forwarded);
        self.to_session = [open(MODERN), keepalive()].concat();
        self.announce();
    }

    fn announce(&mut self) {
        (self.session).announce(&routes(self.desired.clone()), &next_hops());
    }

    /// Adds, changes or removes a run of addresses, at times more than one message holds.
    fn edit(&mut self, first: u32, may_remove: bool) {
        let rng = &mut self.rng;
        let (count, communities) = match rng.u8(..10) {
            0 => (900, 1),
            1 => (30, MAX_COMMUNITIES as u32),
            _ => (3, rng.u32(..3)),
        };
        let (is_v6, removes) = (rng.bool(), may_remove && rng.bool());
        for number in first..first + count {
            let address = match is_v6 {
                true => Ipv6Addr::from_bits(0x2001 << 112 | u128::from(number)).into(),
                false => Ipv4Addr::from_bits(0xc000_0000 | number).into(),
            };
            match removes {
                true => self.desired.remove(&address),
                false => self.desired.insert(address, (0..communities).collect()),
            };
        }
        self.announce();
    }

    /// Moves up to `most` bytes in each direction.
    fn step(&mut self, most: usize) {
        self.now += Duration::from_millis(20);
        let count = self.to_session.len().min(most);
        let bytes: Vec<_> = self.to_session.drain(..count).collect();
        self.session.receive(&bytes, self.now).unwrap();
        self.session.poll(self.now).unwrap();
        let count = self.session.output().len().min(most);
        self.router.receive(&self.session.output()[..count]);
        self.session.sent(count);
    }

    fn settle(&mut self) {
        self.to_session.extend(keepalive());
        (0..3).for_each(|_| self.step(usize::MAX));
        let communities = |values: Option<&Vec<u8>>| {
            let words = values.into_iter().flat_map(|it| it.as_chunks().0);
            words.map(|&it| u32::from_be_bytes(it)).collect()
        };
        let table = self.router.table.iter();
        let table = table.map(|(&address, route)| (address, communities(route.get(&8))));
        assert!(table.eq(self.desired.clone()), "the tables differ");
        let prefixes = self.session.rib().unwrap().prefixes();
        assert_eq!(prefixes as usize, self.desired.len());
    }
}

fn connect(now: Instant, has_forwarded: bool) -> Session {
    let restart = Restart {
        seconds: 120,
        is_restarting: has_forwarded,
        has_forwarded,
    };
    Session::new(&peer(65_001), ip("10.0.0.1"), Some(restart), now)
}

#[test]
fn a_lasting_route_never_leaves_the_router_and_the_rest_converge() {
    for seed in 0..20 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        world.edit(10_000, false);
        world.edit(20_000, false);
        world.settle();
        let lasting: Vec<_> = world.desired.keys().copied().step_by(50).collect();
        for _ in 0..150 {
            let (first, most) = (world.rng.u32(..10), world.rng.usize(..6000));
            match world.rng.u8(..24) {
                0 => world.reconnect(true),
                1 | 2 => world.edit(first, true),
                3 => (world.to_session).extend(frame(5, &[0, first as u8 % 3, 0, 1])),
                4 => world.settle(),
                5..12 => world.step(most % 30),
                _ => world.step(most),
            }
            assert!(lasting.iter().all(|it| world.router.table.contains_key(it)));
        }
        world.settle();
        assert_eq!(world.router.notifications, []);

        // A node that has lost its state asks the router to drop what it kept.
        world.reconnect(false);
        world.router.receive(world.session.output());
        assert!(world.router.table.is_empty());
        world.reconnect(false);
        world.settle();

        // The routes go even if the router never reads the Cease.
        world.session.cease(DECONFIGURED);
        let (withdrawals, cease) = world.session.output().split_last_chunk::<21>().unwrap();
        world.router.receive(withdrawals);
        assert!(world.router.table.is_empty());
        assert_eq!(cease[..], frame(3, &[6, 3]));
    }
}

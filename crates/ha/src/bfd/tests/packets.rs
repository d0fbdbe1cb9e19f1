use fastrand::Rng;
use smartnat_common::bfd::{Control, Reflection};

use super::{MILLISECOND, config, control};
use crate::bfd::packet::{self, State};
use crate::bfd::session::Session;

const ROUTER: u32 = 7;

/// A session that is Up, and its discriminator.
fn session() -> (Session, u32) {
    let mut session = Session::new(config(100), Rng::with_seed(1));
    let ours = u32::from_be(session.poll(0).unwrap().my_discriminator);
    let init = control(0x80, [ROUTER, ours, 1_000_000, 100_000]);
    session.receive(&init, 0).unwrap();
    assert_eq!(session.state(), State::Up);
    (session, ours)
}

#[test]
fn damaged_packets_change_nothing_in_the_agent_or_the_program() {
    let (mut refused, mut answered) = (0, 0);
    for seed in 0..50_000 {
        let (mut rng, (mut session, ours)) = (Rng::with_seed(seed), session());
        let good = control(0xc0, [ROUTER, ours, 100_000, 100_000]);
        let mut bytes = bytemuck::bytes_of(&good).to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..20);
            match rng.u8(..4) {
                0 => bytes[at / 4 * 4..][..4].fill(rng.choice([0, 0xff]).unwrap()),
                1 => bytes[at % 4] = rng.u8(..),
                _ => bytes[at] ^= 1 << rng.u8(..8),
            }
        }
        if rng.u8(..8) == 0 {
            bytes.resize(rng.usize(..64), 0);
        }
        let before = session.reflection(1).unwrap();
        let outcome = packet::read(&bytes).and_then(|it| session.receive(&it, MILLISECOND));
        if outcome.is_err() {
            refused += 1;
            assert_eq!(session.reflection(1), Some(before), "seed {seed}");
        }
        let sent = std::iter::from_fn(|| session.poll(2 * MILLISECOND)).take(9);
        assert!(sent.count() <= 2, "seed {seed}");

        let Ok(mut packet) = bytemuck::try_pod_read_unaligned::<Control>(&bytes) else {
            continue;
        };
        let mut entry = before;
        match entry.reflect(&mut packet, MILLISECOND) {
            Reflection::Pass => assert_eq!(entry, before, "seed {seed}"),
            Reflection::Drop => assert_eq!(outcome, Ok(()), "seed {seed}"),
            Reflection::Answer => {
                answered += 1;
                assert_eq!(outcome, Ok(()), "seed {seed}");
                assert_eq!(packet::read(bytemuck::bytes_of(&packet)), Ok(packet));
                assert_eq!(packet.has(Control::FINAL), bytes[1] & 0x20 != 0);
            }
        }
    }
    assert!(refused > 5000 && answered > 5000, "{refused}, {answered}");
}

#[test]
fn only_a_failure_is_reported_as_one() {
    for (state, is_failure) in [(0x00, false), (0x40, true)] {
        let (mut session, ours) = session();
        let packet = control(state, [ROUTER, ours, 1_000_000, 100_000]);
        session.receive(&packet, 0).unwrap();
        assert_eq!(session.state(), State::Down);
        assert_eq!(session.take_failure(), is_failure);
        assert_eq!(session.reflection(1), None);
    }
}

#[test]
fn an_entry_that_has_heard_nothing_for_too_long_is_not_adopted_as_up() {
    let entry = session().0.reflection(1).unwrap();
    for (milliseconds, state) in [(2999, State::Up), (3000, State::Down)] {
        let (now, mut next) = (
            milliseconds * MILLISECOND,
            Session::new(config(100), Rng::with_seed(2)),
        );
        next.adopt(&entry, now);
        next.poll(now);
        assert_eq!((next.state(), next.take_failure()), (state, false));
    }
}

//! Generated histories and packets, against a model that shares no code with the programs.
//!
//! `SMARTNAT_TEST_SEED` runs other cases than the usual ones.

mod history;
mod mutations;
mod player;
mod rules;

use std::env;

use smartnat_tests::{Rig, is_slow};

use self::history::{Policy, Step};
use self::player::Player;

const STEPS: usize = 600;
/// Each replay takes ports of its own, and a moment for each edit.
const MOST_REPLAYS: usize = 150;

fn first_seed() -> u64 {
    env::var("SMARTNAT_TEST_SEED").map_or(1, |seed| seed.parse().expect("a whole number"))
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn histories_go_as_the_model_says() {
    Rig::each(&Policy::FIRST.app().yaml(), &[], |rig| {
        let mut player = Player::new(rig);
        for seed in (first_seed()..).take(if is_slow() { 1 } else { 6 }) {
            let steps = history::generate(seed, STEPS);
            if let Err((at, mismatch)) = player.play(&steps) {
                let (steps, mismatch) = shrink(&mut player, steps[..=at].to_vec(), mismatch);
                let lines: Vec<_> = steps.iter().map(|step| format!("{step:?}")).collect();
                panic!(
                    "SMARTNAT_TEST_SEED={seed} fails after\n{}\n{mismatch}",
                    lines.join("\n")
                );
            }
        }
        let seen = player.outcomes_seen();
        assert_eq!(
            seen, 7,
            "the histories are too tame to bring about every outcome"
        );
        rig.agent.kill();
        rig.maps().check_flows();
    });
}

/// Leaves out ever shorter stretches of a failing history, for as long as it still fails.
fn shrink(player: &mut Player, mut steps: Vec<Step>, mut mismatch: String) -> (Vec<Step>, String) {
    let (mut stretch, mut from) = (steps.len().div_ceil(2), 0);
    for _ in 0..MOST_REPLAYS {
        if from >= steps.len() {
            if stretch == 1 {
                break;
            }
            (stretch, from) = (stretch.div_ceil(2), 0);
        }
        let mut shorter = steps.clone();
        shorter.drain(from..steps.len().min(from + stretch));
        match player.play(&shorter) {
            Ok(()) => from += stretch,
            Err((at, why)) => (steps, mismatch) = (shorter[..=at].to_vec(), why),
        }
    }
    (steps, mismatch)
}

//! What it costs the verifier to accept the programs. The `vm` suite runs this on Linux 6.1.

use aya::programs::ProgramInfo;
use smartnat_common::maps::program;
use smartnat_tests::Rig;

use super::web;

/// The kernel gives up at a million, and the agent's start takes longer with each.
const BUDGET: u32 = 250_000;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn processed_instructions_stay_within_the_budget() {
    Rig::each(&web().yaml(), &[], |rig| {
        for name in program::ALL {
            let info = ProgramInfo::from_pin(rig.agent.pin(name)).unwrap();
            let processed = info.verified_instruction_count().unwrap();
            println!("{name}: the verifier processed {processed} instructions");
            assert!(processed <= BUDGET, "{name}: {processed} of {BUDGET}");
        }
    });
}

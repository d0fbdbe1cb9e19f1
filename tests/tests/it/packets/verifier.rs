//! What it costs the verifier to accept the programs. The `vm` suite runs this on Linux 6.1.

use aya::programs::ProgramInfo;
use smartnat_common::maps::program;
use smartnat_tests::{Agent, Folder, Netns, Rig};

use super::web;

/// The kernel gives up at a million, and the agent's start takes longer with each.
const BUDGET: u32 = 250_000;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn processed_instructions_stay_within_the_budget() {
    Rig::each(&web().yaml(), &[], |rig| check(&rig.agent, program::ALL));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_workers_programs_load_and_attach() {
    let (worker, files) = (Netns::new(), Folder::scratch());
    worker.ip("link add eth0 up type veth peer name other");
    std::fs::write(files.join("key"), [7; 32]).unwrap();
    let agent = Agent::new(&worker).flag("--role", "return");
    let agent = agent.flag("--interfaces", "eth0").flag("--max-flows", "64");
    let mut agent = agent.flag("--return-key-file", files.join("key")).start();
    check(&agent, program::OF_WORKERS);
    assert!(agent.cleanup().starts_with("Detached from 2 hooks"));
}

fn check(agent: &Agent, programs: &[&str]) {
    for name in programs {
        let info = ProgramInfo::from_pin(agent.pin(name)).unwrap();
        let processed = info.verified_instruction_count().unwrap();
        println!("{name}: the verifier processed {processed} instructions");
        assert!(processed <= BUDGET, "{name}: {processed} of {BUDGET}");
    }
}

//! Starts that must fail clearly, and leave the traffic alone.

use std::fs;
use std::process::Command;

use smartnat_common::LAYOUT;
use smartnat_tests::{Folder, Process, Run, binary};

use super::hooks::Hooks;
use super::{MODES, Site};

#[track_caller]
fn assert_refused(command: Command, words: &[&str]) {
    let folder = Folder::scratch();
    let mut process = Process::spawn(command, &folder.join("log"));
    assert_eq!(process.wait().code(), Some(1));
    let log = process.log();
    assert!(words.iter().all(|word| log.contains(word)), "{log}");
}

fn run(site: &Site) -> Command {
    let mut command = site.agent.command("run");
    command.args(&site.agent.args);
    command
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_second_agent_or_a_newer_layout_is_refused() {
    for mode in MODES {
        let mut site = Site::start(mode, 40);
        let hooks = Hooks::of(&site.agent, mode);

        // With a port and a state folder of its own, only the pins can stop it.
        let state = Folder::scratch();
        let mut second = site.lab.node.command(binary());
        second.args(["run", "--listen", "127.0.0.1:8081", "--max-flows", "4096"]);
        second.arg("--config").arg(site.config.path());
        second.arg("--pin-dir").arg(site.agent.pin_dir());
        second.arg("--state-dir").arg(&*state);
        let in_use = ["another smartnat agent", "stop it first"];
        assert_refused(second, &in_use);
        assert_refused(site.agent.command("cleanup"), &in_use);
        assert_refused(run(&site), &[]);
        site.traffic.wait_for_progress("after a second agent");
        assert_eq!(site.agent.get("/readyz").unwrap().0, 200);
        site.agent.command("status").run();

        site.agent.kill();
        let newer = site.agent.pin_dir().join(format!("v{}", LAYOUT + 1));
        fs::create_dir(&newer).unwrap();
        assert_refused(run(&site), &["newer smartnat", "Forwarding goes on"]);
        assert_refused(site.agent.command("cleanup"), &["newer smartnat"]);
        site.traffic.wait_for_progress("after a newer layout");
        hooks.assert_everywhere(&site.lab);

        fs::remove_dir(newer).unwrap();
        site.restart("after the refusals");
        site.finish();
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_shrink_below_the_live_count_is_refused() {
    for mode in MODES {
        let mut site = Site::start(mode, 200);
        let hooks = Hooks::of(&site.agent, mode);
        site.agent.kill();
        let roomy = site.agent.args.clone();
        for flag in ["--max-flows", "--max-flows-v6"] {
            site.agent.set_flag(flag, "64");
            assert_refused(run(&site), &[&format!("{flag} is 64"), "Ask for at least"]);
            site.traffic.wait_for_progress("after a refused shrink");
            hooks.assert_everywhere(&site.lab);
            site.agent.args.clone_from(&roomy);
        }
        site.restart("with the old size");
        site.finish();
    }
}

//! A release knows nothing of the slots from which a pod is chosen, and leaves them as they are.

use std::collections::BTreeSet;

use serde_json::Value;
use smartnat_common::maps;
use smartnat_tests::{
    Agent, Config, FAMILIES, Gateway, Lab, Maps, Mode, Protocol, Run, V4, eventually, eventually_eq,
};

use crate::compat::build::each_release;

#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn new_flows_reach_every_pod_through_an_upgrade_a_rollback_and_another_upgrade() {
    each_release(|release, current| {
        let (lab, web) = (Lab::new(Mode::Xdp), Gateway::web(&[0, 1]).yaml());
        let (config, servers) = (Config::new(&web), lab.serve(Gateway::POD));
        let both_pods_serve = |when: &str| {
            for family in FAMILIES {
                let before = servers.each_ref().map(|server| server.peers().len());
                for _ in 0..40 {
                    (lab.ask(Protocol::Tcp, family.allowed, Gateway::at(family))).expect(when);
                }
                let mut counts = servers.iter().zip(before);
                assert!(counts.all(|(pod, had)| pod.peers().len() > had), "{when}");
            }
        };
        let agent = lab.agent().with_binary(&release.binary).config(&config);
        let mut agent = agent.flag("--max-flows", "4096").start();
        both_pods_serve("with the release");

        agent.binary.clone_from(&current.binary);
        let mut explain = agent.command("explain");
        explain.args(["-ojson", "--from", &format!("{}:999", V4.allowed)]);
        let said = explain.arg(format!("tcp://{}", Gateway::at(V4))).run();
        assert!(serde_json::from_str::<Value>(&said).unwrap()["backend"].is_string());

        for round in ["first", "second"] {
            agent.binary.clone_from(&current.binary);
            agent.restart();
            both_pods_serve(&format!("after the {round} upgrade"));
            eventually("exactly the sets in use have slots", || {
                let (used, slotted) = (used_sets(&agent), slotted_sets(&agent));
                (used == slotted).then_some(()).ok_or((used, slotted))
            });

            // The release frees every set, and hands out their ids again after its next start.
            agent.binary.clone_from(&release.binary);
            agent.restart();
            both_pods_serve(&format!("after the {round} rollback"));
            config.replace(&Gateway::web(&[]).yaml());
            eventually_eq("the backends", 0, || {
                Maps::of(&agent).count(maps::BACKENDS.name())
            });
            config.replace(&web);
            agent.restart();
        }
    });
}

fn used_sets(agent: &Agent) -> BTreeSet<u32> {
    let frontends = Maps::of(agent).get(maps::FRONTENDS);
    (frontends.iter().flatten().map(|(_, it)| it.backends)).collect()
}

fn slotted_sets(agent: &Agent) -> BTreeSet<u32> {
    let pages = Maps::of(agent).get(maps::SLOT_PAGES);
    pages.keys().flatten().map(|key| key.set).collect()
}

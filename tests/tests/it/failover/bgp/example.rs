//! The manual's manifest and router configurations.

use smartnat_tests::*;

use super::wait_for_session;
use crate::failover::checks::wait_until_served;
use crate::failover::operate::{BACKENDS, POD_PORT, says};

const EXAMPLE: &str = include_str!("../../../../../examples/failover/bgp.yaml");
const MANUAL: &str = include_str!("../../../../../docs/bgp.md");

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_manuals_manifest_works_with_both_of_its_routers() {
    assert!(EXAMPLE.ends_with(block("yaml")));
    let in_the_lab = |text: &str| text.replace("192.0.2.", "198.18.0.");
    for (daemon, language) in [(Daemon::Bird, "bird"), (Daemon::Frr, "frr")] {
        let mut lab = FailoverLab::new(Layout::nodes(2).routed());
        let _servers = lab.ends.serve(POD_PORT);
        let router = Router::with_config(&mut lab, daemon, &in_the_lab(block(language)));
        router.give_agents_password("change-me");
        (lab.config).replace(&format!("{}---\n{BACKENDS}", in_the_lab(EXAMPLE)));
        lab.start_from_files();
        router.wait_for(&[0, 1]);
        wait_for_session(&lab, 0, 2);
        says(&lab.nodes[0].agent, "peers", "tor Established Up 2");
        wait_until_served(&lab, 8000);
        lab.power_off(0);
        router.wait_for(&[1]);
        wait_until_served(&lab, 8000);
    }
}

fn block(language: &str) -> &'static str {
    let (_, rest) = MANUAL.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

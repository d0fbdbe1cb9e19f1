//! The traffic of the other tests does notice harm.

use smartnat_tests::{Mode, Traffic, eventually};

use super::Site;

/// The first of `harms` shows while the traffic runs, and the rest by the time it has stopped.
#[track_caller]
fn assert_noticed(site: &mut Site, harms: &[&str]) {
    eventually("the traffic suffers", || {
        let tally = site.traffic.tally();
        let is_noticed = tally.faults.iter().any(|fault| fault.contains(harms[0]));
        is_noticed.then_some(()).ok_or(tally)
    });
    let faults = site.traffic.stop().faults.join("\n");
    assert!(harms.iter().all(|harm| faults.contains(harm)), "{faults}");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn lost_flows_are_noticed() {
    let mut site = Site::start(Mode::Tc, 2);
    site.agent.cleanup();
    assert_noticed(&mut site, &["TCP stream", "reset"]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_lapse_of_the_source_list_is_noticed() {
    let mut site = Site::start(Mode::Tc, 2);
    let open = Traffic::apps().map(|app| app.allow(["0.0.0.0/0", "::/0"]).yaml());
    site.config.replace(&open.concat());
    assert_noticed(
        &mut site,
        &[
            "denied source got an answer",
            "denied packets reached a pod",
        ],
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn one_lost_datagram_is_noticed() {
    let mut site = Site::start(Mode::Tc, 4);
    site.lab.client.nft(&format!(
        "table inet loss {{
            chain input {{
                type filter hook input priority 0
                udp sport {} numgen inc mod 1000000 == 0 drop
            }}
        }}",
        Traffic::STREAM_PORT
    ));
    site.traffic.wait_for_progress("after a loss");
    assert_eq!(site.finish_with_gaps().gaps, 1);
}

//! Peers and connections that cannot be trusted.

use std::fs;

use smartnat_tests::*;

use super::checks::*;
use super::relay::{Fault, Relay};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_wrong_key_and_damaged_or_replayed_messages_change_nothing_and_are_named() {
    let mut lab = FailoverLab::new(Layout::nodes(3));
    let relay = Relay::start(&lab.nodes[0].netns, lab.peer_address(1));
    let stranger = 2;
    lab.power_off(stranger);
    lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
    lab.use_files();
    (0..2).for_each(|node| lab.nodes[node].agent.spawn());
    settle_on_the_wire(&lab);
    let traffic = lab.traffic(STREAMS);
    let before = claims(&lab, 0);
    let assert_unchanged = |lab: &FailoverLab| {
        for node in 0..2 {
            assert_eq!(claims(lab, node), before);
        }
        for (&address, owners) in &before {
            let answers = lab.answering(address).into_iter();
            let names: Vec<_> = answers.map(|it| &lab.nodes[it].name[..]).collect();
            assert_eq!(names, [owners[0]["node"].as_str().unwrap()], "{address}");
        }
    };

    traffic.loses_nothing("a replayed connection", || {
        assert_eq!(refusals(&lab, 1, 0, "Damaged"), 0);
        relay.replay();
        eventually_eq("the count", 1, || refusals(&lab, 1, 0, "Damaged"));
        assert_unchanged(&lab);
    });
    for fault in [Fault::FlipsABit, Fault::Repeats] {
        traffic.loses_nothing("damaged messages", || {
            let counted = refusals(&lab, 0, 1, "Damaged");
            relay.set(fault);
            wait_for_refusal(&lab, 0, 1, ("Damaged", counted), "damaged or replayed");
            assert_unchanged(&lab);
            relay.set(Fault::None);
            lab.settle();
        });
    }

    let folder = Folder::scratch();
    fs::write(folder.join("key"), "a key that no other node has ever had").unwrap();
    let agent = &mut lab.nodes[stranger].agent;
    agent.set_flag("--peer-key-file", folder.join("key"));
    traffic.loses_nothing("a peer with another key", || {
        lab.power_on(stranger);
        for (viewer, peer) in [(0, stranger), (1, stranger), (stranger, 0)] {
            wait_for_refusal(&lab, viewer, peer, ("WrongKey", 0), "--peer-key-file");
            assert!(lab.peer_view(viewer, peer)["member"].is_null());
        }
        assert_unchanged(&lab);
        assert_eq!(lab.flows(stranger, "streams"), 0);
    });
    finish(traffic);
}

/// Waits until the count for this reason has risen, and `smartnat peers` gives the cause.
#[track_caller]
fn wait_for_refusal(
    lab: &FailoverLab,
    viewer: usize,
    peer: usize,
    (reason, counted): (&str, u64),
    cause: &str,
) {
    eventually(&format!("{reason} is counted"), || {
        let count = refusals(lab, viewer, peer, reason);
        (count > counted).then_some(()).ok_or(count)
    });
    eventually("peers names the cause", || {
        let shown = lab.nodes[viewer].agent.command("peers").outcome().stdout;
        let shown = String::from_utf8(shown).unwrap();
        let error = lab.peer_view(viewer, peer)["lastError"].to_string();
        let is_named = shown.contains(cause) && error.contains(cause);
        is_named.then_some(()).ok_or((shown, error))
    });
}

fn refusals(lab: &FailoverLab, viewer: usize, peer: usize, reason: &str) -> u64 {
    let (_, page) = lab.nodes[viewer].agent.get("/metrics").unwrap();
    // A peer that has never given its name goes by its address.
    let labels = [
        lab.nodes[peer].name.clone(),
        lab.peer_address(peer).ip().to_string(),
    ];
    let is_peer = |line: &str| {
        labels
            .iter()
            .any(|it| line.contains(&format!("peer=\"{it}\"")))
    };
    page.lines()
        .filter(|line| line.starts_with("smartnat_peer_messages_refused_total{"))
        .filter(|line| is_peer(line) && line.contains(&format!("reason=\"{reason}\"")))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

//! The router's table follows the nodes, and never their agents.

use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use smartnat_tests::*;

use super::{configure, patient, wait_for_session};
use crate::failover::checks::{STREAMS, finish};

/// The interval and the multiplier. A busy machine can stall the router's daemon for a second.
const BFD: (u32, u8) = (100, 20);
const EXTRA: &str = "203.0.113.11";

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn bird_with_bfd_keeps_the_routes_of_restarting_agents_and_drops_those_of_dead_nodes() {
    let (mut lab, router) = upgrades_then_failures(Daemon::Bird, V4);
    lab.nodes[0].agent.kill();
    lab.cut(0);
    router.wait_for(&[1, 2]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn frr_with_bfd_keeps_the_routes_of_restarting_agents_and_drops_those_of_dead_nodes() {
    upgrades_then_failures(Daemon::Frr, V6);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn without_bfd_an_upgrade_changes_no_route_under_ibgp_or_ebgp() {
    for (daemon, family, node_asn) in [(Daemon::Bird, V6, 65_000), (Daemon::Frr, V4, 65_001)] {
        let mut lab = FailoverLab::new(Layout::nodes(2).routed());
        let peering = Peering {
            node_asn,
            ..Peering::of(&lab, family)
        };
        let router = start(&mut lab, daemon, &peering);
        let traffic = lab.traffic(STREAMS);
        upgrade(&mut lab, &router, &peering, &traffic);
        finish(traffic);
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn connections_outlast_a_link_to_the_router_that_dies_and_keeps_its_carrier() {
    let mut lab = FailoverLab::new(Layout::nodes(2).routed());
    let peering = Peering::of(&lab, V4).bfd(BFD.0, BFD.1);
    let router = start(&mut lab, Daemon::Bird, &peering);
    let traffic = lab.traffic(STREAMS);
    let sources = lab.sources(0);
    assert_eq!(sources.len(), FAMILIES.len());
    let port = lab.layout.port(Segment::Outside, 0);
    lab.switch.ip(&format!("link set {port} nomaster"));
    router.wait_for(&[1]);
    for source in sources {
        eventually_eq("the source's owner", vec![1], || lab.owners(1, source));
    }
    traffic.wait_for_progress("without the link");
    lab.heal(0);
    router.wait_for(&[0, 1]);
    lab.settle();
    finish(traffic);
}

fn start(lab: &mut FailoverLab, daemon: Daemon, peering: &Peering) -> Router {
    let router = Router::start(lab, daemon, peering);
    configure(lab, &[patient(peering)], &Traffic::apps());
    lab.start_from_files();
    router.wait_for(&everyone(lab));
    lab.reachable().for_each(|it| wait_for_session(lab, it, 2));
    router
}

/// XDP's neighbours compute and verify checksums, so this also checks those of the BFD answers.
fn upgrades_then_failures(daemon: Daemon, family: Addresses) -> (FailoverLab, Router) {
    let mut lab = FailoverLab::new(Layout::nodes(3).routed().mode(Mode::Xdp));
    let peering = Peering::of(&lab, family)
        .bfd(BFD.0, BFD.1)
        .password("swordfish");
    let router = start(&mut lab, daemon, &peering);
    let traffic = lab.traffic(STREAMS);
    upgrade(&mut lab, &router, &peering, &traffic);
    let expect = |lab: &FailoverLab, nodes: &[usize], when: &str| {
        router.wait_for(nodes);
        lab.settle();
        traffic.wait_for_progress(when);
    };

    lab.power_off(0);
    expect(&lab, &[1, 2], "without the first node");

    // Its probes pass, so it knows that there are flows to wait for.
    let mut monitor = router.monitor();
    lab.boot(0);
    lab.nodes[0].netns.nft(
        "table inet unsynced { chain input {
            type filter hook input priority 0; tcp sport 7950 drop; tcp dport 7950 drop
        }; }",
    );
    lab.nodes[0].agent.spawn();
    wait_for_session(&lab, 0, 0);
    traffic.wait_for_progress("while it has no flows");
    assert_eq!(monitor.changes(), [""; 0]);
    lab.nodes[0].netns.nft("delete table inet unsynced");
    router.wait_for(&[0, 1, 2]);
    assert!(lab.flows(0, "streams") >= STREAMS as u64);
    expect(&lab, &[0, 1, 2], "after its boot");

    lab.cut(1);
    expect(&lab, &[0, 2], "without the second node");
    lab.heal(1);
    expect(&lab, &[0, 1, 2], "after its return");
    wait_for_session(&lab, 1, 2);

    traffic.loses_nothing("a drain", || {
        lab.drain(2);
        router.wait_for(&[0, 1]);
        wait_for_session(&lab, 2, 0);
        lab.undrain(2);
        router.wait_for(&[0, 1, 2]);
    });
    finish(traffic);
    (lab, router)
}

/// Freezes, kills and terminates every agent, for longer than BFD waits.
fn upgrade(lab: &mut FailoverLab, router: &Router, peering: &Peering, traffic: &Traffic) {
    let absence = peering
        .bfd
        .map_or(0, |(interval, count)| interval * (u32::from(count) + 3));
    let steps: [[fn(&mut Agent); 2]; _] = [
        [
            |agent| agent.process().signal(Signal::SIGSTOP),
            |agent| agent.process().signal(Signal::SIGCONT),
        ],
        [Agent::kill, Agent::spawn],
        [|agent| assert!(agent.terminate().success()), Agent::spawn],
    ];
    let (mut monitor, failures) = (router.monitor(), bfd_failures(lab));
    for [stop, resume] in steps {
        traffic.loses_nothing("the agents' absence", || {
            lab.nodes.iter_mut().for_each(|it| stop(&mut it.agent));
            thread::sleep(Duration::from_millis(absence.into()));
            lab.nodes.iter_mut().for_each(|it| resume(&mut it.agent));
            lab.reachable().for_each(|it| wait_for_session(lab, it, 2));
            lab.settle();
        });
    }
    assert_eq!(bfd_failures(lab), failures);

    // A later route shows that the router has read all that came before it.
    let extra: IpAddr = EXTRA.parse().unwrap();
    let mut apps = Vec::from(Traffic::apps());
    apps.push(App::new("extra").addresses([extra]).ports(9000, 9000));
    configure(lab, &[patient(peering)], &apps);
    eventually_eq("the new route", everyone(lab), || router.nodes(extra));
    configure(lab, &[patient(peering)], &Traffic::apps());
    eventually_eq("the new route", [0; 0], || router.nodes(extra));
    let (seen, others): (Vec<_>, Vec<_>) =
        (monitor.changes().into_iter()).partition(|line| line.contains(EXTRA));
    assert!(!seen.is_empty() && others.is_empty(), "{others:#?}");
}

fn everyone(lab: &FailoverLab) -> Vec<usize> {
    (0..lab.nodes.len()).collect()
}

fn bfd_failures(lab: &FailoverLab) -> usize {
    let logs = lab.nodes.iter().map(|it| it.agent.log());
    logs.map(|it| it.matches("BFD session failed").count())
        .sum()
}

//! An agent that is killed or frozen on a node that lives.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use smartnat_tests::*;

use super::checks::*;

const FREEZE: Duration = Duration::from_secs(5);
const UNMAPPED: u16 = 9000;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_killed_or_frozen_agent_keeps_its_addresses_until_the_takeover() {
    let mut lab = start(Layout::nodes(2).mode(Mode::Xdp));
    settle_on_the_wire(&lab);
    let traffic = lab.traffic(STREAMS);
    let owner = lab.owner(V4.public);
    let standby = 1 - owner;
    let (before, held) = (claims(&lab, standby), addresses_of(&lab, owner));
    let assert_only = |lab: &FailoverLab, node| {
        for &address in &held {
            assert_eq!(lab.answering(address), [node], "{address}");
        }
    };

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        traffic.loses_nothing(signal.as_str(), || {
            lab.nodes[owner].agent.process().signal(signal);
            lab.nodes[owner].agent.process().wait();
            wait_for_state(&lab, standby, owner, "Restarting");
            assert_only(&lab, owner);
            lab.nodes[owner].agent.restart();
            lab.settle();
        });
        assert_eq!(claims(&lab, standby), before);
    }

    traffic.loses_nothing("a freeze", || {
        lab.nodes[owner].agent.process().signal(Signal::SIGSTOP);
        let frozen = Instant::now();
        wait_for_state(&lab, standby, owner, "Restarting");
        while frozen.elapsed() < FREEZE {
            assert_only(&lab, owner);
        }
        lab.nodes[owner].agent.process().signal(Signal::SIGCONT);
        lab.settle();
    });
    assert_eq!(claims(&lab, standby), before);

    lab.nodes[standby].agent.set_flag("--takeover-after", "3s");
    lab.nodes[standby].agent.restart();
    lab.settle();
    lab.nodes[owner].agent.kill();
    for &address in &held {
        wait_for_move(&lab, address, owner, "AgentDown");
        eventually_eq("who answers", [standby], || lab.answering(address));
    }
    assert_eq!(lab.peer_view(standby, owner)["state"], "NoAgent");
    traffic.wait_for_progress("after the takeover");

    let (taken, listener) = (claims(&lab, standby), lab.listen(Segment::Outside));
    lab.nodes[owner].agent.restart();
    settle_on_the_wire(&lab);
    for address in PUBLIC {
        assert_eq!(claims(&lab, owner)[&address], taken[&address]);
    }
    let former = lab.layout.mac(Segment::Outside, owner);
    let heard = listener.announcements();
    assert!(heard.iter().all(|it| it.1 != former), "{heard:?}");

    // A node that returns from a cut with no agent knows nothing of the takeover.
    let (owner, standby) = (standby, owner);
    let held = addresses_of(&lab, owner);
    lab.nodes[owner].agent.kill();
    lab.cut(owner);
    lab.settle();
    lab.heal(owner);
    for address in held {
        eventually_eq("who answers", [standby], || lab.answering(address));
    }
    finish(traffic);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_kernel_answers_with_no_agent_and_cleanup_leaves_nothing() {
    for mode in [Mode::Tc, Mode::Xdp] {
        let mut lab = FailoverLab::new(Layout::nodes(1).mode(mode));
        let node = lab.nodes[0].netns.clone();
        let state = || node.ip("address\nmaddress\nroute show table all\nrule");
        let (untouched, mac) = (state(), lab.layout.mac(Segment::Outside, 0));
        let _servers = lab.ends.serve(Traffic::STREAM_PORT);
        let host = Echo::start(&node, "host", UNMAPPED);
        lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
        lab.start_from_files();
        settle_on_the_wire(&lab);
        let addresses = addresses_of(&lab, 0);
        assert_eq!(addresses.len(), 4, "{addresses:?}");

        lab.nodes[0].agent.kill();
        lab.router.ip("neighbour flush all");
        lab.ends.node.ip("neighbour flush all");
        wait_until_served(&lab, Traffic::STREAM_PORT);
        for family in FAMILIES {
            eventually_eq("the ping", true, || lab.answers_ping(family.public));
            assert_eq!(lab.solicit(family.public, Some(mac)), [mac]);
            assert_eq!(lab.answering(family.other_public), [0; 0], "not in use");
        }
        for (family, protocol) in Gateway::kinds() {
            let client = lab.ends.from(family.allowed);
            assert!(client.is_ignored(protocol, (family.public, UNMAPPED)));
        }
        assert_eq!(host.peers(), []);
        let own = lab.layout.node(Segment::Outside, V4, 0);
        let answer = lab.ends.ask(Protocol::Tcp, V4.allowed, (own, UNMAPPED));
        assert_eq!(answer.unwrap(), "host");

        lab.nodes[0].agent.cleanup();
        assert_eq!(state(), untouched);
        assert!(!lab.nodes[0].agent.pin_dir().exists());
        for address in addresses {
            eventually_eq("who answers", [0; 0], || lab.answering(address));
        }
        assert!(!lab.answers_ping(V4.public));
    }
}

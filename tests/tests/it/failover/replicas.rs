//! What reaches a standby's flow table, through real agents.
//!
//! A periodic rescan leaves closed flows out. So a closed flow that arrives late shows that something
//! else has sent it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use smartnat_tests::*;

use super::checks::settle_on_the_wire;

const OWNER: usize = 0;
const STANDBY: usize = 1;
const PORT: u16 = 8000;
/// No pod listens on it.
const DEAF_PORT: u16 = 8001;
/// Each is three records, and the ring of a table of 4,096 flows holds 585.
const BURST: usize = 250;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_standby_gets_what_its_policy_allows_and_every_end_of_a_flow() {
    let manifests = |app: App| to_yaml(&[FailoverLab::pool("Layer2")]) + &app.yaml();
    let own_config = Config::new(&manifests(web().allow(["192.0.2.0/24"])));
    let mut lab = start(web(), |lab| {
        (lab.nodes[STANDBY].agent).set_flag("--config", own_config.path());
    });
    let _servers = lab.ends.serve(PORT);

    let streams = FAMILIES.map(|family| connect(&lab, family));
    FAMILIES.iter().for_each(|&it| drop(connect(&lab, it)));
    wait_for_states(&lab, OWNER, [2, 2]);
    eventually("the denials are counted", || {
        let denied = received(&lab, STANDBY, "SourceDenied");
        (denied >= 8).then_some(()).ok_or(denied)
    });
    assert_eq!(lab.flows(STANDBY, "web"), 0);
    own_config.replace(&manifests(web()));
    wait_for_states(&lab, STANDBY, [2, 2]);

    drop(streams);
    wait_for_states(&lab, STANDBY, [0, 4]);
    kill_flows(&lab);
    wait_for_states(&lab, STANDBY, [0, 0]);

    // A restarted agent copies the standby's flows, which must not undo a kill.
    let _streams = FAMILIES.map(|family| connect(&lab, family));
    wait_for_states(&lab, STANDBY, [2, 0]);
    lab.nodes[OWNER].agent.kill();
    kill_flows(&lab);
    lab.nodes[OWNER].agent.restart();
    lab.settle();
    for node in [STANDBY, OWNER] {
        wait_for_states(&lab, node, [0, 0]);
    }

    lab.nodes[OWNER].agent.process().signal(Signal::SIGSTOP);
    (0..BURST).for_each(|number| drop(connect(&lab, FAMILIES[number % 2])));
    wait_for_states(&lab, OWNER, [0, BURST]);
    lab.nodes[OWNER].agent.process().signal(Signal::SIGCONT);
    wait_for_states(&lab, STANDBY, [0, BURST]);
    assert!(metric(&lab, OWNER, "smartnat_replication_overflows_total", "") > 0);
    assert!(metric(&lab, OWNER, "smartnat_replication_lag_seconds_count", "") > 0);
    assert!(metric(&lab, OWNER, "smartnat_replicas_sent_total", "nat-2") > BURST as u64);
    assert_eq!(
        Maps::of(&lab.nodes[STANDBY].agent).check_flows(),
        BURST as u32
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn flows_that_two_nodes_have_carried_close_and_expire_on_both() {
    let app =
        (web().port(Protocol::Udp, DEAF_PORT, DEAF_PORT)).spec("timeouts", json!({"udp": "3s"}));
    // Without forwarding, no IPv6 flow ever has a next hop of its own.
    let lab = start(app, |lab| {
        for node in &lab.nodes {
            node.netns.sysctl("net.ipv6.conf.all.forwarding", "0");
        }
    });
    let _servers = lab.ends.serve(PORT);
    let streams = FAMILIES.map(|family| connect(&lab, family));
    let senders = FAMILIES.map(|it| {
        lab.ends
            .from(it.allowed)
            .udp((it.public, DEAF_PORT))
            .unwrap()
    });

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..6000).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                // Every other send fails with the pod's refusal of the one before.
                senders.iter().for_each(|it| drop(it.socket.send(b"log")));
                thread::sleep(Duration::from_millis(20));
            }
        });
        // Only a rescan copies a one-way stream.
        lab.wait_for_flows("web", 4);
        // The public addresses stay with the standby, and the source addresses come back. Requests
        // and replies then pass different nodes.
        lab.drain(OWNER);
        eventually_eq("the owners", [STANDBY; 2], || owners(&lab));
        lab.undrain(OWNER);
        settle_on_the_wire(&lab);
        for stream in &streams {
            stream.echo(b"both ways").unwrap();
        }
        is_done.store(true, Ordering::SeqCst);
    });

    drop(streams);
    for node in [OWNER, STANDBY] {
        wait_for_states(&lab, node, [0, 2]);
        eventually_eq("the flows that are left", 2, || lab.flows(node, "web"));
    }
}

fn web() -> App {
    let app = App::new("web").ports(PORT, PORT);
    app.allow([V4.allowed_prefix, V6.allowed_prefix])
}

/// Two settled nodes, of which `OWNER` has both public addresses.
fn start(app: App, prepare: impl FnOnce(&mut FailoverLab)) -> FailoverLab {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    lab.configure(&FailoverLab::pool("Layer2"), &[app]);
    lab.use_files();
    for node in &mut lab.nodes {
        node.agent.set_flag("--max-flows", "4096");
    }
    prepare(&mut lab);
    lab.start_agents();
    lab.settle();
    lab.drain(STANDBY);
    eventually_eq("the owners", [OWNER; 2], || owners(&lab));
    lab.undrain(STANDBY);
    settle_on_the_wire(&lab);
    lab
}

fn owners(lab: &FailoverLab) -> [usize; 2] {
    FAMILIES.map(|family| lab.owner(family.public))
}

#[track_caller]
fn connect(lab: &FailoverLab, family: Addresses) -> Stream {
    let client = lab.ends.from(family.allowed);
    client.tcp((family.public, PORT)).unwrap()
}

fn kill_flows(lab: &FailoverLab) {
    let mut command = lab.nodes[OWNER].agent.command("flows");
    command.args(["--kill", "--object", "web"]).run();
}

/// Waits until a node has so many open flows, and so many closed ones.
#[track_caller]
fn wait_for_states(lab: &FailoverLab, node: usize, expected: [usize; 2]) {
    eventually_eq("the count of open and closed flows", expected, || {
        let mut command = lab.nodes[node].agent.command("flows");
        let listed = command.args(["--limit", "1000", "-o", "json"]).run();
        let listed: Value = serde_json::from_str(&listed).unwrap();
        let flows = listed["flows"].as_array().unwrap();
        ["open", "closed"].map(|state| flows.iter().filter(|it| it["state"] == state).count())
    });
}

fn received(lab: &FailoverLab, node: usize, outcome: &str) -> u64 {
    metric(lab, node, "smartnat_replicas_received_total", outcome)
}

/// The sum of the series whose labels contain `label`.
fn metric(lab: &FailoverLab, node: usize, name: &str, label: &str) -> u64 {
    let (_, page) = lab.nodes[node].agent.get("/metrics").unwrap();
    (page.lines())
        .filter(|line| line.starts_with(name) && line.contains(label))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

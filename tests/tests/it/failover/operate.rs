//! What an operator sees before and after a move: the commands, the metrics and the demo.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use smartnat_tests::{
    Agent, FAMILIES, FailoverLab, Folder, Gateway, Layout, Netns, Run, Segment, V4, eventually,
    eventually_eq, object, smartnat, to_yaml,
};

use crate::operate::doctor::expect;
use crate::operate::metrics::{documented_for_failover, names, read};
use crate::operate::{parsed, text, unwrapped};

const EXAMPLE: &str = include_str!("../../../../examples/failover/layer2.yaml");
pub const BACKENDS: &str = include_str!("../../../../examples/backends.yaml");
/// The port of the pods in [`BACKENDS`].
pub const POD_PORT: u16 = 8080;
const ANOTHER_KEY: &str = "a key that the lab does not start with";
const EXPLAIN: &str = "explain --from 198.51.100.7 tcp://203.0.113.10:8000";

/// Waits until a command prints these words, with any spaces between them. Returns its exit code.
#[track_caller]
pub fn says(agent: &Agent, line: &str, words: &str) -> i32 {
    eventually(&format!("`{line}` says \"{words}\""), || {
        let mut arguments = line.split_whitespace();
        let mut command = agent.command(arguments.next().unwrap());
        let output = command.args(arguments).outcome();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        match unwrapped(&printed).contains(words) {
            true => Ok(output.status.code().unwrap()),
            false => Err(printed),
        }
    })
}

#[track_caller]
fn await_metrics(agent: &Agent, expected: &[(&str, &str, f64)]) {
    for &(metric, labels, value) in expected {
        let what = format!("{metric} {labels}");
        eventually_eq(&what, Some(value), || read(agent, metric, labels));
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_example_is_drained_and_fails_over_and_each_command_follows() {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    let _servers = lab.ends.serve(POD_PORT);
    lab.config.replace(&format!("{EXAMPLE}---\n{BACKENDS}"));
    lab.start_from_files();
    let streams = FAMILIES.map(|it| lab.ends.from(it.allowed).tcp(Gateway::at(it)).unwrap());
    let echo = || streams.iter().for_each(|it| it.echo(b"alive").unwrap());
    echo();
    lab.wait_for_flows("web", 2);
    let first = lab.owner(V4.public);
    let second = 1 - first;
    let [a, b] = [first, second].map(|node| lab.nodes[node].name.clone());
    let (owner, standby) = (&lab.nodes[first].agent, &lab.nodes[second].agent);

    let row = format!("{b} {} Up yes no 0.", lab.peer_address(second));
    assert_eq!(says(owner, "peers", &row), 0);
    says(standby, "addresses", &format!(".10 public {a} {b} ext0"));
    let home = lab.sources(first)[0];
    says(standby, "addresses", &format!("{home} {a} {a} {b} int0"));
    assert_eq!(parsed(owner, "peers"), parsed(owner, "addresses"));
    for agent in [owner, standby] {
        expect(agent, 0, "", "a synced node could take each");
        says(agent, EXPLAIN, &format!("{b} would take over"));
    }
    for (agent, is_copy) in [(owner, false), (standby, true)] {
        let (_, listed) = parsed(agent, "flows --to 203.0.113.10");
        assert_eq!(listed["flows"][0]["replica"], is_copy, "{listed}");
    }
    assert!(read(standby, "replicas_received_total", "outcome=Added") >= Some(1.0));
    let (code, explained) = parsed(owner, EXPLAIN);
    assert_eq!((code, &explained["sourceNat"]), (0, &json!(home)));
    let expected =
        json!({"announcedHere": true, "owners": [a], "standbys": [b], "keepsConnections": true});
    assert_eq!(explained["floating"], expected);
    assert_eq!(
        parsed(standby, EXPLAIN).1["floating"]["announcedHere"],
        false
    );
    says(
        owner,
        "explain --from 198.51.100.7 udp://203.0.113.10:9",
        "DROP as UnmappedPort",
    );
    await_metrics(
        owner,
        &[
            ("addresses", "pool=public type=public", 2.0),
            ("addresses_unannounced", "type=public", 0.0),
            ("addresses_without_standby", "type=public", 0.0),
            ("addresses_announced", "type=source", 2.0),
            ("peer_info", &format!("name={b} state=Up"), 1.0),
            ("node_synced", "", 1.0),
            ("node_drained", "", 0.0),
        ],
    );

    // Once the command returns, the node must be free to stop.
    let (code, drained) = parsed(owner, "drain");
    assert_eq!((code, &drained["kept"]), (0, &json!({})));
    for address in [V4.public, home] {
        assert_eq!(drained["moved"][address.to_string()], json!([b]));
        assert_eq!(lab.answering(address), [second]);
    }
    echo();
    says(standby, "addresses", "Drained");
    let why = format!("{a} is drained");
    expect(owner, 0, "warn owners, warn standbys", "smartnat undrain");
    expect(standby, 0, "warn standbys", &why);
    await_metrics(
        owner,
        &[
            ("addresses_announced", "type=public", 0.0),
            ("addresses_without_standby", "type=public", 2.0),
            ("node_drained", "", 1.0),
        ],
    );
    await_metrics(standby, &[("addresses_announced", "type=public", 2.0)]);

    // A drain outlasts a reboot, and the last node refuses one.
    lab.reboot(first);
    lab.settle();
    let (owner, standby) = (&lab.nodes[second].agent, &lab.nodes[first].agent);
    says(standby, "peers", "(this node) yes yes");
    let (code, refusal) = text(owner, "drain");
    assert!(code == 1 && unwrapped(&refusal).contains(&why));
    echo();
    assert_eq!(text(owner, "undrain").0 + text(standby, "undrain").0, 0);
    lab.settle();
    lab.wait_for_flows("web", 2);

    // A new key, as the manual says.
    let (dead, folder) = (lab.owner(V4.public), Folder::scratch());
    let owners = |view: Value| view["addresses"][V4.public.to_string()]["owners"].clone();
    let before = owners(lab.view(dead));
    fs::write(folder.join("key"), ANOTHER_KEY).unwrap();
    for node in &mut lab.nodes {
        node.agent.terminate();
        node.agent.set_flag("--peer-key-file", folder.join("key"));
    }
    echo();
    lab.start_agents();
    let after = owners(lab.settle());
    for field in ["node", "since"] {
        assert_eq!(after[0][field], before[0][field]);
    }

    let (last, name) = (1 - dead, lab.nodes[dead].name.clone());
    let home = lab.sources(last)[0];
    lab.power_off(dead);
    echo();
    let survivor = &mut lab.nodes[last].agent;
    says(survivor, "addresses", "PeerDown");
    says(survivor, EXPLAIN, &format!("{name} is down"));
    expect(survivor, 0, "warn standbys, warn peers", "UDP port 7950");
    await_metrics(survivor, &[("peer_up", "", 0.0)]);

    let (_, view) = parsed(survivor, "addresses");
    let all = view["addresses"].as_object().unwrap().len();
    survivor.kill();
    assert_eq!(says(survivor, "addresses", ".10 public ext0 yes"), 1);
    assert_eq!(says(survivor, "drain", "no agent is listening"), 1);
    says(survivor, "doctor", &format!("announces {all} of {all}"));
    let (code, explained) = parsed(survivor, EXPLAIN);
    assert_eq!((code, &explained["sourceNat"]), (0, &json!(home)));
    let expected =
        json!({"announcedHere": true, "owners": null, "standbys": null, "keepsConnections": null});
    assert_eq!(explained["floating"], expected);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn each_mistake_in_the_setup_is_named_and_has_its_metric() {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    let web = [Gateway::web(&[0]).addresses([V4.public])];
    let mut pool = FailoverLab::pool("Layer2");
    pool["spec"]["sourceAddresses"] = json!([]);
    lab.configure(&pool, &web);
    lab.start_from_files();
    let agent = &lab.nodes[lab.owner(V4.public)].agent;
    expect(
        agent,
        0,
        "warn sources",
        "give the pool public sourceAddresses",
    );
    says(agent, EXPLAIN, "connections would end");
    pool["spec"]["sourceAddresses"] = json!(["10.0.0.240"]);
    lab.configure(&pool, &web);
    says(agent, "doctor", "has 1 IPv4 sourceAddresses for 2 nodes");
    let pool = FailoverLab::pool("Layer2");
    lab.configure(&pool, &web);
    expect(
        agent,
        0,
        "",
        "each node opens flows from a floating address",
    );

    // A pod on a node that tracks connections.
    let (node, pod) = (&lab.nodes[0], Netns::new());
    node.netns.veth("pod9", &pod, "eth0");
    node.netns.ip(&format!("route add {} dev pod9", V4.pods[0]));
    node.netns.nft(
        "table inet t { chain c { type filter hook output priority 0; ct state invalid drop; }; }",
    );
    expect(&node.agent, 0, "warn conntrack", "tcp_be_liberal=1");
    (node.netns).sysctl("net.netfilter.nf_conntrack_tcp_be_liberal", "1");
    expect(&node.agent, 0, "", "0 warnings");

    // Another host's address, a router that is not there, and no hook.
    let taken = lab.layout.bystander(Segment::Outside, V4);
    let router = json!({"myASN": 65001, "peerASN": 65000, "peerAddress": V4.router, "bfd": {}});
    let mut objects = vec![pool, object("BGPPeer", "tor", router)];
    let mut addresses = vec![V4.public];
    for (name, announce, address) in [
        ("taken", "Layer2", taken),
        ("routed", "BGP", [192, 0, 2, 1].into()),
        ("cloud", "Hook", [203, 0, 113, 77].into()),
    ] {
        let spec = json!({"addresses": [address], "announce": announce});
        objects.push(object("AddressPool", name, spec));
        addresses.push(address);
    }
    let web = Gateway::web(&[0]).addresses(addresses);
    lab.config.replace(&(to_yaml(&objects) + &web.yaml()));

    // And a peer with another key.
    let folder = Folder::scratch();
    fs::write(folder.join("key"), ANOTHER_KEY).unwrap();
    let hooked = lab.owner([203, 0, 113, 77].into());
    let stranger = lab.peer_address(1 - hooked).ip().to_string();
    let [agent, other] = lab.nodes.get_disjoint_mut([hooked, 1 - hooked]).unwrap();
    let name = other.name.clone();
    let (agent, other) = (&agent.agent, &mut other.agent);
    other.set_flag("--peer-key-file", folder.join("key"));
    other.restart();

    says(
        agent,
        "addresses",
        &format!("{taken} AddressInUse: the host"),
    );
    says(agent, "peers", "BGP PEER SESSION BFD PREFIXES tor");
    says(agent, "peers", "(WrongKey)");
    assert_eq!(parsed(agent, "peers").1["refused"][0]["peer"], name);
    for words in [
        &format!("no node announces {taken}"),
        "FAIL bgp the session with tor is",
        "--peer-key-file",
        "--address-hook PROGRAM",
    ] {
        assert_eq!(says(agent, "doctor", words), 1);
    }
    await_metrics(
        agent,
        &[
            ("addresses_unannounced", "pool=taken", 1.0),
            ("addresses_blocked", "pool=taken reason=AddressInUse", 1.0),
            ("addresses_blocked", "pool=cloud reason=HookFailed", 1.0),
            ("bgp_session_up", "peer=tor", 0.0),
            ("bfd_session_up", "peer=tor", 0.0),
            ("peer_up", &format!("peer={stranger}"), 0.0),
        ],
    );
    let (_, page) = agent.get("/metrics").unwrap();
    let mut check = Command::new("promtool");
    check.args(["check", "metrics"]).input(&page).run();
    let missing = &documented_for_failover() - &names(&page);
    let untouched = [
        "smartnat_address_hook_calls_total",
        "smartnat_bgp_messages_refused_total",
        "smartnat_replicas_received_total",
    ];
    assert!(missing.is_subset(&BTreeSet::from(untouched)), "{missing:?}");
    let manual = include_str!("../../../../docs/metrics.md");
    assert_eq!(&names(&page) - &names(manual), BTreeSet::new());
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_demo_keeps_its_streams_through_a_death() {
    let mut demo = smartnat();
    let printed = demo.args(["demo", "--failover", "-o", "json"]).run();
    let report: Value = serde_json::from_str(&printed).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let gaps = checks
        .iter()
        .filter(|it| it["saw"].to_string().contains("longest gap"));
    assert_eq!((gaps.count(), &report["passed"]), (2, &json!(true)));
}

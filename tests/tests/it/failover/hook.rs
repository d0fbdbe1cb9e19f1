//! `announce: Hook`, with the example for AWS against a stand-in CLI, and with a sidecar.

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use serde_json::{Value, json};
use smartnat_tests::{
    FailoverLab, Folder, Gateway, Layout, Run, Segment, V4, V6, eventually, eventually_eq, http,
};

use super::operate::{BACKENDS, POD_PORT, says};
use crate::operate::metrics::read;

const EXAMPLE: &str = include_str!("../../../../examples/failover/hook.yaml");
const HOOK: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../examples/failover/hook-aws.sh"
);
const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/failover/aws.sh");
const PRIVATE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 10));
const SOURCE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 240));

/// The node whose interface the stand-in has given the address to.
fn holder(lab: &FailoverLab, cloud: &Path, address: IpAddr) -> Option<usize> {
    let interface = fs::read_to_string(cloud.join(address.to_string())).ok()?;
    (0..lab.nodes.len()).find(|&node| {
        let mac = lab.layout.mac(Segment::Inside, node);
        interface.trim() == format!("eni-{}", mac.map(|it| format!("{it:02x}")).join(":"))
    })
}

/// Does what the cloud's network would once the hook has run.
#[track_caller]
fn deliver_to(lab: &FailoverLab, cloud: &Path, node: usize) {
    let via = |segment| lab.layout.node(segment, V4, node);
    for (address, host, segment) in [
        (PRIVATE, &lab.router, Segment::Outside),
        (SOURCE, &lab.ends.node, Segment::Inside),
    ] {
        eventually_eq("the holder", Some(node), || holder(lab, cloud, address));
        host.ip(&format!("route replace {address} via {}", via(segment)));
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_aws_example_shows_a_failure_is_retried_and_moves_a_connection() {
    let cloud = Folder::scratch();
    std::os::unix::fs::symlink(STAND_IN, cloud.join("aws")).unwrap();
    fs::write(cloud.join("denied"), "").unwrap();
    let path = format!("{}:{}", cloud.display(), env::var("PATH").unwrap());
    let mut lab = FailoverLab::new(Layout::nodes(2).one_nic());
    for node in &mut lab.nodes {
        node.agent.set_flag("--address-hook", HOOK);
        node.agent.set_env("PATH", &path);
    }
    let _servers = lab.ends.serve(POD_PORT);
    lab.config.replace(&format!("{EXAMPLE}---\n{BACKENDS}"));
    lab.start_from_files();

    let first = lab.owner(PRIVATE);
    let owner = &lab.nodes[first].agent;
    says(owner, "addresses", "HookFailed: the address hook");
    let failure = "status 254: An error occurred (UnauthorizedOperation)";
    assert_eq!(says(owner, "doctor", failure), 1);
    let calls = |outcome| read(owner, "address_hook_calls_total", outcome);
    assert!(calls("outcome=failed") >= Some(1.0) && calls("outcome=ok") == Some(0.0));

    fs::remove_file(cloud.join("denied")).unwrap();
    deliver_to(&lab, &cloud, first);
    assert_eq!(says(owner, "doctor", "no call is failing"), 0);
    says(owner, "doctor", "0 warnings");
    says(owner, "status", "203.0.113.10");
    eventually_eq("KeepsConnections", json!("True"), || {
        let status = owner.status_of("cloud");
        let mut conditions = status["conditions"].as_array().unwrap().iter();
        let found = conditions.find(|it| it["type"] == "KeepsConnections");
        found.map_or(Value::Null, |it| it["status"].clone())
    });
    let client = lab.ends.from(V4.allowed);
    let stream = client.tcp((PRIVATE, Gateway::PUBLIC)).unwrap();
    stream.echo(b"before").unwrap();
    lab.wait_for_flows("web", 1);
    lab.power_off(first);
    deliver_to(&lab, &cloud, 1 - first);
    stream.echo(b"after").unwrap();

    // An IPv6 address must be taken from its holder first, and a repeat must change nothing.
    let address = V6.public.to_string();
    fs::write(cloud.join(&address), "eni-other\n").unwrap();
    let mut hook: Command = lab.nodes[1 - first].netns.command(HOOK);
    hook.env("PATH", &path);
    hook.args([&address, "nat", "ext0", "1", "public"]).run();
    assert_eq!(holder(&lab, &cloud, V6.public), Some(1 - first));
    fs::write(cloud.join("denied"), "").unwrap();
    hook.run();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_sidecar_hears_only_of_the_addresses_that_its_node_takes() {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    let heard = [(); 2].map(|()| Arc::new(Mutex::new(Vec::<Value>::new())));
    for (node, heard) in lab.nodes.iter_mut().zip(heard.clone()) {
        let listener = node.netns.enter(|| TcpListener::bind("[::1]:8081"));
        (node.agent).set_flag("--address-hook", "http://[::1]:8081/announce");
        thread::spawn(move || {
            for stream in listener.unwrap().incoming().flatten() {
                let call = serde_json::from_str(&http::read(&stream).unwrap().body);
                heard.lock().unwrap().push(call.unwrap());
                http::respond(&stream, 200, "").unwrap();
            }
        });
    }
    let web = Gateway::web(&[0]).addresses([V6.public]);
    lab.configure(&FailoverLab::pool("Hook"), &[web]);
    lab.start_from_files();
    let await_call = |node: usize| {
        let view = lab.view(node);
        let term = &view["addresses"][V6.public.to_string()]["owners"][0]["term"];
        let call = json!({"address": V6.public, "node": lab.nodes[node].name, "interface": "ext0",
            "term": term, "kind": "public"});
        eventually(&format!("the sidecar has had {call}"), || {
            let heard = heard[node].lock().unwrap().clone();
            let has_source = heard.iter().any(|it| it["kind"] == "source");
            (has_source && heard.contains(&call))
                .then_some(())
                .ok_or(heard)
        });
        term.as_u64().unwrap()
    };
    let first = lab.owner(V6.public);
    let before = await_call(first);
    assert_eq!(*heard[1 - first].lock().unwrap(), [Value::Null; 0]);
    lab.drain(first);
    assert!(await_call(1 - first) > before);
}

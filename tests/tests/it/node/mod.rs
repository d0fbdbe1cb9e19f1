//! The node's own network: its NICs, neighbours, pod networks and addresses.

mod addresses;
mod changes;
mod floating;
mod hairpin;
mod nics;
mod pod_networks;
mod steering;

use smartnat_tests::{Client, FAMILIES, Gateway, Netns, Run, eventually_eq};

/// Moves a megabyte and a few datagrams through `web` in both families, and names the pod.
#[track_caller]
pub fn exercise(from: &Netns) -> String {
    let pods = FAMILIES.map(|family| {
        let client = Client::new(from, family.allowed);
        let datagrams = client.udp(Gateway::at(family)).unwrap();
        datagrams.echo(b"the very first").unwrap();
        datagrams.echo(&[5; 1200]).unwrap();
        let stream = client.tcp(Gateway::at(family)).unwrap();
        stream.echo(&vec![3; 1 << 20]).unwrap();
        stream.pod
    });
    assert_eq!(pods[0], pods[1]);
    pods[0].clone()
}

/// Waits until `web` is Ready for this reason, or not Ready for it, and returns the message.
#[track_caller]
fn wait_for_reason(gateway: &Gateway, reason: &str) -> String {
    let ready = || gateway.agent.status_of("web")["conditions"][0].clone();
    eventually_eq("the reason", reason, || ready()["reason"].take());
    ready()["message"].as_str().unwrap_or_default().to_owned()
}

/// What a command prints, as one line.
fn said(gateway: &Gateway, line: &str) -> String {
    let mut words = line.split_whitespace();
    let mut command = gateway.agent.command(words.next().unwrap());
    let text = String::from_utf8(command.args(words).outcome().stdout).unwrap();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The mode and the reason that `web`'s status gives for an interface.
pub fn hook_of(gateway: &Gateway, interface: &str) -> (String, String) {
    let status = gateway.agent.status_of("web");
    let mut interfaces = status["nodes"][0]["interfaces"]
        .as_array()
        .into_iter()
        .flatten();
    let entry = interfaces
        .find(|entry| entry["name"] == interface)
        .cloned()
        .unwrap_or_default();
    ["mode", "reason"]
        .map(|field| entry[field].as_str().unwrap_or_default().to_owned())
        .into()
}

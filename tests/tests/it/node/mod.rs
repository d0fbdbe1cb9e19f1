//! The node's own network: its NICs, neighbours, pod networks and addresses.

mod changes;
mod hairpin;
mod nics;
mod pod_networks;

use smartnat_tests::{Client, FAMILIES, Gateway, Netns};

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

//! What the tests of Layer 2 share.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;
use smartnat_tests::*;

pub const STREAMS: usize = 20;
pub const PUBLIC: [IpAddr; 2] = [V4.public, V6.public];

/// A lab whose nodes have settled, with [`Traffic::apps`] in a Layer 2 pool.
pub fn start(layout: Layout) -> FailoverLab {
    let mut lab = FailoverLab::new(layout);
    lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
    lab.start_from_files();
    lab
}

/// The owners of each address, with their times and reasons. Terms also rise without a move.
pub fn claims(lab: &FailoverLab, viewer: usize) -> BTreeMap<IpAddr, Value> {
    let view = lab.view(viewer);
    let addresses = view["addresses"].as_object().expect("the agent answers");
    let claim = |(address, entry): (&String, &Value)| {
        let mut owners = entry["owners"].clone();
        for owner in owners.as_array_mut().unwrap() {
            owner["term"].take();
        }
        (address.parse().unwrap(), owners)
    };
    addresses.iter().map(claim).collect()
}

/// Waits until the nodes have settled, and each address is answered once, by its owner.
#[track_caller]
pub fn settle_on_the_wire(lab: &FailoverLab) {
    lab.settle();
    for address in claims(lab, lab.reachable().next().unwrap()).into_keys() {
        eventually(&format!("only the owner answers for {address}"), || {
            let seen = (lab.answering(address), [lab.owner(address)]);
            if seen.0 == seen.1 { Ok(()) } else { Err(seen) }
        });
    }
}

/// Waits until one of the other nodes has taken the address for this reason, and returns that node.
#[track_caller]
pub fn wait_for_move(lab: &FailoverLab, address: IpAddr, from: usize, reason: &str) -> usize {
    let others = || (0..lab.nodes.len()).filter(|&node| node != from);
    let owner = eventually(&format!("{address} has left node {from}"), || {
        let found = others().find(|&node| lab.owners(node, address) == [node]);
        found.ok_or_else(|| others().map(|it| claims(lab, it)).collect::<Vec<_>>())
    });
    let claims = claims(lab, owner);
    assert_eq!(claims[&address][0]["reason"], reason, "{claims:#?}");
    owner
}

/// The public and source addresses that a node announces.
pub fn addresses_of(lab: &FailoverLab, node: usize) -> Vec<IpAddr> {
    let mut claims = claims(lab, node);
    claims.retain(|_, owners| owners[0]["node"] == lab.nodes[node].name);
    claims.into_keys().collect()
}

#[track_caller]
pub fn wait_for_state(lab: &FailoverLab, viewer: usize, peer: usize, state: &str) {
    eventually_eq("the peer's state", state, || {
        lab.peer_view(viewer, peer)["state"].take()
    });
}

/// Waits until a new flow of each kind is answered on this port.
#[track_caller]
pub fn wait_until_served(lab: &FailoverLab, port: u16) {
    for (family, protocol) in Gateway::kinds() {
        let client = lab.ends.from(family.allowed);
        let client = client.timeout(Duration::from_millis(500));
        eventually("a new flow is answered", || {
            client.ask(protocol, (family.public, port))
        });
    }
}

#[track_caller]
pub fn finish(mut traffic: Traffic) {
    traffic.wait_for_progress("at the end");
    assert_eq!(traffic.stop().faults, [""; 0]);
}

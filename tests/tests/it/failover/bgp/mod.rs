//! `announce: BGP` against BIRD and FRR.

mod example;
mod mistakes;
mod upgrades;

use serde_json::Value;
use smartnat_tests::*;

/// A node's entry for a BGPPeer, or null.
fn session(lab: &FailoverLab, node: usize, name: &str) -> Value {
    lab.view(node)["bgp"][name].take()
}

/// Waits until the router has been sent so many prefixes, and nothing is amiss.
#[track_caller]
fn wait_for_session(lab: &FailoverLab, node: usize, prefixes: u32) {
    eventually("the session is sound", || {
        let it = session(lab, node, Peering::NAME);
        let is_sound = it["session"] == "Established"
            && (it["bfd"].is_null() || it["bfd"] == "Up")
            && it["prefixes"] == prefixes
            && it["lastError"].is_null();
        if is_sound { Ok(()) } else { Err(it) }
    });
}

/// Replaces the agents' file with these BGPPeers, the pool and the apps.
fn configure(lab: &FailoverLab, peers: &[Value], apps: &[App]) {
    let objects = to_yaml(&[peers, &[FailoverLab::pool("BGP")]].concat());
    let apps: String = apps.iter().map(App::yaml).collect();
    lab.config.replace(&(objects + &apps));
}

/// The BGPPeer, with a hold time that outlasts a test's patience. So only BFD or a withdrawal can
/// take a route away.
fn patient(peering: &Peering) -> Value {
    let mut peer = peering.object();
    peer["spec"]["holdTime"] = "180s".into();
    peer
}

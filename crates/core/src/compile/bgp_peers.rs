//! Decides which BGP sessions a node has.

use std::collections::{BTreeMap, HashMap};

use smartnat_api::bgp_peer;
use smartnat_api::kind::Kind;

use super::Snapshot;
use super::intent::Intent;
use crate::floating::{Bfd, BgpPeer};

pub fn of(snapshot: &Snapshot, node: &str) -> BTreeMap<String, BgpPeer> {
    let own = selecting(snapshot, node).filter(|(name, _, first)| name == first);
    own.map(|(name, spec, _)| (name.into(), lower(spec)))
        .collect()
}

pub fn report_duplicates(snapshot: &Snapshot, intents: &mut [Intent]) {
    let mut warnings = HashMap::new();
    for node in snapshot.nodes.keys() {
        for (name, spec, first) in selecting(snapshot, node).filter(|it| it.0 != it.2) {
            warnings.entry(name).or_insert_with(|| {
                format!(
                    "spec.peerAddress: BGPPeer {first} already gives {node} a session with {}, so \
                     this one has no effect there; delete one, or give them other nodeSelectors",
                    spec.peer_address
                )
            });
        }
    }
    for intent in intents.iter_mut().filter(|it| it.id.kind == Kind::BgpPeer) {
        intent.outcome.warning = warnings.remove(&*intent.id.key.name);
    }
}

/// Each BGPPeer that selects the node, with the oldest one for the same session. A router would
/// close one of two connections between the same addresses, again and again.
fn selecting<'a>(
    snapshot: &'a Snapshot,
    node: &'a str,
) -> impl Iterator<Item = (&'a str, &'a bgp_peer::Spec, &'a str)> {
    let mut first = HashMap::new();
    let peers = (snapshot.bgp_peers()).filter(move |(_, spec)| snapshot.has_session(node, spec));
    peers.map(move |(name, spec)| {
        let session = (spec.peer_address, spec.peer_port, spec.source_address);
        (name, spec, *first.entry(session).or_insert(name))
    })
}

fn lower(spec: &bgp_peer::Spec) -> BgpPeer {
    BgpPeer {
        my_asn: spec.my_asn,
        peer_asn: spec.peer_asn,
        address: spec.peer_address,
        port: spec.peer_port,
        source_address: spec.source_address,
        hold_time: spec.hold_time,
        is_multihop: spec.is_multihop,
        password_secret: spec.password_secret.clone(),
        has_graceful_restart: spec.has_graceful_restart,
        bfd: spec.bfd.map(|bfd| Bfd {
            interval: bfd.interval,
            multiplier: bfd.multiplier,
        }),
    }
}

//! Reports the fields of a pool that have no effect. They are no errors, since an invalid pool closes
//! its ports, and `announce` may be switched without editing the rest.

use smartnat_api::object::Spec;
use smartnat_api::pool::{self, Announce};

use super::Snapshot;
use super::announcers::Announcers;
use super::intent::Intent;

pub fn report(snapshot: &Snapshot, announcers: &Announcers, intents: &mut [Intent]) {
    for intent in intents {
        let Some(Spec::AddressPool(spec)) = intent.spec else {
            continue;
        };
        let mut warnings = unfitting(spec);
        warnings.extend(shared(&intent.id.key.name, announcers));
        if spec.announcement.method == Announce::Bgp {
            warnings.extend(unrouted(snapshot, spec));
        }
        if !warnings.is_empty() {
            intent.outcome.warn(warnings.join("; "));
        }
    }
}

fn unfitting(spec: &pool::Spec) -> Vec<String> {
    let announcement = &spec.announcement;
    let (is_plain, is_bgp) = (!spec.announces(), announcement.method == Announce::Bgp);
    let has_selector = announcement.node_selector.keys().next().is_some();
    let has_sources = !announcement.source_addresses.is_empty();
    let has_routes = announcement.bgp != pool::Routes::default();
    #[rustfmt::skip]
    let fields = [
        ("nodeSelector", is_plain && has_selector, "without announce"),
        ("interfaces", is_plain && announcement.interfaces.is_some(), "without announce"),
        ("sourceAddresses", is_plain && has_sources, "without announce"),
        ("bgp", !is_bgp && has_routes, "without announce: BGP"),
        ("allowEgress", is_bgp && spec.allows_egress, "with announce: BGP"),
    ];
    let fields = fields.iter().filter(|(_, is_idle, _)| *is_idle);
    let fields = fields.map(|(field, _, when)| {
        format!("spec.{field}: has no effect {when}; remove it, or change announce")
    });
    let stray = (spec.external_addresses.keys()).find(|it| !spec.contains(**it));
    let stray = stray.map(|address| {
        format!(
            "spec.externalAddresses: {address} is not in spec.addresses, so its entry has no \
             effect; write the pool's address as the key, and the public one as the value"
        )
    });
    fields.chain(stray).collect()
}

fn shared(name: &str, announcers: &Announcers) -> Vec<String> {
    let Some(index) = announcers.pools.iter().position(|it| it.name == name) else {
        return Vec::new();
    };
    let pool = &announcers.pools[index];
    let overlap = announcers.pools[..index].iter().find_map(|older| {
        let mut blocks = pool.spec.addresses.iter();
        let block = blocks.find(|own| older.spec.addresses.iter().any(|it| it.overlaps(**own)))?;
        Some(format!(
            "spec.addresses: {block} overlaps AddressPool {}, whose settings announce what they \
             share; list each address in one announcing pool",
            older.name
        ))
    });
    let yielded = pool.yields_to.first().map(|(older, _)| {
        format!(
            "spec.addresses: overlaps AddressPool {older}, which is older and has no announce, so \
             what they share is not announced; list each address in one pool"
        )
    });
    let source = pool.refused_source.map(|(address, holder)| {
        format!("spec.sourceAddresses: {address} {holder}, so it is not used; list only free ones")
    });
    overlap.into_iter().chain(yielded).chain(source).collect()
}

fn unrouted(snapshot: &Snapshot, spec: &pool::Spec) -> Option<String> {
    let routes = &spec.announcement.bgp;
    let mut peers: Vec<_> = snapshot.bgp_peers().collect();
    if let Some(name) = (routes.peers.iter()).find(|name| peers.iter().all(|it| it.0 != *name)) {
        return Some(format!(
            "spec.bgp.peers: there is no valid BGPPeer {name}; create it or correct the name"
        ));
    }
    peers.retain(|(name, _)| routes.peers.is_empty() || routes.peers.contains(*name));
    if peers.is_empty() {
        return Some("spec.announce: there is no valid BGPPeer to announce to; create one".into());
    }
    let is_external = peers.iter().all(|(_, it)| it.my_asn != it.peer_asn);
    (routes.local_pref.is_some() && is_external).then(|| {
        "spec.bgp.localPref: has no effect on peers in another AS; remove it, or use a community"
            .into()
    })
}

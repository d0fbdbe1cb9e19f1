mod messages;
mod router;
mod simulation;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smartnat_core::floating::BgpPeer;

use super::message::Family;
use super::rib::{Attributes, NextHops, Routes};
use super::session::Session;

const ROUTER_ASN: u32 = 65_000;
const HOLD_TIME: Duration = Duration::from_secs(9);

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn peer(my_asn: u32) -> BgpPeer {
    BgpPeer {
        my_asn,
        peer_asn: ROUTER_ASN,
        address: ip("10.0.0.254"),
        port: 179,
        source_address: None,
        hold_time: HOLD_TIME,
        is_multihop: false,
        password_secret: None,
        has_graceful_restart: true,
        bfd: None,
    }
}

fn next_hops() -> NextHops {
    [(Family::V4, ip("10.0.0.1")), (Family::V6, ip("fd00::1"))].into()
}

/// Each address with its communities. All have a localPref of 7.
fn routes(list: impl IntoIterator<Item = (IpAddr, BTreeSet<u32>)>) -> Arc<Routes> {
    let mut routes = Routes::default();
    for (address, communities) in list {
        let attributes = Attributes {
            family: Family::of(address),
            communities,
            local_pref: Some(7),
        };
        routes.required.insert(attributes.family);
        routes.groups.entry(attributes).or_default().push(address);
    }
    Arc::new(routes)
}

/// Takes all that the session has to say.
fn drain(session: &mut Session, now: Instant) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let outcome = session.poll(now);
        let count = session.output().len();
        bytes.extend(session.output());
        session.sent(count);
        if outcome.is_err() || count == 0 {
            return bytes;
        }
    }
}

//! Runs a session for each peer, joins it with BFD, and publishes the states.

use std::collections::BTreeMap;
use std::future::pending;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prometheus::{IntCounterVec, Opts, Registry};
use smartnat_core::floating::{BgpAttributes, BgpPeer};
use smartnat_core::ownership::BgpSession;
use tokio::sync::watch;

use super::message::Family;
use super::peer::{Input, Peer};
use super::rib::{Attributes, Routes};
use crate::bfd;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Desired {
    pub peers: BTreeMap<String, BgpPeer>,
    /// A router drops what it kept through a restart and is not sent again, so the first value must
    /// have every route that should stay.
    pub routes: BTreeMap<IpAddr, BgpAttributes>,
    /// The kernel went on forwarding for these routes while no agent ran (graceful restart's F bit).
    pub has_forwarded: bool,
}

struct Handle {
    input: watch::Sender<Input>,
    status: watch::Receiver<BgpSession>,
}

/// Opens nothing and changes no reflector until `desired` first has a value. Returns only a fatal
/// error. Dropping it tells the routers nothing, so they keep the routes.
pub async fn run(
    pin_dir: PathBuf,
    (secrets_dir, restart_seconds): (PathBuf, u16),
    metrics: Registry,
    mut desired: watch::Receiver<Option<Arc<Desired>>>,
    sessions: watch::Sender<BTreeMap<String, BgpSession>>,
) -> anyhow::Error {
    let refused = match register(&metrics) {
        Ok(counters) => counters,
        Err(error) => return error.into(),
    };
    if desired.wait_for(Option::is_some).await.is_err() {
        return pending().await;
    }
    desired.mark_changed();
    let mut bfd = bfd::Service::new(pin_dir, refused.clone());
    let (wake, mut woken) = watch::channel(());
    let mut handles = BTreeMap::<String, Handle>::new();
    let mut tasks = FuturesUnordered::new();
    loop {
        tokio::select! {
            Ok(()) = desired.changed() => {
                let desired = desired.borrow_and_update().clone().unwrap_or_default();
                bfd.configure(&desired.peers);
                for (name, _) in handles.extract_if(.., |it, _| !desired.peers.contains_key(it)) {
                    for protocol in ["bgp", "bfd"] {
                        // It fails only for a peer that never had BFD.
                        let _ = refused.remove_label_values(&[&name, protocol]);
                    }
                }
                for (name, peer) in &desired.peers {
                    let mut input = Input {
                        peer: peer.clone(),
                        routes: Arc::new(desired.routes_for(name)),
                        has_forwarded: desired.has_forwarded,
                        bfd_failures: 0,
                    };
                    if let Some(handle) = handles.get(name) {
                        input.bfd_failures = handle.input.borrow().bfd_failures;
                        publish(&handle.input, input);
                        continue;
                    }
                    let (input, receiver) = watch::channel(input);
                    let (report, status) = watch::channel(BgpSession::default());
                    let wake = wake.clone();
                    let peer = Peer {
                        name: name.clone(),
                        secrets_dir: &secrets_dir,
                        restart_seconds,
                        input: receiver,
                        report: Box::new(move |status| {
                            if publish(&report, status) {
                                wake.send_replace(());
                            }
                        }),
                        refused: refused.with_label_values(&[name, "bgp"]),
                    };
                    tasks.push(peer.run());
                    handles.insert(name.clone(), Handle { input, status });
                }
            }
            Some(()) = tasks.next() => {}
            _ = woken.changed() => {}
            () = bfd.ready() => {}
        }
        for name in bfd.step() {
            if let Some(handle) = handles.get(&name) {
                (handle.input).send_modify(|it| it.bfd_failures = it.bfd_failures.wrapping_add(1));
            }
        }
        let states = (handles.iter())
            .map(|(name, handle)| (name.clone(), handle.state(bfd.status(name))))
            .filter(|(_, state)| !state.session.is_empty());
        publish(&sessions, states.collect());
    }
}

impl Desired {
    fn routes_for(&self, name: &str) -> Routes {
        let mut routes = Routes::default();
        for (&address, route) in &self.routes {
            let goes_to = |peer: &str| route.peers.is_empty() || route.peers.contains(peer);
            if !goes_to(name) {
                continue;
            }
            let family = Family::of(address);
            let natives = || {
                (self.peers.iter())
                    .filter(|(name, peer)| goes_to(name) && Family::of(peer.address) == family)
            };
            if natives().next().is_none() || natives().any(|(native, _)| native == name) {
                routes.required.insert(family);
            }
            let attributes = Attributes {
                family,
                communities: route.communities.clone(),
                local_pref: route.local_pref,
            };
            routes.groups.entry(attributes).or_default().push(address);
        }
        routes
    }
}

impl Handle {
    fn state(&self, bfd: Option<bfd::Status>) -> BgpSession {
        let mut state = self.status.borrow().clone();
        if let Some(bfd) = bfd {
            state.bfd = Some(bfd.state.into());
            let errors: Vec<_> = state.last_error.into_iter().chain(bfd.error).collect();
            state.last_error = (!errors.is_empty()).then(|| errors.join(". Also, "));
        }
        state
    }
}

fn register(metrics: &Registry) -> prometheus::Result<IntCounterVec> {
    let help = "BGP messages and BFD packets from a BGPPeer that were malformed or did not match";
    let options = Opts::new("smartnat_bgp_messages_refused_total", help);
    let counters = IntCounterVec::new(options, &["peer", "protocol"])?;
    metrics.register(Box::new(counters.clone()))?;
    Ok(counters)
}

/// Wakes the receivers only for a change, and returns whether there was one.
fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|old| {
        let differs = *old != value;
        if differs {
            *old = value;
        }
        differs
    })
}

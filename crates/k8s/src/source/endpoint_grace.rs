//! Keeps an endpoint's flows for a moment after it has left an EndpointSlice.
//!
//! An endpoint moves between slices in two writes, which arrive in either order. For the time in
//! between, it is kept in a synthetic slice as not ready, so it keeps its flows and gets no new ones.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use smartnat_api::endpoint_slice::{Endpoint, EndpointSlice, Health};
use smartnat_api::meta::Key;
use smartnat_core::index::Index;
use tokio::time::Instant;

const GRACE: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct EndpointGrace {
    /// The synthetic slices and when each expires, the earliest first.
    slices: VecDeque<(Instant, Key)>,
    serial: u64,
}

impl EndpointGrace {
    /// Sets a slice in the index, and starts the grace period of the endpoints that left it.
    pub fn set_slice(&mut self, index: &mut Index, key: Key, slice: Option<EndpointSlice>) {
        let old = index.snapshot().slice(&key);
        if let Some(left) = old.and_then(|old| departed(old, slice.as_ref())) {
            self.serial += 1;
            // No real name has a slash.
            let key = key.sibling(format!("grace/{}", self.serial).into());
            self.slices.push_back((Instant::now() + GRACE, key.clone()));
            index.set_slice(key, Some(left));
        }
        index.set_slice(key, slice);
    }

    /// When [`Self::expire`] next has something to do.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.slices.front().map(|(end, _)| *end)
    }

    pub fn expire(&mut self, index: &mut Index) {
        let now = Instant::now();
        while let Some((_, key)) = self.slices.pop_front_if(|(end, _)| *end <= now) {
            index.set_slice(key, None);
        }
    }
}

/// The endpoints of `old` that `new` lacks, as a slice in which none is ready.
fn departed(old: &EndpointSlice, new: Option<&EndpointSlice>) -> Option<EndpointSlice> {
    let staying = new.iter().flat_map(|new| &new.endpoints);
    let staying: HashSet<_> = staying.map(|endpoint| endpoint.address).collect();
    let endpoints: Box<[_]> = (old.endpoints.iter())
        .filter(|endpoint| !staying.contains(&endpoint.address))
        .map(|endpoint| Endpoint {
            health: Health::NotReady,
            ..*endpoint
        })
        .collect();
    (!endpoints.is_empty()).then(|| EndpointSlice {
        service: old.service.clone(),
        ports: old.ports.clone(),
        endpoints,
    })
}

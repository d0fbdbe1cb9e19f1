//! Counts the open connections and HTTP/2 streams, of each source and of all.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use tokio::sync::{Semaphore, watch};

use crate::limits::MAX_SIGNED_BODIES_OF_SOURCE;
use crate::options::Options;
use crate::reason::Reason;

#[derive(Default)]
pub struct Admission {
    state: Mutex<State>,
    streams: AtomicU32,
}

/// What all connections of one source share.
pub struct Source {
    streams: AtomicU32,
    /// In bytes, for the bodies that policies read.
    pub body_room: Arc<Semaphore>,
}

/// One stream's place, until it is dropped. It may hold a connection to a pod, and so counts like
/// a connection.
pub struct StreamSeat<'a>([&'a AtomicU32; 2]);

#[derive(Default)]
struct State {
    /// Anyone can forge a datagram's source, so UDP flows are counted apart. Here they are the second.
    totals: [usize; 2],
    by_source: HashMap<(IpAddr, bool), (u32, Arc<Source>)>,
    /// Each connection that was opened since the last drain began holds a receiver.
    latest: watch::Sender<()>,
    earlier: Vec<watch::Sender<()>>,
}

/// One connection's place, until it is dropped.
pub struct Seat<'a> {
    admission: &'a Admission,
    key: (IpAddr, bool),
    pub source: Arc<Source>,
    _tracked: watch::Receiver<()>,
}

impl Admission {
    pub fn admit(
        &self,
        client: IpAddr,
        is_udp: bool,
        options: &Options,
    ) -> Result<Seat<'_>, Reason> {
        let address = match client {
            IpAddr::V6(address) => Ipv6Addr::from(address.to_bits() >> 64 << 64).into(),
            v4 => v4,
        };
        let (mut state, key) = (self.state(), (address, is_udp));
        if state.totals[usize::from(is_udp)] >= options.max_connections as usize {
            return Err(Reason::TooManyConnections);
        }
        let (count, source) = state.by_source.entry(key).or_default();
        if *count >= options.max_connections_per_source {
            return Err(Reason::TooManyFromSource);
        }
        *count += 1;
        let source = source.clone();
        state.totals[usize::from(is_udp)] += 1;
        Ok(Seat {
            admission: self,
            key,
            source,
            _tracked: state.latest.subscribe(),
        })
    }

    pub fn admit_stream<'a>(
        &'a self,
        source: &'a Source,
        options: &Options,
    ) -> Result<StreamSeat<'a>, Reason> {
        let seat = StreamSeat([&source.streams, &self.streams]);
        match seat.0.map(|count| count.fetch_add(1, Relaxed)) {
            [own, _] if own >= options.max_connections_per_source => Err(Reason::TooManyFromSource),
            [_, all] if all >= options.max_connections => Err(Reason::TooManyConnections),
            _ => Ok(seat),
        }
    }

    pub fn connections(&self) -> usize {
        self.state().totals.iter().sum()
    }

    /// Returns when the connections that are open now have ended.
    pub async fn present_ones_end(&self) {
        let groups = {
            let mut state = self.state();
            let latest = std::mem::take(&mut state.latest);
            state.earlier.push(latest);
            state.earlier.retain(|it| !it.is_closed());
            state.earlier.clone()
        };
        for group in groups {
            group.closed().await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for Source {
    fn default() -> Self {
        Self {
            streams: AtomicU32::new(0),
            body_room: Arc::new(Semaphore::new(MAX_SIGNED_BODIES_OF_SOURCE)),
        }
    }
}

impl Drop for StreamSeat<'_> {
    fn drop(&mut self) {
        for count in self.0 {
            count.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut state = self.admission.state();
        state.totals[usize::from(self.key.1)] -= 1;
        match state.by_source.get_mut(&self.key) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(state.by_source.remove(&self.key)),
        }
    }
}

//! Counts the open connections: of each source, of all, and those that a drain waits for.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use tokio::sync::watch;

use crate::options::Options;
use crate::reason::Reason;

#[derive(Default)]
pub struct Admission(Mutex<State>);

#[derive(Default)]
struct State {
    total: usize,
    by_source: HashMap<IpAddr, u32>,
    /// Each connection that was opened since the last drain began holds a receiver.
    latest: watch::Sender<()>,
    earlier: Vec<watch::Sender<()>>,
}

/// One connection's place, until it is dropped.
pub struct Seat<'a> {
    admission: &'a Admission,
    source: IpAddr,
    _tracked: watch::Receiver<()>,
}

impl Admission {
    pub fn admit(&self, client: IpAddr, options: &Options) -> Result<Seat<'_>, Reason> {
        let source = match client {
            IpAddr::V6(address) => Ipv6Addr::from(address.to_bits() >> 64 << 64).into(),
            v4 => v4,
        };
        let mut state = self.state();
        if state.total >= options.max_connections as usize {
            return Err(Reason::TooManyConnections);
        }
        let count = state.by_source.entry(source).or_default();
        if *count >= options.max_connections_per_source {
            return Err(Reason::TooManyFromSource);
        }
        *count += 1;
        state.total += 1;
        Ok(Seat {
            admission: self,
            source,
            _tracked: state.latest.subscribe(),
        })
    }

    pub fn connections(&self) -> usize {
        self.state().total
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut state = self.admission.state();
        state.total -= 1;
        match state.by_source.get_mut(&self.source) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(state.by_source.remove(&self.source)),
        }
    }
}

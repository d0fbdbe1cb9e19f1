//! API servers that tests use one after the other, since each takes seconds of CPU to start.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;
use std::thread;

use super::Cluster;
use super::etcd::Snapshot;
use crate::eventually;

const CRDS: &str = "/registry/apiextensions.k8s.io/";

/// Lends each cluster to one test at a time, and resets its etcd between two tests.
///
/// Nothing resets the cluster's network namespace. A test that changes it uses [`Cluster::start`].
pub struct ClusterPool {
    prepare: fn(&Cluster),
    idle: Mutex<Vec<Prepared>>,
}

/// Returns to its pool when dropped.
pub struct PooledCluster {
    pool: &'static ClusterPool,
    /// `None` only during the drop.
    prepared: Option<Prepared>,
}

struct Prepared {
    cluster: Cluster,
    baseline: Snapshot,
}

impl ClusterPool {
    /// `prepare` creates the objects that every test starts with.
    pub const fn new(prepare: fn(&Cluster)) -> Self {
        Self {
            prepare,
            idle: Mutex::new(Vec::new()),
        }
    }

    /// Starts a cluster if none is idle.
    pub fn get(&'static self) -> PooledCluster {
        let idle = self.idle.lock().unwrap().pop();
        let prepared = idle.inspect(Prepared::reset).unwrap_or_else(|| {
            let cluster = Cluster::start();
            (self.prepare)(&cluster);
            let baseline = Snapshot::take(&cluster.netns);
            Prepared { cluster, baseline }
        });
        PooledCluster {
            pool: self,
            prepared: Some(prepared),
        }
    }
}

impl Prepared {
    /// Repeats until nothing differs, since a request of the last test may still be in flight.
    fn reset(&self) {
        eventually("etcd holds only the baseline", || {
            let written = self.baseline.restore(&self.cluster.netns);
            written.is_empty().then_some(()).ok_or(written)
        });
    }

    /// The API server and kubectl both cache what they derive from CRDs, so those must be as before.
    fn is_reusable(&mut self) -> bool {
        let Cluster {
            api_server, netns, ..
        } = &mut self.cluster;
        if thread::panicking() || api_server.exit_status().is_some() || netns.is_shared() {
            return false;
        }
        let now = Snapshot::take(netns);
        !(self.baseline.differences(&now)).any(|key| key.starts_with(CRDS))
    }
}

impl Drop for PooledCluster {
    fn drop(&mut self) {
        if let Some(mut prepared) = self.prepared.take_if(Prepared::is_reusable) {
            prepared.cluster.disconnect_all();
            self.pool.idle.lock().unwrap().push(prepared);
        }
    }
}

impl Deref for PooledCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.prepared.as_ref().expect("it is not dropped").cluster
    }
}

impl DerefMut for PooledCluster {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.prepared.as_mut().expect("it is not dropped").cluster
    }
}

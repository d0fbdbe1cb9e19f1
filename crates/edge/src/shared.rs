//! What all connections of one edge share.

use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::sync::Semaphore;

use crate::admission::Admission;
use crate::observe::{AccessLog, Registry};
use crate::options::Options;
use crate::remote::GatewaySlot;
use crate::routing::{Backend, Routing};
use crate::wait::Signal;

pub struct Shared {
    pub options: Options,
    pub routing: ArcSwap<Routing>,
    pub admission: Admission,
    pub draining: Signal,
    pub gateway: GatewaySlot,
    pub stats: Arc<Registry>,
    pub access_log: Option<Arc<AccessLog>>,
    /// In bytes, for the bodies that policies read.
    pub body_room: Arc<Semaphore>,
    /// Password hashes run on fewer threads than there are CPUs, or on one.
    pub hash_threads: Arc<Semaphore>,
    /// The outside servers that policies have called lately, by `scheme://host:port`.
    pub origins: Mutex<HashMap<String, Arc<Backend>>>,
}

//! What the index knows of this node's edge, and of what the other nodes' edges say about Domains.

use std::collections::BTreeMap;
use std::sync::Arc;

use smartnat_api::domain::DomainNode;
use smartnat_api::meta::Key;

use crate::edge::{EdgeCounters, EdgeState};
use crate::plan::ObjectRef;

#[derive(Default)]
pub struct EdgeView {
    /// Until this is true, an edge may be running that has yet to find a restarted agent.
    pub is_known: bool,
    pub state: Option<Arc<EdgeState>>,
    pub counters: BTreeMap<ObjectRef, EdgeCounters>,
    /// As the API server has them.
    pub stored_domains: BTreeMap<Key, Vec<DomainNode>>,
}

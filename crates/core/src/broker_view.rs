//! What the index knows of the connectors that have a session with this node.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use smartnat_api::kind::Id;
use smartnat_api::tunnel_binding::Binding;

use crate::compile::Change;
use crate::tunnel::{Refusal, Session, SessionId};

#[derive(Default)]
pub struct BrokerView {
    pub members: BTreeMap<SessionId, Member>,
    pub changes_seen: u64,
    /// The users, and the bindings of missing accounts, that expire before this may be removed.
    pub expired_by: Option<Timestamp>,
    pub decision: Decision,
    pub is_stale: bool,
    pub has_new_answers: bool,
}

pub struct Member {
    pub session: Arc<Session>,
    /// Orders the sessions by the last change of their wishes.
    pub changed: u64,
}

#[derive(Default)]
pub struct Decision {
    pub changes: Vec<Change<Binding>>,
    /// The bindings of `changes`.
    pub unsettled: HashSet<Id>,
    /// By binding and site.
    pub refusals: HashMap<(Id, String), Refusal>,
    /// By account: since when this process has seen its bindings without it.
    pub missing_since: HashMap<String, Timestamp>,
}

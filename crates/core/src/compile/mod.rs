//! Every decision about objects, without I/O.
//!
//! Each object becomes a [`Request`]. The passes then grant the ports that are claimed, find ports
//! for those that are only wished for, and put backends and sources behind them.

mod access;
mod allocate;
mod backends;
mod balancers;
mod difference;
mod egress;
mod endpoints;
mod grants;
mod ledger;
mod outcome;
mod pools;
mod request;
mod reservations;
mod serve;
mod snapshot;
pub mod targets;
mod tunnels;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use self::difference::differing;
use self::endpoints::Users;
use self::ledger::Ledger;
pub use self::outcome::{Facts, Outcome, Problem};
use self::request::Request;
pub use self::reservations::Change;
use self::reservations::Reservations;
pub use self::snapshot::{Settings, Snapshot};
use crate::plan::{ObjectRef, Plan};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Compiled {
    pub plan: Arc<Plan>,
    pub outcomes: BTreeMap<Id, Outcome>,
    /// What the keeper of the reservations should do. Nothing rests on one until it is done.
    pub changes: Vec<Change>,
    users: Users,
    has_egress: bool,
}

/// Decides every object, and plans the frontends of the node that holds the `local` addresses.
pub fn compile(snapshot: &Snapshot, local: &BTreeSet<IpAddr>) -> Compiled {
    let reservations = Reservations::index(snapshot);
    let mut requests = Request::all(snapshot, &reservations);
    let mut ledger = Ledger::new(snapshot);
    grants::decide(&mut requests, &mut ledger);
    let mut changes = reservations.tend(&mut requests);
    changes.extend(allocate::ports(&mut requests, &mut ledger));
    tunnels::attach(&mut requests);

    let users = Users::index(snapshot, &requests);
    let mut plans = serve::frontends(snapshot, &mut requests, local);
    let has_egress = egress::assign(&mut requests, &mut plans, &ledger, local);
    access::list_users(&mut requests);
    ledger.describe_pools(&mut requests);
    // Last, so that the pools' usage counts only what is on record.
    balancers::offer_addresses(&mut requests, &mut ledger);

    let objects = plans
        .into_iter()
        .map(|(id, plan)| (object_ref(id), Arc::new(plan)));
    let plan = Plan {
        objects: objects.collect(),
        dedicated: ledger.pools.dedicated(local),
        internal: Arc::new(match has_egress {
            true => snapshot.internal(),
            false => BTreeSet::new(),
        }),
    };
    let outcomes = requests.into_iter().map(|it| (it.id.clone(), it.outcome));
    Compiled {
        plan: Arc::new(plan),
        outcomes: outcomes.collect(),
        changes,
        users,
        has_egress,
    }
}

pub fn object_ref(id: &Id) -> ObjectRef {
    ObjectRef {
        kind: id.kind.name().into(),
        namespace: id.key.namespace.clone(),
        name: id.key.name.clone(),
    }
}

/// `None` for what is not an object, such as the node itself.
pub fn object_id(object: &ObjectRef) -> Option<Id> {
    let (namespace, name) = (object.namespace.clone(), object.name.clone());
    Some(Kind::named(&object.kind)?.id(Key { namespace, name }))
}

#[cfg(test)]
mod tests;

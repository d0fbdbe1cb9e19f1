//! Compiles a [`Snapshot`] into a [`Plan`], and an [`Outcome`] for each object.
//!
//! Each object becomes an [`Intent`]. A series of passes then grants the ports that are claimed by
//! number, allocates the others, and puts backends and source rules behind them.

mod access;
mod accounts;
mod allocate;
mod announcers;
mod backends;
mod balancer_ports;
mod balancers;
mod bgp_peers;
mod cache;
mod connector;
mod difference;
mod edge;
mod edge_ports;
mod edge_records;
mod edits;
mod egress;
mod endpoints;
mod floating;
mod frontends;
mod grants;
mod incremental;
mod intent;
mod last_valid;
mod mapping_addresses;
mod mapping_ports;
mod mapping_room;
mod node_labels;
mod node_ports;
mod outcome;
mod pod_nodes;
mod pool_usage;
mod pool_warnings;
mod pools;
mod port_allocator;
mod reservation_index;
mod reservations;
mod snapshot;
mod source_union;
mod tunnels;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;

pub use self::cache::Cache;
pub use self::connector::Requests;
pub use self::difference::differing;
pub use self::edits::Edits;
pub use self::floating::{AnnouncedPool, Announcements};
use self::frontends::Site;
use self::incremental::Users;
use self::intent::Intent;
pub use self::outcome::{EdgeSite, Facts, Hosting, Outcome, Problem, ServiceUse};
use self::port_allocator::PortAllocator;
use self::reservation_index::ReservationIndex;
pub use self::reservations::Change;
pub use self::snapshot::LiveUsers;
pub use self::snapshot::{Settings, Snapshot};
use crate::plan::{ObjectRef, Plan};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Compiled {
    pub plan: Arc<Plan>,
    pub outcomes: BTreeMap<Id, Outcome>,
    /// The writes that the reservations need. A new port is served only once it is reserved.
    pub changes: Vec<Change>,
    /// The same for hostnames, which are served at once.
    pub domain_changes: Vec<Change<DomainReservation>>,
    pub announcements: Announcements,
    /// Empty unless this is a connector.
    pub requests: Requests,
    users: Users,
    site: Site,
    directory: edge::Directory,
}

/// Decides every object, and plans the frontends of the node that holds the `local` addresses. That
/// node is the snapshot's `local_node`, if it is to announce anything.
pub fn compile(snapshot: &Snapshot, local: &BTreeSet<IpAddr>) -> Compiled {
    compile_cached(snapshot, local, &mut Cache::default())
}

/// Like [`compile`], reusing the work of earlier calls with the same `cache`.
pub fn compile_cached(
    snapshot: &Snapshot,
    local: &BTreeSet<IpAddr>,
    cache: &mut Cache,
) -> Compiled {
    if snapshot.settings.is_connector {
        return connector::compile(snapshot, cache);
    }
    let reserved = ReservationIndex::new(snapshot);
    let mut intents = Intent::all(snapshot, &reserved);
    let mut allocator = PortAllocator::new(snapshot);
    grants::decide(&mut intents, &mut allocator);
    let mut changes = reservations::reconcile(&reserved, &mut intents);
    mapping_addresses::offer(&mut intents, &mut allocator);
    changes.extend(allocate::ports(&mut intents, &mut allocator));
    mapping_addresses::remember(&mut intents, &mut allocator);
    tunnels::attach(&mut intents);
    node_ports::guard(&mut intents, &allocator);

    let announcers = &allocator.pools.announcers;
    let announcements = Announcements::new(snapshot, announcers, &mut intents);
    let floating = floating::plan(snapshot, announcers, &announcements);
    let site = Site::new(snapshot, local, announcers, &floating);
    pool_warnings::report(snapshot, announcers, &mut intents);
    bgp_peers::report_duplicates(snapshot, &mut intents);

    let users = Users::index(snapshot, &intents);
    users.count_sharers(&mut intents);
    let mut plans = frontends::plan_all(snapshot, &mut intents, cache, &site);
    let context = (&site, &announcements);
    let edge = edge::compile(snapshot, &mut intents, context, &mut plans, cache);
    cache.prune();
    egress::assign(&mut intents, &mut plans, &allocator, &site.addresses);
    users::list(snapshot, &mut intents);
    accounts::check(snapshot, &mut intents);
    pool_usage::count(&mut intents, &allocator);
    // Last, so that the pools' usage does not count addresses that are only offered.
    balancers::offer_addresses(&mut intents, &mut allocator);

    let ids = intents
        .iter()
        .filter(|it| it.has_frontends())
        .map(|it| it.id);
    let idle = ids.filter(|id| !plans.contains_key(id));
    let idle = Arc::new(idle.map(object_ref).collect());
    let objects = plans
        .into_iter()
        .map(|(id, plan)| (object_ref(id), Arc::new(plan)));
    let mut plan = Plan {
        objects: objects.collect(),
        dedicated: allocator.pools.dedicated(local),
        idle,
        floating: Arc::new(floating),
        edge: edge.table,
        ..Plan::default()
    };
    if plan.has_egress() {
        plan.internal = Arc::new(snapshot.internal());
    }
    if plan.objects.values().any(|it| it.wants_client_ip()) {
        plan.insiders = Arc::new(pod_nodes::insiders(snapshot));
    }
    let outcomes = intents.into_iter().map(|it| (it.id.clone(), it.outcome));
    Compiled {
        plan: Arc::new(plan),
        outcomes: outcomes.collect(),
        changes,
        domain_changes: edge.changes,
        announcements,
        requests: Requests::default(),
        users,
        site,
        directory: edge.directory,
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

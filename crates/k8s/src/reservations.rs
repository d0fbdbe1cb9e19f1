//! Creates, updates and deletes PortReservations and DomainReservations, while this process is the leader,
//! and the TunnelBindings of its own connectors at any time.
//!
//! A creation fails if the port has a reservation. Updates and deletions name the resource version
//! that they were decided on.
//! So two leaders at once cannot give one port to two objects.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::DynamicObject;
use kube::{Api, Client};
use serde_json::{Value, json};
use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::kind::Id;
use smartnat_api::reservation::Reservation;
use smartnat_api::tunnel_binding::Binding;
use smartnat_core::compile::Change;
use smartnat_core::index::Index;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::{debug, warn};

use crate::client::{self, Failure, request};
use crate::stored::StoredObjects;

const MAX_IN_FLIGHT: usize = 16;
/// A write that the watch has not shown after this long is decided again.
const WATCH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Reserver {
    client: Client,
    /// By reservation. An entry stays until the watch shows another version.
    attempts: HashMap<Id, Attempt>,
    requests: JoinSet<Id>,
}

struct Attempt {
    based_on: Option<Box<str>>,
    /// Blocks a second creation for the same request, for which a later compilation may pick
    /// another port.
    creates: Option<Reservation>,
    /// `None` until the server has answered.
    deadline: Option<Instant>,
}

impl Reserver {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            attempts: HashMap::new(),
            requests: JoinSet::new(),
        }
    }

    /// Starts the requests that are due.
    pub fn reconcile(&mut self, index: &Index, store: &StoredObjects, is_leader: bool) {
        let version = |id: &Id| store.get(id).map(|stored| &stored.resource_version);
        let now = Instant::now();
        self.attempts.retain(|id, attempt| {
            (attempt.deadline)
                .is_none_or(|end| now < end && version(id) == attempt.based_on.as_ref())
        });
        let ports = index.reservation_changes().iter().map(AnyChange::Port);
        let domains = index.domain_reservation_changes().iter();
        let reservations = ports
            .chain(domains.map(AnyChange::Domain))
            .filter(|_| is_leader);
        for change in reservations.chain(index.binding_changes().iter().map(AnyChange::Binding)) {
            if self.requests.len() >= MAX_IN_FLIGHT {
                break;
            }
            let (id, creates) = match change {
                AnyChange::Port(Change::Create(it)) => (it.id(), Some(it)),
                AnyChange::Port(change) => (change.reservation().id(), None),
                AnyChange::Domain(change) => (change.reservation().id(), None),
                AnyChange::Binding(change) => (change.reservation().id(), None),
            };
            let mut created = self.attempts.values().filter_map(|it| it.creates.as_ref());
            if self.attempts.contains_key(&id)
                || creates.is_some_and(|new| created.any(|it| is_for_same_request(it, new)))
            {
                continue;
            }
            let objects = &index.snapshot().objects;
            let owner = objects.get(&id).and_then(|it| match it.reservation() {
                Some(reservation) => reservation.owner_id(),
                None => it.domain_reservation()?.owner_id(),
            });
            let request = Request {
                client: self.client.clone(),
                id: id.clone(),
                change: change.body(version(&id).map(|it| &**it)),
                based_on: version(&id).map(ToString::to_string),
                absent_owner: owner.filter(|owner| !objects.contains_key(owner)),
            };
            self.requests.spawn(request.run());
            let attempt = Attempt {
                based_on: version(&id).cloned(),
                creates: creates.cloned(),
                deadline: None,
            };
            self.attempts.insert(id, attempt);
        }
    }

    /// Returns when `reconcile` has more to do. Safe to cancel.
    pub async fn wait(&mut self) {
        let due = self.attempts.values().filter_map(|it| it.deadline).min();
        tokio::select! {
            Some(done) = self.requests.join_next() => {
                // No request is ever aborted, so an error is a panic.
                let id = done.unwrap_or_else(|error| resume_unwind(error.into_panic()));
                self.attempts.entry(id).and_modify(|it| it.deadline = Some(Instant::now() + WATCH_TIMEOUT));
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            else => std::future::pending().await,
        }
    }
}

fn is_for_same_request(a: &Reservation, b: &Reservation) -> bool {
    (&a.namespace, &a.owner, a.protocol, a.service_port)
        == (&b.namespace, &b.owner, b.protocol, b.service_port)
}

enum AnyChange<'a> {
    Port(&'a Change),
    Domain(&'a Change<DomainReservation>),
    Binding(&'a Change<Binding>),
}

impl AnyChange<'_> {
    /// With the new object, or the merge patch.
    fn body(&self, based_on: Option<&str>) -> Change<Value> {
        match self {
            Self::Port(Change::Create(spec)) => Change::Create(json!({"spec": spec})),
            Self::Domain(Change::Create(spec)) => Change::Create(json!({"spec": spec})),
            Self::Port(Change::Update(spec)) => Change::Update(merge_patch(spec, based_on)),
            Self::Domain(Change::Update(spec)) => {
                Change::Update(json!({"metadata": {"resourceVersion": based_on}, "spec": spec}))
            }
            Self::Binding(Change::Create(spec)) => Change::Create(json!({"spec": spec})),
            Self::Binding(Change::Update(spec)) => {
                Change::Update(json!({"metadata": {"resourceVersion": based_on}, "spec": spec}))
            }
            Self::Port(Change::Delete(_))
            | Self::Domain(Change::Delete(_))
            | Self::Binding(Change::Delete(_)) => Change::Delete(Value::Null),
        }
    }
}

struct Request {
    client: Client,
    id: Id,
    change: Change<Value>,
    based_on: Option<String>,
    /// The reservation's owner, if the watches have not seen it.
    absent_owner: Option<Id>,
}

impl Request {
    async fn run(self) -> Id {
        let id = self.id.clone();
        match request(self.send(&id)).await {
            Ok(()) => debug!("wrote {id}"),
            // Another writer was first, and the watch will show its change.
            Err(Failure {
                code: 404 | 409, ..
            }) => {}
            Err(failure) => warn!("cannot write {id}, and will retry: {failure}"),
        }
        id
    }

    async fn send(&self, id: &Id) -> kube::Result<()> {
        // The watch of the owner's kind may lag behind that of the reservations.
        if let Some(owner) = &self.absent_owner
            && client::api::<()>(
                &self.client,
                &owner.key.namespace,
                &owner.kind.info().resource,
            )
            .get_opt(&owner.key.name)
            .await?
            .is_some()
        {
            return Ok(());
        }
        let resource = &id.kind.info().resource;
        let api = Api::<DynamicObject>::all_with(self.client.clone(), resource);
        let name = &*id.key.name;
        match &self.change {
            Change::Create(body) => {
                let object = DynamicObject::new(name, resource).data(body.clone());
                api.create(&PostParams::default(), &object).await?;
            }
            Change::Update(patch) => {
                api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
                    .await?;
            }
            Change::Delete(_) => {
                let unchanged = Preconditions {
                    resource_version: self.based_on.clone(),
                    uid: None,
                };
                api.delete(name, &DeleteParams::default().preconditions(unchanged))
                    .await?;
            }
        }
        Ok(())
    }
}

/// A reservation's JSON leaves out a `servicePortName` that it lacks, and only a null removes one.
fn merge_patch(spec: &Reservation, based_on: Option<&str>) -> Value {
    let mut patch = json!({"metadata": {"resourceVersion": based_on}, "spec": spec});
    patch["spec"]["servicePortName"] = json!(spec.service_port_name);
    patch
}

#[cfg(test)]
mod tests {
    use smartnat_api::forwarding::Protocol;
    use smartnat_api::kind::Kind;
    use smartnat_api::reservation::{Owner, Reclaim};

    use super::*;

    #[test]
    fn a_patch_removes_every_field_that_the_reservation_has_lost() {
        let bare = Reservation {
            address: [203, 0, 113, 10].into(),
            protocol: Protocol::Tcp,
            port: 10_000,
            namespace: "default".into(),
            alias: None,
            service_port: None,
            service_port_name: None,
            owner: None,
            reclaim_policy: Reclaim::Delete,
            adopted: false,
        };
        let full = Reservation {
            alias: Some("web".into()),
            service_port: Some(80),
            service_port_name: Some("http".into()),
            owner: Some(Owner {
                kind: Kind::Mapping,
                name: "web".into(),
                uid: "1".into(),
            }),
            ..bare.clone()
        };
        assert_eq!(merge_patch(&full, None)["spec"], json!(full));
        let patch = merge_patch(&bare, None);
        for field in ["alias", "servicePort", "servicePortName", "owner"] {
            assert_eq!(patch["spec"].get(field), Some(&Value::Null), "{field}");
        }
    }
}

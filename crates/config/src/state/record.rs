//! What an API server would remember of ports and hosts: who holds them, and the reservations.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::edge_record::EdgeRecord;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::Object;
use smartnat_api::reservation::Reservation;
use smartnat_api::routing::HostName;
use smartnat_api::status::GrantedPort;
use smartnat_api::tunnel_binding::Binding;
use smartnat_core::compile::Snapshot;

pub const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    #[serde(rename = "mappings")]
    holders: Vec<Holder>,
    #[serde(default)]
    reservations: Vec<Reservation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    domains: Vec<DomainReservation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bindings: Vec<Binding>,
    /// From each host that is served to its namespace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    hosts: BTreeMap<Arc<str>, Arc<str>>,
    /// By `Kind namespace/name`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    edge: BTreeMap<String, EdgeRecord>,
    /// By `namespace/name`, for the Tunnels that have had a random subdomain, which is made from it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    uids: BTreeMap<String, Box<str>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Holder {
    /// `None` is a Mapping.
    kind: Option<Kind>,
    namespace: String,
    name: String,
    ports: Vec<GrantedPort>,
    #[serde(default)]
    adopted: bool,
}

impl Record {
    pub fn of(snapshot: &Snapshot) -> Self {
        let holders = snapshot
            .objects
            .iter()
            .filter(|(_, it)| !it.recorded.is_empty());
        let holders = holders.map(|(id, object)| Holder {
            kind: Some(id.kind),
            namespace: id.key.namespace.to_string(),
            name: id.key.name.to_string(),
            ports: object.recorded.clone(),
            adopted: object.has_adopted,
        });
        let tunnels = snapshot
            .of_kind(Kind::Tunnel)
            .filter(|(_, it)| !it.uid.is_empty());
        Self {
            domains: snapshot.domain_reservations().cloned().collect(),
            bindings: snapshot.bindings().cloned().collect(),
            hosts: snapshot.recorded_hosts.clone(),
            edge: (snapshot.objects.iter())
                .filter_map(|(id, it)| Some((id.to_string(), *it.edge_record.clone()?)))
                .collect(),
            uids: (tunnels.map(|(id, it)| (id.key.to_string(), it.uid.clone()))).collect(),
            holders: holders.collect(),
            reservations: snapshot.reservations().cloned().collect(),
            ..Self::default()
        }
    }

    /// Adds the record to objects fresh from files. Returns whether it still says all there is.
    pub fn restore(self, snapshot: &mut Snapshot) -> bool {
        let count = self.bindings.len();
        (snapshot.objects).extend(self.bindings.into_iter().map(|it| (it.id(), it.into())));
        let mut is_current = snapshot.bindings().count() == count;
        for mut holder in self.holders {
            let kind = holder.kind.unwrap_or(Kind::Mapping);
            let id = kind.id(Key::new(&holder.namespace, &holder.name));
            holder.ports.sort_unstable();
            match snapshot.objects.get_mut(&id) {
                Some(object) => {
                    (object.recorded, object.has_adopted) = (holder.ports, holder.adopted)
                }
                None => is_current = false,
            }
        }
        // A reservation in a file is taken over once, and from then on the record counts.
        let count = self.reservations.len();
        for reservation in self.reservations {
            snapshot.imply_namespace(reservation.namespace.clone());
            snapshot
                .objects
                .insert(reservation.id(), reservation.into());
        }
        is_current &= snapshot.reservations().count() == count;
        let count = self.domains.len();
        let domains = self.domains.into_iter().map(|it| (it.id(), it.into()));
        snapshot.objects.extend(domains);
        is_current &= snapshot.domain_reservations().count() == count;
        snapshot.recorded_hosts = self.hosts;
        let mut edge = self.edge;
        if !edge.is_empty() {
            for (id, object) in &mut snapshot.objects {
                object.edge_record = edge.remove(&id.to_string()).map(Box::new);
            }
        }
        is_current &= edge.is_empty();
        restore_uids(self.uids, snapshot) && is_current
    }
}

/// Gives a uid to each Tunnel that had one or needs one. Returns whether `uids` were exactly those.
fn restore_uids(mut uids: BTreeMap<String, Box<str>>, snapshot: &mut Snapshot) -> bool {
    let mut is_current = true;
    let tunnels = snapshot
        .objects
        .iter_mut()
        .filter(|(id, _)| id.kind == Kind::Tunnel);
    for (id, tunnel) in tunnels {
        if let Some(uid) = uids.remove(&id.key.to_string()) {
            tunnel.uid = uid;
        } else if let Some(uid) = new_uid(id, tunnel) {
            tunnel.uid = uid;
            is_current = false;
        }
    }
    is_current && uids.is_empty()
}

/// `None` unless the object has a random subdomain, which is made from its uid.
pub(crate) fn new_uid(id: &Id, object: &Object) -> Option<Box<str>> {
    let mut hosts = object.routing().into_iter().flat_map(|it| &it.hosts);
    let is_random = hosts.any(|it| it.name == HostName::Random);
    is_random.then(|| format!("{:016x}", RandomState::new().hash_one(id)).into())
}

impl Default for Record {
    fn default() -> Self {
        Self {
            format: FORMAT,
            holders: Vec::new(),
            reservations: Vec::new(),
            domains: Vec::new(),
            bindings: Vec::new(),
            hosts: BTreeMap::new(),
            edge: BTreeMap::new(),
            uids: BTreeMap::new(),
        }
    }
}

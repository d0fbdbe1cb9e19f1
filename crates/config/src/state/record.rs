//! What an API server would remember of ports: who holds them, and the reservations.

use serde::{Deserialize, Serialize};

use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::reservation::Reservation;
use smartnat_api::status::GrantedPort;
use smartnat_core::compile::Snapshot;

pub const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    #[serde(rename = "mappings")]
    holders: Vec<Holder>,
    #[serde(default)]
    reservations: Vec<Reservation>,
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
        Self {
            holders: holders.collect(),
            reservations: snapshot.reservations().cloned().collect(),
            ..Self::default()
        }
    }

    /// Adds the record to objects fresh from files. Returns whether it still says all there is.
    pub fn restore(self, snapshot: &mut Snapshot) -> bool {
        let mut is_current = true;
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
        is_current && snapshot.reservations().count() == count
    }
}

impl Default for Record {
    fn default() -> Self {
        Self {
            format: FORMAT,
            holders: Vec::new(),
            reservations: Vec::new(),
        }
    }
}

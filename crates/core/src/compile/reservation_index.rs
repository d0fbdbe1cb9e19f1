//! Finds PortReservations by owner and by alias.

use std::collections::HashMap;

use smartnat_api::kind::Id;
use smartnat_api::reservation::Reservation;

use super::Snapshot;

/// A reservation, and its owner if that exists.
type Entry<'a> = (&'a Reservation, Option<&'a Id>);

#[derive(Default)]
pub struct ReservationIndex<'a> {
    pub all: Vec<&'a Reservation>,
    by_owner: HashMap<&'a Id, Vec<&'a Reservation>>,
    by_alias: HashMap<(&'a str, &'a str), Vec<Entry<'a>>>,
}

impl<'a> ReservationIndex<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut index = Self::default();
        for reservation in snapshot.reservations() {
            let owner = reservation.owner_id();
            let owner = owner.and_then(|id| Some(snapshot.objects.get_key_value(&id)?.0));
            index.all.push(reservation);
            if let Some(owner) = owner {
                index.by_owner.entry(owner).or_default().push(reservation);
            }
            if let Some(alias) = &reservation.alias {
                let named = index.by_alias.entry((&reservation.namespace, alias));
                named.or_default().push((reservation, owner));
            }
        }
        index
    }

    pub fn owned_by(&self, id: &'a Id) -> impl Iterator<Item = &'a Reservation> {
        self.by_owner.get(id).into_iter().flatten().copied()
    }

    pub fn with_alias(&self, alias: (&'a str, &'a str)) -> impl Iterator<Item = Entry<'a>> {
        self.by_alias.get(&alias).into_iter().flatten().copied()
    }
}

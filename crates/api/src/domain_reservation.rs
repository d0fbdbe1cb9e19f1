//! `DomainReservation`: the record that a namespace holds a hostname.
//!
//! Its name is derived from the hostname, so that creating it locks that, as with a PortReservation.

use kube_derive::CustomResource;

use crate::field::Field;
use crate::format::{self, declare};
use crate::kind::{Id, Kind};
use crate::meta::Key;
use crate::registry::{CompiledKind, custom_kind};
use crate::reservation::Reclaim;
use crate::routing::ANY_HOST;
use crate::status::{NoDetails, Status};
use crate::values;

const REQUIRED: &str = "every reservation has one";
/// Stands for `*`, which the name of an object cannot have.
const WILDCARD_LABEL: &str = "x--wildcard";

// Absent fields are written as null, so that the JSON also serves as a merge patch.
declare! {
    /// The name and its holder.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "DomainReservation", root = "Root", status = "Status<NoDetails>")]
    #[kube(doc = "The record that a namespace holds a hostname, which the controller writes. Its \
        name is the hostname, with x--wildcard in place of an asterisk.")]
    #[kube(printcolumn(name = "Holder", type_ = "string", json_path = ".spec.namespace"))]
    #[kube(printcolumn(name = "Owner", type_ = "string", json_path = ".spec.owner.name"))]
    #[kube(printcolumn(name = "Reclaim", type_ = "string", json_path = ".spec.reclaimPolicy"))]
    pub struct DomainReservation {
        /// A hostname or a wildcard. An asterisk alone stands for the rules that name no host.
        pub domain: String = format::string(domain).required(REQUIRED),
        /// The namespace that holds the name.
        pub namespace: String = values::name_format(values::name).required(REQUIRED),
        /// The Domain that uses it now.
        pub owner: Option<DomainOwner> = DomainOwner::format().nullable(),
        /// Delete if it ends with its owner, or without one, when no second namespace asks for the
        /// name any more. The default is Retain.
        pub reclaim_policy: Reclaim = Reclaim::format().or(Reclaim::Retain),
        /// A Domain found it in place, so it is never deleted.
        pub adopted: bool = values::boolean_format().or(false),
    }
}

custom_kind!(
    Root,
    DomainReservation,
    (DomainReservation::format().and_then(check_name)).required("give domain and namespace"),
);

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct DomainOwner {
        /// The Domain's name.
        pub name: String = values::name_format(values::name).required("name the owner"),
        /// Tells the owner from a later object of the same name.
        pub uid: String = format::text().or(String::new()),
    }
}

/// The one reservation that a name can have.
pub fn id(domain: &str) -> Id {
    Kind::DomainReservation.id(Key::new("", &domain.replace('*', WILDCARD_LABEL)))
}

impl DomainReservation {
    pub fn id(&self) -> Id {
        id(&self.domain)
    }

    pub fn owner_id(&self) -> Option<Id> {
        let owner = self.owner.as_ref()?;
        Some(Kind::Domain.id(Key::new(&self.namespace, &owner.name)))
    }

    /// Whether it outlives its owner.
    pub fn is_kept(&self) -> bool {
        self.adopted || self.reclaim_policy == Reclaim::Retain
    }
}

impl CompiledKind for DomainReservation {
    type Details = NoDetails;
}

fn domain(text: &str) -> Result<String, String> {
    match text {
        ANY_HOST => Ok(text.into()),
        _ => values::host_pattern(text),
    }
}

fn check_name(reservation: DomainReservation, spec: &Field) -> Option<DomainReservation> {
    let expected = reservation.id().key.name;
    spec.root().get("metadata").get("name").parse(|name| {
        let complaint = || format!("is not this domain's name; call it {expected}");
        (name == &*expected).then_some(()).ok_or_else(complaint)
    });
    Some(reservation)
}

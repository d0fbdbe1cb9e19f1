//! `PortReservation`: the record of one allocated port.
//!
//! Its name is derived from the port. The API server refuses a second object of one name, so
//! creating the reservation locks the port.

use std::net::IpAddr;

use kube_derive::CustomResource;

use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::forwarding::{Listener, Protocol};
use crate::kind::{Id, Kind};
use crate::meta::Key;
use crate::registry::{CompiledKind, custom_kind};
use crate::status::{NoDetails, Status};
use crate::values;

const REQUIRED: &str = "every reservation has one";
const OWNER_KINDS: &str = "write Mapping, TCPEndpoint, Tunnel or TunnelBinding";

// Absent fields are written as null, so that the JSON also serves as a merge patch.
// `servicePortName` is left out instead, since an earlier release refuses the field. A patch adds its null.
declare! {
    /// The port and its holder.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "PortReservation", status = "Status<NoDetails>")]
    #[kube(doc = "The record of one allocated port, which the controller writes. Its name is \
        PROTOCOL-ADDRESS-PORT.")]
    #[kube(printcolumn(name = "Holder", type_ = "string", json_path = ".spec.namespace"))]
    #[kube(printcolumn(name = "Kind", type_ = "string", json_path = ".spec.owner.kind"))]
    #[kube(printcolumn(name = "Owner", type_ = "string", json_path = ".spec.owner.name"))]
    #[kube(printcolumn(name = "Alias", type_ = "string", json_path = ".spec.alias"))]
    #[kube(printcolumn(name = "Reclaim", type_ = "string", json_path = ".spec.reclaimPolicy"))]
    pub struct Reservation {
        /// The external address.
        pub address: IpAddr = values::public_address_format().required(REQUIRED),
        /// tcp or udp, in any letter case. The default is tcp.
        pub protocol: Protocol = Protocol::format(),
        /// The external port.
        pub port: u16 = values::port_format().required(REQUIRED),
        /// The namespace that holds the port.
        pub namespace: String = values::name_format(values::name).required(REQUIRED),
        /// The alias by which a TCPEndpoint finds or adopts it.
        pub alias: Option<String> = values::alias_format().nullable(),
        /// The port of a Mapping's Service that it leads to.
        pub service_port: Option<u16> = values::port_format().nullable(),
        /// That port's name, if the Mapping asks for it by name.
        pub service_port_name: Option<String> = format::text().optional(),
        /// The object that uses it now.
        pub owner: Option<Owner> = Owner::format().nullable(),
        /// Delete if it ends with its owner. The default is Retain.
        pub reclaim_policy: Reclaim = Reclaim::format().or(Reclaim::Retain),
        /// A TCPEndpoint found it in place, so it is never deleted.
        pub adopted: bool = values::boolean_format().or(false),
    }
}

custom_kind!(
    PortReservation,
    Reservation,
    (Reservation::format().and_then(check_name)).required("give address, port and namespace"),
);

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Owner {
        /// Mapping, TCPEndpoint, Tunnel or TunnelBinding.
        pub kind: Kind = format::string(owner_kind).required(OWNER_KINDS),
        /// The owner's name.
        pub name: String = values::name_format(values::name).required("name the owner"),
        /// Tells the owner from a later object of the same name.
        pub uid: String = format::text().or(String::new()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reclaim {
    Delete,
    Retain,
}

/// The one reservation that a port can have.
pub fn id(listener: Listener) -> Id {
    let address = match listener.address {
        IpAddr::V4(v4) => v4.to_string(),
        IpAddr::V6(v6) => v6.segments().map(|it| format!("{it:x}")).join("."),
    };
    let name = format!("{}-{address}-{}", listener.protocol, listener.port);
    Kind::PortReservation.id(Key::new("", &name))
}

impl Reservation {
    pub fn id(&self) -> Id {
        id(self.listener())
    }

    pub fn listener(&self) -> Listener {
        Listener {
            address: self.address,
            protocol: self.protocol,
            port: self.port,
            last_port: self.port,
        }
    }

    pub fn owner_id(&self) -> Option<Id> {
        let owner = self.owner.as_ref()?;
        let namespace = if owner.kind.is_namespaced() {
            &self.namespace
        } else {
            ""
        };
        Some(owner.kind.id(Key::new(namespace, &owner.name)))
    }

    /// Whether it outlives its owner.
    pub fn is_kept(&self) -> bool {
        self.adopted || self.reclaim_policy == Reclaim::Retain
    }
}

impl CompiledKind for Reservation {
    type Details = NoDetails;
}

impl Reclaim {
    pub(crate) fn format() -> Format<Self> {
        format::choice(
            &[("Delete", Self::Delete), ("Retain", Self::Retain)],
            "is not a reclaim policy; write Delete or Retain",
        )
    }
}

fn check_name(reservation: Reservation, spec: &Field) -> Option<Reservation> {
    let expected = reservation.id().key.name;
    spec.root().get("metadata").get("name").parse(|name| {
        let complaint = || format!("is not this port's name; call it {expected}");
        (name == &*expected).then_some(()).ok_or_else(complaint)
    });
    Some(reservation)
}

fn owner_kind(text: &str) -> Result<Kind, String> {
    Kind::named(text).ok_or_else(|| format!("is not a kind; {OWNER_KINDS}"))
}

//! `PortReservation`: the record of one allocated port.
//!
//! Its name is made of the port, so creating it is the lock.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::details::NoDetails;
use super::field::Field;
use super::kind::{Id, Kind};
use super::meta::Key;
use super::{schema, values};
use crate::forwarding::{Listener, Protocol};

const FIELDS: &[&str] = &[
    "address",
    "adopted",
    "alias",
    "namespace",
    "owner",
    "port",
    "protocol",
    "reclaimPolicy",
    "servicePort",
];
const NOT_A_POLICY: &str = "is not a reclaim policy; write Delete or Retain";

/// Absent fields are serialized as null, so that it also serves as a merge patch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
    pub namespace: String,
    /// A TCPEndpoint finds its reservation by this.
    pub alias: Option<String>,
    /// A Mapping finds it by this, the protocol and the address.
    pub service_port: Option<u16>,
    pub owner: Option<Owner>,
    pub reclaim_policy: Reclaim,
    pub adopted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub fn read(root: &Field) -> Option<Self> {
        let spec = root
            .get("spec")
            .required("give address, port and namespace");
        spec.closed(FIELDS).then_some(())?;
        let needed = |name| spec.get(name).required("every reservation has one");
        let reservation = Self {
            protocol: (spec.get("protocol").parse(values::protocol)).unwrap_or(Protocol::Tcp),
            alias: spec.get("alias").parse(values::alias),
            service_port: spec.get("servicePort").parse(values::port),
            owner: Owner::read(&spec.get("owner")),
            reclaim_policy: (spec.get("reclaimPolicy").parse(Reclaim::parse))
                .unwrap_or(Reclaim::Retain),
            adopted: spec.get("adopted").parse(values::boolean).unwrap_or(false),
            address: needed("address").parse(values::public_address)?,
            port: needed("port").parse(values::port)?,
            namespace: needed("namespace").parse(values::name)?,
        };
        let expected = reservation.id().key.name;
        root.get("metadata").get("name").parse(|name| {
            let complaint = || format!("is not this port's name; call it {expected}");
            (name == &*expected).then_some(()).ok_or_else(complaint)
        });
        Some(reservation)
    }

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
        Some(owner.kind.id(Key::new(&self.namespace, &owner.name)))
    }

    /// Whether it outlives its owner.
    pub fn is_kept(&self) -> bool {
        self.adopted || self.reclaim_policy == Reclaim::Retain
    }
}

impl Owner {
    fn read(field: &Field) -> Option<Self> {
        field.closed(&["kind", "name", "uid"]).then_some(())?;
        let remedy = "write Mapping, TCPEndpoint or Tunnel";
        let kind = field.get("kind").required(remedy);
        let name = field.get("name").required("name the owner");
        Some(Self {
            kind: kind.parse(|text| Kind::named(text).ok_or(format!("is not a kind; {remedy}")))?,
            name: name.parse(values::name)?,
            uid: field.get("uid").text().unwrap_or_default(),
        })
    }
}

impl Reclaim {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "delete" => Ok(Self::Delete),
            "retain" => Ok(Self::Retain),
            _ => Err(NOT_A_POLICY.into()),
        }
    }

    pub fn schema(description: &str) -> Value {
        schema::word(description, "['delete', 'retain']", NOT_A_POLICY)
    }
}

pub fn definition() -> Value {
    let text = |description| json!({"description": description, "type": "string"});
    let owner = json!({
        "kind": text("Mapping, TCPEndpoint or Tunnel."),
        "name": schema::name("The owner's name."),
        "uid": text("Tells the owner from a later object of the same name."),
    });
    let spec = json!({
        "address": schema::address("The external address."),
        "protocol": schema::protocol(),
        "port": schema::port("The external port."),
        "namespace": schema::name("The namespace that holds the port."),
        "alias": schema::alias("The alias by which a TCPEndpoint finds or adopts it."),
        "servicePort": schema::port("The port of a Mapping's Service that it leads to."),
        "owner": schema::object("The object that uses it now.", &["kind", "name"], owner),
        "reclaimPolicy": Reclaim::schema("Delete if it ends with its owner. The default is Retain."),
        "adopted": schema::flag("A TCPEndpoint found it in place, so it is never deleted."),
    });
    schema::definition::<NoDetails>(
        Kind::PortReservation,
        "The record of one allocated port, which the controller writes. Its name is \
            PROTOCOL-ADDRESS-PORT.",
        schema::object(
            "The port and its holder.",
            &["address", "port", "namespace"],
            spec,
        ),
        &[
            ("Holder", "string", ".spec.namespace"),
            ("Kind", "string", ".spec.owner.kind"),
            ("Owner", "string", ".spec.owner.name"),
            ("Alias", "string", ".spec.alias"),
            ("Reclaim", "string", ".spec.reclaimPolicy"),
        ],
    )
}

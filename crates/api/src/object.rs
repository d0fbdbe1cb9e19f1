//! An object of any kind that has a status.

use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::field::Field;
use super::kind::Kind;
use super::publication::Publication;
use super::reservation::Reservation;
use super::status::GrantedPort;
use super::{balancer, ip_policy, mapping, pool, tcp_endpoint, tunnel};

const ROOT_FIELDS: &[&str] = &["spec", "apiVersion", "kind", "metadata", "status"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub generation: i64,
    pub created: Option<Timestamp>,
    /// Empty in files.
    pub uid: Box<str>,
    /// The error says what is wrong with it.
    pub spec: Result<Spec, String>,
    /// The ports on record as granted, sorted.
    pub recorded: Vec<GrantedPort>,
    /// Whether the record says that a TCPEndpoint adopted its port.
    pub has_adopted: bool,
    /// Of a pool, even one with a mistake: that must not hand its ports to the host.
    pub dedicated: Box<[IpNet]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spec {
    Mapping(mapping::Spec),
    Tunnel(tunnel::Spec),
    Balancer(balancer::Spec),
    Endpoint(tcp_endpoint::Spec),
    Policy(ip_policy::Spec),
    Pool(pool::Spec),
    Reservation(Reservation),
}

impl Object {
    /// One that no API server has seen.
    pub fn new(spec: Result<Spec, String>) -> Self {
        Self {
            generation: 1,
            created: None,
            uid: Box::default(),
            dedicated: Spec::dedicated(spec.as_ref().ok()),
            spec,
            recorded: Vec::new(),
            has_adopted: false,
        }
    }

    pub fn reservation(&self) -> Option<&Reservation> {
        match &self.spec {
            Ok(Spec::Reservation(reservation)) => Some(reservation),
            _ => None,
        }
    }
}

impl From<Reservation> for Object {
    fn from(reservation: Reservation) -> Self {
        Self::new(Ok(Spec::Reservation(reservation)))
    }
}

impl Spec {
    /// The result is incomplete, and serves only [`Self::dedicated`], if any mistake was found.
    pub fn read(kind: Kind, root: &Field) -> Option<Self> {
        if kind != Kind::Service {
            root.closed(ROOT_FIELDS);
        }
        match kind {
            Kind::Mapping => mapping::Spec::read(root).map(Self::Mapping),
            Kind::Tunnel => tunnel::Spec::read(root).map(Self::Tunnel),
            Kind::Service => balancer::Spec::read(root).map(Self::Balancer),
            Kind::TcpEndpoint => tcp_endpoint::Spec::read(root).map(Self::Endpoint),
            Kind::IpPolicy => ip_policy::Spec::read(root).map(Self::Policy),
            Kind::AddressPool => pool::Spec::read(root).map(Self::Pool),
            Kind::PortReservation => Reservation::read(root).map(Self::Reservation),
        }
    }

    pub fn dedicated(read: Option<&Self>) -> Box<[IpNet]> {
        match read {
            Some(Self::Pool(spec)) if spec.is_dedicated => spec.addresses.clone(),
            _ => Box::default(),
        }
    }

    pub fn publication(&self) -> Option<&Publication> {
        match self {
            Self::Mapping(spec) => Some(&spec.publication),
            Self::Tunnel(spec) => Some(&spec.publication),
            Self::Balancer(spec) => Some(&spec.publication),
            _ => None,
        }
    }

    /// The spec as it was understood, with its defaults filled in.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Mapping(spec) => spec.to_json(),
            Self::Tunnel(spec) => spec.to_json(),
            Self::Balancer(spec) => spec.to_json(),
            Self::Endpoint(spec) => json!(spec),
            Self::Policy(spec) => spec.to_json(),
            Self::Pool(spec) => spec.to_json(),
            Self::Reservation(spec) => json!(spec),
        }
    }
}

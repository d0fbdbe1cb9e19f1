//! An object of any kind that `smartnat-core` compiles.

use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

pub use crate::Spec;
use crate::domain_reservation::DomainReservation;
use crate::edge_record::EdgeRecord;
use crate::pool::Draft;
use crate::reservation::Reservation;
use crate::routing::{HostName, Routing};
use crate::status::GrantedPort;
use crate::tunnel_binding::Binding;
use crate::{Details, Kind, balancer, field, meta, tunnel};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub generation: i64,
    pub created: Option<Timestamp>,
    /// Empty in files, except for a Tunnel with a random subdomain.
    pub uid: Box<str>,
    /// The error says what is wrong with it.
    pub spec: Result<Spec, String>,
    /// The ports that its status, or the state folder, records as granted. Sorted.
    pub recorded: Vec<GrantedPort>,
    /// Whether the record says that a TCPEndpoint adopted its port.
    pub has_adopted: bool,
    /// A pool's dedicated addresses. They are kept apart from `spec`, so that an error in the pool
    /// does not open their unmapped ports to the host.
    pub dedicated: Box<[IpNet]>,
    /// What could be read of an invalid pool.
    pub draft: Option<Box<Draft>>,
    /// What could be read of an invalid Ingress or Tunnel. Its hosts and paths stay, closed.
    pub closed_routing: Option<Box<Routing>>,
    /// What could be read of the name of an invalid Domain. Its host stays closed.
    pub closed_name: Option<Box<HostName>>,
    pub edge_record: Option<Box<EdgeRecord>>,
}

impl Object {
    /// An object without metadata or status, such as one from a file.
    pub fn new(spec: Result<Spec, String>) -> Self {
        Self {
            generation: 1,
            created: None,
            uid: Box::default(),
            dedicated: Spec::dedicated(spec.as_ref().ok()),
            draft: None,
            closed_routing: None,
            closed_name: None,
            edge_record: None,
            spec,
            recorded: Vec::new(),
            has_adopted: false,
        }
    }

    /// An object with `errors`, each of which starts with its path. `partial` is what could be read.
    pub fn invalid(message: String, partial: Option<&Spec>, errors: &[impl AsRef<str>]) -> Self {
        Self {
            dedicated: Spec::dedicated(partial),
            draft: match partial {
                Some(Spec::AddressPool(spec)) => Some(Draft::new(spec, errors.iter()).into()),
                _ => None,
            },
            closed_routing: (partial.and_then(Spec::routing)).map(|it| it.despite(errors).into()),
            closed_name: match partial {
                Some(Spec::Domain(spec)) => spec.name().map(|(name, _)| name.into()),
                _ => None,
            },
            ..Self::new(Err(message))
        }
    }

    /// Reads an object from the API server, with its metadata and status.
    pub fn read(kind: Kind, object: &Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let (spec, errors) = field::read(object, |root| Spec::read(kind, root));
        let errors: Vec<_> = errors.iter().map(ToString::to_string).collect();
        let bare = match spec {
            Some(spec) if errors.is_empty() => Self::new(Ok(spec)),
            partial => Self::invalid(errors.join("\n"), partial.as_ref(), &errors),
        };
        let details = Details::read(kind, status);
        let mut recorded = details.recorded();
        if kind == Kind::Service {
            balancer::undo_translation(status, &mut recorded);
        }
        Self {
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: field::read(object, meta::created).0,
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            recorded,
            edge_record: edge_record(details),
            has_adopted: status["adopted"] == true,
            ..bare
        }
    }

    pub fn reservation(&self) -> Option<&Reservation> {
        match &self.spec {
            Ok(Spec::PortReservation(reservation)) => Some(reservation),
            _ => None,
        }
    }

    pub fn domain_reservation(&self) -> Option<&DomainReservation> {
        match &self.spec {
            Ok(Spec::DomainReservation(reservation)) => Some(reservation),
            _ => None,
        }
    }

    pub fn binding(&self) -> Option<&Binding> {
        match &self.spec {
            Ok(Spec::TunnelBinding(binding)) => Some(binding),
            _ => None,
        }
    }

    /// What it asks of the edge, whether it is valid or not.
    pub fn routing(&self) -> Option<&Routing> {
        match &self.spec {
            Ok(spec) => spec.routing(),
            Err(_) => self.closed_routing.as_deref(),
        }
    }
}

impl Spec {
    pub fn routing(&self) -> Option<&Routing> {
        match self {
            Self::Ingress(spec) => Some(&spec.routing),
            Self::Tunnel(tunnel::Spec::Host(spec)) => Some(&spec.routing),
            _ => None,
        }
    }
}

impl From<DomainReservation> for Object {
    fn from(reservation: DomainReservation) -> Self {
        Self::new(Ok(Spec::DomainReservation(reservation)))
    }
}

impl From<Binding> for Object {
    fn from(binding: Binding) -> Self {
        Self::new(Ok(Spec::TunnelBinding(binding)))
    }
}

impl From<Reservation> for Object {
    fn from(reservation: Reservation) -> Self {
        Self::new(Ok(Spec::PortReservation(reservation)))
    }
}

fn edge_record(details: Details) -> Option<Box<EdgeRecord>> {
    let mut record = EdgeRecord::default();
    match details {
        Details::Tunnel(it) | Details::TunnelBinding(it) => {
            record.pools.extend(it.pool.map(Into::into))
        }
        Details::Domain(it) => record.pools.extend(it.pool.map(Into::into)),
        Details::AddressPool(it) => record.base_domain = it.edge?.base_domain.map(Into::into),
        Details::Ingress(it) => {
            let entries = it.load_balancer.ingress.iter();
            record.addresses.extend(entries.filter_map(|it| it.ip));
        }
        _ => {}
    }
    record.boxed()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pool_reports_every_error_and_keeps_its_dedicated_addresses() {
        let spec = json!({
            "addresses": ["203.0.113.0/28", "nonsense"],
            "dedicated": true,
            "port": 1,
            "namespaceSelector": {"matchExpressions": [{"key": "team"}]},
        });
        let pool = Object::read(Kind::AddressPool, &json!({"spec": spec}));
        let errors = pool.spec.unwrap_err();
        let paths = errors.lines().filter_map(|line| line.split(':').next());
        assert_eq!(
            paths.collect::<Vec<_>>(),
            [
                "spec.port",
                "spec.addresses[1]",
                "spec.namespaceSelector.matchExpressions[0].operator"
            ]
        );
        assert_eq!(
            *pool.dedicated,
            ["203.0.113.0/28".parse::<IpNet>().unwrap()]
        );
    }
}

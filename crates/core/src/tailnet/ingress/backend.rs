//! Finds the pods behind an expose.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use smartnat_api::endpoint_slice::{EndpointSlice, Health};
use smartnat_api::field::Field;
use smartnat_api::service;
use smartnat_api::tailnet::ingress::CONSENT;
use smartnat_api::values;

use super::config::Expose;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    spec: service::Service,
    /// The other namespaces that may expose it.
    consents_to: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    pub active: BTreeSet<SocketAddr>,
    pub draining: BTreeSet<SocketAddr>,
    pub has_affinity: bool,
    /// Why no pod is active.
    pub missing: Option<Missing>,
}

/// Each holds the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    Consent(String),
    Service(String),
    Pods(String),
}

impl Service {
    pub fn read(root: &Field) -> Self {
        let consent = root.value()["metadata"]["annotations"][CONSENT].as_str();
        let namespaces = consent.unwrap_or_default().split([',', ' ', '\n']);
        Self {
            spec: service::Service::read(root),
            consents_to: namespaces.map(Into::into).collect(),
        }
    }
}

impl Missing {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Consent(_) => "BackendNotAllowed",
            Self::Service(_) => "ServiceNotFound",
            Self::Pods(_) => "NoEndpoints",
        }
    }

    pub fn message(&self) -> &str {
        let (Self::Consent(it) | Self::Service(it) | Self::Pods(it)) = self;
        it
    }
}

impl Endpoints {
    /// A dual-stack pod is listed in both families, and the edge needs it once.
    pub fn of_one_family(&self) -> impl Iterator<Item = SocketAddr> {
        let family = self.active.first().map(SocketAddr::is_ipv4);
        (self.active.iter().copied()).filter(move |it| Some(it.is_ipv4()) == family)
    }
}

/// `namespace` is that of the ingress. Without consent, nothing tells whether the Service exists.
pub fn resolve<'a>(
    namespace: &str,
    expose: &Expose,
    service: Option<&Service>,
    slices: impl Iterator<Item = &'a EndpointSlice>,
) -> Endpoints {
    let backend = &expose.backend;
    let none = |missing| Endpoints {
        missing: Some(missing),
        ..Endpoints::default()
    };
    let name = format!("Service {}/{}", backend.namespace, backend.service);
    let mut consents = service.iter().flat_map(|it| &it.consents_to);
    if backend.namespace != namespace && !consents.any(|it| it == namespace || it == "*") {
        return none(Missing::Consent(format!(
            "no {name} admits this namespace; its owner can annotate it with {CONSENT}={namespace}"
        )));
    }
    let Some(Service { spec, .. }) = service else {
        return none(Missing::Service(format!("there is no {name}; create it")));
    };
    let mut ports = spec.ports.iter();
    let Some(port) = ports.find(|it| (it.port, it.protocol) == (backend.port, expose.protocol))
    else {
        return none(Missing::Service(format!(
            "{name} has no {} port {}; give one of its ports",
            expose.protocol, backend.port
        )));
    };
    let mut pods = Vec::new();
    for slice in slices {
        let mut ports = slice.ports.iter();
        let target = ports.find(|it| (&it.name, it.protocol) == (&port.name, port.protocol));
        let usable = (slice.endpoints.iter()).filter(|it| values::unroutable(it.address).is_none());
        pods.extend(usable.filter_map(|it| Some((it.health, (it.address, target?.port).into()))));
    }
    // As in kube-proxy, pods that are shutting down serve while no other is ready.
    let best = pods.iter().map(|it| it.0).min();
    let best = best.filter(|it| *it != Health::NotReady);
    let active = pods.iter().filter(|it| Some(it.0) == best);
    let active: BTreeSet<SocketAddr> = active.map(|it| it.1).collect();
    let others = pods.iter().map(|it| it.1);
    Endpoints {
        draining: others.filter(|it| !active.contains(it)).collect(),
        has_affinity: spec.has_affinity,
        missing: (active.is_empty()).then(|| {
            Missing::Pods(format!(
                "{name} has no ready pod; check its selector and its pods"
            ))
        }),
        active,
    }
}

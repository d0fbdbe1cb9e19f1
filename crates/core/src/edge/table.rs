//! What the edge should serve. Ingresses and Tunnels both lower to this.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
pub use smartnat_api::route::{Mode, PathMatch, RouteOptions, Transport};
pub use smartnat_api::routing::ANY_HOST;
pub use smartnat_api::secret::SecretName;
use smartnat_policy::{Document, TerminateTls};

use crate::object_ref::ObjectRef;
use crate::sources::Sources;
use crate::tunnel::Account;

/// From one table to the next, what has not changed keeps its `Arc`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub site: Arc<Site>,
    /// By name: an exact one, `*.example.com` for one more label, or [`ANY_HOST`]. Each namespace has
    /// `.internal` names of its own, so their key is [`internal_key`].
    pub hosts: BTreeMap<Arc<str>, Arc<Host>>,
    /// The pods that take requests, by the key in [`Target::Service`]. They are kept apart from the
    /// hosts, so that a rollout changes no host.
    pub endpoints: BTreeMap<Arc<str>, Arc<[SocketAddr]>>,
}

/// What holds for all hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Site {
    /// The published ports that this node serves.
    pub ports: Vec<Port>,
    /// The same for UDP: those for QUIC, and those that lead to connectors.
    pub udp_ports: Vec<Port>,
    /// The valid TunnelAccounts, by name.
    pub accounts: BTreeMap<Arc<str>, Account>,
    /// By pool: the addresses that its hosts' names should resolve to, as clients see them.
    pub public_addresses: BTreeMap<Arc<str>, Vec<IpAddr>>,
    pub allows_external_upstreams: bool,
    pub requires_domain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub address: SocketAddr,
    pub is_tls: bool,
    pub pool: Arc<str>,
    /// The pool's `httpsPort`, for redirects.
    pub https_port: u16,
    #[serde(default)]
    pub takes_connectors: bool,
    /// Its address may move to another node.
    #[serde(default)]
    pub is_floating: bool,
    /// For a port of a TunnelBinding: the key of the host that takes all its connections.
    #[serde(default)]
    pub relay: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Host {
    pub namespace: Arc<str>,
    /// The pools on whose ports it is served. It is empty for a `.internal` host.
    pub pools: Vec<Arc<str>>,
    pub mode: Mode,
    pub certificate: Certificate,
    /// Its `certificate`, if it has one, goes before the host's.
    pub tls: Option<Box<TerminateTls>>,
    /// The first that matches is taken. A host that only a Domain holds has none.
    pub routes: Vec<Route>,
    /// A Domain holds it, so its name is looked up even if it needs no certificate.
    pub has_domain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Certificate {
    /// It needs none: it is internal or passed through, or a gateway ends its TLS.
    None,
    /// A `kubernetes.io/tls` Secret.
    Secret(SecretName),
    /// By ACME if that is on and can prove the name. Otherwise a self-signed one is presented.
    Automatic,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Route {
    pub object: ObjectRef,
    pub matches: Match,
    pub sources: Sources,
    /// Why it serves nobody. It still matches, so that no other route gets its requests.
    pub closed: Option<Arc<str>>,
    pub policy: Option<Arc<RoutePolicy>>,
    pub options: RouteOptions,
    /// Requests are divided by weight. Without any, the policy must answer or forward.
    pub backends: Vec<Backend>,
}

/// A request must meet all conditions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Match {
    pub path: PathMatch,
    /// The port that the client has dialled. `None` is any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

/// A route's policies, with all that they refer to but Secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RoutePolicy {
    /// In the order in which they run.
    pub documents: Vec<Document>,
    /// The names of the Secrets that they read, in the host's namespace.
    pub secrets: BTreeSet<String>,
    pub ip_policies: BTreeMap<String, Sources>,
    /// For each `scheme://host:port` that they call and that is a Service: its key in `endpoints`.
    pub services: BTreeMap<String, Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backend {
    pub weight: u32,
    pub target: Target,
    pub transport: Transport,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Target {
    /// `namespace/name:port`, the key of its pods in `endpoints`. A missing key means no pods.
    Service(Arc<str>),
    /// A DNS name or an address without brackets. It needs `--allow-external-upstreams`.
    External { host: Box<str>, port: u16 },
    /// The sessions of the account that serve the TunnelBinding of this name.
    Connector {
        account: Arc<str>,
        binding: Arc<str>,
    },
}

pub fn internal_key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

impl Host {
    /// On a gateway: the TunnelAccount that holds it.
    pub fn account(&self) -> Option<&str> {
        smartnat_api::tunnel_account::of_namespace(&self.namespace)
    }
}

impl Port {
    /// It has no pool, so an edge that knows no relays finds no host on it.
    pub fn relayed(address: SocketAddr, host: Arc<str>) -> Self {
        Self {
            address,
            is_tls: false,
            pool: Arc::default(),
            https_port: 0,
            takes_connectors: false,
            is_floating: false,
            relay: Some(host),
        }
    }
}

impl Route {
    /// It matches everything, and has no backend yet.
    pub fn whole(object: ObjectRef, sources: Sources) -> Self {
        Self {
            object,
            matches: Match {
                path: PathMatch::Prefix("".into()),
                port: None,
            },
            sources,
            closed: None,
            policy: None,
            options: RouteOptions::default(),
            backends: Vec::new(),
        }
    }
}

impl Host {
    /// Every Secret that it needs.
    pub fn secrets(&self) -> BTreeSet<SecretName> {
        let own = |name: &String| SecretName {
            namespace: self.namespace.to_string(),
            name: name.clone(),
        };
        let mut names = BTreeSet::new();
        if let Certificate::Secret(name) = &self.certificate {
            names.insert(name.clone());
        }
        if let Some(tls) = &self.tls {
            let pair = tls.certificate.iter().flat_map(|(chain, key)| [chain, key]);
            for pem in pair.chain(&tls.client_cas) {
                if let smartnat_policy::Pem::Secret {
                    namespace, name, ..
                } = pem
                {
                    let (namespace, name) = (namespace.clone(), name.clone());
                    names.insert(SecretName { namespace, name });
                }
            }
        }
        for route in &self.routes {
            names.extend(route.policy.iter().flat_map(|it| &it.secrets).map(own));
            let upstreams = route.backends.iter().flat_map(|it| &it.transport.tls);
            names.extend(upstreams.flat_map(|it| &it.secret).map(own));
        }
        names
    }
}

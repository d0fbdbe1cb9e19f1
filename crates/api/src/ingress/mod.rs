//! `networking.k8s.io/v1/Ingress`.

mod class;
mod rules;

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::class::CLASS_FIELD;
pub use self::class::{CLASS, CLASS_KIND, CONTROLLER, IngressClass, IngressClasses, class_of};
use self::rules::Reader;
use crate::GROUP;
use crate::field::{Field, quote};
use crate::foreign::{IGNORE_ANNOTATION, POOL_ANNOTATION};
use crate::meta::Key;
use crate::nginx::Annotations;
use crate::policy::CheckedPolicy;
use crate::publication::{Access, MAX_POLICIES};
use crate::registry::{CompiledKind, KindSpec};
use crate::route::Mode;
use crate::routing::{HostName, HostRules, Routing};
use crate::status::Summary;
use crate::upstream::Upstream;
use crate::values;

pub const API_VERSION: &str = "networking.k8s.io/v1";
/// TrafficPolicies, separated by commas.
pub const POLICY_ANNOTATION: &str = "smartnat.aureacentral.com/traffic-policy";
/// IPPolicies, separated by commas.
pub const IP_POLICIES_ANNOTATION: &str = "smartnat.aureacentral.com/ip-policies";
const ANNOTATIONS: [&str; 4] = [
    POLICY_ANNOTATION,
    IP_POLICIES_ANNOTATION,
    POOL_ANNOTATION,
    IGNORE_ANNOTATION,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub class: Option<Box<str>>,
    pub routing: Arc<Routing>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressDetails {
    pub load_balancer: Addresses,
    /// For `smartnat status`. An Ingress's own status has no such field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Addresses {
    pub ingress: Vec<Address>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    /// Another controller's entry may have none.
    pub ip: Option<IpAddr>,
}

impl KindSpec for Spec {
    type Resource = k8s_openapi::api::networking::v1::Ingress;

    fn read(root: &Field) -> Option<Self> {
        root.closed(&["spec", "apiVersion", "kind", "metadata", "status"]);
        let spec = root.get("spec").required("give rules or a defaultBackend");
        spec.closed(&["rules", CLASS_FIELD, "defaultBackend", "tls"]);
        let own = root.get("metadata").get("annotations");
        for (key, field) in own.entries() {
            if key.starts_with(GROUP) && !ANNOTATIONS.contains(&key) {
                let known = ANNOTATIONS.join(", ");
                field.reject(format!("unknown annotation; an Ingress takes {known}"));
            }
        }
        let nginx = Annotations::read(&own, &Key::namespace_of(root.value()));
        let mut reader = Reader {
            annotations: &nginx,
            warnings: nginx.warnings.clone(),
        };
        let mut hosts = reader.hosts(&spec);
        let mut warnings = reader.warnings;
        // It is refused, and a closed route of its own would hide the main Ingress.
        if nginx.is_canary {
            hosts.clear();
        }
        if nginx.passes_tls_through {
            warnings.extend(hosts.iter_mut().filter_map(keep_root));
        }
        let policy = nginx
            .policy
            .map(|(document, needs)| CheckedPolicy { document, needs });
        let routing = Routing {
            hosts: hosts.into(),
            mode: match nginx.passes_tls_through {
                true => Mode::Passthrough,
                false => Mode::Http,
            },
            pool: own.get(POOL_ANNOTATION).parse(values::name).map(Into::into),
            access: Access {
                sources: nginx.sources,
                policies: names(&own.get(IP_POLICIES_ANNOTATION)).collect(),
            },
            allows_http: nginx.allows_http,
            transport: nginx.transport,
            verifies_external: false,
            tls: None,
            policy: policy.map(Arc::new),
            policy_names: names(&own.get(POLICY_ANNOTATION)).collect(),
            warnings: warnings.into(),
        };
        Some(Self {
            class: class_of(root.value()),
            routing: Arc::new(routing),
        })
    }

    fn to_json(&self) -> Value {
        let routing = &self.routing;
        let rules = routing.hosts.iter().map(|host| {
            let paths = host.rules.iter().map(|rule| {
                let backend = match &rule.upstream {
                    Upstream::Service { name, port } => Some(format!("{name}:{port}")),
                    _ => None,
                };
                json!({"path": rule.path, "isDefault": rule.is_fallback, "backend": backend})
            });
            let name = match &host.name {
                HostName::Full(name) => Some(name),
                _ => None,
            };
            json!({"host": name, "secretName": host.secret, "paths": paths.collect::<Value>()})
        });
        let sources = routing.access.sources.iter().flat_map(|it| it.iter());
        json!({
            CLASS_FIELD: self.class,
            "rules": rules.collect::<Value>(),
            "pool": routing.pool,
            "allowedSources": sources.map(ToString::to_string).collect::<Value>(),
            "ipPolicies": routing.access.policies,
            "trafficPolicies": routing.policy_names,
        })
    }

    fn derived_crd() -> Option<Value> {
        None
    }
}

impl CompiledKind for Spec {
    type Details = IngressDetails;

    const FORWARDS: bool = true;
    const ADDRESS_FIELD: &str = "metadata.annotations.smartnat.aureacentral.com/pool";
}

/// A connection that is passed through has no path, so the shortest one's backend takes them all.
fn keep_root(host: &mut HostRules) -> Option<String> {
    host.rules
        .sort_by_key(|it| (it.path.length(), it.is_fallback));
    let unused = host.rules.drain(host.rules.len().min(1)..).next()?;
    Some(format!(
        "{}: has no effect, since ssl-passthrough sends all connections of a host to one backend",
        unused.field
    ))
}

fn names(field: &Field) -> impl Iterator<Item = Arc<str>> + use<> {
    let names = field.parse(|text| {
        let mut names = Vec::<Arc<str>>::new();
        for entry in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let checked = values::name(entry);
            let name = checked.map_err(|error| format!("has {}, which {error}", quote(entry)))?;
            if names.iter().all(|it| **it != name) {
                names.push(name.into());
            }
            if names.len() > MAX_POLICIES {
                return Err(format!(
                    "names more than {MAX_POLICIES} policies; merge some"
                ));
            }
        }
        match names.is_empty() {
            true => Err("names no policy; name one, or remove the annotation".into()),
            false => Ok(names),
        }
    });
    names.into_iter().flatten()
}

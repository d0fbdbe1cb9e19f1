//! Hostnames, and the Domains and Tunnels that hold them.

use serde_json::{Value, json};
use smartnat_api::upstream::{self, Scheme, Url};
use smartnat_api::{domain, tunnel, values};

use super::document::{Document, SourceField};
use super::output::{self, Origin, Output};

/// The domains that Tuna and ngrok own. A name under one cannot move.
const PROVIDERS: &[&str] = &[
    "2na.am",
    "tuna.am",
    "ngrok.app",
    "ngrok.dev",
    "ngrok.io",
    "ngrok.pizza",
    "ngrok.pro",
    "ngrok-free.app",
    "ngrok-free.dev",
    "ngrok-free.pizza",
];

#[derive(clap::Args)]
#[group(id = "hosts")]
pub struct Options {
    /// The pool's baseDomain, for the Ingress hosts that are under Tuna's or ngrok's own domains
    #[arg(long, env = "SMARTNAT_BASE_DOMAIN", value_name = "DOMAIN")]
    #[arg(value_parser = values::hostname)]
    pub base_domain: Option<String>,
}

pub enum Name {
    Domain(String),
    Subdomain(String),
    Random,
}

pub struct Upstream {
    pub url: Url,
    /// Whether the source named the namespace of its own Service.
    is_qualified: bool,
}

/// A Tunnel of the protocol http or tls.
pub struct HostTunnel<'a> {
    pub origin: Origin<'a>,
    pub spec: Value,
    pub ip_policies: Vec<String>,
}

impl Name {
    /// `field` is where the host was written.
    pub fn of(host: String, field: &SourceField) -> Self {
        let Some(label) = provider_label(&host) else {
            return Self::Domain(host);
        };
        field.warn(&format!(
            "{host} belongs to the old provider; the host will be {label} under the pool's baseDomain"
        ));
        Self::Subdomain(label)
    }

    pub fn is_internal(&self) -> bool {
        matches!(self, Self::Domain(host) if values::is_internal(host))
    }

    fn set_in(&self, spec: &mut Value) {
        match self {
            Self::Domain(host) => spec["domain"] = json!(host),
            Self::Subdomain(label) => spec["subdomain"] = json!(label),
            Self::Random => {}
        }
    }
}

impl Upstream {
    pub fn read(field: SourceField, implied: Scheme) -> Option<Self> {
        let namespace = &field.object.key.namespace;
        Self::read_for(namespace, field, implied)
    }

    /// `namespace` is that of the new Tunnel.
    pub fn read_for(namespace: &str, field: SourceField, implied: Scheme) -> Option<Self> {
        let field = field.required("give a Service and its port, like http://web:8080");
        let mut url = field.parse(|text| {
            let url = Url::parse(text, implied)?;
            let is_loopback = url
                .host
                .parse()
                .is_ok_and(|it: std::net::IpAddr| it.is_loopback() || it.is_unspecified());
            match is_loopback || url.host == "localhost" {
                true => Err(
                    "is in the old operator's own pod, and here would be the node; name a Service"
                        .into(),
                ),
                false => Ok(url),
            }
        })?;
        let mut is_qualified = false;
        match url.upstream(namespace) {
            upstream::Upstream::Service { name, .. } => {
                is_qualified = *name != url.host;
                url.host = name.to_string();
            }
            _ => field.warn(&format!(
                "is not a Service of namespace {namespace}, so smartnat needs --allow-external-upstreams; \
                 if it is a Service of another, write NAME.NAMESPACE.svc"
            )),
        }
        Some(Self { url, is_qualified })
    }
}

impl<'a> HostTunnel<'a> {
    pub fn new(object: &'a Document, protocol: &str, upstream: Upstream) -> Self {
        Self {
            origin: Origin::beside(object, upstream.is_qualified),
            spec: json!({"protocol": protocol, "upstream": {"url": upstream.url.to_string()}}),
            ip_policies: Vec::new(),
        }
    }

    /// Call it after the source has been read in full: if that has an error, the Tunnel admits
    /// nobody. `None` if it would be invalid, and so is left out.
    pub fn add(&self, name: &Name, output: &mut Output) -> Option<()> {
        let (mut spec, mut policies) = (self.spec.clone(), self.ip_policies.clone());
        name.set_in(&mut spec);
        output::check::<tunnel::Spec>("Tunnel", &spec, self.origin.object).then_some(())?;
        if self.origin.object.is_faulty() {
            policies.push(output.close("Tunnel", &self.origin));
        }
        if !policies.is_empty() {
            spec["ipPolicies"] = policies.into();
        }
        output.add("Tunnel", &self.origin, spec);
        Some(())
    }
}

/// Makes a Domain from the `source` spec, unless that has an error.
pub fn domain(source: &SourceField, name: Option<Name>, output: &mut Output) {
    let mut spec = json!({});
    if let Some(reclaim) = reclaim_policy(source) {
        spec["reclaimPolicy"] = reclaim.into();
    }
    if let Some(name) = name {
        name.set_in(&mut spec);
        output::check::<domain::Spec>("Domain", &spec, source.object);
    }
    match source.object.is_faulty() {
        true => source.object.peek().fail("left out because of its errors"),
        false => _ = output.add("Domain", &Origin::of(source.object), spec),
    }
}

pub fn reclaim_policy(spec: &SourceField) -> Option<String> {
    spec.get("reclaimPolicy").parse(|text| match text {
        "Delete" | "Retain" => Ok(text.to_owned()),
        _ => Err("is not a reclaim policy; write Delete or Retain".into()),
    })
}

/// The user's part of a provider's host, as one label: `app` of `app.eu.ngrok.io`.
pub fn provider_label(host: &str) -> Option<String> {
    let own = (PROVIDERS.iter()).find_map(|it| host.strip_suffix(it)?.strip_suffix('.'))?;
    let without_region = own.rsplit_once('.').filter(|(_, region)| region.len() <= 2);
    Some(without_region.map_or(own, |(own, _)| own).replace('.', "-"))
}

pub fn mentions_provider(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace('\\', "");
    PROVIDERS.iter().any(|it| text.contains(it))
}

//! `Tailnet`, a Headscale server, and `TailnetEgress`, one identity on it with its targets.

pub mod egress;
mod schema;
pub mod status;

use std::time::Duration;

use http::Uri;
use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

pub use self::schema::{definition, egress_definition};
use super::field::Field;
use super::values;

pub const KIND: &str = "Tailnet";
pub const PLURAL: &str = "tailnets";

const DEFAULT_API_KEY_LIFETIME: Duration = Duration::from_secs(720 * 3600);
const DEFAULT_AUTH_KEY_LIFETIME: Duration = Duration::from_secs(168 * 3600);
const DEFAULT_PROBE_INTERVAL: Duration = Duration::from_secs(300);
const DEFAULT_MTU: u16 = 1200;
const DEFAULT_TAILSCALE_IMAGE: &str = "tailscale/tailscale:stable";
const MAX_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const MAX_LIST: usize = 64;
const NAME_PLACEHOLDER: &str = "{name}";
const NOT_A_URL: &str = "is not the URL of a server; write one like https://headscale.example.com";
const NOT_A_TAG: &str = "is not a tag; write tag: and then a letter, followed by lower-case letters, digits and hyphens";

const ROOT_FIELDS: &[&str] = &["spec", "apiVersion", "kind", "metadata", "status"];
const FIELDS: &[&str] = &[
    "server",
    "apiUrl",
    "apiSecretRef",
    "apiKeyLifetime",
    "authKeyLifetime",
    "dns",
    "headscale",
    "hostnameTemplate",
    "policy",
    "proxy",
    "tagTemplate",
];
const POLICY_FIELDS: &[&str] = &[
    "baseConfigMap",
    "mode",
    "renderedConfigMap",
    "routeApprovers",
    "tagOwners",
];
const PROXY_FIELDS: &[&str] = &[
    "image",
    "imagePullSecrets",
    "kubeSpec",
    "mtu",
    "probeInterval",
    "resources",
    "tailscaleImage",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// Neither URL ends with a slash.
    pub server: String,
    pub api_url: String,
    pub secret_name: String,
    pub secret_key: String,
    pub api_key_lifetime: Duration,
    pub auth_key_lifetime: Duration,
    pub hosts_config_map: Option<String>,
    pub version_hint: Option<String>,
    pub hostname_template: String,
    pub tag_template: String,
    pub policy: Option<Policy>,
    pub proxy: Proxy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub base_config_map: String,
    pub rendered_config_map: String,
    pub applies: bool,
    pub route_approvers: Vec<String>,
    pub tag_owners: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub image: Option<String>,
    pub tailscale_image: String,
    /// `None` takes the controller's.
    pub image_pull_secrets: Option<Vec<String>>,
    pub mtu: u16,
    /// Zero is never.
    pub probe_interval: Duration,
    pub resources: Option<ResourceRequirements>,
    pub kube_spec: Value,
}

impl Spec {
    /// The result is incomplete, and must not be used, if any mistake was found.
    pub fn read(root: &Field) -> Option<Self> {
        root.closed(ROOT_FIELDS);
        let spec = root.get("spec").required("give server and apiSecretRef");
        spec.closed(FIELDS).then_some(())?;
        let server = spec.get("server").required("give Headscale's URL");
        let server = server.parse(url);
        let secret = spec.get("apiSecretRef");
        let secret = secret.required("name the Secret that holds a Headscale API key");
        let secret_name = (secret.closed(&["name", "key"]))
            .then(|| secret.get("name").required("name a Secret"))
            .and_then(|name| name.parse(values::name));
        let (dns, headscale) = (spec.get("dns"), spec.get("headscale"));
        dns.closed(&["hostsConfigMap"]);
        headscale.closed(&["version"]);
        let policy = read_policy(&spec.get("policy"));
        let hosts_config_map = optional(&dns.get("hostsConfigMap"), |text| {
            let taken =
                (policy.iter()).flat_map(|it| [&it.base_config_map, &it.rendered_config_map]);
            match taken.into_iter().any(|name| name == text) {
                true => Err("holds the policy; name a ConfigMap of its own".into()),
                false => values::name(text),
            }
        });
        let lifetime = |name, default| optional(&spec.get(name), lifetime).unwrap_or(default);
        let template = |name, default: &str, check: fn(&str) -> Result<String, String>| {
            let parse = |text: &str| check(&expand(text, "a")).map(|_| text.to_owned());
            optional(&spec.get(name), parse).unwrap_or_else(|| default.into())
        };
        let api_url = optional(&spec.get("apiUrl"), url);
        Some(Self {
            secret_key: optional(&secret.get("key"), word).unwrap_or_else(|| "apiKey".into()),
            api_key_lifetime: lifetime("apiKeyLifetime", DEFAULT_API_KEY_LIFETIME),
            auth_key_lifetime: lifetime("authKeyLifetime", DEFAULT_AUTH_KEY_LIFETIME),
            hosts_config_map,
            version_hint: optional(&headscale.get("version"), word),
            hostname_template: template("hostnameTemplate", "egress-{name}", label),
            tag_template: template("tagTemplate", "tag:egress-{name}", tag),
            policy,
            proxy: read_proxy(&spec.get("proxy")),
            api_url: api_url.or_else(|| server.clone())?,
            server: server?,
            secret_name: secret_name?,
        })
    }
}

pub fn expand(template: &str, name: &str) -> String {
    template.replace(NAME_PLACEHOLDER, name)
}

pub fn label(text: &str) -> Result<String, String> {
    let name = values::name(text).ok();
    name.filter(|name| name.len() <= 63 && !name.contains('.'))
        .ok_or_else(|| "is not a DNS label; use up to 63 lower-case letters, digits and '-'".into())
}

pub fn tag(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("tag:").unwrap_or_default();
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let is_sound = name.starts_with(|first: char| first.is_ascii_lowercase());
    match is_sound && text.len() <= 253 && name.bytes().all(allowed) {
        true => Ok(text.to_owned()),
        false => Err(NOT_A_TAG.into()),
    }
}

fn read_policy(policy: &Field) -> Option<Policy> {
    policy.closed(POLICY_FIELDS);
    let base = optional(&policy.get("baseConfigMap"), values::name);
    let rendered = optional(&policy.get("renderedConfigMap"), |text| {
        match base.as_deref() == Some(text) {
            true => Err("is the base, which is only read; name another ConfigMap".into()),
            false => values::name(text),
        }
    });
    let applies = optional(&policy.get("mode"), |text| {
        match text.to_ascii_lowercase().as_str() {
            "apply" => Ok(true),
            "dryrun" => Ok(false),
            _ => Err("is not a mode; write DryRun or Apply".into()),
        }
    });
    let principals = |name, remedy| {
        let list = policy.get(name);
        let list = if base.is_some() {
            list.required(remedy)
        } else {
            list
        };
        distinct(&list, principal)
    };
    let route_approvers = principals("routeApprovers", "give the tags of your subnet routers");
    let tag_owners = principals(
        "tagOwners",
        "give a group of the base, such as group:admins",
    );
    let base_config_map = base?;
    Some(Policy {
        rendered_config_map: rendered.unwrap_or_else(|| format!("{base_config_map}-rendered")),
        base_config_map,
        applies: applies.unwrap_or(false),
        route_approvers,
        tag_owners,
    })
}

fn read_proxy(proxy: &Field) -> Proxy {
    proxy.closed(PROXY_FIELDS);
    let secrets = proxy.get("imagePullSecrets");
    let mtu = proxy.get("mtu").parse(|text| match values::port(text) {
        Ok(mtu @ 576..=1500) => Ok(mtu),
        _ => Err("is not in range; write a number from 576 to 1500".into()),
    });
    let tailscale_image = optional(&proxy.get("tailscaleImage"), word);
    Proxy {
        image: optional(&proxy.get("image"), word),
        tailscale_image: tailscale_image.unwrap_or_else(|| DEFAULT_TAILSCALE_IMAGE.into()),
        image_pull_secrets: (!secrets.is_absent()).then(|| distinct(&secrets, values::name)),
        mtu: mtu.unwrap_or(DEFAULT_MTU),
        probe_interval: optional(&proxy.get("probeInterval"), interval)
            .unwrap_or(DEFAULT_PROBE_INTERVAL),
        resources: read_resources(&proxy.get("resources")),
        kube_spec: proxy.get("kubeSpec").value().clone(),
    }
}

fn read_resources(field: &Field) -> Option<ResourceRequirements> {
    field.closed(&["limits", "requests"]).then_some(())?;
    // An amount may be a bare number.
    let amounts = |bound| {
        let entries = field.get(bound).entries().into_iter();
        (entries.filter_map(|(name, amount)| Some((name.to_owned(), Quantity(amount.text()?)))))
            .collect()
    };
    Some(ResourceRequirements {
        limits: Some(amounts("limits")),
        requests: Some(amounts("requests")),
        claims: None,
    })
}

/// An empty text is the same as no field.
fn optional<T>(field: &Field, parser: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
    let parse = |text: &str| (!text.is_empty()).then(|| parser(text)).transpose();
    field.parse(parse).flatten()
}

/// In the order given, without repeats.
fn distinct(list: &Field, parser: fn(&str) -> Result<String, String>) -> Vec<String> {
    let items = list.items(MAX_LIST).into_iter();
    let parsed = items.filter_map(|item| item.required("remove the entry").parse(parser));
    parsed
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect()
}

fn word(text: &str) -> Result<String, String> {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(text.to_owned()),
        false => Err("has a space or an unusual character; remove it".into()),
    }
}

fn principal(text: &str) -> Result<String, String> {
    match text.starts_with("tag:") || text.starts_with("group:") || text.contains('@') {
        true => word(text),
        false => Err("is not a tag, a group or a user; write tag:NAME, group:NAME or NAME@".into()),
    }
}

fn url(text: &str) -> Result<String, String> {
    let uri: Uri = text.parse().map_err(|_| NOT_A_URL)?;
    let has_host = uri.host().is_some_and(|host| !host.is_empty());
    let has_sound_port =
        uri.authority().map(|it| it.as_str()) == uri.host() || uri.port().is_some();
    let is_plain = has_host && has_sound_port && !text.contains(['?', '#', '@']);
    match is_plain && matches!(uri.scheme_str(), Some("http" | "https")) {
        true => Ok(text.trim_end_matches('/').to_owned()),
        false => Err(NOT_A_URL.into()),
    }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<jiff::SignedDuration>().ok();
    (parsed.and_then(|signed| Duration::try_from(signed).ok()))
        .filter(|lifetime| (Duration::from_secs(4)..=MAX_LIFETIME).contains(lifetime))
        .ok_or_else(|| "is not a lifetime from 4s to ten years; write one like 168h".into())
}

/// A duration, or zero.
pub fn interval(text: &str) -> Result<Duration, String> {
    match text {
        "0" | "0s" | "0m" | "0h" => Ok(Duration::ZERO),
        _ => values::duration(text).map_err(|error| format!("{error}, or 0s for never")),
    }
}

//! `TunnelAccount`: who may publish through this gateway, and what.

use std::fmt;
use std::ops::Deref;

use jiff::Timestamp;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::registry::{CompiledKind, custom_kind};
use crate::status::Status;
use crate::values;

pub const MAX_KEYS: usize = 256;
const MAX_POOLS: usize = 64;
const MAX_PORTS: usize = 1000;
const MAX_DOMAINS: usize = 1000;
const NAMESPACE_SUFFIX: &str = ".account";
const NOT_A_HASH: &str = "is not a SHA-256; give the 64 hex digits that smartnat key create prints";

declare! {
    /// The keys, and what they may publish.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "TunnelAccount", status = "Status<AccountDetails>")]
    #[kube(doc = "Lets connectors publish ports and hostnames through this gateway.")]
    #[kube(printcolumn(name = "Ports", type_ = "integer", json_path = ".status.ports"))]
    #[kube(printcolumn(name = "Domains", type_ = "integer", json_path = ".status.domains"))]
    pub struct Spec {
        /// Each is made by smartnat key create. Removing one ends its sessions.
        pub keys: Vec<AccountKey> = AccountKey::format()
            .filtered_list(MAX_KEYS, "give name and sha256", is_distinct)
            .or_default(),
        /// The AddressPools that it may use, whatever their namespaceSelector. One of them needs an
        /// edge. The default is all, and an empty list grants none.
        pub pools: Option<Vec<String>> = values::name_format(values::name)
            .described("The name of an AddressPool.")
            .distinct_list(MAX_POOLS, "name an AddressPool")
            .optional(),
        /// The names that it may use beside the subdomains of its pools.
        pub domains: Vec<String> = values::host_pattern_format()
            .described("A hostname, or a wildcard, which grants every name that is one label longer.")
            .distinct_list(MAX_DOMAINS, "give a hostname")
            .or_default(),
        /// The ports that it may choose beside those in its pools' ranges. It then gets their clients,
        /// even if a server of the gateway's host listens there.
        pub ports: Vec<u16> = values::port_format()
            .described("A port, for TCP and UDP.")
            .distinct_list(MAX_PORTS, "give a port")
            .or_default(),
        /// Lowering one takes nothing away.
        pub limits: Limits = Limits::format().or(Limits::default()),
    }
}

custom_kind!(
    TunnelAccount,
    Spec,
    Spec::format().and_then(check_name).required("give keys")
);

declare! {
    /// One API key. Only its hash is stored.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct AccountKey {
        /// Names the key in logs, metrics and status.
        pub name: String = values::name_format(values::name).required("name the key"),
        /// The SHA-256 of the key, in hex.
        pub sha256: String = hash_format().required("give the hash of the key"),
        /// The default is both.
        pub scopes: Vec<Scope> = Scope::format()
            .described("reserve, to hold Domains and TCPEndpoints, or connect, to serve traffic.")
            .distinct_list(2, "write reserve or connect")
            .or(Scope::ALL.into()),
        /// When the key stops working, such as 2030-01-31T12:00:00Z. The default is never.
        pub expires: Option<Timestamp> = values::time_format().optional(),
    }
}

declare! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Limits {
        /// The most TCP and UDP ports. The default is 20.
        pub ports: u32 = values::count_format().or(Limits::default().ports),
        /// The most hostnames. The default is 20.
        pub domains: u32 = values::count_format().or(Limits::default().domains),
        /// The most sessions on each node of the gateway. The default is 32.
        pub sessions: u32 = values::count_format().or(Limits::default().sessions),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Reserve,
    Connect,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AccountDetails {
    /// How many ports it has.
    pub ports: usize,
    /// How many hostnames it has.
    pub domains: usize,
}

/// It holds its [`Self::namespace`], and reads as the bare name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccountName(String);

impl AccountName {
    pub fn parse(text: &str) -> Result<Self, String> {
        name(text).map(|it| Self::new(&it))
    }

    pub fn new(name: &str) -> Self {
        Self(format!("{name}{NAMESPACE_SUFFIX}"))
    }

    /// Stands for the account wherever a namespace holds a port or a name. No cluster has a namespace
    /// with a dot.
    pub fn namespace(&self) -> &str {
        &self.0
    }
}

impl Deref for AccountName {
    type Target = str;

    fn deref(&self) -> &str {
        of_namespace(&self.0).unwrap_or_default()
    }
}

impl fmt::Display for AccountName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// The account that a namespace may stand for.
pub fn of_namespace(namespace: &str) -> Option<&str> {
    namespace.strip_suffix(NAMESPACE_SUFFIX)
}

/// How a message names a namespace, or the account that it stands for.
pub fn describe(namespace: &str) -> String {
    of_namespace(namespace).map_or(format!("namespace {namespace}"), |it| {
        format!("account {it}")
    })
}

pub fn name(text: &str) -> Result<String, String> {
    (values::subdomain(text).ok().filter(|it| it == text)).ok_or_else(|| {
        "is not a name for an account; use up to 63 lower-case letters, digits and hyphens".into()
    })
}

impl Spec {
    pub fn has_pool(&self, name: &str) -> bool {
        (self.pools.as_ref()).is_none_or(|pools| pools.iter().any(|it| it == name))
    }

    pub fn has_domain(&self, name: &str) -> bool {
        let parent = name.split_once('.').map(|it| it.1);
        (self.domains.iter())
            .any(|it| it == name || parent.is_some() && it.strip_prefix("*.") == parent)
    }
}

impl CompiledKind for Spec {
    type Details = AccountDetails;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            ports: 20,
            domains: 20,
            sessions: 32,
        }
    }
}

impl Scope {
    pub const ALL: [Self; 2] = [Self::Reserve, Self::Connect];

    fn format() -> Format<Self> {
        let words = &[("reserve", Self::Reserve), ("connect", Self::Connect)];
        format::choice(words, "is not a scope; write reserve or connect").with("maxLength", 16)
    }
}

/// Someone may paste the key itself here, so no message quotes the value.
fn hash_format() -> Format<String> {
    format::text()
        .with("maxLength", 1024)
        .rule("self.trim().matches('^[0-9a-fA-F]{64}$')", NOT_A_HASH)
        .and_then(|text, field| {
            let is_hash = text.len() == 64 && text.bytes().all(|it| it.is_ascii_hexdigit());
            if !is_hash {
                field.reject(NOT_A_HASH.into());
            }
            is_hash.then(|| text.to_ascii_lowercase())
        })
}

fn is_distinct(new: &AccountKey, earlier: &[AccountKey], field: &Field) -> bool {
    let twin = (earlier.iter()).find(|it| it.name == new.name || it.sha256 == new.sha256);
    if let Some(twin) = twin {
        let name = &twin.name;
        field.reject(format!(
            "has the name or the hash of the key {name}; rename or remove one"
        ));
    }
    twin.is_none()
}

fn check_name(spec: Spec, field: &Field) -> Option<Spec> {
    field.root().get("metadata").get("name").parse(name);
    Some(spec)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::Kind;
    use crate::object::Object;

    #[test]
    fn only_a_whole_hash_is_taken_and_no_message_quotes_what_stands_in_its_place() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..500 {
            let length = random.usize(63..=65);
            let mut text = String::from_iter((0..length).map(|_| random.digit(16)));
            if random.bool() {
                text.insert(random.usize(20..40), random.char('!'..='\u{17f}'));
            }
            let is_hash = text.len() == 64 && text.chars().all(|it| it.is_ascii_hexdigit());
            let spec = json!({"keys": [{"name": "prod", "sha256": text}]});
            let stored = json!({"metadata": {"name": "home"}, "spec": spec});
            match Object::read(Kind::TunnelAccount, &stored).spec {
                Ok(_) => assert!(is_hash, "{text}"),
                Err(message) => assert!(!is_hash && !message.contains(&text[..8]), "{message}"),
            }
        }
    }
}

//! `TunnelBinding`: the gateway's record of one port or hostname of a TunnelAccount.
//!
//! The agents write it from what connectors ask for. It is how every node, and a restarted one, knows
//! of a port or a name whose connector it does not hear.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use kube_derive::CustomResource;
use serde_json::json;

use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::forwarding::Protocol;
use crate::kind::{Id, Kind};
use crate::meta::Key;
use crate::registry::{CompiledKind, custom_kind};
use crate::route::Mode;
use crate::status::{GrantedPort, Status};
use crate::tunnel::TunnelDetails;
use crate::tunnel_account::AccountName;
use crate::{protocol, values};

pub const MAX_USERS: usize = 64;
/// Of all users together, so that the object fits in etcd.
pub const MAX_SOURCES: usize = 20_000;
const REQUIRED: &str = "every binding has one";
const MAX_TEXT: usize = 512;
const MAX_SLUG: usize = 40;

/// Longest-prefix match: the value says whether a source is admitted. No match denies.
pub type SourceRules = BTreeMap<IpNet, bool>;

// Absent fields are written as null, so that the JSON also serves as a merge patch.
declare! {
    /// The port or the name, and the sites that use it.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "TunnelBinding", root = "Root", status = "Status<TunnelDetails>")]
    #[kube(doc = "The record of one port or hostname of a TunnelAccount, which the agents write. \
        Deleting it frees that, until a connector asks again.")]
    #[kube(printcolumn(name = "Account", type_ = "string", json_path = ".spec.account"))]
    #[kube(printcolumn(name = "URL", type_ = "string", json_path = ".status.url"))]
    pub struct Binding {
        /// The TunnelAccount that holds it.
        pub account: AccountName = format::string(AccountName::parse).required(REQUIRED),
        /// The hostname, the alias of a reserved port, or the site and the Tunnel that own a port.
        pub claim: String = text().required(REQUIRED),
        /// tcp or udp for a port. A hostname has none.
        pub protocol: Option<Protocol> = format::string(protocol::protocol).nullable(),
        /// The AddressPool that was asked for.
        pub pool: Option<String> = values::name_format(values::name).nullable(),
        /// The port that was asked for.
        pub port: Option<u16> = values::port_format().nullable(),
        /// The port that the connector had before, which it gets if that is free.
        pub former_port: Option<u16> = values::port_format().nullable(),
        /// The site that has reserved it. Only that one can release it.
        pub creator: Option<String> = text().nullable(),
        /// It stays when no site uses it.
        pub retained: bool = values::boolean_format().or(false),
        /// In the order of their arrival.
        pub users: Vec<User> = User::format().list(MAX_USERS, "give a site").or(Vec::new()),
    }
}

custom_kind!(
    Root,
    Binding,
    (Binding::format().and_then(check)).required("give account and claim"),
);

declare! {
    /// One cluster, folder of files or command that asks for it.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct User {
        /// The connector's --site, after r- if its key may reserve and c- if it may not.
        pub site: String = text().required("name the site"),
        /// The Domain or the TCPEndpoint that reserves it there.
        pub holder: Option<String> = text().optional(),
        /// The Tunnel or the Ingress that uses it there.
        pub object: Option<String> = text().optional(),
        /// While the site serves it: Http or Tls if the gateway ends TLS, and otherwise Passthrough.
        pub mode: Option<Mode> = mode_format().optional(),
        /// The longest prefix that has a client decides. One after an exclamation mark denies.
        pub sources: Arc<SourceRules> = sources_format().or_default(),
        /// When it is removed, unless it connects again.
        pub expires: Option<Timestamp> = values::time_format().optional(),
    }
}

/// The one binding that a port or a name of an account can have.
pub fn id(account: &str, protocol: Option<Protocol>, claim: &str) -> Id {
    let kind = protocol.map_or("host".into(), |it| it.to_string());
    let words = claim.split(|it: char| !it.is_ascii_alphanumeric());
    let mut slug = Vec::from_iter(words.filter(|it| !it.is_empty())).join("-");
    slug.truncate(MAX_SLUG);
    let (slug, hash) = (slug.to_ascii_lowercase(), values::stable_hash(claim) as u32);
    Kind::TunnelBinding.id(Key::new("", &format!("{account}.{kind}-{slug}-{hash:08x}")))
}

impl Binding {
    pub fn id(&self) -> Id {
        id(&self.account, self.protocol, &self.claim)
    }

    /// Whether a Domain or a TCPEndpoint has reserved it.
    pub fn is_reserved(&self) -> bool {
        self.retained || self.users.iter().any(|it| it.holder.is_some())
    }

    pub fn is_served(&self) -> bool {
        self.users.iter().any(|it| it.mode.is_some())
    }
}

impl CompiledKind for Binding {
    type Details = TunnelDetails;

    const FORWARDS: bool = true;
    const STORES_NODES: bool = true;
    const ADDRESS_FIELD: &str = "spec.pool";

    fn recorded(details: &TunnelDetails) -> Vec<GrantedPort> {
        details.ports.clone()
    }
}

fn text() -> Format<String> {
    let parse = |text: &str| match (1..=MAX_TEXT).contains(&text.len())
        && text.bytes().all(|it| it == b' ' || it.is_ascii_graphic())
    {
        true => Ok(text.to_owned()),
        false => Err(format!(
            "is not plain text; use up to {MAX_TEXT} ASCII characters"
        )),
    };
    format::string(parse)
}

// These two have no CEL rule, whose cost the API server would multiply by the lengths of the lists.
fn mode_format() -> Format<Mode> {
    let parse = |text: &str| {
        serde_json::from_value(json!(text))
            .map_err(|_| "is not a mode; write Http, Tls or Passthrough".into())
    };
    format::scalar(json!({"type": "string"}), parse, |mode| json!(mode))
}

fn sources_format() -> Format<Arc<SourceRules>> {
    let parse = |text: &str| {
        let denied = text.strip_prefix('!');
        Ok((values::prefix(denied.unwrap_or(text))?, denied.is_none()))
    };
    let write = |(net, admits): &(IpNet, bool)| match admits {
        true => json!(net.to_string()),
        false => json!(format!("!{net}")),
    };
    format::scalar(json!({"type": "string"}), parse, write)
        .described("A prefix.")
        .list(MAX_SOURCES, "give a prefix")
        .map(
            |rules| Arc::new(rules.into_iter().collect()),
            |rules| rules.iter().map(|(net, it)| (*net, *it)).collect(),
        )
}

fn check(binding: Binding, spec: &Field) -> Option<Binding> {
    if binding.protocol.is_none() {
        spec.get("claim").parse(|name| {
            let host = values::host_pattern(name)?;
            (host == name && !values::is_internal(name))
                .then_some(())
                .ok_or_else(|| "is not a public name in lower case; correct it".into())
        });
    }
    let expected = binding.id().key.name;
    spec.root().get("metadata").get("name").parse(|name| {
        let complaint = || format!("is not this binding's name; call it {expected}");
        (name == &*expected).then_some(()).ok_or_else(complaint)
    });
    Some(binding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Object;

    #[test]
    fn any_binding_has_a_name_that_a_cluster_takes_and_reads_back_as_it_was() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..500 {
            let mut letters =
                String::from_iter((0..random.usize(1..80)).map(|_| random.char(' '..='~')));
            letters = format!("_{letters}_");
            let sources = (0..random.usize(..6)).map(|_| {
                let net = match random.bool() {
                    true => IpNet::new(random.u32(..).to_be_bytes().into(), random.u8(..=32)),
                    false => IpNet::new(random.u128(..).to_be_bytes().into(), random.u8(..=128)),
                };
                (net.unwrap().trunc(), random.bool())
            });
            let user = User {
                sources: Arc::new(sources.collect()),
                site: "r-prod".into(),
                holder: random.bool().then(|| letters.clone()),
                object: None,
                mode: random.choice([Mode::Http, Mode::Tls, Mode::Passthrough]),
                expires: Timestamp::from_nanosecond(random.i64(0..).into()).ok(),
            };
            let binding = Binding {
                account: AccountName::new(&"a".repeat(random.usize(1..=63))),
                claim: letters,
                protocol: random.choice([Protocol::Tcp, Protocol::Udp]),
                pool: None,
                port: random.bool().then(|| random.u16(1..)),
                former_port: None,
                creator: None,
                retained: random.bool(),
                users: vec![user],
            };
            let name = binding.id().key.name;
            assert_eq!(values::name(&name).as_deref(), Ok(&*name));
            let stored = json!({"metadata": {"name": *name}, "spec": binding});
            let read = Object::read(Kind::TunnelBinding, &stored);
            assert_eq!(read.binding(), Some(&binding), "{:?}", read.spec);
        }
    }
}

//! `Tailnet`: a Headscale server, and how the controller signs in to it.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use kube_derive::CustomResource;

use super::dns::Dns;
use super::policy::Policy;
use super::proxy::Proxy;
use super::status::TailnetStatus;
use super::tls::Issuer;
use super::values::{
    expand, label, lifetime_format, line_format, routes_format, setting, tag, tenant_template, url,
    with_url_rule, word,
};
use crate::field::peek;
use crate::format::{self, Format, declare};
use crate::registry::custom_kind;
use crate::values;

const MAX_NETWORKS: usize = 64;
const MAX_PREFIXES: usize = 32;
const DEFAULT_API_KEY_LIFETIME: Duration = Duration::from_secs(720 * 3600);
const DEFAULT_AUTH_KEY_LIFETIME: Duration = Duration::from_secs(168 * 3600);

// Neither URL ends with a slash once it is read.
declare! {
    /// The server, its keys and its policy.
    #[derive(Clone, Debug, PartialEq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "Tailnet", shortname = "tn", status = "TailnetStatus")]
    #[kube(doc = "A Headscale server, and how the controller signs in to it.")]
    #[kube(printcolumn(name = "Server", type_ = "string", json_path = ".spec.server"))]
    #[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.version"))]
    pub struct Spec {
        /// Headscale's URL, as nodes log in to it.
        pub server: String = with_url_rule(format::string(url)).required("give Headscale's URL"),
        /// The URL of its REST API for the controller. The default is server.
        pub api_url: String =
            with_url_rule(setting(url)).or_else(|it| peek(it.sibling("server"), url)),
        /// An API key, from which the controller mints its own. The Secret is only read.
        pub secret as "apiSecretRef": SecretRef =
            SecretRef::format().required("name the Secret that holds a Headscale API key"),
        /// The lifetime of the working API key, which is replaced at half of it. The default is
        /// 720h.
        pub api_key_lifetime: Duration = lifetime_format().or(DEFAULT_API_KEY_LIFETIME),
        /// The same for each pre-auth key. The default is 168h.
        pub auth_key_lifetime: Duration = lifetime_format().or(DEFAULT_AUTH_KEY_LIFETIME),
        /// For ingresses that do not say.
        pub default_issuer as "defaults": Option<Issuer> = Issuer::format()
            .described("The cert-manager issuer of an ingress that has no tls of its own.")
            .inside("issuerRef")
            .described("Certificates.")
            .inside("tls")
            .optional(),
        /// Names for targets and ingresses.
        pub dns: Dns = Dns::format().or_default(),
        /// About the server.
        pub version_hint as "headscale": Option<String> = setting(word)
            .described("What to show as the version when the server reports none.")
            .inside("version")
            .optional(),
        /// The host name of an egress that sets none. The default is egress-{name}.
        pub hostname_template: String = template(label).or("egress-{name}".into()),
        /// The host name of an ingress that sets none, with {name} and {namespace}. The default is
        /// ingress-{name}.
        pub ingress_hostname_template: String = tenant_template(label).or("ingress-{name}".into()),
        /// The same for its tag. Tenants may take any tag of this form. The default is
        /// tag:ingress-{name}.
        pub ingress_tag_template: String = tenant_template(tag).or("tag:ingress-{name}".into()),
        /// Generates the tailnet's policy from a base and the objects that name this Tailnet.
        pub policy: Option<Policy> = Policy::format().optional(),
        /// The pods of the egresses, ingresses and gateways.
        pub proxy: Proxy = Proxy::format().or_else(Proxy::defaults),
        /// Address space that no TailnetSite may overlap.
        pub reserved_networks: Vec<Network> =
            Network::format().list(MAX_NETWORKS, "give name and prefixes").or_default(),
        /// The tag of an egress that sets none. The default is tag:egress-{name}.
        pub tag_template: String = template(tag).or("tag:egress-{name}".into()),
    }
}

custom_kind!(
    Tailnet,
    Spec,
    Spec::format().required("give server and apiSecretRef")
);

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct SecretRef {
        /// A Secret in the controller's namespace.
        pub name: String = values::name_format(values::name).required("name a Secret"),
        /// The entry that holds the API key. The default is apiKey.
        pub key: String = setting(word).or("apiKey".into()),
    }
}

declare! {
    /// One network.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Network {
        /// Conflicts name it.
        pub name: String = line_format(63).required("name the network"),
        /// Its prefixes.
        pub prefixes: BTreeSet<IpNet> = routes_format(MAX_PREFIXES),
    }
}

/// A text that `parser` accepts once `{name}` is filled in.
fn template(parser: fn(&str) -> Result<String, String>) -> Format<String> {
    format::string(move |text| parser(&expand(text, "a")).map(|_| text.to_owned()))
        .blank_is_absent()
}

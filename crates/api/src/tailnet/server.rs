//! `Tailnet`: a Headscale server, and how the controller signs in to it.

use std::time::Duration;

use kube_derive::CustomResource;

use super::policy::Policy;
use super::proxy::Proxy;
use super::status::TailnetStatus;
use super::values::{expand, label, lifetime_format, setting, tag, url, with_url_rule, word};
use crate::field::{Field, peek};
use crate::format::{self, Format, declare};
use crate::registry::custom_kind;
use crate::values;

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
        /// The same for each egress's pre-auth key. The default is 168h.
        pub auth_key_lifetime: Duration = lifetime_format().or(DEFAULT_AUTH_KEY_LIFETIME),
        /// Names for targets.
        pub hosts_config_map as "dns": Option<String> = setting(values::name)
            .described(
                "The ConfigMap, in the controller's namespace, whose entry \"hosts\" maps each \
                 target's aliases to its Service's address.",
            )
            .and_then(apart_from_policy)
            .inside("hostsConfigMap")
            .optional(),
        /// About the server.
        pub version_hint as "headscale": Option<String> = setting(word)
            .described("What to show as the version when the server reports none.")
            .inside("version")
            .optional(),
        /// The host name of an egress that sets none. The default is egress-{name}.
        pub hostname_template: String = template(label).or("egress-{name}".into()),
        /// Generates the tailnet's policy from a base and the egresses.
        pub policy: Option<Policy> = Policy::format().optional(),
        /// The pods of the egresses.
        pub proxy: Proxy = Proxy::format().or_else(Proxy::defaults),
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

/// A text that `parser` accepts once `{name}` is filled in.
fn template(parser: fn(&str) -> Result<String, String>) -> Format<String> {
    format::string(move |text| parser(&expand(text, "a")).map(|_| text.to_owned()))
        .blank_is_absent()
}

fn apart_from_policy(name: String, field: &Field) -> Option<String> {
    let policy = Policy::format().read(&Field::new(&field.root().value()["spec"]["policy"]));
    if policy.is_some_and(|it| name == it.base_config_map || name == it.rendered_config_map) {
        field.reject_value("holds the policy; name a ConfigMap of its own");
    }
    Some(name)
}

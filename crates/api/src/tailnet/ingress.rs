//! `TailnetIngress`: one identity on a tailnet, which exposes a tenant's Services.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::ResourceRequirements;
use kube_derive::CustomResource;

use super::quantity::quantity;
use super::status::IngressStatus;
use super::tls::Source;
use super::values::{
    MAX_NAME, label, named_list, resources_format, setting, short_list, tag_format, tailnet_format,
    word,
};
use crate::field::{Field, peek};
use crate::format::{self, Format, declare};
use crate::forwarding::Protocol;
use crate::registry::custom_kind;
use crate::values;

/// On a Service: the other namespaces whose ingresses may expose it, with commas, or `*`.
pub const CONSENT: &str = "smartnat.aureacentral.com/tailnet-ingress-namespaces";

const MAX_EXPOSES: usize = 50;
/// Any other, such as a device, would give a tenant more than a share of a node.
const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

declare! {
    /// What is exposed, and to whom.
    #[derive(Clone, Debug, PartialEq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "TailnetIngress", shortname = "tning", namespaced, status = "IngressStatus")]
    #[kube(doc = "Exposes Services to some peers of a tailnet, under one identity.")]
    #[kube(printcolumn(name = "Tailnet", type_ = "string", json_path = ".spec.tailnetRef.name"))]
    #[kube(printcolumn(name = "DNS", type_ = "string", json_path = ".status.dnsName"))]
    #[kube(printcolumn(name = "IP", type_ = "string", json_path = ".status.tailnetIps[0]"))]
    pub struct Spec {
        /// The peers that the generated policy admits. Each must match the Tailnet's
        /// policy.ingressSourceAllowlist.
        pub allow_from: Vec<String> = short_list(
            format::string(source)
                .described("A group, a tag, a user or any other source of a grant.")
                .with("maxLength", MAX_NAME),
        )
        .required("name the peers that may connect, such as group:developers")
        .with("minItems", 1),
        /// The ports of the node, and the Service behind each.
        pub exposes: Vec<Expose> =
            named_list(Expose::format().and_then(check_mode), MAX_EXPOSES)
                .and_then(check_ports)
                .required("give at least one expose")
                .with("minItems", 1),
        /// The node's name. The default comes from the Tailnet's ingressHostnameTemplate.
        pub hostname: Option<String> = setting(label).optional(),
        /// Merged over the Tailnet's proxy.resources, within its limits. Only cpu, memory and
        /// ephemeral-storage.
        pub resources: Option<ResourceRequirements> =
            resources_format().inspect(check_resources).optional(),
        /// The node's tag, which the policy grants access to. The default comes from the
        /// Tailnet's ingressTagTemplate.
        pub tag: Option<String> = tag_format().optional(),
        /// The tailnet to join. It cannot be changed.
        pub tailnet as "tailnetRef": String = tailnet_format(),
        /// The certificate of the HTTP exposes. The default is the Tailnet's defaults.tls.
        pub tls: Source = Source::format().or_default(),
    }
}

custom_kind!(
    TailnetIngress,
    Spec,
    Spec::format()
        .required("give tailnetRef, allowFrom and exposes")
        // The object's name becomes a host name and a tag.
        .inspect(|spec| drop(spec.root().get("metadata").get("name").parse(label))),
);

declare! {
    /// One port of the node, or one name on a port.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Expose {
        /// Names it in the status.
        pub name: String = values::name_format(label).required("name the expose"),
        /// For http: also serve the name that the Tailnet's dns.ingressAliasTemplate gives.
        pub alias: bool = values::boolean_format().or_default(),
        /// Where it leads.
        pub backend: Backend = Backend::format().required("give service and port"),
        /// For http: what stands for {name} in its DNS names. The default is the object's name.
        pub dns_label: Option<String> = setting(label).optional(),
        /// l4, the default, forwards packets. http ends TLS and proxies requests.
        pub is_http as "mode": bool = format::choice(
            &[("", false), ("l4", false), ("http", true)],
            "is not a mode; write l4 or http",
        )
        .or(false),
        /// The port that peers dial.
        pub port: u16 = values::port_format().required("give the port that peers dial"),
        /// For l4: tcp or udp, in any letter case. The default is tcp.
        pub protocol: Protocol = Protocol::format(),
        /// For http.
        pub timeouts: Option<Timeouts> = Timeouts::format().optional(),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Backend {
        /// The Service's namespace. The default is this one. In any other, the Service must name
        /// this one in its annotation smartnat.aureacentral.com/tailnet-ingress-namespaces.
        pub namespace: Option<String> = setting(label).optional(),
        /// A port of the Service.
        pub port: u16 = values::port_format().required("give a port of the Service"),
        /// The Service's name.
        pub service: String = values::name_format(label).required("name a Service"),
        /// For http: speak verified TLS to the pods.
        pub tls: Option<BackendTls> = BackendTls::format().optional(),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct BackendTls {
        /// The authorities to trust, in the namespace of the ingress.
        pub authority as "caConfigMapRef": Entry =
            Entry::format().required("name the ConfigMap and the key of the CA bundle"),
        /// The name to send and to verify. It does not change the Host header.
        pub server_name: String =
            format::string(values::hostname).required("give the name in the pods' certificate"),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Entry {
        /// The entry that holds the PEM.
        pub key: String = format::string(word).required("name an entry of the ConfigMap"),
        /// A ConfigMap.
        pub name: String = values::name_format(values::name).required("name a ConfigMap"),
    }
}

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Timeouts {
        /// How long a pod may take for the head of its response, once it has the request. The
        /// default is 30s, and 0s is no limit.
        pub backend_request: Option<Duration> = timeout_format().optional(),
        /// How long a request and its whole response may take. The default, 0s, is no limit.
        pub request: Option<Duration> = timeout_format().optional(),
    }
}

fn timeout_format() -> Format<Duration> {
    values::duration_format(|text| {
        values::duration_in(Duration::ZERO..=values::MAX_DURATION, text)
            .ok_or_else(|| "is not a timeout up to 720h; write one like 30s or 500ms".into())
    })
    .blank_is_absent()
}

/// Headscale would clear a prefix's host bits, and so read more into it than the allowlist saw.
fn source(text: &str) -> Result<String, String> {
    match text.parse::<IpNet>() {
        Ok(prefix) if prefix != prefix.trunc() => {
            Err(format!("has host bits; write {}", prefix.trunc()))
        }
        _ if text.is_empty() => Err("is empty; write one like group:developers".into()),
        _ => word(text),
    }
}

fn check_mode(expose: Expose, field: &Field) -> Option<Expose> {
    let needs_http = [
        (expose.alias, field.get("alias")),
        (expose.dns_label.is_some(), field.get("dnsLabel")),
        (expose.timeouts.is_some(), field.get("timeouts")),
        (
            expose.backend.tls.is_some(),
            field.get("backend").get("tls"),
        ),
    ];
    // A mode that is mistyped has its own error.
    let mode = peek(field.get("mode").value(), |it| Ok(it.to_lowercase()));
    let is_l4 = mode.is_none_or(|it| ["", "l4"].contains(&&*it));
    for (_, field) in needs_http.iter().filter(|it| it.0 && is_l4) {
        field.reject("is only for mode: http; set that, or remove it".into());
    }
    if expose.is_http && expose.protocol == Protocol::Udp {
        (field.get("protocol")).reject_value("cannot go with mode: http; remove one of the two");
    }
    Some(expose)
}

/// HTTP exposes share a port if their names differ.
fn check_ports(exposes: Vec<Expose>, field: &Field) -> Option<Vec<Expose>> {
    let own_name = field.root().value()["metadata"]["name"].as_str();
    let label = |it: &Expose| it.dns_label.clone().or(own_name.map(Into::into));
    let mut clashing = BTreeSet::new();
    for (index, new) in exposes.iter().enumerate() {
        let clashes = |old: &&Expose| {
            (old.port, old.protocol) == (new.port, new.protocol)
                && !(old.is_http && new.is_http && label(old) != label(new))
        };
        if let Some(old) = exposes[..index].iter().find(clashes)
            && clashing.insert((new.port, new.protocol))
        {
            field.reject(format!(
                "{} and {} both have {} port {}; give each its own port, or for http its own \
                 dnsLabel",
                old.name, new.name, new.protocol, new.port
            ));
        }
    }
    Some(exposes)
}

/// The kubelet takes a limit of zero for none.
fn check_resources(resources: &Field) {
    for (amounts, may_be_zero) in [
        (resources.get("limits"), false),
        (resources.get("requests"), true),
    ] {
        let names = amounts.value().as_object().into_iter().flatten();
        for (name, value) in names {
            let (field, amount) = (amounts.get(name), peek(value, |it| Ok(quantity(it))));
            let is_sound = |it: f64| it.is_finite() && (it > 0.0 || (it == 0.0 && may_be_zero));
            if !RESOURCES.contains(&name.as_str()) {
                field.reject("is not cpu, memory or ephemeral-storage; remove it".into());
            } else if amount.is_some_and(|it| !it.is_some_and(is_sound)) {
                field.reject_value("is not an amount above zero; write one like 500m or 512Mi");
            }
        }
    }
}

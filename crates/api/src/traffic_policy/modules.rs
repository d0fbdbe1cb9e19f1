//! The fields of a module set, and the actions that they stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use smartnat_policy::{TlsVersion, literal};

use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::policy::{CheckedPolicy, tls_version_format};
use crate::publication::MAX_POLICIES;
use crate::values;

const MAX_HEADERS: usize = 256;
const PHASES: [&str; 3] = ["on_tcp_connect", "on_http_request", "on_http_response"];
const CONNECT: usize = 0;
const REQUEST: usize = 1;
const RESPONSE: usize = 2;

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub(super) struct Modules {
        /// Compresses responses for the clients that accept it.
        compression: Option<bool> = values::boolean_format()
            .described("The default is false.")
            .or(false)
            .inside("enabled")
            .optional(),
        /// Changes the headers of requests and responses.
        headers: Option<Headers> = Headers::format().optional(),
        /// A client must pass every one of these IPPolicies.
        ip_restriction: Option<IpRestriction> = IpRestriction::format().optional(),
        /// Holds for the whole host.
        tls_termination: Option<TlsVersion> = tls_version_format()
            .described("The oldest TLS version that clients may use: \"1.2\" or \"1.3\".")
            .required("write \"1.2\" or \"1.3\"")
            .inside("minVersion")
            .optional(),
        /// Refuses the requests that the provider has not signed.
        webhook_verification: Option<Webhook> = Webhook::format().optional(),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Headers {
        /// For what the upstream gets.
        request: Option<HeaderChanges> = HeaderChanges::format().optional(),
        /// For what the client gets.
        response: Option<HeaderChanges> = HeaderChanges::format().optional(),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct HeaderChanges {
        /// From a header's name to its value, which is taken as it is written.
        add: BTreeMap<String, String> = format::text().described("A value.").by_key().or_default(),
        /// The headers to remove, before any is added.
        remove: Vec<String> = format::text()
            .described("The name of a header.")
            .list(MAX_HEADERS, "name a header")
            .or_default(),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct IpRestriction {
        /// IPPolicies of this namespace. One that is missing admits nobody.
        policies: Vec<String> = ip_policies_format(),
        /// Another name for policies.
        ippolicies: Vec<String> = ip_policies_format(),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Webhook {
        /// Who signs the requests, such as github or stripe.
        provider: String = format::text().required("name the provider, such as github"),
        /// Where the provider's secret is.
        secret: SecretKey = SecretKey::format().required("give the name and the key of a Secret"),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct SecretKey {
        /// A Secret of this namespace.
        name: String = values::name_format(values::name).required("name a Secret"),
        /// One of its keys.
        key: String = format::string(secret_key).required("name a key of the Secret"),
    }
}

impl Modules {
    pub(super) fn ip_policies(&self) -> impl Iterator<Item = Arc<str>> {
        let lists = self.ip_restriction.iter();
        let names = lists.flat_map(|it| it.policies.iter().chain(&it.ippolicies));
        names.map(|name| name.as_str().into())
    }

    /// `None` if they need no action, or have an error.
    pub(super) fn compile(&self, field: &Field) -> Option<Arc<CheckedPolicy>> {
        if self.ip_restriction.is_some() && self.ip_policies().next().is_none() {
            (field.get("ipRestriction").get("policies")).require("name an IPPolicy");
        }
        let actions = self.actions();
        let of_phase = |phase: usize| actions.iter().filter(move |it| it.0 == phase);
        let phases = PHASES.iter().enumerate().filter_map(|(phase, name)| {
            let rules: Vec<_> = of_phase(phase)
                .map(|it| json!({"actions": [it.2]}))
                .collect();
            (!rules.is_empty()).then_some((*name, rules))
        });
        let rules = Some(phases.collect::<Value>()).filter(|_| !actions.is_empty())?;
        let name = field.root().value()["metadata"]["name"].as_str();
        let origin = format!(
            "modules of TrafficPolicy {}",
            name.unwrap_or_default().trim()
        );
        let checked = CheckedPolicy::check(&origin, field, &rules);
        for error in checked.as_ref().err().into_iter().flatten() {
            let module = PHASES.iter().enumerate().find_map(|(phase, name)| {
                let mut rules = of_phase(phase).enumerate();
                rules.find(|(index, _)| error.path.starts_with(&format!("{name}[{index}]")))
            });
            field.reject_inside(module.map_or("", |(_, it)| it.1), error.message.clone());
        }
        checked.ok()
    }

    /// Each with its phase, and the field that it comes from.
    fn actions(&self) -> Vec<(usize, &'static str, Value)> {
        let mut all = Vec::new();
        let mut add = |phase, field, kind: &str, config| {
            all.push((phase, field, json!({"type": kind, "config": config})));
        };
        if let Some(version) = self.tls_termination {
            let config = json!({"min_version": version});
            add(CONNECT, "tlsTermination", "terminate-tls", config);
        }
        if let Some(Webhook { provider, secret }) = &self.webhook_verification {
            let secret = format!("${{secrets.get('{}', '{}')}}", secret.name, secret.key);
            let config = json!({"provider": provider, "secret": secret});
            add(REQUEST, "webhookVerification", "verify-webhook", config);
        }
        let headers = self.headers.iter().flat_map(|it| {
            [
                (REQUEST, "headers.request", &it.request),
                (RESPONSE, "headers.response", &it.response),
            ]
        });
        for (phase, field, changes) in headers {
            let Some(changes) = changes else { continue };
            if !changes.remove.is_empty() {
                add(
                    phase,
                    field,
                    "remove-headers",
                    json!({"headers": changes.remove}),
                );
            }
            if !changes.add.is_empty() {
                let headers = changes.add.iter().map(|(name, it)| (name, literal(it)));
                let config = json!({"headers": headers.collect::<Value>()});
                add(phase, field, "add-headers", config);
            }
        }
        if self.compression == Some(true) {
            add(RESPONSE, "compression", "compress-response", json!({}));
        }
        all
    }
}

fn ip_policies_format() -> Format<Vec<String>> {
    values::name_format(values::name)
        .described("The name of an IPPolicy.")
        .list(MAX_POLICIES, "name an IPPolicy")
        .or_default()
}

fn secret_key(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match !text.is_empty() && text.bytes().all(is_allowed) {
        true => Ok(text.into()),
        false => Err("is not a key of a Secret; use letters, digits, '-', '_' and '.'".into()),
    }
}

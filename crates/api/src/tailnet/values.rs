//! The value types that only the tailnet kinds use.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use http::Uri;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::json;

use crate::field::{Field, peek};
use crate::format::{self, Format, declare};
use crate::values;

const MAX_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const MAX_LIST: usize = 64;
const MAX_TAGS: usize = 16;
pub const MAX_NAME: usize = 253;
const NAME_PLACEHOLDER: &str = "{name}";
const NAMESPACE_PLACEHOLDER: &str = "{namespace}";
const NOT_A_URL: &str = "is not the URL of a server; write one like https://headscale.example.com";
const NOT_A_TAG: &str = "is not a tag; write tag: and then a letter, followed by lower-case letters, digits and hyphens";

declare! {
    struct Resources {
        /// The most that a container may use.
        limits: BTreeMap<String, Quantity> = quantity_format().by_key().or_default(),
        /// What is set aside for a container.
        requests: BTreeMap<String, Quantity> = quantity_format().by_key().or_default(),
    }
}

pub fn resources_format() -> Format<ResourceRequirements> {
    Resources::format().map(
        |it| ResourceRequirements {
            limits: Some(it.limits),
            requests: Some(it.requests),
            claims: None,
        },
        |it| Resources {
            limits: it.limits.clone().unwrap_or_default(),
            requests: it.requests.clone().unwrap_or_default(),
        },
    )
}

fn quantity_format() -> Format<Quantity> {
    format::int_or_string(|text| Ok(Quantity(text.into())), |it| json!(it))
}

/// A string that only `parser` checks, and the CRD does not. An empty one counts as absent.
pub fn setting(parser: fn(&str) -> Result<String, String>) -> Format<String> {
    format::string(parser).blank_is_absent()
}

/// In the order given, without repeats.
pub fn short_list(item: Format<String>) -> Format<Vec<String>> {
    item.distinct_list(MAX_LIST, "remove the entry")
}

pub fn expand(template: &str, name: &str) -> String {
    template.replace(NAME_PLACEHOLDER, name)
}

/// For the templates of ingresses, which also know `{namespace}`.
pub fn expand_in(template: &str, namespace: &str, name: &str) -> String {
    expand(&template.replace(NAMESPACE_PLACEHOLDER, namespace), name)
}

/// A text that `parser` accepts once `{name}` and `{namespace}` are filled in.
pub fn tenant_template(parser: fn(&str) -> Result<String, String>) -> Format<String> {
    format::string(move |text| match expand_in(text, "a", "a") {
        filled if filled.contains(['{', '}']) => {
            Err("has an unknown placeholder; write {name} or {namespace}".into())
        }
        filled => parser(&filled).map(|_| text.to_owned()),
    })
    .blank_is_absent()
}

/// A `tailnetRef`.
pub fn tailnet_format() -> Format<String> {
    values::name_format(values::name)
        .described("The name of a Tailnet.")
        .required("name a Tailnet")
        .inside("name")
        .required("name a Tailnet")
        .rule(
            "self.name == oldSelf.name",
            "it cannot move to another tailnet; delete it and create it again",
        )
}

/// A list whose items each have a `name` of their own.
pub fn named_list<T: 'static>(item: Format<T>, limit: usize) -> Format<Vec<T>> {
    let check = move |list: &Field| {
        let mut names = BTreeSet::new();
        for field in list.items(limit).iter().map(|it| it.get("name")) {
            if peek(field.value(), label).is_some_and(|name| !names.insert(name)) {
                field.reject_value("is the name of an earlier entry; give each its own");
            }
        }
    };
    (item.list(limit, "fill it in, or remove it")).inspect(check)
}

pub fn address_format() -> Format<IpAddr> {
    format::string(|text| {
        let address = values::address(text)?;
        match values::unroutable(address) {
            Some(what) => Err(format!("is {what}; give the address of a host")),
            None => Ok(address),
        }
    })
}

/// A subnet route. Headscale would take a default route for an exit node's.
pub fn route_format() -> Format<IpNet> {
    values::prefix_format().and_then(|prefix, field| {
        if prefix.prefix_len() == 0 {
            field.reject_value("is a default route; give the network's own prefix");
        }
        Some(prefix)
    })
}

pub fn routes_format(limit: usize) -> Format<BTreeSet<IpNet>> {
    (route_format().described("A prefix, or a single address."))
        .list(limit, "give a prefix")
        .required("give at least one prefix")
        .with("minItems", 1)
        .collect()
}

pub fn tags_format() -> Format<Vec<String>> {
    (format::string(tag).described("A tag.")).distinct_list(MAX_TAGS, "give a tag")
}

/// Text for people, which ends up in conditions.
pub fn line_format(limit: usize) -> Format<String> {
    format::string(move |text| match text.chars().count() <= limit {
        true => Ok(text.to_owned()),
        false => Err(format!("is too long; use up to {limit} characters")),
    })
}

pub fn service_name(text: &str) -> Result<String, String> {
    let name = label(text)?;
    match name.starts_with(|first: char| first.is_ascii_lowercase()) {
        true => Ok(name),
        false => Err("is not the name of a Service; start it with a letter".into()),
    }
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

pub fn tag_format() -> Format<String> {
    setting(tag)
        .cel("self.trim().matches('^(tag:[a-z][-a-z0-9]*)?$')", NOT_A_TAG)
        .with("maxLength", MAX_NAME)
}

pub fn word(text: &str) -> Result<String, String> {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(text.to_owned()),
        false => Err("has a space or an unusual character; remove it".into()),
    }
}

pub fn principal(text: &str) -> Result<String, String> {
    match text.starts_with("tag:") || text.starts_with("group:") || text.contains('@') {
        true => word(text),
        false => Err("is not a tag, a group or a user; write tag:NAME, group:NAME or NAME@".into()),
    }
}

pub fn url(text: &str) -> Result<String, String> {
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

/// Adds the CRD's rule to `url`, a format that parses with [`url`].
pub fn with_url_rule(url: Format<String>) -> Format<String> {
    let is_plain = |text: &str| {
        let schemes = ["http://", "https://"];
        text.is_empty() || schemes.iter().any(|it| text.trim().starts_with(it))
    };
    url.cel(
        "self == '' || self.trim().matches('^https?://[^/?#@]+(/[^?#@]*)?$')",
        NOT_A_URL,
    )
    .with("maxLength", MAX_NAME)
    .cluster_needs(is_plain, "start it with http:// or https://, in lower case")
}

pub fn lifetime_format() -> Format<Duration> {
    values::duration_format(|text| {
        values::duration_in(Duration::from_secs(4)..=MAX_LIFETIME, text)
            .ok_or_else(|| "is not a lifetime from 4s to ten years; write one like 168h".into())
    })
    .blank_is_absent()
}

/// A duration, or zero.
pub fn interval(text: &str) -> Result<Duration, String> {
    match text {
        "0" | "0s" | "0m" | "0h" => Ok(Duration::ZERO),
        _ => values::duration(text).map_err(|error| format!("{error}, or 0s for never")),
    }
}

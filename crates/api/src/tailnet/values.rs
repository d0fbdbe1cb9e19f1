//! The value types that only the tailnet kinds use.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Uri;
use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::json;

use crate::format::{self, Format, declare};
use crate::values;

const MAX_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const MAX_LIST: usize = 64;
pub const MAX_NAME: usize = 253;
const NAME_PLACEHOLDER: &str = "{name}";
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

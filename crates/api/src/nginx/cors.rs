//! `enable-cors` and its settings, with ingress-nginx's defaults.

use http::HeaderName;
use serde_json::{Value, json};

use super::rules;
use super::settings::{Settings, count, entries};
use crate::field::quote;

const METHODS: &str = "GET PUT POST DELETE PATCH OPTIONS";
const HEADERS: &str = "DNT Keep-Alive User-Agent X-Requested-With If-Modified-Since Cache-Control \
                       Content-Type Range Authorization";
const MAX_AGE: u32 = 20 * 24 * 3600;

pub fn action(settings: &Settings) -> Option<Value> {
    if !settings.is_on("enable-cors") {
        return None;
    }
    let list = |name, default| {
        let given = settings.parse(name, tokens);
        given.unwrap_or_else(|| entries(default).map(String::from).collect())
    };
    let origins = settings.parse("cors-allow-origin", origins);
    let config = json!({
        "allow_origins": origins.unwrap_or_else(|| vec!["*".into()]),
        "allow_methods": list("cors-allow-methods", METHODS),
        "allow_headers": list("cors-allow-headers", HEADERS),
        "expose_headers": list("cors-expose-headers", ""),
        "allow_credentials": settings.flag("cors-allow-credentials").unwrap_or(true),
        "max_age": settings.parse("cors-max-age", count).unwrap_or(MAX_AGE),
    });
    Some(rules::action("cors", config))
}

fn tokens(text: &str) -> Result<Vec<String>, String> {
    let token = |it: &str| match HeaderName::try_from(it).is_ok() && !it.contains('$') {
        true => Ok(it.to_owned()),
        false => Err(format!(
            "has {}, which is not a name; list names, with commas",
            quote(it)
        )),
    };
    entries(text).map(token).collect()
}

fn origins(text: &str) -> Result<Vec<String>, String> {
    let origin = |it: &str| {
        let origin = it.trim_end_matches('/').to_ascii_lowercase();
        let is_plain = |part: &str| {
            let allowed = |it: u8| it.is_ascii_alphanumeric() || b"-.:[]".contains(&it);
            !part.is_empty() && part.bytes().all(allowed)
        };
        let is_origin = origin.split_once("://").is_some_and(|(scheme, host)| {
            is_plain(scheme) && is_plain(host.strip_prefix("*.").unwrap_or(host))
        });
        match is_origin || origin == "*" || origin == "null" {
            true => Ok(origin),
            false => Err(format!(
                "has {}, which is not an origin; write * or one like https://*.example.com",
                quote(it)
            )),
        }
    };
    entries(text).map(origin).collect()
}

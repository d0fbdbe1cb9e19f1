//! Basic authentication, an external service, and how `satisfy` combines them with the sources.

use std::sync::Arc;

use serde_json::{Value, json};

use super::rules::{Rules, action};
use super::settings::{Settings, one_of};
use super::sources::{self, Prefixes};
use super::template::Template;
use super::{headers, reply, snippet, spec};

const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const HOST_VARIABLES: [&str; 4] = ["$host", "$http_host", "$best_http_host", "$server_name"];

pub struct Authentication {
    passwords: Option<Value>,
    service: Option<Value>,
    /// `satisfy: any`.
    is_one_enough: bool,
}

impl Authentication {
    pub fn read(settings: &Settings) -> Self {
        let (passwords, service) = (passwords(settings), service(settings));
        let satisfy = settings.parse("satisfy", |text| match one_of(text, &["all", "any"])? {
            "any" if passwords.is_some() && service.is_some() => Err(
                "cannot choose between auth-type and auth-url; remove one of them, or write all"
                    .into(),
            ),
            word => Ok(word),
        });
        Self {
            passwords,
            service,
            is_one_enough: satisfy == Some("any"),
        }
    }

    pub fn has_passwords(&self) -> bool {
        self.passwords.is_some()
    }

    /// With `satisfy: any` it takes the `allowed` sources, which then skip authentication.
    pub fn translate(
        self,
        allowed: &mut Option<Arc<Prefixes>>,
        condition: Option<String>,
        rules: &mut Rules,
    ) {
        if self.passwords.is_none() && self.service.is_none() {
            return;
        }
        let exempt = allowed.take_if(|list| self.is_one_enough && !list.is_empty());
        let exempt = exempt.iter().flat_map(|it| sources::unless_from(it));
        let conditions: Vec<_> = condition.into_iter().chain(exempt).collect();
        // A client that skips the service must not supply the service's headers itself.
        if let Some(names) = self.service.as_ref().map(|it| &it["response_headers"])
            && names.get(0).is_some()
            && !conditions.is_empty()
        {
            rules.on_request([], [action("remove-headers", json!({"headers": names}))]);
        }
        let passwords = self.passwords.map(|it| action("htpasswd-auth", it));
        let service = self.service.map(|it| action("forward-auth", it));
        rules.on_request(conditions, passwords.into_iter().chain(service));
    }
}

fn passwords(settings: &Settings) -> Option<Value> {
    let kind = settings.field("auth-type")?;
    kind.parse(|text| one_of(text, &["basic"]));
    let form = settings.parse("auth-secret-type", |it| {
        one_of(it, &["auth-file", "auth-map"])
    });
    let realm = settings.parse("auth-realm", |text| match text.contains(char::is_control) {
        true => Err("has a control character; write one line of text".into()),
        false => Ok(text.to_owned()),
    });
    let Some(secret) = settings.field("auth-secret") else {
        kind.reject("needs auth-secret; name the Secret that has the passwords there".into());
        return None;
    };
    Some(json!({
        "secret": secret.parse(|it| settings.secret_name(it))?,
        "type": form.unwrap_or("auth-file"),
        "realm": realm.as_deref().unwrap_or("Authentication Required"),
    }))
}

fn service(settings: &Settings) -> Option<Value> {
    let url = settings.field("auth-url")?;
    let url = url.parse(|it| service_url(it, spec::takes_any_host(settings.spec())));
    let names = settings.parse("auth-response-headers", headers::names);
    let mut config = json!({"url": url, "response_headers": names.unwrap_or_default()});
    if let Some(method) = settings.parse("auth-method", |it| one_of(it, METHODS)) {
        config["method"] = method.into();
    }
    if let Some(url) = settings.parse("auth-signin", |it| signin_url(it, settings)) {
        config["signin_url"] = url.into();
    }
    if settings.is_on("auth-always-set-cookie") {
        config["always_set_cookie"] = true.into();
    }
    settings.parse("auth-snippet", snippet::check_is_boilerplate);
    url.map(|_| config)
}

/// A client that could choose the service's host or port could name a service that admits it.
fn service_url(text: &str, takes_any_host: bool) -> Result<String, String> {
    let parts = text.split_once("://").filter(|(scheme, rest)| {
        one_of(scheme, &["http", "https", "$scheme"]).is_ok()
            && !rest.is_empty()
            && !rest.contains(|it: char| it.is_whitespace() || it.is_control())
    });
    let (scheme, rest) = parts.ok_or("is not a URL; write one like http://auth:4180/check")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (host, port) = authority.split_at(authority.rfind(':').unwrap_or(authority.len()));
    let is_own = HOST_VARIABLES.contains(&host);
    if port.contains('$') || (host.contains('$') && !is_own) {
        return Err(
            "has a variable in its host or port; write them out, and follow them with /".into(),
        );
    }
    if is_own && takes_any_host {
        return Err(
            "would let a client choose the service, since the Ingress takes any host; \
                    write the service's host out"
                .into(),
        );
    }
    let (scheme, host) = (
        scheme.to_ascii_lowercase(),
        if is_own { "$host" } else { host },
    );
    Ok(Template::parse(&format!("{scheme}://{host}{port}{path}"))?.render())
}

/// The URL that was asked for is added to the query, unless the parameter is there already.
fn signin_url(text: &str, settings: &Settings) -> Result<String, String> {
    let name = settings.parse("auth-signin-redirect-param", |name| {
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
        match name.bytes().all(is_plain) {
            true => Ok(name.to_owned()),
            false => Err("is not the name of a parameter; write one like rd".into()),
        }
    });
    let name = name.as_deref().unwrap_or("rd");
    let query = text.split_once('?').map(|(_, query)| query);
    let mut pairs = query.into_iter().flat_map(|it| it.split('&'));
    if pairs.any(|it| {
        it.split_once('=')
            .is_some_and(|(key, value)| key == name && !value.is_empty())
    }) {
        return Ok(reply::location(text)?.render());
    }
    let separator = if query.is_some() { '&' } else { '?' };
    let url = format!("{text}{separator}{name}=$scheme://$http_host$escaped_request_uri");
    Ok(reply::location(&url)?.render())
}

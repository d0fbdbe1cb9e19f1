//! How requests reach the pods: timeouts, the body's size, affinity, the protocol and its TLS.

use http::HeaderName;
use http::uri::Authority;

use super::settings::{Settings, count, one_of};
use crate::route::{AffinityCookie, RouteOptions, Transport, UpstreamTls};
use crate::values;

pub fn read_options(settings: &Settings, options: &mut RouteOptions) {
    options.connect_timeout_ms = settings.parse("proxy-connect-timeout", milliseconds);
    options.read_timeout_ms = settings.parse("proxy-read-timeout", milliseconds);
    options.send_timeout_ms = settings.parse("proxy-send-timeout", milliseconds);
    options.max_body_bytes = settings
        .parse("proxy-body-size", bytes)
        .filter(|it| *it > 0);
    options.upstream_host = settings.parse("upstream-vhost", upstream_host).flatten();
    options.affinity = affinity(settings).map(Box::new);
}

pub fn transport(settings: &Settings) -> Transport {
    let protocols = ["HTTP", "HTTPS", "GRPC", "GRPCS"];
    let protocol = settings.parse("backend-protocol", |it| one_of(it, &protocols));
    let tls = matches!(protocol, Some("HTTPS" | "GRPCS")).then(|| UpstreamTls {
        server_name: settings.parse("proxy-ssl-name", |it| {
            values::name(&it.to_ascii_lowercase())
        }),
        verifies: settings.is_on("proxy-ssl-verify"),
        secret: settings.parse("proxy-ssl-secret", |it| settings.secret_name(it)),
    });
    Transport {
        is_udp: false,
        is_http2: matches!(protocol, Some("GRPC" | "GRPCS")),
        tls: tls.map(Box::new),
        proxy_protocol: None,
    }
}

/// `None` is the client's own `Host`.
pub fn upstream_host(text: &str) -> Result<Option<Box<str>>, String> {
    match text {
        "$host" | "$http_host" | "$best_http_host" => Ok(None),
        _ if text.parse::<Authority>().is_ok() && !text.contains(['$', '@']) => {
            Ok(Some(text.into()))
        }
        _ => Err("does not give a plain host; write one like app.example.com".into()),
    }
}

/// Each path has a cookie of its own, or its pod would replace that of another path.
pub fn default_cookie_path(cookie: &mut AffinityCookie, path: &str) {
    if !cookie.attributes.starts_with("Path=") {
        let path = cookie_path(path.trim_end_matches('/'));
        let path = path.as_deref().unwrap_or("/");
        cookie.attributes = format!("Path={path}; {}", cookie.attributes);
    }
}

fn affinity(settings: &Settings) -> Option<AffinityCookie> {
    settings.parse("affinity", |it| one_of(it, &["cookie"]))?;
    let name = settings.parse("session-cookie-name", |it| match HeaderName::try_from(it) {
        Ok(_) => Ok(it.to_owned()),
        Err(_) => Err("is not the name of a cookie; use letters, digits, '-' and '_'".into()),
    });
    let path = settings.parse("session-cookie-path", cookie_path);
    let domain = settings.parse("session-cookie-domain", |it| {
        values::name(&it.trim_start_matches('.').to_ascii_lowercase())
    });
    let [max_age, expires] =
        ["session-cookie-max-age", "session-cookie-expires"].map(|it| settings.parse(it, count));
    let same_site = settings.parse("session-cookie-samesite", |it| {
        one_of(it, &["None", "Lax", "Strict"])
    });
    let attributes = [
        path.map(|it| format!("Path={it}")),
        domain.map(|it| format!("Domain={it}")),
        max_age.or(expires).map(|it| format!("Max-Age={it}")),
        same_site.map(|it| format!("SameSite={it}")),
        settings
            .is_on("session-cookie-secure")
            .then(|| "Secure".into()),
        Some("HttpOnly".into()),
    ];
    Some(AffinityCookie {
        name: name.unwrap_or_else(|| "INGRESSCOOKIE".into()),
        attributes: Vec::from_iter(attributes.into_iter().flatten()).join("; "),
    })
}

fn cookie_path(text: &str) -> Result<String, String> {
    match text.starts_with('/') && text.bytes().all(|it| it.is_ascii_graphic() && it != b';') {
        true => Ok(text.to_owned()),
        false => Err("is not the path of a cookie; write one like /app".into()),
    }
}

/// Anything over 49 days is taken as that.
fn milliseconds(text: &str) -> Result<u32, String> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse::<u64>();
    let seconds = seconds.ok().filter(|it| *it > 0);
    let seconds = seconds.ok_or("is not a number of seconds; write one like 120")?;
    Ok(u32::try_from(seconds.saturating_mul(1000)).unwrap_or(u32::MAX))
}

fn bytes(text: &str) -> Result<u64, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text[digits.len()..].to_ascii_lowercase() {
        "" | "b" => Some(1),
        "k" => Some(1 << 10),
        "m" => Some(1 << 20),
        "g" => Some(1 << 30),
        _ => None,
    };
    let bytes = unit.and_then(|unit| digits.parse::<u64>().ok()?.checked_mul(unit));
    bytes.ok_or_else(|| "is not a size; write one like 512k, 8m or 1g, or 0 for no limit".into())
}

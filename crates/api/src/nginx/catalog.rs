//! Judges the annotations that were not translated. One that may restrict is rejected.

use super::settings::{PREFIX, Settings, entries, flag};
use super::vendors;
use crate::field::{Field, escape, resembles};
use crate::foreign::IGNORE_ANNOTATION;

#[derive(Clone, Copy)]
enum Class {
    /// It restricts nobody. The text says why it has no effect.
    Harmless(&'static str),
    /// It is translated, and restricts nobody.
    Option,
    /// It is translated, and keeps clients out.
    Guard,
    /// It restricts nobody, and is translated only beside this annotation.
    OptionOf(&'static str),
    /// It is translated only beside this annotation. Alone, it shows that a guard was meant.
    GuardOf(&'static str),
    /// It may restrict, unless it is `false` or `0`.
    Unsupported,
}

/// Every annotation of ingress-nginx.
const CATALOG: &[(Class, &str)] = &[
    (
        Class::Option,
        "affinity app-root backend-protocol enable-cors force-ssl-redirect proxy-body-size \
         proxy-connect-timeout proxy-read-timeout proxy-send-timeout rewrite-target satisfy \
         ssl-passthrough ssl-redirect upstream-vhost use-regex x-forwarded-prefix",
    ),
    (
        Class::Guard,
        "allowlist-source-range auth-tls-secret auth-type auth-url canary configuration-snippet \
         denylist-source-range limit-rpm limit-rps permanent-redirect server-snippet \
         temporal-redirect whitelist-source-range",
    ),
    (
        Class::OptionOf("affinity"),
        "session-cookie-domain session-cookie-expires session-cookie-max-age session-cookie-name \
         session-cookie-path session-cookie-samesite session-cookie-secure",
    ),
    (
        Class::OptionOf("enable-cors"),
        "cors-allow-credentials cors-allow-headers cors-allow-methods cors-allow-origin \
         cors-expose-headers cors-max-age",
    ),
    (
        Class::OptionOf("backend-protocol HTTPS or GRPCS"),
        "proxy-ssl-name proxy-ssl-secret proxy-ssl-verify",
    ),
    (
        Class::OptionOf("limit-rps or limit-rpm"),
        "limit-allowlist limit-burst-multiplier limit-whitelist",
    ),
    (
        Class::OptionOf("permanent-redirect"),
        "permanent-redirect-code",
    ),
    (
        Class::OptionOf("temporal-redirect"),
        "temporal-redirect-code",
    ),
    (Class::OptionOf("auth-signin"), "auth-signin-redirect-param"),
    (
        Class::GuardOf("auth-type"),
        "auth-realm auth-secret auth-secret-type",
    ),
    (
        Class::GuardOf("auth-url"),
        "auth-always-set-cookie auth-method auth-response-headers auth-signin auth-snippet",
    ),
    (
        Class::GuardOf("auth-tls-secret"),
        "auth-tls-match-cn auth-tls-pass-certificate-to-upstream auth-tls-verify-client",
    ),
    (
        Class::Unsupported,
        "auth-proxy-set-headers custom-headers enable-global-auth enable-modsecurity \
         enable-owasp-core-rules fastcgi-index fastcgi-params-configmap limit-connections \
         limit-rate modsecurity-snippet stream-snippet",
    ),
    (
        Class::Harmless("the edge streams bodies, and takes up to 64 KiB of headers"),
        "client-body-buffer-size proxy-buffer-size proxy-buffering proxy-buffers-number \
         proxy-busy-buffers-size proxy-max-temp-file-size proxy-request-buffering",
    ),
    (
        Class::Harmless("the edge manages its connections and retries itself"),
        "auth-keepalive auth-keepalive-requests auth-keepalive-share-vars auth-keepalive-timeout \
         connection-proxy-header proxy-http-version proxy-next-upstream \
         proxy-next-upstream-timeout proxy-next-upstream-tries",
    ),
    (
        Class::Harmless("the edge picks a ready pod, by the cookie if affinity is set"),
        "affinity-canary-behavior affinity-mode load-balance service-upstream \
         session-cookie-change-on-failure session-cookie-conditional-samesite-none \
         upstream-hash-by upstream-hash-by-subset upstream-hash-by-subset-size",
    ),
    (
        Class::Harmless("the edge uses its own settings for TLS 1.2 and 1.3"),
        "auth-tls-error-page auth-tls-verify-depth proxy-ssl-ciphers proxy-ssl-protocols \
         proxy-ssl-server-name proxy-ssl-verify-depth ssl-ciphers ssl-prefer-server-ciphers",
    ),
    (
        Class::Harmless("the service is asked about each request, with its original URL"),
        "auth-cache-duration auth-cache-key auth-request-redirect",
    ),
    (
        Class::Harmless("the edge passes the pod's response on as it is"),
        "custom-http-errors default-backend disable-proxy-intercept-errors http2-push-preload \
         limit-rate-after proxy-cookie-domain proxy-cookie-path proxy-redirect-from \
         proxy-redirect-to",
    ),
    (
        Class::Harmless("a redirect to HTTPS keeps the path, and names the pool's port"),
        "preserve-trailing-slash relative-redirects use-port-in-redirects",
    ),
    (
        Class::Harmless("the edge has one access log, and no tracing"),
        "enable-access-log enable-opentelemetry enable-opentracing enable-rewrite-log \
         modsecurity-transaction-id opentelemetry-operation-name \
         opentelemetry-trust-incoming-span opentracing-trust-incoming-span",
    ),
    (
        Class::Harmless("add a rule for each other host"),
        "from-to-www-redirect server-alias",
    ),
    (
        Class::Harmless("the edge mirrors no requests"),
        "mirror-host mirror-request-body mirror-target",
    ),
    (
        Class::Harmless("the edge has no canaries"),
        "canary-by-cookie canary-by-header canary-by-header-pattern canary-by-header-value \
         canary-weight canary-weight-total",
    ),
];

pub fn is_canary(settings: &Settings) -> bool {
    let Some(field) = settings.field_even_if_ignored("canary") else {
        return false;
    };
    let parsed = field.parse(|text| match text.is_empty() || !flag(text)? {
        true => Ok(()),
        false => {
            Err("is not supported, so this Ingress gets no requests; remove the Ingress".into())
        }
    });
    parsed.is_none()
}

pub fn judge_unread(settings: &Settings, passes_tls_through: bool) {
    for (key, field) in settings.unread() {
        let verdict = match key.strip_prefix(PREFIX) {
            Some(name) => judge_own(name, &field, passes_tls_through),
            None => judge_other(key, &field),
        };
        match verdict {
            Ok(None) => {}
            Ok(Some(remark)) => settings.warn(&field, &remark),
            Err(complaint) => {
                let key: String = escape(key).chars().take(317).collect();
                field.reject(format!(
                    "{complaint}, or add \"{key}\" to the annotation {IGNORE_ANNOTATION}"
                ));
            }
        }
    }
}

/// A warning, or a complaint with its first remedy.
type Verdict = Result<Option<String>, String>;

fn judge_own(name: &str, field: &Field, passes_tls_through: bool) -> Verdict {
    let value = field.text().unwrap_or_default();
    let is_off = value.is_empty() || flag(&value) == Ok(false);
    let found = CATALOG
        .iter()
        .find(|(_, names)| entries(names).any(|it| it == name));
    let Some((class, _)) = found else {
        return Err(match meant(name) {
            Some(meant) => format!("is unknown, and may be a misspelling; write {meant}"),
            None => "is unknown, and may restrict who gets in; remove it".into(),
        });
    };
    match *class {
        Class::Harmless(reason) => Ok(Some(format!("has no effect; {reason}"))),
        Class::OptionOf(main) if !passes_tls_through => {
            Ok(Some(format!("has no effect without {main}")))
        }
        Class::Option | Class::OptionOf(_) => Ok(Some("has no effect with ssl-passthrough".into())),
        Class::Unsupported | Class::GuardOf(_) if is_off => Ok(None),
        Class::Unsupported => {
            Err("is not supported, and may restrict who gets in; remove it".into())
        }
        Class::GuardOf(main) if !passes_tls_through => {
            Err(format!("guards nothing without {main}; add that"))
        }
        Class::Guard | Class::GuardOf(_) => Err(
            "cannot guard requests that ssl-passthrough leaves encrypted; remove one of the two"
                .into(),
        ),
    }
}

fn judge_other(key: &str, field: &Field) -> Verdict {
    let key = key.trim().to_ascii_lowercase();
    let (domain, name) = key.rsplit_once('/').unwrap_or(("", &key));
    let own = PREFIX.trim_end_matches('/');
    let is_guard = |(class, names): &(Class, &str)| {
        matches!(class, Class::Guard | Class::GuardOf(_)) && entries(names).any(|it| it == name)
    };
    let is_misspelt = key.starts_with(own) || resembles(domain, &[own]).is_some();
    let is_near = domain.is_empty() || domain.split('.').any(|it| it.contains("nginx"));
    if is_misspelt || (is_near && name != "canary" && CATALOG.iter().any(is_guard)) {
        Err(format!(
            "is not read under this prefix; start it with {PREFIX}"
        ))
    } else if !vendors::owns(&key) {
        Ok(None)
    } else if vendors::is_harmless(name, &field.text().unwrap_or_default()) {
        Ok(Some("has no effect; it is for another controller".into()))
    } else {
        Err("is for another controller, and may restrict who gets in; remove it".into())
    }
}

fn meant(name: &str) -> Option<&'static str> {
    let known: Vec<_> = CATALOG
        .iter()
        .flat_map(|(_, names)| entries(names))
        .collect();
    resembles(&name.replace('_', "-"), &known)
}

//! The annotations of other ingress controllers. One that is not known to be harmless may restrict.

use super::settings::entries;

/// Each stands for its subdomains too.
const DOMAINS: &str = "apisix.apache.org haproxy-ingress.github.io haproxy.com haproxy.org higress.io \
    ingress.bluemix.net ingress.cilium.io ingress.citrix.com ingress.kubernetes.io \
    ingress.pomerium.io konghq.com networking.gke.io nginx.com nginx.org ngrok.com \
    projectcontour.io router.openshift.io tailscale.com traefik.io tuna.am";
const PREFIXES: &str = "kubernetes.io/ingress.allow-http traefik. zalando.org/skipper";
/// A name with one of these only tunes the proxy, unless it also has one of [`GUARDS`].
const TUNING: &str = "affinity balanc buffer compress description health keepalive metadata priority \
    retr sticky tags target-type timeout websocket";
const GUARDS: &str = "attributes auth source";

/// `key` is in lower case.
pub fn owns(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let mut subdomains = entries(DOMAINS).filter_map(|it| domain.strip_suffix(it));
    subdomains.any(|it| it.is_empty() || it.ends_with('.'))
        || entries(PREFIXES).any(|it| key.starts_with(it))
}

pub fn is_harmless(name: &str, value: &str) -> bool {
    let has = |parts| entries(parts).any(|it| name.contains(it));
    match name {
        "ingress.allow-http" => value.eq_ignore_ascii_case("true"),
        // Any other entry point of Traefik's may be a private one.
        "router.entrypoints" => entries(value).all(|it| it == "web" || it == "websecure"),
        // GKE's controller writes the last four itself.
        "router.tls" | "backends" | "forwarding-rule" | "target-proxy" | "url-map" => true,
        _ => has(TUNING) && !has(GUARDS),
    }
}

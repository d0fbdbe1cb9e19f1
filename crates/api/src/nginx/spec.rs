//! The few annotations whose meaning depends on the Ingress's rules. Another reader checks those.

use serde_json::Value;

use super::rules::cel_string;

/// A path of an Ingress that is exempt from redirects and authentication.
pub fn is_acme_challenge(path: &str) -> bool {
    let rest = path.strip_prefix("/.well-known/acme-challenge");
    rest.is_some_and(|it| it.is_empty() || it.starts_with('/'))
}

/// A condition that fails for the challenge paths that the Ingress lists. Under any other path or host the
/// request would reach the application, so it is guarded like the rest.
pub fn unless_acme_challenge(spec: &Value) -> Option<String> {
    let listed = items(&spec["rules"])
        .flat_map(|rule| items(&rule["http"]["paths"]).map(move |it| (text(&rule["host"]), it)));
    let challenges = listed.filter(|(_, it)| is_acme_challenge(text(&it["path"])));
    let tests = challenges.map(|(host, it)| {
        let (host, path) = (host.trim_end_matches('.'), text(&it["path"]));
        let host = cel_string(&(if host.is_empty() { "*" } else { host }).to_ascii_lowercase());
        let is_exact = format!("req.url.path == {}", cel_string(path));
        let below = cel_string(&format!("{}/", path.trim_end_matches('/')));
        let is_listed = match text(&it["pathType"]).eq_ignore_ascii_case("Exact") {
            true => is_exact,
            false => format!("({is_exact} || req.url.path.startsWith({below}))"),
        };
        format!("endpoint.host == {host} && {is_listed}")
    });
    let tests: Vec<_> = tests.collect();
    (!tests.is_empty()).then(|| format!("!({})", tests.join(" || ")))
}

/// Whether a client may reach the Ingress under a name of its own choice.
pub fn takes_any_host(spec: &Value) -> bool {
    spec["rules"][0].is_null() || items(&spec["rules"]).any(|it| text(&it["host"]).is_empty())
}

pub fn serves_root(spec: &Value) -> bool {
    !spec["defaultBackend"].is_null() || paths(spec).any(|it| matches!(text(&it["path"]), "" | "/"))
}

fn paths(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["rules"]).flat_map(|rule| items(&rule["http"]["paths"]))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

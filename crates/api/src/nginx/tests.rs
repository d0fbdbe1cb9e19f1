use serde_json::{Value, json};

use super::*;
use crate::field;

/// Each line is a name and a value. A name without a dot gets ingress-nginx's prefix.
fn read_with(lines: &str, spec: Value) -> (Annotations, Vec<String>) {
    let pairs = lines.lines().map(str::trim).filter(|it| !it.is_empty());
    let pairs = pairs.map(|line| {
        let (name, value) = line.split_once(' ').unwrap_or((line, ""));
        let prefix = if name.contains('.') { "" } else { PREFIX };
        (format!("{prefix}{name}"), value)
    });
    let ingress = json!({"annotations": Value::from_iter(pairs), "spec": spec});
    let (read, errors) = field::read(&ingress, |it| {
        Annotations::read(&it.get("annotations"), "shop")
    });
    (read, errors.iter().map(ToString::to_string).collect())
}

fn spec(paths: Value) -> Value {
    json!({"rules": [{"host": "shop.example.com", "http": {"paths": paths}}]})
}

fn read(lines: &str) -> Annotations {
    let (read, errors) = read_with(lines, spec(json!([{"path": "/"}])));
    assert_eq!(errors, [""; 0], "{lines}");
    read
}

fn rules(read: &Annotations, phase: &str) -> Vec<Value> {
    let (document, _) = read.policy.as_ref().unwrap();
    let rules: Value = serde_json::from_str(&document.rules).unwrap();
    rules[phase].as_array().cloned().unwrap_or_default()
}

fn actions(read: &Annotations) -> Vec<Value> {
    let rules = rules(read, "on_http_request").into_iter();
    rules
        .flat_map(|it| it["actions"].as_array().cloned().unwrap())
        .collect()
}

#[test]
fn options_and_the_transport_need_no_policy() {
    let read = read(
        "proxy-read-timeout 3600
         proxy-send-timeout 99999999
         proxy-connect-timeout 5s
         proxy-body-size 8M
         ssl-redirect False
         upstream-vhost app.internal:8080
         backend-protocol grpcs
         proxy-ssl-secret shop/upstream
         proxy-ssl-verify on
         affinity cookie
         session-cookie-expires 600
         session-cookie-samesite lax
         whitelist-source-range 10.0.0.1/8, 2001:db8::1,
         configuration-snippet
         enable-modsecurity false
         cert-manager.io/cluster-issuer prod",
    );
    let options = json!({
        "redirectsToHttps": false,
        "connectTimeoutMs": 5000,
        "readTimeoutMs": 3_600_000,
        "sendTimeoutMs": u32::MAX,
        "maxBodyBytes": 8 << 20,
        "affinity": {
            "name": "INGRESSCOOKIE",
            "attributes": "Path=/cart; Max-Age=600; SameSite=Lax; HttpOnly",
        },
        "upstreamHost": "app.internal:8080",
    });
    assert_eq!(json!(read.options_at("/cart/")), options);
    let tls = json!({"serverName": null, "verifies": true, "secret": "upstream"});
    assert_eq!(json!(read.transport.tls), tls);
    assert!(read.transport.is_http2 && read.allows_http);
    let sources: Vec<_> = read
        .sources
        .unwrap()
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(sources, ["10.0.0.0/8", "2001:db8::1/128"]);
    assert_eq!((read.policy, read.warnings), (None, vec![]));
}

#[test]
fn guards_run_in_order() {
    let read = read(
        "configuration-snippet more_set_headers 'A: $host'; add_header B c;
         auth-url https://$http_host/oauth2/auth
         auth-signin https://sso.example.com/start?app=1
         auth-response-headers X-User, X-Email
         auth-snippet proxy_set_header X-Forwarded-Method $request_method;
         auth-type basic
         auth-secret users
         limit-rps 10
         enable-cors true
         denylist-source-range 192.0.2.0/24",
    );
    let actions = actions(&read);
    let kinds: Vec<_> = actions
        .iter()
        .map(|it| it["type"].as_str().unwrap())
        .collect();
    assert_eq!(
        kinds.join(" "),
        "restrict-ips cors set-vars rate-limit htpasswd-auth forward-auth remove-headers"
    );
    assert_eq!(actions[3]["config"]["capacity"], 50);
    assert_eq!(actions[3]["config"]["rate"], "5s");
    let service = json!({
        "url": "https://${req.host}/oauth2/auth",
        "signin_url": "https://sso.example.com/start?app=1&rd=${req.url.scheme}://\
                       ${getReqHeader('host').join(', ')}${encodeUri(req.url.uri)}",
        "response_headers": ["x-user", "x-email"],
    });
    assert_eq!(actions[5]["config"], service);
    assert_eq!(actions[6]["config"]["headers"], json!(["authorization"]));
    assert_eq!(rules(&read, "on_http_response").len(), 3);
}

#[test]
fn only_listed_sources_and_challenge_paths_skip_authentication() {
    let lines = "auth-url http://sso/check
                 auth-response-headers X-User
                 whitelist-source-range 10.0.0.0/8";
    let all = read(lines);
    assert!(all.sources.is_some());
    assert_eq!(
        rules(&all, "on_http_request")[0]["expressions"],
        Value::Null
    );
    assert!(
        read("whitelist-source-range 10.0.0.0/8\nsatisfy any")
            .sources
            .is_some()
    );

    let challenge = json!({"path": "/.well-known/acme-challenge/a'b", "pathType": "Exact"});
    let (any, errors) = read_with(&format!("{lines}\nsatisfy any"), spec(json!([challenge])));
    assert_eq!((&any.sources, errors), (&None, vec![]));
    let rules = rules(&any, "on_http_request");
    let removal = json!({"type": "remove-headers", "config": {"headers": ["x-user"]}});
    assert_eq!(rules[0], json!({"actions": [removal]}));
    let conditions = [
        r"!(endpoint.host == 'shop.example.com' && req.url.path == '/.well-known/acme-challenge/a\'b')",
        "!inCidrRanges(conn.client_ip, ['10.0.0.0/8'])",
    ];
    assert_eq!(rules[1]["expressions"], json!(conditions));
}

#[test]
fn paths_stay_regular_expressions_when_the_annotation_that_makes_them_so_is_refused() {
    for line in ["use-regex maybe", "rewrite-target /$2$is_args$args"] {
        let (annotations, errors) = read_with(line, spec(json!([])));
        assert!(annotations.uses_regex && !errors.is_empty(), "{line}");
    }
    assert!(!read("use-regex false").uses_regex);
}

#[test]
fn replies_and_rewrites_follow_nginx() {
    for (lines, expected) in [
        (
            "permanent-redirect https://new.example.com$request_uri\npermanent-redirect-code 308",
            json!({"status_code": 308, "headers": {"location": "https://new.example.com${req.url.uri}"}}),
        ),
        (
            "configuration-snippet return 410 $uri;",
            json!({
                "status_code": 410,
                "body": "${req.url.path}",
                "headers": {"content-type": "text/plain"},
            }),
        ),
        (
            "configuration-snippet return 403; return 200;",
            json!({"status_code": 403}),
        ),
    ] {
        assert_eq!(actions(&read(lines))[0]["config"], expected);
    }
    let root = read("rewrite-target /");
    assert!(root.uses_regex);
    assert_eq!(root.rewrite("/"), Ok(None));
    let document = read("rewrite-target /$2")
        .rewrite("/api(/|$)(.*)")
        .unwrap()
        .unwrap();
    assert!(document.rules.contains(r#""from":"(?i)/api(/|$)(.*)""#));
}

#[test]
fn what_is_wrong_or_may_restrict_is_rejected() {
    for (lines, cause) in [
        ("whitelist-source-range", "lists no source"),
        (
            "whitelist-source-range 10.0.0.0/8,10.0.0.300",
            "\"10.0.0.300\"",
        ),
        (
            "whitelist-source-range ::1\nallowlist-source-range ::2",
            "keep one",
        ),
        (
            "whitelist-source-ranges ::1",
            "write whitelist-source-range",
        ),
        ("Auth_Type basic", "write auth-type"),
        ("global-rate-limit 5", "is unknown"),
        (
            "nginx.ingres.kubernetes.io/limit-connections 5",
            "start it with",
        ),
        (
            "ingress.nginx.kubernetes.io/auth-type basic",
            "start it with",
        ),
        (
            "traefik.ingress.kubernetes.io/router.middlewares sso",
            "another controller",
        ),
        ("enable-modsecurity true", "is not supported"),
        ("auth-type digest\nauth-secret users", "write basic"),
        ("auth-type basic", "needs auth-secret"),
        ("auth-secret users", "without auth-type"),
        (
            "auth-type basic\nauth-secret other/users",
            "another namespace",
        ),
        ("auth-tls-secret other/ca", "another namespace"),
        (
            "backend-protocol HTTPS\nproxy-ssl-secret other/ca",
            "another namespace",
        ),
        (
            "auth-tls-secret ca\nauth-tls-match-cn CN=(",
            "regular expression",
        ),
        ("auth-url", "is not a URL"),
        ("auth-url https://$http_x_sso/check", "variable in its host"),
        (
            "auth-url http://sso/\nauth-snippet proxy_set_header A b;",
            "not supported",
        ),
        (
            "auth-url http://sso/\nauth-type basic\nauth-secret a\nsatisfy any",
            "cannot choose",
        ),
        (
            "ssl-passthrough true\nauth-url http://sso/",
            "leaves encrypted",
        ),
        (
            "server-snippet location /admin { deny all; }",
            "has a block",
        ),
        (
            "enable-cors true\ncors-allow-origin example.com",
            "not an origin",
        ),
        (
            "affinity cookie\nsession-cookie-path /; Domain=evil",
            "path of a cookie",
        ),
        ("rewrite-target /${req.host}", "other than $1"),
        ("proxy-body-size 99999999999999g", "not a size"),
        ("backend-protocol FCGI", "write HTTP or"),
        ("canary true", "gets no requests"),
    ] {
        let (read, errors) = read_with(lines, spec(json!([])));
        assert!(
            matches!(&errors[..], [error] if error.contains(cause)),
            "{lines}: {errors:?}"
        );
        assert_eq!(read.is_canary, lines.starts_with("canary"));
    }
    let (_, errors) = read_with("auth-url https://$host/check", json!({"rules": [{}]}));
    assert!(errors[0].contains("takes any host"), "{errors:?}");
}

#[test]
fn what_restricts_nobody_gets_a_warning() {
    for (lines, remark) in [
        ("proxy-buffering off", "proxy-buffering: has no effect; the edge streams"),
        ("nginx.org/websocket-services web", "another controller"),
("cors-allow-origin *", "no effect without enable-cors"),
        ("ssl-passthrough true\nbackend-protocol HTTPS\nuse-regex true", "with ssl-passthrough"),
                (
            "limit-connections 5\nload-balance ewma
             smartnat.aureacentral.com/ignore-restrictions nginx.ingress.kubernetes.io/limit-connections",
            "load-balance: has no effect",
        ),
    ] {
        let read = read(lines);
        assert!(matches!(&read.warnings[..], [it] if it.contains(remark)), "{:?}", read.warnings);
        assert_eq!((read.policy, read.transport), (None, Transport::default()));
    }
}

#[test]
fn every_variable_and_a_long_list_make_a_valid_policy() {
    let variables = template::VARIABLES
        .iter()
        .map(|(name, _)| format!("${name}"));
    let variables: String = variables.collect();
    let list: String = (0..1000)
        .map(|it| format!("2001:db8:ffff:ffff:ffff:ffff:ffff:{it},"))
        .collect();
    let read = read(&format!(
        "configuration-snippet add_header A $http_a{variables}; return 444;
         auth-tls-secret shop/ca
         auth-tls-verify-client optional
         auth-tls-match-cn CN=\\w+'s
         limit-rpm 1000
         limit-allowlist {list}"
    ));
    let tls = read.policy.unwrap().1.tls.unwrap();
    assert!(tls.is_client_optional && tls.client_cas.len() == 1);
}

//! Each action of a traffic policy, through the real edge.

use std::io::Read;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL, Engine};
use flate2::read::GzDecoder;
use http::Response;
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use rustls::version::TLS12;
use serde_json::{Value, json};
use smartnat_tests::edge::{EdgeLab, Ingress, Patch, Request, http_tunnel, secret, service};
use smartnat_tests::{V4, object};

use super::common::{guarded, on_request, site, wildcard};

const SHAPING: &str = r#"
on_tcp_connect:
- actions:
  - {type: terminate-tls, config: {min_version: "1.3"}}
on_http_request:
- actions:
  - {type: set-vars, config: {vars: [{tier: "${req.url.path.startsWith('/gold') ? 'gold' : 'basic'}"}]}}
  - {type: add-headers, config: {headers: {tier: "${vars.tier}", client: "${conn.client_ip}"}}}
  - {type: remove-headers, config: {headers: [debug]}}
  - {type: log, config: {metadata: {note: "tier-${vars.tier}"}}}
  - {type: url-rewrite, config: {from: "/v1/([a-z]+)", to: "/v2/$1"}}
  - {type: redirect, config: {from: "/old/(.*)", to: "/new/$1", status_code: 301}}
- expressions: ["req.url.path == '/teapot'"]
  actions:
  - type: custom-response
    config: {status_code: 418, body: "no ${req.method}", headers: {content-type: text/plain}}
- expressions: ["req.method == 'DELETE'"]
  actions: [{type: deny, config: {status_code: 405}}]
- expressions: ["hasReqHeader('hang-up')"]
  actions: [{type: close-connection}]
- expressions: ["req.url.path == '/office'"]
  actions: [{type: restrict-ips, config: {allow: [198.51.100.0/24]}}]
- expressions: ["req.url.path == '/scarce'"]
  actions:
  - type: rate-limit
    config: {name: scarce, algorithm: sliding_window, capacity: 2, rate: 1h, bucket_key: [conn.client_ip]}
on_http_response:
- actions:
  - {type: add-headers, config: {headers: {outcome: "${res.status_code}"}}}
  - {type: remove-headers, config: {headers: [lab-pod]}}
  - {type: compress-response, config: {algorithms: [gzip]}}
"#;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn rules_shape_requests_and_responses() {
    let lab = EdgeLab::start();
    let rules: Value = serde_saphyr::from_str(SHAPING).unwrap();
    let modules = json!({"headers": {"request": {"add": {"module": "1"}}}});
    lab.apply(&[
        wildcard(&lab),
        object(
            "TrafficPolicy",
            "shaping",
            json!({"policy": rules, "modules": modules}),
        ),
        site("app", "a").with("spec.trafficPolicy.targetRef.name", "shaping"),
        Ingress::new("ingress")
            .path("ingress.lab.test", "/", "a")
            .policy("shaping")
            .object(),
    ]);
    let (visitor, other) = (lab.visitor(), lab.from(V4.denied));
    let url = |path| format!("https://app.lab.test{path}");

    let reply = visitor.send(Request::get(&url("/gold")).header("debug", "1"));
    assert_eq!([reply.header("outcome"), reply.pod()], ["200", ""]);
    assert_eq!(
        ["tier", "client", "module", "debug"].map(|it| reply.seen().header(it)),
        ["gold", &V4.allowed.to_string(), "1", ""]
    );
    assert!(lab.edge.logged("tier-gold").to_string().contains("/gold"));
    assert_eq!(
        visitor.get(&url("/v1/users?all")).seen().target,
        "/v2/users?all"
    );
    let moved = visitor.get(&url("/old/page"));
    assert_eq!(
        (moved.status, moved.header("location")),
        (301, &*url("/new/page"))
    );
    for url in [&*url("/teapot"), "http://ingress.lab.test/teapot"] {
        let teapot = visitor.get(url);
        assert_eq!((teapot.status, &*teapot.text()), (418, "no GET"));
    }
    assert_eq!(visitor.send(Request::new("DELETE", &url("/"))).status, 405);
    assert!(
        visitor
            .try_send(Request::get(&url("/")).header("hang-up", "1"))
            .is_err()
    );
    assert_eq!(
        [&visitor, &other].map(|it| it.get(&url("/office")).status),
        [200, 403]
    );
    let scarce = [&visitor, &visitor, &visitor, &other].map(|it| it.get(&url("/scarce")));
    assert_eq!(scarce.each_ref().map(|it| it.status), [200, 200, 429, 200]);
    assert_ne!(scarce[2].header("retry-after"), "");
    assert!(lab.visitor().only(&TLS12).tls("app.lab.test").is_err());

    let text = "words ".repeat(2000);
    let packed = visitor.send(Request::post(&url("/"), &*text).header("accept-encoding", "gzip"));
    let mut echo = String::new();
    GzDecoder::new(&packed.body[..])
        .read_to_string(&mut echo)
        .unwrap();
    assert!(
        echo.contains(&text) && packed.body.len() < 1000,
        "{packed:?}"
    );
    assert!(
        packed
            .header("vary")
            .eq_ignore_ascii_case("accept-encoding")
    );
}

/// A policy that takes the tokens whose keys are at this URL.
fn jwt(keys: &str) -> Value {
    let token =
        json!({"type": "jwt", "method": "header", "name": "Authorization", "prefix": "Bearer "});
    on_request(
        "jwt-validation",
        json!({
            "issuer": {"allow_list": [{"value": "https://issuer.test"}]},
            "audience": {"allow_list": [{"value": "api"}]},
            "http": {"tokens": [token]},
            "jws": {"allowed_algorithms": ["ES256"], "keys": {"sources": {"additional_jkus": [keys]}}},
        }),
    )
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_client_whom_the_issuers_host_refuses_keeps_no_other_from_its_keys() {
    let (lab, issuer) = (EdgeLab::start(), Issuer::new());
    let keys = issuer.keys().to_string();
    lab.pods[1].on("/keys", move |_| Response::new(keys.as_str().into()));
    let restrict =
        json!([{"actions": [{"type": "restrict-ips", "config": {"allow": [V4.allowed_prefix]}}]}]);
    let for_denied = |kind: &str, config: Value| {
        json!({"on_http_request": [{
            "expressions": [format!("conn.client_ip == '{}'", V4.denied)],
            "actions": [{"type": kind, "config": config}],
        }]})
    };
    let guards = [
        (
            "redirects",
            "spec.trafficPolicy.inline",
            for_denied("redirect", json!({"to": "https://login.test/"})),
        ),
        (
            "denies",
            "spec.trafficPolicy.inline",
            for_denied("deny", json!({"status_code": 503})),
        ),
        (
            "pretends",
            "spec.trafficPolicy.inline",
            for_denied("custom-response", json!({"status_code": 200})),
        ),
        (
            "withholds",
            "spec.trafficPolicy.inline",
            json!({"on_http_response": restrict}),
        ),
        ("listed", "spec.allowedSources", json!([V4.allowed_prefix])),
        (
            "answers",
            "spec.trafficPolicy.inline",
            json!({"on_http_request": restrict}),
        ),
        (
            "closes",
            "spec.trafficPolicy.inline",
            json!({"on_tcp_connect": restrict}),
        ),
    ];
    let mut objects = vec![wildcard(&lab)];
    for (name, field, guard) in guards.clone() {
        objects.push(site(&format!("{name}-issuer"), "b").with(field, guard));
        objects.push(guarded(
            name,
            jwt(&format!("https://{name}-issuer.lab.test/keys")),
        ));
    }
    lab.apply(&objects);

    let expiry = jiff::Timestamp::now().as_second() + 3600;
    let token = issuer.bearer(&json!({"iss": "https://issuer.test", "aud": "api", "exp": expiry}));
    for (name, ..) in guards {
        let statuses = [V4.denied, V4.allowed].map(|source| {
            let request = Request::get(&format!("https://{name}.lab.test/"));
            (lab.from(source)
                .send(request.header("authorization", &token)))
            .status
        });
        assert_eq!(statuses, [503, 200], "{name}");
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_failing_issuer_behind_the_edge_is_not_asked_for_each_request() {
    let (lab, issuer) = (EdgeLab::start(), Issuer::new());
    lab.pods[1].on("/keys", |_| {
        Response::builder().status(500).body("".into()).unwrap()
    });
    let page = json!({"type": "custom-response", "config": {"status_code": 404}});
    let page = json!({"on_http_response": [{"actions": [page]}]});
    let unauthenticated = Ingress::new("auth-issuer")
        .path("auth-issuer.lab.test", "/", "a")
        .nginx("auth-url", "http://b.default.svc.cluster.local/keys");
    lab.apply(&[
        wildcard(&lab),
        site("page-issuer", "b").with("spec.trafficPolicy.inline", page),
        unauthenticated.object(),
        guarded("page", jwt("https://page-issuer.lab.test/keys")),
        guarded("auth", jwt("http://auth-issuer.lab.test/keys")),
    ]);

    let expiry = jiff::Timestamp::now().as_second() + 3600;
    let token = issuer.bearer(&json!({"iss": "https://issuer.test", "aud": "api", "exp": expiry}));
    for name in ["page", "auth"] {
        let (before, start) = (lab.pods[1].requests(), Instant::now());
        for _ in 0..20 {
            let request = Request::get(&format!("https://{name}.lab.test/"));
            let reply = lab.visitor().send(request.header("authorization", &token));
            assert_eq!(reply.status, 503, "{name}");
        }
        let fetches = (lab.pods[1].requests() - before) as u64;
        // One for each second begun, and for each ten another in search of the token's key.
        let seconds = start.elapsed().as_secs();
        let allowed = 1..=(seconds + 1) + (seconds / 10 + 1);
        assert!(allowed.contains(&fetches), "{name}: {fetches} fetches");
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn passwords_tokens_and_signatures_admit_only_their_holders() {
    let lab = EdgeLab::start();
    let [issuer, forger] = [(); 2].map(|()| Issuer::new());
    let keys = issuer.keys().to_string();
    lab.pods[1].on("/keys", move |_| Response::new(keys.as_str().into()));
    let credentials = json!({"credentials": ["me:${secrets.get('keys', 'password')}"]});
    let webhook = json!({"provider": "github", "secret": "${secrets.get('keys', 'hook')}"});
    let apply = |password| {
        let objects = [
            wildcard(&lab),
            secret("keys", &[("password", password), ("hook", "hook-key")]),
            guarded("basic", on_request("basic-auth", credentials.clone())),
            guarded("jwt", jwt("http://b:80/keys")),
            guarded("issuer-down", jwt("http://down:80/keys")),
            guarded("hook", on_request("verify-webhook", webhook.clone())),
        ];
        lab.apply(&[&objects[..], &service("down", 81, &V4.pods)].concat());
    };
    let status = |host: &str, authorization: String| {
        let request = Request::get(&format!("https://{host}.lab.test/"));
        lab.visitor()
            .send(request.header("authorization", &authorization))
            .status
    };
    let basic = |pair| status("basic", format!("Basic {}", BASE64_STANDARD.encode(pair)));

    apply("first-password");
    let challenge = lab.visitor().get("https://basic.lab.test/");
    assert!(
        challenge.header("www-authenticate").starts_with("Basic"),
        "{challenge:?}"
    );
    assert_eq!(
        ["me:first-password", "me:wrong", "me:"].map(basic),
        [200, 401, 401]
    );
    apply("second-password");
    assert_eq!(
        ["me:first-password", "me:second-password"].map(basic),
        [401, 200]
    );

    let now = jiff::Timestamp::now().as_second();
    let claims = json!({"iss": "https://issuer.test", "aud": "api", "exp": now + 3600});
    assert_eq!(status("jwt", issuer.bearer(&claims)), 200);
    for token in [
        forger.bearer(&claims),
        issuer.bearer(&claims.clone().with("exp", now - 3600)),
        issuer.bearer(&claims.clone().with("aud", "other")),
        "Bearer nothing".to_owned(),
    ] {
        assert!(matches!(status("jwt", token), 401 | 403));
    }
    assert!(status("issuer-down", issuer.bearer(&claims)) > 400);

    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"hook-key"), b"event");
    let hex: String = tag.as_ref().iter().map(|it| format!("{it:02x}")).collect();
    let deliver = |body| {
        let request = Request::post("https://hook.lab.test/", body);
        lab.visitor()
            .send(request.header("x-hub-signature-256", &format!("sha256={hex}")))
    };
    assert_eq!(deliver("event").seen().body, "event");
    assert_eq!(deliver("other").status, 403);
    assert_eq!(lab.pods[0].requests(), 4);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_internal_endpoint_is_reached_only_by_a_policy_of_its_namespace() {
    let lab = EdgeLab::start();
    let forward = |name: &str| {
        on_request(
            "forward-internal",
            json!({"url": format!("https://{name}.internal")}),
        )
    };
    let internal = |name: &str, policy| {
        http_tunnel(name, &format!("{name}.internal"), "b")
            .with("spec.trafficPolicy.inline", policy)
    };
    let foreign = http_tunnel("foreign", "foreign.test", "web").within("other");
    lab.apply(&[
        wildcard(&lab),
        internal(
            "api",
            on_request("add-headers", json!({"headers": {"inner": "1"}})),
        ),
        internal("loop", forward("loop")),
        guarded("front", forward("api")),
        guarded("circle", forward("loop")),
        guarded("dangling", forward("absent")),
        foreign.with("spec.trafficPolicy.inline", forward("api")),
    ]);
    let visitor = lab.visitor().trusting_anything();
    for url in ["http://api.internal/", "https://api.internal/"] {
        assert!(
            !visitor.try_send(url).is_ok_and(|it| it.status != 404),
            "{url}"
        );
    }
    let by_key = Request::get("http://front.lab.test/").header("Host", "default/api.internal");
    assert!(matches!(visitor.send(by_key).status, 400 | 404));
    for host in ["foreign.test", "circle.lab.test", "dangling.lab.test"] {
        assert!(
            visitor.get(&format!("http://{host}/")).status >= 500,
            "{host}"
        );
    }
    assert_eq!(lab.requests(), 0);

    let seen = visitor
        .send(Request::post("https://front.lab.test/x?y", "text"))
        .seen();
    assert_eq!(
        [&*seen.pod, &seen.target, &seen.body, &seen.header("inner")],
        ["b", "/x?y", "text", "1"]
    );
    assert_eq!(seen.header("x-forwarded-for"), V4.allowed.to_string());
}

struct Issuer(EcdsaKeyPair);

impl Issuer {
    fn new() -> Self {
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        Self(EcdsaKeyPair::from_pkcs8(&ES256, key.as_ref(), &random).unwrap())
    }

    fn keys(&self) -> Value {
        let (x, y) = self.0.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|it| BASE64_URL.encode(it));
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "one", "x": x, "y": y}]})
    }

    fn bearer(&self, claims: &Value) -> String {
        let header = json!({"alg": "ES256", "typ": "JWT", "kid": "one"});
        let signed = [&header, claims]
            .map(|it| BASE64_URL.encode(it.to_string()))
            .join(".");
        let signature = self
            .0
            .sign(&SystemRandom::new(), signed.as_bytes())
            .unwrap();
        format!("Bearer {signed}.{}", BASE64_URL.encode(signature))
    }
}

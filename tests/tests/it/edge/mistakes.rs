//! A mistake closes its own route, says why, and opens nothing.

use serde_json::{Value, json};
use smartnat_tests::edge::{
    EdgeLab, Identity, Ingress, Patch, Request, Upstream, http_tunnel, secret, service,
};
use smartnat_tests::{V4, object};

use super::common::{guarded, on_request, refusal, site, wildcard};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_bad_secret_closes_only_its_host_also_after_a_restart() {
    let mut lab = EdgeLab::start();
    let good = lab.ca.issue(&["mismatched.lab.test"]);
    let mismatched = Identity {
        key: lab.ca.issue(&["other.lab.test"]).key,
        ..good.clone()
    };
    let with_secret = |name: &str| site(name, "b").with("spec.tlsTermination.secretName", name);
    let passwords = Ingress::new("passwords")
        .path("passwords.lab.test", "/", "b")
        .nginx("auth-type", "basic")
        .nginx("auth-secret", "passwords");
    let objects = [
        wildcard(&lab),
        site("fine", "a"),
        with_secret("mismatched"),
        with_secret("missing"),
        passwords.object(),
        secret("passwords", &[("auth", "hunter2 is not a password file")]),
    ];
    lab.apply(&[&objects[..], &[mismatched.secret("mismatched")]].concat());

    let anyone = lab.visitor().trusting_anything();
    for is_restarted in [false, true] {
        if is_restarted {
            lab.edge.kill();
            lab.agent.restart();
            lab.edge.restart();
        }
        assert_eq!(lab.visitor().get("https://fine.lab.test/").pod(), "a");
        lab.wait_for_ready("fine");
        for (name, reason, cause) in [
            ("mismatched", "InvalidSecret", "key"),
            ("missing", "SecretNotFound", "missing"),
            ("passwords", "InvalidSecret", "passwords"),
        ] {
            let reply = anyone.get(&format!("https://{name}.lab.test/"));
            assert_eq!(reply.status, 503, "{name}: {reply:?}");
            assert_ne!(anyone.get(&format!("http://{name}.lab.test/")).status, 200);
            let message = refusal(&lab, name, reason);
            assert!(message.contains(cause), "{message}");
        }
    }
    assert_eq!(lab.pods[1].requests(), 0);
    let told = [
        lab.agent.status().to_string(),
        lab.agent.log(),
        lab.edge.log(),
    ]
    .concat();
    assert!(!told.contains("hunter2") && !told.contains(mismatched.key.lines().nth(1).unwrap()));

    lab.apply(&[&objects[..], &[good.secret("mismatched")]].concat());
    assert_eq!(lab.visitor().get("https://mismatched.lab.test/").pod(), "b");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_guard_that_is_wrong_closes_its_route_and_never_makes_it_public() {
    let lab = EdgeLab::start();
    let when = |expression: &str| json!({"on_http_request": [{"expressions": [expression], "actions": [{"type": "deny"}]}]});
    let admin = |name: &str| Ingress::new(name).path(&format!("{name}.lab.test"), "/admin", "a");
    let annotated = |name: &str, key, value| admin(name).nginx(key, value).object();
    let no_credentials = on_request("basic-auth", json!({"credential": ["me:password"]}));
    let cases = [
        (guarded("field", no_credentials), "credential"),
        (guarded("action", on_request("oauth", json!({}))), "oauth"),
        (
            guarded("syntax", when("req.url.path.startsWith(")),
            "expressions",
        ),
        (
            guarded("variable", when("conn.geo.country_code != 'NL'")),
            "geo",
        ),
        (admin("reference").policy("absent").object(), "absent"),
        (admin("indirect").policy("broken").object(), "broken"),
        (
            site("list", "a").with("spec.ipPolicies", json!(["nowhere"])),
            "nowhere",
        ),
        (
            annotated("snippet", "configuration-snippet", "deny all;"),
            "snippet",
        ),
        (
            annotated("range", "whitelist-source-range", "10.0.0.0/33"),
            "10.0.0.0/33",
        ),
        (annotated("misspelt", "auth-ulr", "http://a/"), "auth-ulr"),
    ];
    let name_of = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    let broken = on_request("deny", json!({"status_code": "no"}));
    let mut objects = vec![
        wildcard(&lab),
        object("TrafficPolicy", "broken", json!({"policy": broken})),
        guarded("failing", when("int(req.url.query) > 0")),
    ];
    // The open route beside a closed one must not take its requests.
    let mut open = Ingress::new("open").path("open.lab.test", "/", "b");
    for (object, _) in &cases {
        objects.push(object.clone());
        if object["kind"] == "Ingress" {
            open = open.path(&format!("{}.lab.test", name_of(object)), "/", "b");
        }
    }
    objects.push(open.object());
    lab.apply(&objects);

    let visitor = lab.visitor();
    for (object, cause) in &cases {
        let name = name_of(object);
        let reply = visitor.get(&format!("http://{name}.lab.test/admin"));
        assert!(matches!(reply.status, 403 | 503), "{name}: {reply:?}");
        let ready = lab.wait_for_condition(&name, "False");
        assert!(
            ready["message"].as_str().unwrap().contains(cause),
            "{name}: {ready}"
        );
    }
    let failed = visitor.get("http://failing.lab.test/?text");
    assert!(failed.status >= 400, "{failed:?}");
    assert_eq!(lab.requests(), 0);
    for host in ["open", "snippet", "reference"] {
        assert_eq!(visitor.get(&format!("http://{host}.lab.test/")).pod(), "b");
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn while_an_authentication_service_is_down_its_route_is_closed() {
    let lab = EdgeLab::start();
    let private = Ingress::new("private").path("private.lab.test", "/", "a");
    let private = private.nginx("auth-url", "http://auth.default.svc.cluster.local/check");
    let auth = service("auth", 81, &V4.pods[1..]);
    lab.apply(&[&auth[..], &[private.object()]].concat());
    let ask = |cookie| {
        let request = Request::get("http://private.lab.test/").header("cookie", cookie);
        lab.visitor().send(request).status
    };
    assert!(ask("session=1") >= 500);

    let server = Upstream::start(&lab.net.pods[1], "auth", 81);
    server.on("/check", |seen| {
        let status = if seen.header("cookie") == "session=1" {
            200
        } else {
            401
        };
        http::Response::builder()
            .status(status)
            .body("".into())
            .unwrap()
    });
    assert_eq!([ask("session=2"), ask("session=1")], [401, 200]);
    drop(server);
    assert!(ask("session=1") >= 500);
    assert_eq!(lab.requests(), 1);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn another_namespace_gets_neither_the_paths_nor_the_certificate_of_a_host() {
    let mut lab = EdgeLab::start();
    let [ours, theirs] = [(); 2].map(|()| lab.ca.issue(&["shop.lab.test"]));
    let host = "shop.lab.test";
    let owner = [
        Ingress::new("shop")
            .path(host, "/", "a")
            .tls(host, "tls")
            .object(),
        Ingress::new("shop-api").path(host, "/api", "b").object(),
        ours.secret("tls"),
    ];
    lab.apply(&owner);

    // They come first in the file, and by name.
    let claims = [
        Ingress::new("claim")
            .path(host, "/login", "web")
            .tls(host, "tls")
            .object(),
        http_tunnel("claim-all", host, "web"),
        theirs.secret("tls"),
    ];
    let claims = claims.into_iter().chain(service("web", 81, &V4.pods));
    lab.apply(
        &claims
            .map(|it| it.within("aaa"))
            .chain(owner)
            .collect::<Vec<_>>(),
    );
    for is_restarted in [false, true] {
        if is_restarted {
            lab.edge.kill();
            lab.agent.restart();
            lab.edge.restart();
        }
        let visitor = lab.visitor();
        assert_eq!(visitor.certificate(host).unwrap(), ours.der());
        assert_eq!(visitor.get("https://shop.lab.test/login").pod(), "a");
        assert_eq!(visitor.get("https://shop.lab.test/api/1").pod(), "b");
        for name in ["claim", "claim-all"] {
            assert!(refusal(&lab, name, "HostConflict").contains(host));
        }
    }
}

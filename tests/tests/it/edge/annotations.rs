//! ingress-nginx's annotations, through the real edge.

use http::Response;
use serde_json::Value;
use smartnat_tests::V4;
use smartnat_tests::edge::{EdgeLab, Ingress, Request, Upstream, secret, service};

/// The user `alice`, with the password `secret`.
const HTPASSWD: &str = "alice:$apr1$smartnat$eQOSdC9XRxWZXbT9y4unr1\n";
const ALICE: &str = "Basic YWxpY2U6c2VjcmV0";

/// Serves `NAME.test`. Each of the `lines` is an annotation's name and its value.
fn site(name: &str, path: &str, service: &str, lines: &str) -> Ingress {
    let ingress = Ingress::new(name).path(&format!("{name}.test"), path, service);
    lines.lines().fold(ingress, |ingress, line| {
        let (key, value) = line.trim().split_once(' ').unwrap();
        ingress.nginx(key, value)
    })
}

fn objects(lab: &EdgeLab) -> Vec<Value> {
    let allowed = V4.allowed;
    let sites = [
        site(
            "basic",
            "/",
            "a",
            "auth-type basic
             auth-secret default/users
             auth-realm Staff \"${req.host}\"
             enable-cors true
             cors-allow-origin https://*.example.com",
        )
        .typed_path(
            "basic.test",
            "Exact",
            "/.well-known/acme-challenge/token",
            "b",
        ),
        site(
            "sso",
            "/",
            "a",
            &format!(
                "auth-url http://b.default.svc.cluster.local/check
                 auth-signin https://login.test/start
                 auth-response-headers X-User
                 whitelist-source-range {allowed}
                 satisfy any"
            ),
        ),
        site(
            "listed",
            "/",
            "a",
            &format!("whitelist-source-range {allowed}"),
        ),
        site(
            "denied",
            "/",
            "a",
            &format!("denylist-source-range {allowed}"),
        ),
        site(
            "rewrite",
            "/api(/|$)(.*)",
            "a",
            "rewrite-target /$2
             x-forwarded-prefix /api
             upstream-vhost app.example
             proxy-body-size 1k
             configuration-snippet proxy_set_header Upgrade $http_upgrade; \
               proxy_set_header X-Was \"$http_x_old$request_uri\"; proxy_set_header X-Old ''; \
               more_set_headers 'Content-Type: text/x-$request_method'; add_header X-Id $req_id; \
               proxy_set_header X-Id $request_id;",
        ),
        site(
            "moved",
            "/",
            "a",
            "permanent-redirect https://new.test$request_uri",
        ),
        site(
            "gone",
            "/",
            "a",
            "configuration-snippet add_header X-Why $host always; return 410 bye;",
        ),
        site(
            "sticky",
            "/app",
            "web",
            "affinity cookie\nsession-cookie-name route",
        )
        .path("sticky.test", "/", "web")
        .nginx("app-root", "/app"),
        site("limited", "/", "a", "limit-rpm 1\nlimit-burst-multiplier 2"),
        site(
            "mtls",
            "/",
            "secure",
            "auth-tls-secret clients\nauth-tls-match-cn CN=alice\nbackend-protocol HTTPS",
        )
        .tls("mtls.test", "tls"),
        site("through", "/", "secure", "ssl-passthrough true"),
        site("closed", "/admin", "a", "configuration-snippet deny all;"),
        Ingress::new("open").path("closed.test", "/", "a"),
        Ingress::new("canary")
            .path("closed.test", "/", "b")
            .nginx("canary", "true"),
    ];
    let secrets = [
        secret("users", &[("auth", HTPASSWD)]),
        lab.ca.secret("clients"),
        lab.ca.issue(&["mtls.test"]).secret("tls"),
    ];
    let objects = sites.into_iter().map(Ingress::object).chain(secrets);
    objects
        .chain(service("secure", 443, &V4.pods[..1]))
        .collect()
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn annotations_guard_and_shape_requests_as_in_ingress_nginx() {
    let lab = EdgeLab::start();
    let identity = lab.ca.issue(&["through.test"]);
    let _secure = Upstream::start_tls(&lab.net.pods[0], "secure", 443, identity.server_config());
    lab.pods[1].on("/check", |seen| {
        let status = if seen.header("cookie") == "session=1" {
            200
        } else {
            401
        };
        let response = Response::builder().status(status).header("x-user", "alice");
        response.body("".into()).unwrap()
    });
    lab.apply(&objects(&lab));
    let (visitor, other) = (lab.visitor(), lab.from(V4.denied));
    let status = |url: &str| visitor.get(url).status;

    // Passwords. A preflight and a listed challenge need none.
    let refused = visitor.get("http://basic.test/");
    let challenge = refused.header("www-authenticate");
    assert_eq!(refused.status, 401);
    assert!(
        challenge.contains(r#"realm="Staff \"${req.host}\"""#),
        "{challenge}"
    );
    let from_app = |method| {
        Request::new(method, "http://basic.test/").header("origin", "https://app.example.com")
    };
    let reply = visitor.send(from_app("GET").header("authorization", ALICE));
    assert_eq!(reply.seen().header("authorization"), "");
    assert_eq!(
        reply.header("access-control-allow-origin"),
        "https://app.example.com"
    );
    let preflight = from_app("OPTIONS").header("access-control-request-method", "PUT");
    assert_eq!(visitor.send(preflight).status, 204);
    assert_eq!(
        visitor
            .get("http://basic.test/.well-known/acme-challenge/token")
            .pod(),
        "b"
    );
    assert_eq!(
        status("http://basic.test/.well-known/acme-challenge/other"),
        401
    );

    // An external service, which a listed source skips. Neither client names its own user.
    let claiming = || Request::get("http://sso.test/a?b=c&d").header("x-user", "root");
    assert_eq!(visitor.send(claiming()).seen().header("x-user"), "");
    let signin = "https://login.test/start?rd=http://sso.test%2Fa%3Fb%3Dc%26d";
    assert_eq!(other.send(claiming()).header("location"), signin);
    let signed_in = other.send(claiming().header("cookie", "session=1"));
    assert_eq!(signed_in.seen().header("x-user"), "alice");

    for (url, expected) in [
        ("http://listed.test/", [200, 403]),
        ("http://denied.test/", [403, 200]),
    ] {
        assert_eq!([status(url), other.get(url).status], expected, "{url}");
    }
    assert_eq!(
        [0; 3].map(|_| status("http://limited.test/")),
        [200, 200, 429]
    );

    // A rewrite, and a snippet whose variables see the client's own request.
    let reply =
        visitor.send(Request::get("http://rewrite.test/API/a%20b?c").header("x-old", "was "));
    let seen = reply.seen();
    assert_eq!((&*seen.target, &*seen.host), ("/a%20b?c", "app.example"));
    let headers = ["x-was", "x-old", "x-forwarded-prefix"].map(|it| seen.header(it));
    assert_eq!(headers, ["was/API/a%20b?c", "", "/api"]);
    assert_eq!(reply.header("content-type"), "text/x-GET");
    assert_eq!(reply.header("x-id"), seen.header("x-id"));
    assert_eq!(reply.header("x-id").len(), 32);
    assert_eq!(status("http://rewrite.test/apis"), 404);
    assert_eq!(
        visitor
            .send(Request::post("http://rewrite.test/api", [0; 1025]))
            .status,
        413
    );

    let moved = visitor.get("http://moved.test/a?b");
    assert_eq!(
        (moved.status, moved.header("location")),
        (301, "https://new.test/a?b")
    );
    let gone = visitor.get("http://gone.test/");
    assert_eq!(
        (gone.status, gone.header("x-why"), &*gone.text()),
        (410, "gone.test", "bye")
    );
    assert_eq!(
        visitor.get("http://sticky.test/").header("location"),
        "http://sticky.test/app"
    );

    let first = visitor.get("http://sticky.test/app");
    let (cookie, attributes) = first.header("set-cookie").split_once("; ").unwrap();
    assert!(cookie.starts_with("route="), "{cookie}");
    assert_eq!(attributes, "Path=/app; HttpOnly");
    for _ in 0..8 {
        let again = Request::get("http://sticky.test/app").header("cookie", cookie);
        assert_eq!(visitor.send(again).pod(), first.pod());
    }

    // Client certificates, TLS to the pod, and TLS that only the pod ends.
    let named = |name| lab.visitor().identity(&lab.ca.issue(&[name]));
    let request = Request::get("https://mtls.test/").header("ssl-client-cert", "forged");
    let seen = named("alice").send(request).seen();
    let headers = [
        "ssl-client-verify",
        "ssl-client-subject-dn",
        "ssl-client-cert",
    ];
    assert_eq!(
        headers.map(|it| seen.header(it)),
        ["SUCCESS", "CN=alice", ""]
    );
    assert_eq!(seen.pod, "secure");
    assert_eq!(named("bob").get("https://mtls.test/").status, 403);
    assert!(visitor.try_send("https://mtls.test/").is_err());
    assert_eq!(status("http://mtls.test/"), 308);
    assert_eq!(visitor.certificate("through.test").unwrap(), identity.der());

    // What cannot be translated closes only its own paths, and a canary takes none.
    assert_eq!(status("http://closed.test/admin"), 503);
    assert_eq!(visitor.get("http://closed.test/").pod(), "a");
    let message = lab.wait_for_condition("closed", "False")["message"].to_string();
    assert!(message.contains("deny all"), "{message}");
}

//! Ways around a guard, and edits that must or must not cut a client off.

use http::Response;
use rustls::version::TLS12;
use serde_json::{Value, json};
use smartnat_tests::edge::{Body, EdgeLab, Ingress, Patch, Request, http_tunnel, tls_tunnel};
use smartnat_tests::{V4, eventually_eq, object};

use super::common::{guarded, lab_with, on_request, site, wildcard};

const PASSWORD: &str = "Basic dXNlcjpwYXNzd29yZA==";

fn rule(expression: &str, kind: &str, config: Value) -> Value {
    json!({"expressions": [expression], "actions": [{"type": kind, "config": config}]})
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn no_spelling_or_hand_over_gets_around_a_guard() {
    let lab = EdgeLab::start();
    let denial = |expression| json!({"on_http_request": [rule(expression, "deny", json!({}))]});
    let forward = json!({"url": "https://inner.internal"});
    let mut hands_over = on_request("basic-auth", json!({"credentials": ["user:password"]}));
    hands_over["on_tcp_connect"] = json!([rule("true", "forward-internal", forward)]);
    let asks_another = Ingress::new("asks").path("asks.lab.test", "/", "a");
    let impostor = http_tunnel("impostor", "login.invalid", "web").within("other");
    let impostor = impostor.with(
        "spec.trafficPolicy.inline",
        on_request("custom-response", json!({"status_code": 200})),
    );
    lab.apply(&[
        wildcard(&lab),
        guarded("pattern", denial("req.url.path.matches('^/admin/.*$')")),
        guarded("size", denial("req.content_length > 10")),
        guarded("outer", hands_over),
        http_tunnel("inner", "inner.internal", "b"),
        asks_another
            .nginx("auth-url", "https://login.invalid/")
            .object(),
        impostor,
    ]);
    let visitor = lab.visitor();
    assert_eq!(
        visitor.get("https://pattern.lab.test/admin/x%0A").status,
        403
    );
    assert_eq!(visitor.get("https://outer.lab.test/").status, 401);
    assert_eq!(visitor.get("http://asks.lab.test/").status, 503);
    for (framing, status) in [
        ("Transfer-Encoding: chunked\r\n\r\n0\r\n", 403),
        ("Content-Length: 9223372036854775808\r\n", 400),
    ] {
        let mut raw = visitor.http1("http://size.lab.test/").unwrap();
        (raw.write(format!(
            "GET / HTTP/1.1\r\nHost: size.lab.test\r\n{framing}\r\n"
        )))
        .unwrap();
        assert_eq!(raw.reply().unwrap().status, status, "{framing}");
    }
    assert_eq!(lab.requests(), 0);

    let known = Request::get("https://outer.lab.test/").header("authorization", PASSWORD);
    assert_eq!(visitor.send(known).pod(), "b");
    let mut raw = visitor.http1("http://size.lab.test/").unwrap();
    let head = "GET /?q=\"x\" HTTP/1.1\r\nHost: size.lab.test\r\nX.User: a\r\nX_User: a\r\n\r\n";
    raw.write(head).unwrap();
    let seen = raw.reply().unwrap().seen();
    assert_eq!(seen.target, "/?q=%22x%22");
    assert_eq!(["x.user", "x_user"].map(|it| seen.header(it)), ["", ""]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_edit_cuts_off_only_those_whom_it_newly_refuses() {
    let lab = EdgeLab::start();
    let password_or_office = json!({"on_http_request": [
        rule("true", "basic-auth", json!({"credentials": ["user:password"], "enforce": false})),
        rule(
            "!actions.ngrok.basic_auth.credentials.authorized",
            "restrict-ips",
            json!({"allow": ["10.9.9.0/24"]}),
        ),
    ]});
    let either = guarded("either", password_or_office);
    let relay = tls_tunnel("relay", "relay.lab.test", "a", "edge");
    let relay = relay.with("spec.tlsTermination.secretName", "tls");
    lab.apply(&[
        wildcard(&lab),
        either.clone(),
        site("shut", "a"),
        site("strict", "a"),
        relay,
    ]);

    let visitor = lab.visitor();
    let alpn = |offers: &[&str]| {
        let tls = visitor.handshake(visitor.tcp(443).unwrap(), "relay.lab.test", offers);
        tls.unwrap().conn.alpn_protocol().map(<[u8]>::to_vec)
    };
    assert_eq!(alpn(&["postgresql"]), Some(b"postgresql".to_vec()));
    assert_eq!(alpn(&["h2", "http/1.1"]), None);

    let mut kept = visitor.http1("https://either.lab.test/").unwrap();
    let upgrade = Request::get("https://either.lab.test/")
        .header("authorization", PASSWORD)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-key", "a2V5");
    kept.start(&upgrade).unwrap();
    assert_eq!(kept.head().unwrap().status, 101);
    let mut cut = visitor.http1("https://shut.lab.test/").unwrap();
    assert_eq!(cut.upgrade("https://shut.lab.test/").unwrap().status, 101);
    let (old, url) = (lab.visitor().only(&TLS12), "https://strict.lab.test/");
    let (mut first, second) = (old.http1(url).unwrap(), old.http2(url).unwrap());
    assert_eq!(
        [first.send(url), second.send(url)].map(|it| it.unwrap().status),
        [200; 2]
    );

    let is_this_client = format!("conn.client_ip == '{}'", V4.allowed);
    let shut = json!({"on_tcp_connect": [rule(&is_this_client, "deny", json!({}))]});
    let strict = site("strict", "a").with("spec.tlsTermination.minVersion", "1.3");
    lab.apply(&[wildcard(&lab), either, guarded("shut", shut), strict]);
    assert!(cut.is_closed());
    kept.echo("still here").unwrap();
    // Both are told to reconnect, since not every client does that on a 421.
    assert_eq!(
        [first.send(url), second.send(url)].map(|it| it.unwrap().status),
        [421; 2]
    );
    assert!(first.is_closed());
    eventually_eq("the connection has ended", true, || {
        second.send(url).is_err()
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_reserved_name_reaches_only_its_own_namespaces_rules_without_a_host() {
    let lab = EdgeLab::start();
    let domain = |name: &str| object("Domain", name, json!({"domain": format!("{name}.test")}));
    let fallback = Ingress::new("fallback").default_backend("a").object();
    lab.apply(&[fallback, domain("ours"), domain("theirs").within("other")]);
    let status = |name| lab.visitor().get(&format!("http://{name}.test/")).status;
    assert_eq!(["free", "ours", "theirs"].map(status), [200, 200, 404]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_streams_of_one_source_are_limited_like_its_connections() {
    let lab = lab_with(&[("--max-connections-per-source", "4")]);
    lab.apply(&[wildcard(&lab), site("app", "a")]);
    lab.pods[0].on("/endless", |_| {
        let (sender, body) = Body::channel();
        std::mem::forget(sender);
        Response::new(body)
    });
    let connection = lab.visitor().http2("https://app.lab.test/").unwrap();
    let open = || {
        let request = http::Request::get("https://app.lab.test/endless")
            .body(())
            .unwrap();
        let answer = connection.run(async {
            let mut sender = connection.sender.clone().ready().await.unwrap();
            Ok(sender.send_request(request, true).unwrap().0.await.unwrap())
        });
        answer.unwrap()
    };
    let responses = [(); 5].map(|()| open());
    let statuses = responses.each_ref().map(|it| it.status().as_u16());
    assert_eq!(statuses, [200, 200, 200, 200, 429]);
    assert_eq!(lab.from(V4.denied).get("https://app.lab.test/").status, 200);
    drop(responses);
    eventually_eq("the places are free again", 200, || {
        open().status().as_u16()
    });
}

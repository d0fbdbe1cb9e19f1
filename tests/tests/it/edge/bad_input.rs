//! Requests that are ambiguous, forged or past a limit.

use std::io;
use std::time::Duration;

use serde_json::json;
use smartnat_tests::edge::{EdgeLab, Http1, Ingress, Request};
use smartnat_tests::{V4, eventually};

use super::common::{guarded, lab_with, on_request, site, wildcard};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn guards_and_routes_see_the_same_path_and_the_pod_gets_its_escapes() {
    let lab = EdgeLab::start();
    let rule = json!({
        "expressions": ["req.url.path.startsWith('/admin')"],
        "actions": [{"type": "deny", "config": {"status_code": 403}}],
    });
    let admin = Ingress::new("admin").path("routed.lab.test", "/admin", "a");
    lab.apply(&[
        wildcard(&lab),
        guarded("ruled", json!({"on_http_request": [rule]})),
        Ingress::new("rest")
            .path("routed.lab.test", "/", "a")
            .object(),
        admin.nginx("whitelist-source-range", "10.0.0.0/8").object(),
    ]);
    let visitor = lab.visitor();
    for origin in ["http://ruled.lab.test", "http://routed.lab.test"] {
        let second = visitor.http2(origin).unwrap();
        let both = |path: &str| {
            let url = format!("{origin}{path}");
            [visitor.get(&url), second.send(&url).unwrap()]
        };
        for path in [
            "/a%2Fb",
            "/a%20b/%C3%A9?x=%2F&y=a+b",
            "/a;b=c",
            "/x?/../admin",
        ] {
            assert_eq!(both(path).map(|it| it.seen().target), [path; 2]);
        }
        let before = lab.requests();
        for path in [
            "/admin",
            "/admin%2F",
            "/admin%2fusers",
            "/%61dmin",
            "//admin",
            "/./admin",
            "/x/../admin",
            "/x/%2e%2E/admin",
            "/x%2F..%2Fadmin",
            "/../admin",
            "/admin/..%2Fx",
            "/admin%00",
            "/%",
        ] {
            for reply in both(path) {
                // A path that leaves the guarded folder may pass, but only as what it was judged as.
                let left = reply.status == 200 && reply.seen().target == "/x";
                assert!(
                    left || matches!(reply.status, 400 | 403),
                    "{origin}{path}: {reply:?}"
                );
            }
        }
        let seen = lab.pods[0].seen();
        assert!(seen[before..].iter().all(|it| it.target == "/x"));
    }
    // The target's own authority goes before `Host`.
    let mut client = visitor.http1("http://ruled.lab.test").unwrap();
    client
        .write("GET http://ruled.lab.test/admin HTTP/1.1\r\nHost: x.test\r\n\r\n")
        .unwrap();
    assert!(matches!(client.reply().unwrap().status, 400 | 403));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn ambiguous_framing_is_refused_and_ends_the_connection() {
    let lab = EdgeLab::start();
    lab.apply(&[wildcard(&lab), site("app", "a")]);
    let next = "GET /next HTTP/1.1\r\nHost: app.lab.test\r\n\r\n";
    let chunked = "Transfer-Encoding: chunked\r\n";
    for (version, fields, body) in [
        (
            "1.1",
            &*format!("Content-Length: 5\r\n{chunked}"),
            "0\r\n\r\n",
        ),
        (
            "1.1",
            &format!("{chunked}Content-Length: 5\r\n"),
            "0\r\n\r\n",
        ),
        ("1.1", "Content-Length: 1\r\nContent-Length: 2\r\n", "ab"),
        ("1.1", "Content-Length: +1\r\n", "a"),
        ("1.1", "Content-Length: 1, 2\r\n", "ab"),
        ("1.1", "Content-Length: 99999999999999999999\r\n", ""),
        ("1.1", "Content-Length : 1\r\n", "a"),
        (
            "1.1",
            "Transfer-Encoding: chunked, identity\r\n",
            "0\r\n\r\n",
        ),
        ("1.1", "Transfer-Encoding: xchunked\r\n", "0\r\n\r\n"),
        ("1.1", &chunked.repeat(2), "0\r\n\r\n"),
        ("1.1", "Transfer-Encoding:\r\n chunked\r\n", "0\r\n\r\n"),
        ("1.0", chunked, "0\r\n\r\n"),
        ("1.1", chunked, "0x1\r\na\r\n0\r\n\r\n"),
        ("1.1", chunked, "1\na\r\n0\r\n\r\n"),
        ("1.1", chunked, "1\r\nabc\r\n0\r\n\r\n"),
        ("1.1", "One: a\rTwo: b\r\n", ""),
        ("1.1", "One: a\0b\r\n", ""),
    ] {
        let text = format!("POST / HTTP/{version}\r\nHost: app.lab.test\r\n{fields}\r\n{body}");
        let mut client = lab.visitor().http1("http://app.lab.test").unwrap();
        client.write(text.clone() + next).unwrap();
        let reply = client
            .reply()
            .unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert!(matches!(reply.status, 400 | 501), "{text:?}: {reply:?}");
        assert!(client.is_closed(), "{text:?}");
    }
    for text in [
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: app.lab.test\r\nHost: other.lab.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a@app.lab.test\r\n\r\n",
    ] {
        let mut client = lab.visitor().http1("http://app.lab.test").unwrap();
        client.write(text).unwrap();
        assert_eq!(client.reply().unwrap().status, 400, "{text:?}");
    }

    let second = lab.visitor().http2("https://app.lab.test").unwrap();
    let short = Request::post("https://app.lab.test/", next).header("content-length", "0");
    let two_hosts = Request::get("https://app.lab.test/").header("host", "other.lab.test");
    let padded = Request::get("https://app.lab.test/").header("role", "admin ");
    for request in [short, two_hosts, padded] {
        let reply = second.send(request);
        assert!(
            !reply.as_ref().is_ok_and(|it| it.status != 400),
            "{reply:?}"
        );
    }
    assert_eq!(lab.pods[0].seen().len(), 0, "{:?}", lab.pods[0].seen());
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_clients_text_is_neither_believed_nor_injected() {
    let lab = EdgeLab::start();
    let copy = json!({"headers": {"copy": "${req.url.path}"}});
    let redirect = json!({"to": "https://other.test${req.url.path}"});
    lab.apply(&[
        wildcard(&lab),
        site("app", "a"),
        guarded("copy", on_request("add-headers", copy)),
        guarded("redirect", on_request("redirect", redirect)),
    ]);
    let visitor = lab.visitor();
    let forged =
        ["for", "host", "proto", "port", "prefix", "ssl"].map(|it| format!("x-forwarded-{it}"));
    let forged = (forged.iter().map(String::as_str))
        .chain([
            "forwarded",
            "x-real-ip",
            "x_forwarded_for",
            "x-real_ip",
            "proxy-connection",
        ])
        .fold(Request::get("https://app.lab.test/"), |it, name| {
            it.header(name, "forged")
        });
    // Naming a header in `Connection` removes the client's own, and never the edge's.
    let hops = forged
        .header("connection", "hop, x-forwarded-for, x-real-ip")
        .header("hop", "forged");
    let seen = visitor.send(hops).seen();
    assert!(!format!("{seen:?}").contains("forged"), "{seen:?}");
    let client = V4.allowed.to_string();
    assert_eq!(
        ["for", "host", "proto", "port"].map(|it| seen.header(&format!("x-forwarded-{it}"))),
        [&client, "app.lab.test", "https", "443"]
    );
    assert_eq!(seen.header("x-real-ip"), client);

    for host in ["copy", "redirect"] {
        let reply = visitor.get(&format!("https://{host}.lab.test/%0D%0AInjected:%201"));
        assert_eq!(reply.header("injected"), "", "{reply:?}");
    }
    assert!(
        lab.pods[0]
            .seen()
            .iter()
            .all(|it| it.all("injected").is_empty())
    );
    let seen = visitor
        .get("https://copy.lab.test/$%7Bconn.client_ip%7D")
        .seen();
    assert_eq!(seen.header("copy"), "/${conn.client_ip}");

    let agent = r#"x","status":999,"y":"\"#;
    let mut client = visitor.http1("https://app.lab.test").unwrap();
    let head = format!("GET /logged%0A%22 HTTP/1.1\r\nHost: app.lab.test\r\nUser-Agent: {agent}");
    client
        .write([head.as_bytes(), b"\xff\t\r\n\r\n"].concat())
        .unwrap();
    assert_eq!(client.reply().unwrap().status, 200);
    let line = lab.edge.logged("/logged");
    assert!(line["status"] == 200 && line.get("y").is_none(), "{line}");
    assert!(line.to_string().contains(&V4.allowed.to_string()), "{line}");

    // A name that no route has must not become a label.
    assert_eq!(visitor.get("http://made-up.test/").status, 404);
    assert!(!lab.edge.get("/metrics").unwrap().1.contains("made-up"));
    let labels = [r#"host="app.lab.test""#, r#"class="2xx""#];
    eventually("both requests are counted", || {
        let counts = (
            lab.edge.metric("smartnat_edge_requests_total", &labels),
            lab.edge
                .metric("smartnat_edge_request_duration_seconds_count", &labels[..1]),
            lab.agent.status_of("app")["counters"]["responses"]["2xx"].as_u64(),
        );
        (counts == (2.0, 2.0, Some(2))).then_some(()).ok_or(counts)
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_request_past_a_limit_is_refused_and_one_within_it_is_served() {
    let lab = EdgeLab::start();
    let signed = on_request(
        "verify-webhook",
        json!({"provider": "github", "secret": "key"}),
    );
    let small = Ingress::new("small").path("small.lab.test", "/", "a");
    lab.apply(&[
        wildcard(&lab),
        site("app", "a"),
        guarded("signed", signed),
        small.nginx("proxy-body-size", "1k").object(),
    ]);
    let (visitor, url) = (lab.visitor(), "https://app.lab.test/");
    let sized = |size| Request::get(url).header("large", &"x".repeat(size));
    let fields =
        |count| (0..count).fold(Request::get(url), |it, n| it.header(&format!("h{n}"), "1"));
    let body = |size| Request::post("http://small.lab.test/", vec![b'x'; size]);
    let chunks = format!("401\r\n{}\r\n0\r\n\r\n", "x".repeat(0x401));
    let chunks =
        Request::post("http://small.lab.test/", chunks).header("transfer-encoding", "chunked");
    let signed = Request::new("POST", "https://signed.lab.test/")
        .header("x-hub-signature-256", &format!("sha256={}", "0".repeat(64)))
        .header("content-length", &((10 << 20) + 1).to_string());
    for (request, statuses) in [
        (sized(60 << 10), &[200][..]),
        (sized(65 << 10), &[431]),
        (fields(250), &[200]),
        (fields(257), &[431]),
        (
            Request::get(&format!("{url}{}", "x".repeat(65 << 10))),
            &[414, 431],
        ),
        (body(1024), &[200]),
        (body(1025), &[413]),
        (chunks, &[413]),
        (signed, &[413]),
    ] {
        let what = format!("{:.60} with {} fields", request.url, request.headers.len());
        let reply = visitor.send(request);
        assert!(statuses.contains(&reply.status), "{what}: {reply:?}");
    }

    let second = visitor.http2(url).unwrap();
    assert_eq!(second.send(fields(250)).unwrap().status, 200);
    assert_eq!(second.sender.current_max_send_streams(), 256);
    for request in [fields(257), sized(65 << 10)] {
        let reply = second.send(request);
        assert!(
            !reply.as_ref().is_ok_and(|it| it.status != 431),
            "{reply:?}"
        );
    }
    assert_eq!(lab.requests(), 4);

    let mut resetting = Http1::over(visitor.tcp(80).unwrap());
    let _ = resetting.write(opened_and_reset(5000));
    let end = io::copy(&mut resetting.stream, &mut io::sink());
    assert!(resetting.is_closed(), "{end:?}");
    assert!(lab.requests() < 1000, "{} reached the pod", lab.requests());
    assert_eq!(visitor.get(url).status, 200);
}

/// An HTTP/2 connection that cancels each stream as soon as it has opened it.
fn opened_and_reset(streams: u32) -> Vec<u8> {
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [
            &[0, 0, payload.len() as u8, kind, flags][..],
            &stream.to_be_bytes(),
            payload,
        ]
        .concat()
    };
    // GET, http and / from HPACK's static table, and then the authority.
    let get = b"\x82\x86\x84\x01\x0capp.lab.test";
    let mut bytes = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(4, 0, 0, &[]),
    ]
    .concat();
    for stream in (0..streams).map(|number| 2 * number + 1) {
        bytes.extend(frame(1, 5, stream, get));
        bytes.extend(frame(3, 0, stream, &[0, 0, 0, 8]));
    }
    bytes
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn slow_and_idle_clients_are_disconnected() {
    let lab = lab_with(&[("--header-timeout", "2s"), ("--idle-timeout", "2s")]);
    lab.apply(&[wildcard(&lab), site("app", "a")]);
    let (visitor, url) = (lab.visitor(), "https://app.lab.test/");
    let raw = |port, bytes: &[u8]| {
        let mut client = Http1::over(visitor.tcp(port).unwrap());
        client.write(bytes).unwrap();
        client
    };
    let mut idle = visitor.http1(url).unwrap();
    idle.send(url).unwrap();
    let waiting = [
        ("no request", raw(80, b"")),
        ("no hello", raw(443, b"")),
        ("half a hello", raw(443, b"\x16\x03\x01\x02\x00\x01")),
        ("no stream", raw(80, &opened_and_reset(0))),
        ("no second request", idle),
    ];
    // Progress does not extend the time for a head.
    let mut dripping = raw(80, b"GET / HTTP/1.1\r\nHost: app.lab.test\r\nSlow: ");
    eventually("the dripping client is cut off", || {
        dripping.write("x").err().ok_or("open")
    });
    for (what, mut client) in waiting {
        let end = io::copy(&mut client.stream, &mut io::sink());
        assert!(client.is_closed(), "{what}: {end:?}");
    }
    assert_eq!(lab.requests(), 1);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn one_source_cannot_take_every_connection() {
    let lab = lab_with(&[
        ("--max-connections-per-source", "4"),
        ("--max-connections", "6"),
    ]);
    lab.apply(&[wildcard(&lab), site("app", "a")]);
    let url = "http://app.lab.test/";
    let open = |source| {
        let visitor = lab.from(source).timeout(Duration::from_secs(2));
        let mut client = visitor.http1(url).ok()?;
        (client.send(url).ok()?.status == 200).then_some(client)
    };
    let hold = |source| eventually("a connection is served", || open(source).ok_or("refused"));
    let mut held: Vec<_> = (0..4).map(|_| hold(V4.allowed)).collect();
    assert!(open(V4.allowed).is_none());
    held.extend([hold(V4.denied), hold(V4.denied)]);
    assert!(open(V4.denied).is_none());
    assert!(lab.edge.metric("smartnat_edge_refused_total", &[]) >= 1.0);
    assert!(
        held.iter_mut()
            .all(|it| it.send(url).unwrap().status == 200)
    );
    held.clear();
    hold(V4.allowed);
}

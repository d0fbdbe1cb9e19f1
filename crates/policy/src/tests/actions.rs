use super::*;

#[test]
fn rules_run_in_order_until_one_ends_the_phase_and_each_is_traced() {
    let forward = |host| {
        action(
            "forward-internal",
            json!({"url": host, "on_error": "continue"}),
        )
    };
    let limit = json!({"capacity": 1, "rate": "1h", "bucket_key": ["conn.client_ip"]});
    let rules = json!({
        "on_tcp_connect": [{"expressions": ["conn.client_ip == '192.0.2.66'"], "actions": [{"type": "deny"}]}],
        "on_http_request": [
            {"name": "scanners", "expressions": ["req.method == 'GET'", "req.url.path == '/.env'"], "actions": [{"type": "close-connection"}]},
            {"actions": [action("add-headers", json!({"headers": {"key": "${secrets.get('s', 'k')}"}})), action("rate-limit", limit), forward("down.internal")]},
            {"expressions": ["has(actions.ngrok.forward_internal.error)"], "actions": [forward("up.internal"), {"type": "deny"}]},
        ],
    });
    let policy = compile(&rules, &[("k", "v")]).unwrap();
    for _ in 0..2 {
        let mut exchange = get("/");
        exchange.state.trace = Some(Vec::new());
        let steps = exchange.run(&policy).state.trace.unwrap();
        let steps: Vec<_> = steps
            .iter()
            .map(|step| format!("{} {}", step.rule, step.outcome))
            .collect();
        assert_eq!(
            steps,
            [
                "guard: on_tcp_connect[0] skipped: expressions[0] is false",
                "guard: on_http_request[0] (scanners) skipped: expressions[1] is false",
                "guard: on_http_request[1] add-headers continues; rate-limit continues; forward-internal continues",
                "guard: on_http_request[2] forward-internal hands over to up.internal",
            ]
        );
    }
    assert_eq!(
        get("/").from("192.0.2.66").run(&policy).outcome(),
        "close Denied"
    );
    assert_eq!(
        get("/%2eenv").run(&policy).outcome(),
        "close ClosedByPolicy"
    );
    assert_eq!(get("/").run(&policy).outcome(), "forward up.internal");
    let limited = get("/").run(&policy);
    assert_eq!(limited.outcome(), "429");
    assert!(
        values(limited.answer().response.headers(), "retry-after")
            .parse::<u32>()
            .unwrap()
            > 3000
    );
    assert_eq!(
        get("/").from("192.0.2.8").run(&policy).outcome(),
        "forward up.internal"
    );
}

#[test]
fn sources_are_restricted() {
    let clients = [
        "192.0.2.7",
        "::ffff:192.0.2.200",
        "198.51.100.1",
        "2001:db8::1",
    ];
    for (config, admitted) in [
        (
            json!({"allow": ["192.0.2.0/24", "192.0.2.0/30", "2001:db8::1"], "deny": ["192.0.2.128/25"]}),
            [true, false, false, true],
        ),
        (json!({"deny": ["0.0.0.0/0"]}), [false, false, false, true]),
        (
            json!({"ip_policies": ["office"], "deny": ["192.0.2.7"]}),
            [false, true, false, false],
        ),
        (
            json!({"allow": ["${vars.nets}"]}),
            [false, false, true, false],
        ),
        (
            json!({"allow": ["10.0.0.0/8"], "enforce": "false"}),
            [true; 4],
        ),
    ] {
        let nets = action("set-vars", json!({"vars": [{"nets": ["198.51.100.0/24"]}]}));
        let policy = policy(on_request(&[nets, action("restrict-ips", config)]));
        for (client, is_admitted) in clients.into_iter().zip(admitted) {
            let Exchange {
                connection,
                endpoint,
                request,
                verdict,
                ..
            } = &get("/").from(client).run(&policy);
            assert_eq!(
                matches!(verdict, Verdict::Continue),
                is_admitted,
                "{client}"
            );
            assert_eq!(
                policy.admits_source(
                    Scope {
                        connection,
                        endpoint
                    },
                    request
                ),
                is_admitted
            );
        }
    }
    let missing = compile(
        &on_request(&[action("restrict-ips", json!({"ip_policies": ["vpn"]}))]),
        &[],
    );
    assert!(missing.err().unwrap().contains("there is no IPPolicy vpn"));
}

#[test]
fn a_set_of_prefixes_finds_what_a_scan_finds() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..200 {
        let mut prefix =
            || crate::cidrs::parse(&format!("10.0.0.{}/{}", rng.u8(..), rng.u8(26..=32))).unwrap();
        let prefixes: Vec<_> = (0..8).map(|_| prefix()).collect();
        let set = crate::cidrs::Cidrs::new(prefixes.clone());
        for address in (0..=255).map(|last| IpAddr::from([10, 0, 0, last])) {
            assert_eq!(
                set.find(address).is_some(),
                prefixes.iter().any(|prefix| prefix.contains(&address))
            );
        }
    }
}

#[test]
fn a_clients_text_stays_text_in_headers_pages_and_logs() {
    let target = "/?q=%3Cb%3E%22%0D%0Ax:%20%24%7B1%7D";
    let (value, text) = ("${getQueryParam('q')[0]}", "<b>\"\r\nx: ${1}");
    let changes = policy(on_request(&[
        action("remove-headers", json!({"headers": ["X-User"]})),
        action(
            "add-headers",
            json!({"headers": {"X-Q": value, "x-kept": 2, "Host": "pod:8080"}}),
        ),
        action(
            "log",
            json!({"metadata": {"q": value, "removed": "${actions.ngrok.remove_headers}", "url": "${req.url.authority}"}}),
        ),
    ]));
    let exchange = Exchange::new(
        &format!("GET {target}"),
        &[("x-user", "a"), ("x_user", "b"), ("x-kept", "1")],
    )
    .run(&changes);
    let forwarded =
        ["x-user", "x_user", "x-q", "x-kept", "host"].map(|name| exchange.forwarded(name));
    assert_eq!(forwarded, ["", "", "<b>\"%0D%0Ax: ${1}", "1|2", "pod:8080"]);
    assert_eq!(
        exchange.state.log,
        [json!({"q": text, "removed": {"headers_removed": ["x-user"]}, "url": "app.example.com"})]
    );

    let quoted = json!(text).to_string();
    for (body, given, sent, rendered) in [
        (
            "<p>V</p>",
            None,
            "text/html; charset=utf-8",
            "<p>&lt;b&gt;&quot;\r\nx: ${1}</p>".to_owned(),
        ),
        (
            "V",
            Some("Image/SVG+XML"),
            "Image/SVG+XML",
            "&lt;b&gt;&quot;\r\nx: ${1}".to_owned(),
        ),
        ("V", None, "text/plain; charset=utf-8", text.to_owned()),
        (
            r#"["\"", "V", V, ${[1]}]"#,
            None,
            "application/json",
            format!(r#"["\"", {quoted}, {quoted}, [1]]"#),
        ),
    ] {
        let config = json!({"body": body.replace('V', value), "headers": given.map(|given| json!({"Content-Type": given}))});
        let exchange = get(target).run(&only("custom-response", config));
        let response = &exchange.answer().response;
        assert_eq!(
            (
                &*values(response.headers(), "content-type"),
                response.body()
            ),
            (sent, &rendered.into())
        );
    }
}

#[test]
fn response_rules_run_on_a_pods_response_and_a_custom_one_but_not_on_a_refusal() {
    let policy = policy(json!({
        "on_http_request": [
            {"actions": [action("set-vars", json!({"vars": [{"path": "${req.url.path}"}]})), action("cors", json!({"allow_origins": ["https://*.example.com"], "allow_methods": ["GET", "PUT"]}))]},
            {"expressions": ["vars.path == '/deny'"], "actions": [{"type": "deny"}]},
            {"expressions": ["vars.path == '/custom'"], "actions": [{"type": "custom-response"}]},
        ],
        "on_http_response": [{"actions": [action("add-headers", json!({"headers": {"x-path": "${vars.path}"}}))]}],
    }));
    for (line, origin, outcome, path, is_allowed) in [
        ("GET /a", "https://a.example.com", "/a", "/a", true),
        (
            "GET /custom",
            "https://a.example.com",
            "200",
            "/custom",
            true,
        ),
        ("GET /deny", "https://a.example.com", "403", "", true),
        ("OPTIONS /deny", "https://a.example.com", "204", "", true),
        (
            "GET /a",
            "https://a.example.com.evil.example",
            "/a",
            "/a",
            false,
        ),
        ("GET /a", "https://evilexample.com", "/a", "/a", false),
        ("OPTIONS /a", "http://a.example.com", "204", "", false),
    ] {
        let mut exchange = Exchange::new(line, &[("origin", origin)]).run(&policy);
        let headers = exchange.respond(&policy, 200, &[("vary", "Cookie")]).0;
        let seen = [
            "x-path",
            "vary",
            "access-control-allow-origin",
            "access-control-allow-methods",
        ]
        .map(|name| values(&headers, name));
        let [origin, methods] = if is_allowed {
            [origin, "GET, PUT"]
        } else {
            [""; 2]
        };
        assert_eq!(exchange.outcome(), outcome);
        assert_eq!(seen, [path, "Cookie|Origin", origin, methods], "{line}");
    }
}

#[test]
fn compression_is_negotiated() {
    let encoding = |algorithms: Value, accepted, status, headers: &[(&str, &str)]| {
        let actions = [action(
            "compress-response",
            json!({"algorithms": algorithms}),
        )];
        let policy = policy(json!({"on_http_response": [{"actions": actions}]}));
        Exchange::new("GET /", &[("accept-encoding", accepted)])
            .respond(&policy, status, headers)
            .1
            .encoding
    };
    let (gzip, deflate) = (Some(Encoding::Gzip), Some(Encoding::Deflate));
    for (accepted, chosen) in [
        ("br, deflate, GZIP", gzip),
        ("gzip; q=0.5, deflate", deflate),
        ("*", gzip),
        ("gzip;q=0, *", deflate),
        ("br", None),
        ("", None),
        ("gzip;q=0.1, identity", None),
        ("gzip;q=x", None),
    ] {
        assert_eq!(
            encoding(Value::Null, accepted, 200, &[]),
            chosen,
            "{accepted}"
        );
    }
    assert_eq!(
        encoding(json!(["br", "deflate"]), "br, gzip, deflate", 200, &[]),
        deflate
    );
    for header in [
        ("content-encoding", "br"),
        ("content-length", "0"),
        ("content-type", "application/grpc+proto"),
        ("cache-control", "public, No-Transform"),
    ] {
        assert_eq!(
            encoding(Value::Null, "gzip", 200, &[header]),
            None,
            "{header:?}"
        );
    }
    assert_eq!(
        [204, 206, 304, 404].map(|status| encoding(Value::Null, "gzip", status, &[])),
        [None, None, None, gzip]
    );
}

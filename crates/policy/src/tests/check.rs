use super::*;

/// Each scalar as text, as the file reader gives it.
fn as_in_a_file(value: &Value) -> Value {
    match value {
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        Value::Array(items) => items.iter().map(as_in_a_file).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key, as_in_a_file(value)))
            .collect(),
        _ => value.clone(),
    }
}

fn large_policy() -> Value {
    let tls = json!({"min_version": 1.0, "max_version": 1.3, "mutual_tls_certificate_authorities": ["${secrets.get('s', 'ca.crt')}"], "mutual_tls_verification_strategy": "request"});
    json!({
        "on_tcp_connect": [{"actions": [action("terminate-tls", tls), action("restrict-ips", json!({"enforce": true, "ip_policies": ["office"]}))]}],
        "inbound": [{"name": "all", "expressions": [true], "actions": [
            action("basic-auth", json!({"credentials": ["ada:${secrets.get('s', 'k')}"], "enforce": false})),
            action("rate-limit", json!({"capacity": 5, "rate": "1m", "bucket_key": ["conn.client_ip"]})),
            action("jwt-validation", super::auth::jwt_config()),
            action("forward-auth", json!({"url": "http://Auth:4180${req.url.uri}"})),
            action("forward-auth", json!({"url": "https://${req.host}/auth"})),
            action("forward-internal", json!({"url": "https://API.internal:443/"})),
            action("forward-internal", json!({"url": "https://${req.host}.internal"})),
            action("redirect", json!({"from": "(a)", "to": "$1", "status_code": 301, "headers": {"x": 1}})),
        ]}],
        "outbound": [{"actions": [{"type": "compress-response"}, action("log", json!({"metadata": {"a": [1]}}))]}],
    })
}

#[test]
fn a_policy_says_what_it_needs_from_a_file_as_from_a_cluster() {
    let set = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let ca = Pem::Secret {
        namespace: "shop".into(),
        name: "s".into(),
        key: "ca.crt".into(),
    };
    let needs = Needs {
        secrets: set(&["s"]),
        ip_policies: set(&["office"]),
        internal_hosts: set(&["api.internal"]),
        origins: set(&["http://auth:4180", "https://issuer.example:443"]),
        is_http: true,
        tls: Some(TerminateTls {
            min_version: Some(TlsVersion::V1_2),
            max_version: Some(TlsVersion::V1_3),
            certificate: None,
            client_cas: vec![ca],
            is_client_optional: true,
        }),
    };
    assert_eq!(check(&large_policy()).unwrap().1, needs);
    assert_eq!(check(&as_in_a_file(&large_policy())).unwrap().1, needs);
    assert_eq!(
        check(&json!({"on_tcp_connect": [{"actions": [{"type": "deny"}]}]}))
            .unwrap()
            .1,
        Needs::default()
    );

    let rules = json!({"on_http_request": [
        {"actions": [action("set-vars", json!({"vars": [{"n": 5}, {"on": true}, {"id": "007"}, {"text": "${'5'}"}]}))]},
        {"expressions": ["vars.on", "vars.n + 1 == 6", "vars.id + vars.text == '0075'"], "actions": [action("deny", json!({"status_code": 418}))]},
    ]});
    for rules in [as_in_a_file(&rules), rules] {
        assert_eq!(get("/").run(&policy(rules)).outcome(), "418");
    }
}

#[test]
fn a_mistake_is_named_with_its_path_and_remedy() {
    let act = |kind, config| on_request(&[action(kind, config)]);
    let when = |expression| json!({"on_http_request": [{"expressions": [expression], "actions": [{"type": "deny"}]}]});
    let connect = |expressions, config| json!({"on_tcp_connect": [{"expressions": expressions, "actions": [action("terminate-tls", config)]}]});
    for (rules, message) in [
        (
            json!({"on_http_requests": []}),
            "on_http_requests: unknown field `on_http_requests`; did you mean `on_http_request`?",
        ),
        (
            json!({"inbound": [], "on_http_request": []}),
            "inbound: is the older name of on_http_request",
        ),
        (
            json!({"inbound": [{"expression": []}]}),
            "inbound[0].expression: unknown field `expression`; did you mean `expressions`?",
        ),
        (
            json!({"inbound": [{}]}),
            "inbound[0].actions: is missing; give",
        ),
        (
            act("oauth", json!({})),
            "on_http_request[0].actions[0].type: unknown action `oauth`; use one of add-headers,",
        ),
        (
            act("compress-response", json!({})),
            "cannot run in on_http_request; move it to on_http_response",
        ),
        (
            act("deny", json!({"status_code": "99"})),
            "actions[0].config.status_code: `99` is not allowed; give a number from 200 to 599",
        ),
        (
            act("deny", json!({"statusCode": 403})),
            "did you mean `status_code`?",
        ),
        (
            act("restrict-ips", json!({"allow": []})),
            "config: names no source",
        ),
        (
            act("restrict-ips", json!({"deny": ["10.0.0.0/33"]})),
            "deny[0]: `10.0.0.0/33` is not a CIDR",
        ),
        (
            act("restrict-ips", json!({"ip_policies": ["ipp_2aB"]})),
            "is not the name of an IPPolicy",
        ),
        (
            act(
                "add-headers",
                json!({"headers": {"Transfer-Encoding": "chunked"}}),
            ),
            "the edge sets transfer-encoding itself",
        ),
        (
            act(
                "add-headers",
                json!({"headers": {"a": "b\r\nc: ${req.host}"}}),
            ),
            "headers.a: has a line break",
        ),
        (
            act("add-headers", json!({"headers": {"a": "${req.host"}})),
            "a ${ is not closed",
        ),
        (
            act("remove-headers", json!({"headers": ["Host"]})),
            "every request needs a host",
        ),
        (
            act("redirect", json!({"from": "(a)", "to": "$2"})),
            "to: `from` has no group $2",
        ),
        (
            act("url-rewrite", json!({"from": "(", "to": "/"})),
            "from: the regular expression is not valid: unclosed group",
        ),
        (
            act("basic-auth", json!({"credentials": ["ada"]})),
            "credentials[0]: has no password",
        ),
        (
            act(
                "verify-webhook",
                json!({"provider": "github", "secret": ""}),
            ),
            "secret: is empty",
        ),
        (
            act("forward-internal", json!({"url": "https://example.com"})),
            "does not name a .internal host",
        ),
        (
            act(
                "rate-limit",
                json!({"capacity": 1, "rate": "60", "bucket_key": ["1"]}),
            ),
            "rate: is not a time",
        ),
        (
            connect(json!(["true"]), json!({})),
            "move it to a rule without expressions",
        ),
        (
            connect(
                json!([]),
                json!({"mutual_tls_verification_strategy": "request"}),
            ),
            "mutual_tls_certificate_authorities: is missing",
        ),
        (
            connect(json!(["req.host == ''"]), json!({})),
            "`req.host` is not known in on_tcp_connect; move the rule to on_http_request",
        ),
        (
            when("req.url.pth == '/'"),
            "expressions[0]: unknown variable `req.url.pth`; did you mean `req.url.path`?",
        ),
        (
            when("conn.ClientIP == ''"),
            "did you mean `conn.client_ip`?",
        ),
        (
            when("conn.geo.country_code == 'US'"),
            "there is no data about addresses",
        ),
        (when("vars.a"), "nothing sets `vars.a` before this"),
        (
            when("req.host.startswith('a')"),
            "unknown function `startswith`; did you mean `startsWith`?",
        ),
        (
            when("hasReqHeader()"),
            "`hasReqHeader` has 0 arguments; give it 1",
        ),
        (when("req.host"), "gives a string, not true or false"),
        (
            when("conn.server_port == '80'"),
            "a number is compared with a string",
        ),
        (
            when("getReqHeader('a') != 'b'"),
            "a list is compared with a string; use `in`",
        ),
        (
            when("[1].all(a, [2].all(b, a < b))"),
            "a loop is inside another",
        ),
        (
            when("inCidrRange(conn.client_ip, '10/8')"),
            "`10/8` is not a CIDR",
        ),
        (
            when("req.host.matches('(a{999}){999}')"),
            "the regular expression is too large",
        ),
        (
            when("secrets.get(req.host, 'k') == ''"),
            "secrets.get needs two quoted names",
        ),
        (
            when("secrets.get('other/s', 'k') == ''"),
            "in the policy's own namespace",
        ),
        (
            when("req.host = 'a'"),
            "the expression is not valid CEL at line 1, column 10",
        ),
    ] {
        let error = check(&rules).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let errors = Document::check(
        "guard",
        Dialect::Ngrok,
        "shop",
        &on_request(&vec![action("cors", json!({})); 30]),
    )
    .unwrap_err();
    assert!(errors.len() == 20 && errors[19].message.starts_with("unknown action `cors`"));
}

#[test]
fn a_policy_with_any_value_replaced_is_checked_without_a_panic() {
    fn damage(value: &mut Value, rng: &mut fastrand::Rng) {
        let child = match value {
            Value::Array(items) => rng.choice(items.iter_mut()),
            Value::Object(map) => rng.choice(map.values_mut()),
            _ => None,
        };
        match child {
            Some(child) if rng.u8(..12) > 0 => damage(child, rng),
            _ => {
                let text = babble(
                    rng,
                    &[
                        "${",
                        "}",
                        "'",
                        "$",
                        "1",
                        "é",
                        "://",
                        "/",
                        ":",
                        "https",
                        ".internal",
                        "\n",
                    ],
                    5,
                );
                *value = rng
                    .choice([
                        json!(null),
                        json!(-1),
                        json!([]),
                        json!({}),
                        json!([text]),
                        json!(text),
                        json!(text),
                    ])
                    .unwrap();
            }
        }
    }
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..1000 {
        let mut rules = large_policy();
        damage(&mut rules, &mut rng);
        match check(&rules) {
            Ok((document, _)) => {
                let error =
                    Policy::compile(&[document], &Namespace(&[("k", "v"), ("ca.crt", "v")])).err();
                assert!(
                    error
                        .as_ref()
                        .is_none_or(|error| error.contains("there is no ")),
                    "{error:?}"
                );
            }
            Err(error) => {
                refused += 1;
                assert!(error.lines().all(|line| line.contains("; ")), "{error}");
            }
        }
    }
    assert!(refused > 500);
}

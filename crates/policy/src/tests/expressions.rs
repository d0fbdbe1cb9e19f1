use super::*;

fn rule(expression: &str) -> Value {
    json!({"on_http_request": [{"expressions": [expression], "actions": [action("deny", json!({"status_code": 418}))]}]})
}

fn sample() -> Exchange {
    let agent = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 Version/17.4 Mobile/15E148 Safari/604.1";
    let headers = [
        ("host", "App.example.com:8443"),
        ("x-a", "1"),
        ("x-a", "2"),
        ("cookie", "a=1; b=\"2\""),
        ("cookie", "a=3"),
        ("content-type", "Text/HTML; Charset=utf-8"),
        ("user-agent", agent),
    ];
    Exchange::new("POST /%61%20b//c?q=1&q=x+y", &headers).from("::ffff:192.0.2.7")
}

#[test]
fn variables_and_functions_give_what_the_manual_says() {
    for expression in [
        "conn.client_ip == '192.0.2.7' && conn.client_port == 5000 && conn.server_ip == '203.0.113.1' && conn.server_port == 443",
        "conn.tls.sni == req.host && conn.tls.version == 'TLSv1.3' && conn.tls.client.subject.common_name == '' && !has(conn.tls.client.validity.not_after)",
        "conn.ts.start + duration('1h') == timestamp('2030-01-31T09:00:00Z') && conn.ts.start.getHours('Asia/Tokyo') == 17",
        "timestamp(time.now) > timestamp('2020-01-01T00:00:00Z') && timestamp(time.now) <= req.ts.header_received",
        "endpoint.url == 'https://app.example.com' && endpoint.addr == 'app.example.com:443' && endpoint.id == 'Tunnel/shop/web'",
        "req.url == 'https://app.example.com:8443/a%20b//c?q=1&q=x+y' && req.url.path == '/a b/c' && req.url.raw_path == '/%61%20b//c'",
        "req.url.uri == req.url.raw_path + '?' + req.url.query && req.url.port == 8443 && req.version == 'HTTP/1.1'",
        "req.url.query_params.q == ['1', 'x y'] && getQueryParam('q')[1] == 'x y' && hasQueryParam('q') && !hasQueryParam('Q')",
        "req.headers['X-A'] == ['1', '2'] && 'X-A' in req.headers && !has(req.headers.b) && getReqHeader('X-A').join(', ') == '1, 2'",
        "hasReqHeader('X-a') && !hasReqHeader('not a name') && getReqHeader('none') == []",
        "req.cookies['a'][1].value == '3' && getReqCookie('b').value == '2' && hasReqCookie('a') && getReqCookie('c').value == ''",
        "req.content_type == 'text/html' && req.content_type.parameters.charset == 'utf-8' && !has(req.content_length)",
        "req.user_agent.name == 'Safari' && req.user_agent.os_version == '17.4' && req.user_agent.is_mobile && !req.user_agent.is_bot",
        "inCidrRange(conn.client_ip, '192.0.2.9/24') && !inCidrRanges(conn.client_ip, ['::/0', '192.0.2.8']) && inCidrRange('10.0.0.1', '10.0.0.0/' + '8')",
        "'10.1.2.3'.isPrivateIp() && !conn.client_ip.isPrivateIp()",
        r"req.url.path.matches('^/\\w ') && matches('ab', '^' + 'a') && !'A'.matches('a') && 'é'.matches('^é$')",
        "[1, 2, 3].all(x, x > 0) && [1, 2].exists(x, x == 2) && [1, 2].exists_one(x, x > 1) && ![1, 2].exists_one(x, x > 0)",
        "[1, 2, 3].filter(x, x % 2 == 1).map(x, x * 2) == [2, 6] && [1, 2].map(x, x > 1, -x) == [-2] && {'b': 1, 'a': 2}.map(k, k) == ['a', 'b']",
        "[{'n': 2}, {'n': 1}].sortBy(req, req.n)[0].n == 1 && [[2], [1, 2]].flatten().distinct().sort() == lists.range(3).slice(1, 3)",
        "(req.headers['none'][0] == 'x' || true) && !(req.headers['none'][0] == 'x' && false) && (true ? 1 : 1 / 0) == 1.0",
        "' aB '.trim().upperAscii().replace('A', 'x').split('') == ['x', 'B'] && 'abc'.substring(1).indexOf('c') == 1 && '%d!'.format([1]) == '1!'",
        "size('é') == 1 && int('7') + 1 == 8 && string(1.5) == '1.5' && type(1) == int && 'É'.lower() == 'é'",
        "'a:b'.encodeBase64() == 'YTpi' && 'YQ=='.decodeBase64() == 'a' && base64.decode('YQ') == b'a' && basic_auth.encode('a', 'b') == 'Basic YTpi'",
        r#"json.decode('{"a":[1]}').a[0] == 1 && {'a': [true, null]}.encodeJson() == '{"a":[true,null]}' && !'{'.isJson()"#,
        "queryString.encode({'b': ['1', '2'], 'a': 'x y'}) == 'a=x+y&b=1&b=2' && 'a=1'.decodeQueryString().a == ['1'] && !'a=%'.isQueryString()",
        "encodeUri('/a b?c=~') == '%2Fa%20b%3Fc%3D~' && url.unescape('a%20b') == 'a b' && url.parse('https://u@h:1/p?q').host == 'h:1' && !'/p'.isURL()",
        "'abc'.md5().startsWith('90015098') && 'abc'.sha1().startsWith('a9993e36') && hash.sha256('abc').startsWith('ba7816bf') && 'abc'.sha512().startsWith('ddaf35a1')",
        "'123456789'.crc32() == 'cbf43926' && hash.crc64('123456789') == 'b90956c775a41001'",
        "rand.int(3, 3) == 3 && rand.double() < 1.0 // a comment with ' and (",
        "!actions.ngrok.rate_limit.limited && !has(actions.ngrok.rate_limit.error) && actions.ngrok.basic_auth.credentials.username == ''",
    ] {
        let policy =
            compile(&rule(expression), &[]).unwrap_or_else(|error| panic!("{expression}: {error}"));
        let exchange = sample().run(&policy);
        assert_eq!(
            exchange.outcome(),
            "418",
            "{expression}: {:?}",
            exchange.verdict
        );
        assert_eq!(
            sample()
                .run(&self::policy(rule(&format!("!({expression}\n)"))))
                .outcome(),
            "/%61%20b//c?q=1&q=x+y"
        );
    }

    let expression = "res.status_code == 404 && res.content_length == 3 && hasResHeader('Set-Cookie') && getResCookie('id').http_only \
        && res.cookies.id[0].max_age == duration('1m') && res.cookies.id[0].expires.getFullYear() == 2030 && req.method == 'POST'";
    let policy = policy(
        json!({"outbound": [{"expressions": [expression], "actions": [action("custom-response", json!({}))]}]}),
    );
    let headers = [
        ("content-length", "3"),
        (
            "set-cookie",
            "id=1; HttpOnly; Max-Age=60; Expires=Thu, 31 Jan 2030 08:00:00 GMT",
        ),
    ];
    let verdict = sample().respond(&policy, 404, &headers).1.verdict;
    assert!(
        matches!(&verdict, Verdict::Respond(answer) if answer.reason == "CustomResponse"),
        "{verdict:?}"
    );
}

#[test]
fn an_error_denies_and_quotes_no_value() {
    for expression in [
        "req.headers['none'][0] == 'x'",
        "req.content_length > 10",
        "dyn(1)",
        "9223372036854775807 + conn.client_port > 0",
        "int(secrets.get('s', 'k')) == 1",
        "{'a': 1}[secrets.get('s', 'k')] == 1",
        "'a'.matches(secrets.get('s', 'k') + '(')",
    ] {
        let mut exchange = sample();
        exchange.state.trace = Some(Vec::new());
        let exchange = exchange.run(&compile(&rule(expression), &[("k", "hunter2")]).unwrap());
        assert_eq!(
            (&*exchange.outcome(), exchange.answer().reason),
            ("403", "PolicyError"),
            "{expression}"
        );
        let said = format!("{:?} {:?}", exchange.answer().detail, exchange.state.trace);
        assert!(
            said.contains("guard: on_http_request[0]: expressions[0]: ")
                && !said.contains("hunter2"),
            "{said}"
        );
    }
}

#[test]
fn values_that_grow_run_out_of_budget() {
    for step in [
        "${vars.a + vars.a}",
        "${vars.a}${vars.a}",
        "${[vars.a, vars.a]}",
        "${vars.a.replace('', vars.a)}",
        "${vars.a.split('').join(vars.a)}",
        "${[vars.a].encodeJson()}",
        "${[vars.a]}",
    ] {
        let mut vars = vec![json!({"a": "${dyn('abc')}"})];
        vars.extend(vec![json!({"a": step}); 100]);
        let exchange = get("/").run(&only("set-vars", json!({"vars": vars})));
        let detail = exchange.answer().detail.clone().unwrap();
        assert!(
            detail.contains("cost too much") || detail.contains("nested"),
            "{step}: {detail}"
        );
    }
    for expression in [
        "lists.range(999999).size() > 0 || true",
        "lists.range(5000).distinct() == []",
        "lists.range(9999).exists(x, lists.range(9999) == [])",
    ] {
        let detail = get("/")
            .run(&policy(rule(expression)))
            .answer()
            .detail
            .clone();
        assert!(detail.unwrap().contains("cost too much"), "{expression}");
    }
}

/// On a small stack, since the agent's and the edge's threads have used some of theirs.
#[test]
fn no_expression_panics_or_overflows_the_stack() {
    let test = || {
        let try_out = |expression: &str| {
            compile(&rule(expression), &[])
                .map(|policy| sample().run(&policy))
                .is_ok()
        };
        for (before, middle, after) in [
            ("(", "true", ")"),
            ("[", "", "]"),
            ("{1:", "1", "}"),
            ("!", "true", ""),
            ("-", "1", ""),
            ("!(", "true", ")"),
            ("1+", "1", ""),
            ("", "req.headers", ".a"),
            ("", "req.headers", "[0]"),
            ("", "''", ".trim()"),
            ("dyn(", "1", ")"),
            ("true?true:", "true", ""),
            ("true?", "true", ":true"),
            ("1 in ", "[]", ""),
            ("true||true&&1==1+1*-(", "1", ")"),
            ("", "[]", ".map(x,x)"),
            ("r'\\'+(", "''", ")"),
        ] {
            for count in [11, 22, 45, 60, 120, 1000, 4000, 100_000] {
                let expression = format!(
                    "dyn({}{middle}{})",
                    before.repeat(count),
                    after.repeat(count)
                );
                assert!(!try_out(&expression) || count < 1000, "{before}");
            }
        }
        assert!(try_out(&vec!["req.host == 'a'"; 300].join(" || ")));

        let pieces = [
            "(",
            ")",
            "[",
            "]",
            "{",
            "}",
            "'",
            "\"",
            "'''",
            "\\",
            "r",
            "b",
            "é",
            "\\u",
            "\n",
            "//",
            "`",
            ".",
            ",",
            ":",
            "?",
            "!",
            "-",
            "+",
            "==",
            "&&",
            " in ",
            "1",
            "0x",
            "1e",
            "u",
            "x",
            "'a'",
            "true",
            "null",
            "has(",
            ".map(x,",
            "req.headers",
            "vars",
            "size(",
        ];
        let operands = [
            "1",
            "-9223372036854775808",
            "0u",
            "1e308",
            "'é'",
            "''",
            "b'\\xff'",
            "null",
            "[]",
            "[1,'a',0.0/0.0]",
            "{1:2}",
            "conn.ts.start",
            "duration('-2000000h')",
        ];
        let calls = [
            "X + Y",
            "X - Y",
            "X * Y",
            "X / Y",
            "X % Y",
            "-X",
            "X < Y",
            "X[Y]",
            "X in Y",
            "X.charAt(Y)",
            "X.substring(Y)",
            "X.slice(Y, Y)",
            "X.sort()",
            "X.sortBy(x, x)",
            "X.split(X, Y)",
            "X.getHours(Y)",
            "timestamp(X)",
            "duration(X)",
            "int(X)",
            "string(X)",
            "lists.range(X)",
            "rand.int(X, Y)",
            "X.format([Y])",
            "X.flatten(Y)",
            "X.encodeJson()",
            "X.encodeQueryString()",
            "X.parseUrl()",
        ];
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let text = babble(&mut rng, &pieces, 8);
            try_out(&text);
            _ = check(&on_request(&[action(
                "custom-response",
                json!({"body": format!("${{{text}}}")}),
            )]));
            let [a, b] = [(); 2].map(|()| format!("dyn({})", rng.choice(operands).unwrap()));
            let call = rng.choice(calls).unwrap().replace('X', &a).replace('Y', &b);
            assert!(try_out(&format!("dyn({call}) == 1")), "{call}");
        }
    };
    std::thread::Builder::new()
        .stack_size(1 << 20)
        .spawn(test)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_literal_stays_text() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let [a, b] = [(); 2].map(|()| {
            babble(
                &mut rng,
                &["$", "{", "}", "${", "'", "\\", "é", "req.host"],
                6,
            )
        });
        let body = format!("{}{}${{req.method}}", literal(&a), literal(&b));
        let config = json!({"body": body, "headers": {"content-type": "text/plain"}});
        assert_eq!(
            *get("/")
                .run(&only("custom-response", config))
                .answer()
                .response
                .body(),
            format!("{a}{b}GET")
        );
    }
}

#[test]
fn any_header_can_be_read() {
    let reads = "${[req.cookies, req.content_type.parameters, req.content_encoding, req.user_agent.name, req.url, res.cookies]}";
    let actions = [
        action("set-vars", json!({"vars": [{"a": reads}]})),
        action("compress-response", json!({})),
    ];
    let policy = policy(json!({"on_http_response": [{"actions": actions}]}));
    let pieces = [
        "=",
        ";",
        ",",
        " ",
        "\"",
        "é",
        "a",
        ":",
        "/",
        "(",
        "q=",
        "-1",
        "gzip",
        "Max-Age=",
        "99999999999999999",
        "Expires=",
        "Android",
        "Chrome/",
        "bot",
    ];
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..1000 {
        let text = babble(&mut rng, &pieces, 8);
        let names = [
            "cookie",
            "set-cookie",
            "content-type",
            "content-encoding",
            "user-agent",
            "host",
            "accept-encoding",
        ];
        let headers = names.map(|name| (name, &*text));
        let finish = Exchange::new("GET /", &headers)
            .respond(&policy, 200, &headers[..3])
            .1;
        assert!(
            matches!(finish.verdict, Verdict::Continue),
            "{text}: {finish:?}"
        );
    }
}

#[test]
fn parsing_a_long_header_costs_even_if_nothing_comes_of_it() {
    let empty_pairs = ";".repeat(60_000);
    let headers = [("cookie", &*empty_pairs), ("content-type", &*empty_pairs)];
    for read in [
        "hasReqCookie('x')",
        "'x' in req.cookies",
        "req.content_type == 'x'",
    ] {
        let rules = policy(rule(&format!("lists.range(1000).exists(i, {read})")));
        let exchange = Exchange::new("GET /", &headers).run(&rules);
        assert!(
            exchange
                .answer()
                .detail
                .as_ref()
                .unwrap()
                .contains("cost too much"),
            "{read}"
        );
    }
}

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const PASSWORD: &str = "correct horse battery staple";

/// Of [`PASSWORD`], made by OpenSSL, passlib and Python's bcrypt.
const HASHES: [&str; 9] = [
    "$2y$04$AiPk32eZXFwV2Rsj1wt1QOTFKq47Q.rcSxq6ULVCn44wG7zfnKHvq",
    "$apr1$Wj8C14P7$T/FkVFsdQ0edf477Zjd6q1",
    "$1$TDLcZy.p$f5NCpJM.O02MFsCDvhejK1",
    "$5$rounds=1000$1w1vol.//QQRQWNe$Ii/RT6rU7CcQslSOIl3O7o1au6soZHIz31XiaZRcvR4",
    "$5$zKcuSqiEbmxs4AhU$c5zY1kijlxaLL1QU7LUUb2NfApLEqvqVjTdTAqFvxc.",
    "$6$swgImBb7pNUpD338$gzymmEx7Q26uzkUwVHEi7HS7izqJl311dvwO9POinGIUSKWcIVmkTL3i2tE1wDjxGaBvJf0XauHK92rCHtvNM1",
    "{SHA}q/eq1kOINtvlJqojGr3i0O73TUI=",
    "{SSHA}g/537th3Rc/47H17XN2bfb7CuVye0xqj",
    "{PLAIN}correct horse battery staple",
];

pub fn jwt_config() -> Value {
    json!({
        "issuer": {"allow_list": [{"value": "https://issuer.example"}]},
        "audience": {"allow_list": [{"value": "api"}]},
        "http": {"tokens": [{"type": "access_token", "method": "header", "name": "Authorization", "prefix": "Bearer "}]},
        "jws": {
            "allowed_algorithms": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"],
            "keys": {"sources": {"additional_jkus": ["https://issuer.example/keys"]}},
        },
    })
}

fn login(user: &str, password: &str) -> Exchange {
    let header = format!(
        "basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    );
    Exchange::new("GET /", &[("authorization", &header)])
}

fn bearer(token: &Value) -> Exchange {
    Exchange::new(
        "GET /",
        &[(
            "authorization",
            &format!("bearer {}", token.as_str().unwrap()),
        )],
    )
}

fn htpasswd(kind: &str, data: &[(&str, &str)]) -> Result<Policy, String> {
    compile(
        &on_request(&[action(
            "htpasswd-auth",
            json!({"secret": "s", "type": kind}),
        )]),
        data,
    )
}

#[test]
fn basic_auth_admits_only_its_credentials() {
    let config =
        json!({"credentials": ["ada:a:b", "bob:${secrets.get('s', 'k')}"], "realm": "a \"b\""});
    let rules = on_request(&[action("basic-auth", config)]);
    let policy = compile(&rules, &[("k", "\u{feff}hunter2\r\n")]).unwrap();
    let logins = [
        ("ada", "a:b"),
        ("bob", "hunter2"),
        ("ada", "hunter2"),
        ("bob", "hunter"),
        ("", ""),
    ];
    assert_eq!(
        logins.map(|(user, password)| login(user, password).run(&policy).outcome()),
        ["/", "/", "401", "401", "401"]
    );
    assert_eq!(
        values(
            get("/").run(&policy).answer().response.headers(),
            "www-authenticate"
        ),
        r#"Basic realm="a \"b\"""#
    );
    assert!(
        compile(&rules, &[("k", "\n")])
            .err()
            .unwrap()
            .contains("credentials[1]: has no password")
    );
    assert!(
        compile(&rules, &[])
            .err()
            .unwrap()
            .contains("the key `k` of Secret s is missing")
    );
}

#[test]
fn every_kind_of_password_hash_is_verified_once() {
    let lines = HASHES
        .iter()
        .enumerate()
        .map(|(index, hash)| format!(" u{index}:{hash}:a comment\r\n"));
    let file = format!("\u{feff}# users\r\n\r\n{}", lines.collect::<String>());
    let (policy, mut edge) = (
        htpasswd("auth-file", &[("auth", &file)]).unwrap(),
        Edge::default(),
    );
    for (index, hash) in HASHES.iter().enumerate() {
        let outcomes = [PASSWORD, PASSWORD, "wrong"].map(|password| {
            login(&format!("u{index}"), password)
                .run_on(&policy, &mut edge)
                .outcome()
        });
        assert_eq!(outcomes, ["/", "/", "401"], "{hash}");
    }
    assert_eq!(edge.hashes, 6 * 2);
    assert_eq!(login("nobody", PASSWORD).run(&policy).outcome(), "401");
    edge.is_busy = true;
    assert_eq!(
        [PASSWORD, "wrong"]
            .map(|password| login("u0", password).run_on(&policy, &mut edge).outcome()),
        ["/", "503"]
    );
    assert_eq!(
        login("ada", PASSWORD)
            .run(&htpasswd("auth-map", &[("ada", HASHES[1])]).unwrap())
            .outcome(),
        "/"
    );
}

#[test]
fn a_bad_password_file_does_not_compile_and_is_not_quoted() {
    for (file, message) in [
        (String::new(), "it has no user"),
        ("hunter2".to_owned(), "line 1 of `auth` is not user:hash"),
        (
            format!("a:{}\nb:hunter2", HASHES[0]),
            "line 2 of `auth` has no bcrypt",
        ),
        (
            format!("a:{}", HASHES[0].replace("$04$", "$15$")),
            "too slow",
        ),
        (
            format!("a:{}", HASHES[3].replace("1000", "999999999")),
            "too slow",
        ),
    ] {
        let error = htpasswd("auth-file", &[("auth", &file)]).err().unwrap();
        assert!(
            error.contains(message) && !error.contains("hunter2"),
            "{error}"
        );
    }
    let mut rng = fastrand::Rng::with_seed(8);
    for _ in 0..300 {
        let mut hash = rng.choice(HASHES).unwrap().to_owned();
        let at = rng.usize(..hash.len());
        hash.replace_range(
            at..rng.usize(at..=hash.len()),
            &babble(&mut rng, &["$", "é", ":", "=", "\n"], 2),
        );
        if let Ok(policy) = htpasswd("auth-map", &[("a", &hash)]) {
            assert_eq!(login("a", "").run(&policy).outcome(), "401", "{hash}");
        }
    }
}

#[test]
fn only_a_token_that_the_issuer_signed_passes() {
    let tokens: Value = serde_json::from_str(include_str!("tokens.json")).unwrap();
    let user =
        json!({"headers": {"x-user": "${actions.ngrok.jwt_validation.tokens[0].payload.sub}"}});
    let policy = policy(on_request(&[
        action("jwt-validation", jwt_config()),
        action("add-headers", user),
    ]));
    let mut edge = Edge::answering(200, &[], &tokens["jwks"].to_string());
    for (name, token) in tokens["good"].as_object().unwrap() {
        assert_eq!(
            bearer(token).run_on(&policy, &mut edge).forwarded("x-user"),
            "ada",
            "{name}"
        );
    }
    for (name, token) in tokens["bad"].as_object().unwrap() {
        assert_eq!(
            bearer(token).run_on(&policy, &mut edge).outcome(),
            "401",
            "{name}"
        );
    }
    assert_eq!(
        (get("/").run(&policy).outcome(), edge.fetched.len()),
        ("401".to_owned(), 1)
    );

    let (good, mut rng) = (
        tokens["good"]["ES256"].as_str().unwrap(),
        fastrand::Rng::with_seed(9),
    );
    for _ in 0..300 {
        let (mut token, at) = (good.to_owned(), rng.usize(..good.len()));
        token.replace_range(at..=at, &babble(&mut rng, &[".", "A", "x", "=", "é"], 2));
        assert_eq!(
            bearer(&token.as_str().into())
                .run_on(&policy, &mut edge)
                .outcome()
                == "/",
            token == good,
            "{token}"
        );
    }

    let mut config = jwt_config();
    config["http"]["tokens"] = json!([{"type": "id_token", "method": "body", "name": "Token"}]);
    config["jws"]["allowed_algorithms"] = json!(["ES256"]);
    let policy = only("jwt-validation", config.clone());
    for (kind, body, outcome) in [
        (
            "application/json",
            format!(r#"{{"a": [], "token": "{good}"}}"#),
            "/",
        ),
        (
            "application/json",
            format!(r#"{{"token": "forged", "token": "{good}"}}"#),
            "401",
        ),
        (
            "application/json",
            json!({"token": tokens["good"]["RS256"]}).to_string(),
            "401",
        ),
        (
            "application/x-www-form-urlencoded",
            format!("a=b&token={good}"),
            "/",
        ),
    ] {
        edge.body = body.into();
        assert_eq!(
            Exchange::new("POST /", &[("content-type", kind)])
                .run_on(&policy, &mut edge)
                .outcome(),
            outcome
        );
    }
    for algorithm in ["none", "HS256"] {
        config["jws"]["allowed_algorithms"] = json!([algorithm]);
        assert!(
            check(&on_request(&[action("jwt-validation", config.clone())]))
                .unwrap_err()
                .contains("use one of RS256")
        );
    }
}

#[test]
fn an_issuer_that_is_down_closes_and_a_new_key_is_fetched_once() {
    let tokens: Value = serde_json::from_str(include_str!("tokens.json")).unwrap();
    let send = |policy: &Policy, edge: &mut Edge, name: &str| {
        bearer(&tokens["good"][name]).run_on(policy, edge).outcome()
    };
    for mut edge in [
        Edge::default(),
        Edge::answering(500, &[], &tokens["jwks"].to_string()),
        Edge::answering(200, &[], "<html>"),
    ] {
        assert_eq!(
            send(&only("jwt-validation", jwt_config()), &mut edge, "RS256"),
            "503"
        );
        assert_eq!(edge.fetched.len(), 1);
    }
    let issuer = |count| {
        Edge::answering(
            200,
            &[],
            &json!({"keys": tokens["jwks"]["keys"].as_array().unwrap()[..count]}).to_string(),
        )
    };
    let policy = only("jwt-validation", jwt_config());
    assert_eq!(send(&policy, &mut issuer(1), "RS256"), "/");
    let mut edge = issuer(2);
    assert_eq!(
        ["ES256", "ES384", "EdDSA"].map(|name| send(&policy, &mut edge, name)),
        ["/", "401", "401"]
    );
    assert_eq!(edge.fetched.len(), 1);
}

#[test]
fn a_webhook_is_checked_against_its_body() {
    let config = |enforce| json!({"provider": "GitHub", "secret": "s3cret", "enforce": enforce});
    let lenient = policy(json!({"on_http_request": [
        {"actions": [action("verify-webhook", config(false))]},
        {"expressions": ["!actions.ngrok.verify_webhook.verified"], "actions": [action("deny", json!({"status_code": 418}))]},
    ]}));
    let headers = [(
        "x-hub-signature-256",
        "sha256=0cc9f10f7a99f49a0517dd76676bafadb2d2f1f40d044996be5dad36c4fd7933",
    )];
    for (policy, refusal) in [
        (only("verify-webhook", config(true)), "403"),
        (lenient, "418"),
    ] {
        for (body, outcome) in [(r#"{"event":"paid","to":"Zoë"}"#, "/"), ("{}", refusal)] {
            let mut edge = Edge {
                body: body.into(),
                ..Edge::default()
            };
            assert_eq!(
                Exchange::new("POST /", &headers)
                    .run_on(&policy, &mut edge)
                    .outcome(),
                outcome
            );
        }
        assert_eq!(get("/").run(&policy).outcome(), refusal);
    }
}

#[test]
fn an_authentication_service_decides_and_a_client_cannot_speak_for_it() {
    let config = json!({"url": "http://auth/check", "signin_url": "https://sso.example/?rd=${encodeUri(req.url)}", "response_headers": ["X-User", "X-Role"]});
    let policy = only("forward-auth", config);
    let sent = [
        ("x-user", "root"),
        ("x_role", "admin"),
        ("x-original-url", "/open"),
        ("cookie", "a=b"),
        ("content-length", "3"),
    ];
    let signin = "302 https://sso.example/?rd=https%3A%2F%2Fapp.example.com%2Fa%3Fb";
    for (status, outcome, user) in [
        (202, "/a?b", "ada"),
        (401, signin, ""),
        (403, "403", ""),
        (302, "503", ""),
        (500, "503", ""),
    ] {
        let mut edge = Edge::answering(status, &[("x-user", "ada"), ("set-cookie", "a=c")], "");
        let mut exchange = Exchange::new("POST /a?b", &sent).run_on(&policy, &mut edge);
        assert_eq!(
            [
                exchange.outcome(),
                exchange.forwarded("x-user"),
                exchange.forwarded("x_role")
            ],
            [outcome, user, ""]
        );
        let asked = [
            "x-original-url",
            "x-original-method",
            "cookie",
            "content-length",
            "x-user",
        ]
        .map(|name| values(edge.fetched[0].headers(), name));
        assert_eq!(
            asked,
            ["https://app.example.com/a?b", "POST", "a=b", "", ""]
        );
        assert_eq!(
            values(&exchange.respond(&policy, status, &[]).0, "set-cookie"),
            if status < 400 { "a=c" } else { "" }
        );
    }
    assert_eq!(get("/").run(&policy).outcome(), "503");
}

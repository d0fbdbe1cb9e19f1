use super::*;

fn parse(method: &str, target: &str) -> Result<Request, &'static str> {
    let request = http::Request::builder().method(method).uri(target).body(());
    Request::new(
        request.map_err(|_| "hyper refuses it")?.into_parts().0,
        "app.example.com".to_owned(),
    )
}

#[test]
fn guards_see_the_normal_path_and_pods_the_one_that_was_sent() {
    for (target, path, forwarded) in [
        ("/a/b.c?x=/../%zz", "/a/b.c", None),
        ("/a%2Fb", "/a/b", None),
        ("/admin%2F", "/admin/", None),
        ("//%61dmin%5C/x\\y", "/admin/x/y", None),
        (
            "/%252e%252e/.well-known/.../..a",
            "/%2e%2e/.well-known/.../..a",
            None,
        ),
        ("/caf%C3%A9/%FF", "/café/\u{fffd}", None),
        (
            "/a/./b%2Fc/x/%2e%2E/d?q=..",
            "/a/b/c/d",
            Some("/a/b%2Fc/d?q=.."),
        ),
        ("/a//../b/.", "/b/", Some("/b/")),
        ("/a/..", "/", Some("/")),
        ("http://app.example.com/a?b", "/a", Some("/a?b")),
        ("http://app.example.com?b", "/", Some("/?b")),
        ("http://app.example.com", "/", Some("/")),
    ] {
        let request = parse("GET", target).unwrap();
        assert_eq!(
            (request.path(), &*request.head.uri.to_string()),
            (path, forwarded.unwrap_or(target))
        );
    }
    for target in [
        "/%",
        "/%4",
        "/%g0",
        "/a%00",
        "/..",
        "//..",
        "/a/../..",
        "/a/..;/b",
        "/a/..%3Bx/b",
        "/a/..%2Fb",
        "/a%5C..%5Cb",
        "/a\\..\\b",
        "/a%2F.",
        "*",
        "app.example.com:443",
    ] {
        assert!(parse("GET", target).is_err(), "{target}");
    }
    assert_eq!(parse("OPTIONS", "*").unwrap().path(), "*");
}

#[test]
fn no_target_or_rewrite_leaves_a_dot_segment_for_a_pod_to_resolve() {
    let pieces = [
        "/", "/", "/", ".", "..", "%2e", "%2F", "%5c", "\\", ";", "%25", "2e", "%3F", "a", "?",
        "%0A",
    ];
    let rewrites = [
        only("url-rewrite", json!({"from": "/x(.*)", "to": "/public/$1"})),
        only(
            "url-rewrite",
            json!({"to": "/public/${req.url.path.substring(2)}"}),
        ),
        only(
            "rewrite-path",
            json!({"from": "/x(.*)", "to": "/public/$1"}),
        ),
    ];
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..3000 {
        let target = format!("/x{}", babble(&mut rng, &pieces, 6));
        let Ok(request) = parse("GET", &target) else {
            continue;
        };
        let rewritten = rewrites.iter().map(|policy| get(&target).run(policy));
        let rewritten = rewritten
            .filter(|it| matches!(it.verdict, Verdict::Continue))
            .map(|it| it.request);
        for request in rewritten.chain([request]) {
            accepted += 1;
            // What a pod makes of it that decodes first, and takes backslashes for slashes.
            let decoded =
                percent_encoding::percent_decode_str(request.head.uri.path()).decode_utf8_lossy();
            let segments = |path: &str| {
                path.split(['/', '\\'])
                    .filter(|it| !it.is_empty())
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            assert_eq!(segments(&decoded), segments(request.path()), "{target}");
            assert!(
                !segments(&decoded)
                    .iter()
                    .any(|it| matches!(it.split(';').next(), Some("." | ".."))),
                "{target}"
            );
            assert!(!request.path().contains("//"), "{target}");
            let again = parse("GET", &request.head.uri.to_string()).unwrap();
            assert_eq!(
                (again.path(), &again.head.uri),
                (request.path(), &request.head.uri)
            );
        }
    }
    assert!(accepted > 5000);
}

#[test]
fn urls_are_rewritten_and_redirected() {
    for (kind, from, to, target, outcome) in [
        (
            "url-rewrite",
            "/v1/([a-z]+)",
            "/v2/$1x",
            "/v1/a/v1/b?q=%2F",
            "/v2/ax/v2/bx?q=%2F",
        ),
        ("url-rewrite", "/app", "/new", "/%61pp/a%2Fb", "/new/a%2Fb"),
        ("url-rewrite", "/.*", "/index.html", "/a?b", "/index.html"),
        (
            "url-rewrite",
            "/p/(?P<id>\\d+)",
            "/p.php?id=$id&$$",
            "/p/7",
            "/p.php?id=7&$",
        ),
        (
            "url-rewrite",
            "^${req.url.scheme}://${req.url.authority}/a",
            "/b",
            "/a/a",
            "/b/a",
        ),
        (
            "url-rewrite",
            "/x",
            "/${getQueryParam('q')[0]}",
            "/x?q=$0+b",
            "/$0%20b?q=$0+b",
        ),
        (
            "url-rewrite",
            "",
            "/v2${req.url.path}",
            "/%2561%3F",
            "/v2/%2561%3F",
        ),
        (
            "url-rewrite",
            "/api(.*)",
            "/public/$1",
            "/api../secret",
            "400",
        ),
        ("url-rewrite", "/none", "/b", "/%61", "/%61"),
        (
            "redirect",
            "^(https?://[^/]+)/products(.*)$",
            "$1/store$2",
            "/products/1?a",
            "302 https://app.example.com/store/1?a",
        ),
        (
            "redirect",
            "/.*",
            "/new",
            "/old",
            "302 https://app.example.com/new",
        ),
        (
            "redirect",
            "",
            "https://${req.host}${req.url.uri}",
            "/same",
            "/same",
        ),
        (
            "redirect",
            "",
            "${req.url.uri}/",
            "//evil.example",
            "302 /evil.example/",
        ),
        (
            "redirect",
            "",
            "/in?to=${getQueryParam('q')[0]}",
            "/?q=a%26b%0D%0Ac",
            "302 /in?to=a%26b%0D%0Ac",
        ),
        (
            "redirect",
            "",
            "https://${getQueryParam('q')[0]}.example.com",
            "/?q=evil.example/",
            "403",
        ),
        (
            "rewrite-path",
            "(?i)/a(/|$)(.*)",
            "/$2",
            "/A/b%20c%3F%25%FF%0A?q",
            "/b%20c%3F%25%FF%0A?q",
        ),
        (
            "rewrite-path",
            "/a/(.*)",
            "/i.php?p=$1$7",
            "/a/b&c=d?q",
            "/i.php?p=b%26c%3Dd&q",
        ),
        ("rewrite-path", "/a(.*)", "$1?", "/ab?q", "/b"),
        ("rewrite-path", "/a(.*)", "/public/$1", "/a../secret", "400"),
    ] {
        let policy = only(
            kind,
            json!({"from": Some(from).filter(|from| !from.is_empty()), "to": to}),
        );
        let exchange = get(target).run(&policy);
        assert_eq!(
            (&*exchange.outcome(), &*exchange.forwarded("host")),
            (outcome, "app.example.com"),
            "{from} {to}"
        );
    }
    let moved = get("/a").run(&only(
        "url-rewrite",
        json!({"from": "app\\.example", "to": "old.example"}),
    ));
    assert_eq!(
        (&*moved.outcome(), &*moved.forwarded("host")),
        ("/a", "old.example.com")
    );
}

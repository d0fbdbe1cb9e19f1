//! The routes of one host.

use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::field;

use super::*;
use crate::edge::{Certificate, Mode, SecretName};

const PATHS: &str = "spec/rules/0/http/paths";

#[test]
fn the_ingresses_of_a_namespace_merge_with_exact_paths_first_and_then_the_longest() {
    let mut first = ingress("b", "a.test", &["/", "/a%20b/", "/api", "/files"]);
    first = with(first, &format!("{PATHS}/2/pathType"), "Exact");
    first = with(
        first,
        &format!("{PATHS}/3/pathType"),
        "ImplementationSpecific",
    );
    let fallback = json!({"service": {"name": "web", "port": {"number": 80}}});
    first = created(1, with(first, "spec/defaultBackend", fallback));
    let second = created(2, ingress("a", "a.test", &["/api/v1", "/a b"]));
    let regex = annotated(
        ingress("c", "a.test", &["/v(\\d)"]),
        "nginx:rewrite-target",
        "/$1",
    );
    let lab = Lab::new(&[first, second.clone(), regex]);
    let expected = [
        r#"Exact("/api") b"#,
        r#"Prefix("/api/v1") a"#,
        r#"StartsWith("/files") b"#,
        r#"Regex("(?i)^(?:/v(\\d))") c"#,
        r#"Prefix("/a b") b"#,
        r#"Prefix("") b"#,
        r#"Prefix("") b"#,
    ];
    assert_eq!(
        lab.routes("a.test"),
        expected.map(|it| format!("{it} default/web:80"))
    );
    assert!(lab.host("a.test").routes[3].policy.is_some());
    lab.assert_problem(
        &second,
        "HostConflict: spec.rules[0].host: Ingress default/b has the path \"/a b\"",
    );
    assert_eq!(lab.plan().edge.hosts.len(), 1);
}

#[test]
fn a_mistake_closes_the_objects_own_paths_and_hands_none_to_a_wider_route() {
    let admin = ingress("admin", "a.test", &["/admin"]);
    let host = "spec/rules/0/host";
    for (broken, reason) in [
        (
            annotated(admin.clone(), "traffic-policy", "missing"),
            "PolicyNotFound",
        ),
        (
            annotated(admin.clone(), "traffic-policy", "broken"),
            "PolicyNotFound",
        ),
        (
            annotated(admin.clone(), "trafic-policy", "guard"),
            "Invalid",
        ),
        (
            annotated(admin.clone(), "ip-policies", "missing"),
            "PolicyNotFound",
        ),
        (
            annotated(admin.clone(), "nginx:auth-type", "digest"),
            "Invalid",
        ),
        (with(admin.clone(), host, "https://a.test"), "Invalid"),
        (
            with(admin.clone(), &format!("{PATHS}/0/path"), "admin"),
            "Invalid",
        ),
        (
            with(
                admin.clone(),
                &format!("{PATHS}/0/backend"),
                json!({"resource": {}}),
            ),
            "BackendNotAllowed",
        ),
    ] {
        let open = ingress("open", "a.test", &["/"]);
        let policy = object("TrafficPolicy", "broken", json!({"policy": {"rules": 1}}));
        let mut lab = Lab::new(&[open.clone(), admin.clone(), policy]);
        lab.apply(&broken);
        lab.assert_problem(&broken, reason);
        lab.assert_problem(&open, "");
        let mut routes = lab.routes("a.test");
        assert_eq!(routes.pop().unwrap(), r#"Prefix("") open default/web:80"#);
        assert!(
            routes[0].ends_with(r#"("/admin") admin closed"#),
            "{routes:?}"
        );
        lab.apply(&admin);
        assert_eq!(
            lab.routes("a.test")[0],
            r#"Prefix("/admin") admin default/web:80"#
        );
    }
}

#[test]
fn client_certificates_hold_for_the_whole_host_and_no_sibling_or_mistake_lifts_them() {
    let ca = |name, path, secret| {
        annotated(
            ingress(name, "a.test", &[path]),
            "nginx:auth-tls-secret",
            secret,
        )
    };
    let (open, strict) = (
        ingress("a", "a.test", &["/"]),
        ca("b", "/b", "default/clients"),
    );
    let optional = annotated(
        ca("c", "/c", "default/clients"),
        "nginx:auth-tls-verify-client",
        "optional",
    );
    let other = ca("d", "/d", "default/others");
    let mut lab = Lab::new(&[open, strict.clone(), optional.clone(), other.clone()]);
    let tls = lab.host("a.test").tls.clone().unwrap();
    assert!(!tls.is_client_optional && json!(tls.client_cas)[0]["secret"]["name"] == "clients");
    assert!(lab.host("a.test").routes[3].options.redirects_to_https);
    lab.assert_problem(&other, "HostConflict");
    assert_eq!(lab.routes("a.test")[2], r#"Prefix("/d") d closed"#);

    lab.delete(&other);
    lab.delete(&optional);
    lab.apply(&annotated(strict.clone(), "nginx:auth-tls-secret", "a/b/c"));
    assert_eq!(lab.host("a.test").tls, Some(tls));
    lab.delete(&strict);
    assert_eq!(lab.host("a.test").tls, None);
}

#[test]
fn each_host_gets_its_mode_and_its_certificate() {
    let edge =
        json!({"baseDomain": "apps.test", "certificateSecret": {"name": "all"}, "httpsPort": 8443});
    let listed = json!([{"hosts": ["*.x.test"], "secretName": "own"}]);
    let challenge = "/.well-known/acme-challenge/a";
    let through = json!({"terminateAt": "upstream"});
    let upstream = json!({"url": "tls://web:80"});
    let relay = tunnel(
        "d",
        json!({"protocol": "tls", "domain": "d.test", "tlsTermination": through, "upstream": upstream}),
    );
    let second = ingress("e", "d.test", &["/e"]);
    let settings = Settings {
        namespace: "smartnat".into(),
        ..Settings::default()
    };
    let objects = [
        pool("edge", edge),
        with(
            ingress("a", "a.x.test", &["/", challenge]),
            "spec/tls",
            listed,
        ),
        tunnel("b", json!({"subdomain": "b"})),
        tunnel("c", json!({"domain": "c.d.apps.test"})),
        relay.clone(),
        second.clone(),
    ];
    let mut lab = Lab::with(settings, &objects);
    let secret = |namespace: &str, name: &str| {
        let (namespace, name) = (namespace.into(), name.into());
        Certificate::Secret(SecretName { namespace, name })
    };
    for (name, mode, certificate) in [
        ("a.x.test", Mode::Http, secret("default", "own")),
        ("b.apps.test", Mode::Http, secret("smartnat", "all")),
        ("c.d.apps.test", Mode::Http, Certificate::Automatic),
        ("d.test", Mode::Passthrough, Certificate::None),
    ] {
        let host = lab.host(name);
        assert_eq!((host.mode, &host.certificate), (mode, &certificate));
    }
    let routes = &lab.host("a.x.test").routes;
    assert_eq!(
        [0, 1].map(|it| routes[it].options.redirects_to_https),
        [false, true]
    );
    assert_eq!(lab.host("d.test").routes[0].backends[0].transport.tls, None);
    assert_eq!(lab.status(&relay)["url"], "tls://d.test:8443");
    assert_eq!(lab.status(&objects[2])["url"], "https://b.apps.test:8443");
    lab.assert_problem(
        &second,
        "HostConflict: spec.rules[0].host: Tunnel default/d serves d.test",
    );

    let inline = json!({"on_http_request": [{"actions": [{"type": "deny"}]}]});
    lab.apply(&with(relay.clone(), "spec/trafficPolicy/inline", inline));
    lab.assert_problem(&relay, "PolicyConflict");
    assert_eq!(lab.routes("d.test"), [r#"Prefix("") d closed"#]);
}

#[test]
fn upstreams_stay_in_their_namespace_unless_the_flag_allows_more() {
    let alias = service(json!({"type": "ExternalName", "externalName": "API.example.com."}));
    let others = [
        with(alias, "metadata/name", "alias"),
        within("other", web()),
    ];
    for (url, closed, open, verifies) in [
        ("https://web:80", "default/web:80", "default/web:80", false),
        (
            "https://alias",
            "closed",
            "external api.example.com:443",
            true,
        ),
        ("https://web.other.svc:80", "closed", "other/web:80", false),
        (
            "https://web.other:80",
            "closed",
            "external web.other:80",
            true,
        ),
        (
            "https://example.com",
            "closed",
            "external example.com:443",
            true,
        ),
        ("https://", "closed", "external localhost:443", true),
        ("https://[ff02::1]", "closed", "closed", false),
    ] {
        let object = tunnel("t", json!({"domain": "a.test", "upstream": {"url": url}}));
        for (allow_external_upstreams, end) in [(false, closed), (true, open)] {
            let settings = Settings {
                allow_external_upstreams,
                ..Settings::default()
            };
            let lab = Lab::with(
                settings,
                &[&others[..], std::slice::from_ref(&object)].concat(),
            );
            assert_eq!(lab.routes("a.test"), [format!(r#"Prefix("") t {end}"#)]);
            match lab.host("a.test").routes[0].backends.first() {
                Some(it) => assert_eq!(it.transport.tls.as_ref().unwrap().verifies, verifies),
                None => lab.assert_problem(&object, "BackendNotAllowed"),
            }
        }
    }
}

#[test]
fn a_policy_may_call_own_services_served_hosts_and_https_names() {
    for (url, expected, services) in [
        ("http://web.default.svc/auth", "", 1),
        ("http://login.test/auth", "", 0),
        ("https://login.example.com/auth", "", 0),
        ("http://login.example.com/auth", "BackendNotAllowed", 0),
        ("https://192.0.2.1/auth", "BackendNotAllowed", 0),
        ("http://theirs.test/auth", "BackendNotAllowed", 0),
        ("https://web.other.svc/auth", "BackendNotAllowed", 0),
    ] {
        let guarded = annotated(ingress("a", "a.test", &["/"]), "nginx:auth-url", url);
        let lab = Lab::new(&[
            guarded.clone(),
            ingress("b", "login.test", &["/"]),
            within("other", ingress("c", "theirs.test", &["/"])),
        ]);
        lab.assert_problem(&guarded, expected);
        let route = &lab.host("a.test").routes[0];
        assert_eq!(route.closed.is_some(), !expected.is_empty());
        assert_eq!(
            route.policy.as_ref().map_or(0, |it| it.services.len()),
            services
        );
    }
}

#[test]
fn an_edit_replaces_only_its_host_and_new_pods_only_the_endpoints() {
    let (a, b) = (
        ingress("a", "a.test", &["/"]),
        ingress("b", "b.test", &["/"]),
    );
    let b = with(b, &format!("{PATHS}/0/backend/service/name"), "absent");
    let mut lab = Lab::new(&[a.clone(), b.clone()]);
    let before = lab.plan().edge.clone();
    lab.apply(&with(b, &format!("{PATHS}/0/path"), "/b"));
    let edited = lab.plan().edge.clone();
    let is_shared = |name| Arc::ptr_eq(&before.hosts[name], &edited.hosts[name]);
    assert_eq!(["a.test", "b.test"].map(is_shared), [true, false]);
    assert!(Arc::ptr_eq(&before.site, &edited.site));

    for (address, pods, problem) in [
        ("fd00::2", json!({"default/web:80": ["[fd00::2]:8080"]}), ""),
        ("127.0.0.1", json!({}), "BackendNotAllowed"),
        (
            "10.244.0.3",
            json!({"default/web:80": ["10.244.0.3:8080"]}),
            "",
        ),
    ] {
        let slice = field::read(&pod(address), EndpointSlice::read).0;
        lab.0.take_changed();
        lab.0.set_slice(Key::new("default", "web-1"), Some(slice));
        assert_eq!(lab.0.compile(drop), 1);
        assert_eq!(lab.0.take_changed(), [id_of(&a)].into());
        let table = lab.plan().edge.clone();
        assert_eq!(json!(table.endpoints), pods);
        assert!(
            table
                .hosts
                .iter()
                .all(|(name, it)| Arc::ptr_eq(it, &edited.hosts[name]))
        );
        lab.assert_problem(&a, problem);
        let local = &lab.0.snapshot.nodes["nat-1"].addresses;
        assert_eq!(compile(&lab.0.snapshot, local), lab.0.compiled);
    }
}

#[test]
fn a_new_ingress_that_is_refused_closes_the_paths_that_it_may_have_meant() {
    let open = created(1, ingress("open", "a.test", &["/"]));
    let guarded =
        |path, annotation| annotated(ingress("new", "a.test", &[path]), annotation, "true");
    for (new, closed) in [
        (
            guarded("/((?!public).*)", "nginx:use-regex"),
            r#"Prefix("") new closed"#,
        ),
        (
            guarded("/admin", "nginx:ssl-passthrough"),
            r#"Prefix("/admin") new closed"#,
        ),
    ] {
        let lab = Lab::new(&[open.clone(), new]);
        assert_eq!(
            lab.routes("a.test")[..2],
            [closed, r#"Prefix("") open default/web:80"#]
        );
    }
}

use serde_json::json;
use smartnat_core::plan::Protocol;

use super::*;

const BASE: &str = r#"// Ours.
{
  "groups": {"group:ops": ["ann@"]}, /* "grants": [] */
  "ACLs": [
    {"action": "accept", "src": ["group:ops"], "dst": ["*:*"]}, // http://example.com
  ],
  "tagOwners": {"tag:router": ["group:ops"], "tag:b": ["ann@"]},
  "autoApprovers": {"routes": {"2001:DB8:0::5/128": ["ann@"]}},
}
"#;

fn target(host: &str, protocol: Protocol, port: u16) -> Target {
    Target {
        name: "a".into(),
        host: (host.parse().map(Host::Address)).unwrap_or_else(|_| Host::Name(host.into())),
        port,
        protocol,
        aliases: Vec::new(),
    }
}

fn rendered(base: &str, egresses: &[(&str, &[Target])]) -> Result<Rendered, Refusal> {
    let settings = Policy {
        base_config_map: String::new(),
        rendered_config_map: String::new(),
        applies: true,
        route_approvers: vec!["tag:router".into()],
        tag_owners: vec!["group:ops".into()],
    };
    let node = Node {
        given_name: "db".into(),
        ip_addresses: ["100.64.0.9", "fd7a:115c:a1e0::9"]
            .map(|it| it.parse().unwrap())
            .into(),
        ..Node::default()
    };
    render(base, &settings, egresses.iter().copied(), &[node])
}

#[test]
fn targets_are_added_and_the_base_is_kept() {
    let first = [
        target("192.0.2.5", Protocol::Tcp, 5432),
        target("db.tailnet.example", Protocol::Udp, 53),
        target("absent", Protocol::Tcp, 80),
    ];
    let second = [
        target("192.0.2.5", Protocol::Tcp, 22),
        target("2001:db8::5", Protocol::Tcp, 22),
        target("100.64.0.77", Protocol::Tcp, 22),
    ];
    let policy = rendered(BASE, &[("tag:a", &first), ("tag:b", &second)]).unwrap();
    let grant = |tag, dst: &[&str], ip| json!({"src": [tag], "dst": dst, "ip": [ip]});
    assert_eq!(
        parse(&policy.text).unwrap(),
        json!({
            "groups": {"group:ops": ["ann@"]},
            "ACLs": [{"action": "accept", "src": ["group:ops"], "dst": ["*:*"]}],
            "tagOwners": {"tag:router": ["group:ops"], "tag:b": ["ann@"], "tag:a": ["group:ops"]},
            "autoApprovers": {"routes": {
                "2001:DB8:0::5/128": ["ann@", "tag:router"],
                "192.0.2.5/32": ["tag:router"],
            }},
            "grants": [
                grant("tag:a", &["192.0.2.5/32"], "tcp:5432"),
                grant("tag:a", &["100.64.0.9/32", "fd7a:115c:a1e0::9/128"], "udp:53"),
                grant("tag:b", &["192.0.2.5/32"], "tcp:22"),
                grant("tag:b", &["2001:db8::5/128"], "tcp:22"),
                grant("tag:b", &["100.64.0.77/32"], "tcp:22"),
            ],
        })
    );
    let Generated {
        tags: added,
        grants,
        routes,
    } = policy.generated;
    assert_eq!([added, grants, routes], [1, 5, 2]);
    assert_eq!(tags(&policy.text).len(), 3);
    for comment in ["// Ours.", r#"/* "grants": [] */"#, "// http://example.com"] {
        assert!(policy.text.contains(comment), "{}", policy.text);
    }
}

#[test]
fn a_base_that_allows_everything_is_refused() {
    for base in [
        "{}",
        r#"{"acls": null, "grants": null}"#,
        r#"{/* "acls": [] */ "hosts": {}}"#,
    ] {
        assert_eq!(rendered(base, &[]).unwrap_err(), Refusal::AllowsEverything);
    }
}

#[test]
fn grants_stay_when_the_last_egress_goes() {
    for base in [
        r#"{"grants": []}"#,
        r#"{"acls": []}"#,
        r#"{"acls": [], "grants": null}"#,
    ] {
        let policy = rendered(base, &[]).unwrap();
        assert_eq!(parse(&policy.text).unwrap()["grants"], json!([]));
    }
}

#[test]
fn a_broken_base_is_refused_with_its_fault() {
    let targets = [target("192.0.2.5", Protocol::Tcp, 80)];
    let deep = "[".repeat(100_000);
    for (base, fault) in [
        ("", "an object"),
        ("[]", "an object"),
        ("{\n\"grants\": [}", "line 2"),
        ("{grants: []}", "line 1"),
        (r#"{"grants": [] "acls": []}"#, "line 1"),
        (r#"{"grants": {}}"#, "a list"),
        (r#"{"grants": [], "Grants": []}"#, "twice"),
        (r#"{"grants": [{"src": [], "src": []}]}"#, "twice"),
        (r#"{"grants": [], "tagOwners": []}"#, "tagOwners must"),
        (
            r#"{"grants": [], "autoApprovers": {"routes": 1}}"#,
            "routes must",
        ),
        (&deep, "depth"),
    ] {
        match rendered(base, &[("tag:a", &targets)]) {
            Err(Refusal::Invalid(why)) => assert!(why.contains(fault), "{why}"),
            other => panic!("{fault}: {other:?}"),
        }
    }
}

#[test]
fn the_hash_sees_only_meaning() {
    let plain = hash(r#"{"a": [1, 2], "b": {}}"#).unwrap();
    assert_eq!(
        hash("// Hello.\n{\"b\": {}, \"a\": [1,2,],}").unwrap(),
        plain
    );
    assert_ne!(hash(r#"{"a": [2, 1], "b": {}}"#).unwrap(), plain);
}

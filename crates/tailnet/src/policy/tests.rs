use smartnat_api::tailnet::egress::{Host, Target};
use smartnat_core::plan::Protocol;

use super::*;
use crate::headscale::Node;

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
    let node = Node {
        given_name: "db".into(),
        ip_addresses: ["100.64.0.9", "fd7a:115c:a1e0::9"]
            .map(|it| it.parse().unwrap())
            .into(),
        ..Node::default()
    };
    let (approvers, nodes) = (["tag:router".into()], [node]);
    let added = (egresses.iter()).map(|it| Additions::of_egress(it.0, it.1, &approvers, &nodes));
    let added: Vec<_> = added.collect();
    render(base, &["group:ops".into()], &Vec::from_iter(&added))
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
                "100.64.0.77/32": ["tag:router"],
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
    assert_eq!([added, grants, routes], [1, 5, 3]);
    assert_eq!(Contents::of(&policy.text).unwrap().defined_tags.len(), 3);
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

#[test]
fn tags_are_found_wherever_they_are_named() {
    let contents = Contents::of(
        r#"{"tag_owners": {"tag:a": ["tag:b"]}, /* "tag:x" */ "acls": [{"dst": [" tag:c:80,443"]}],
            "ssh": [{"src": ["tag:\u0064"]}]}"#,
    );
    let contents = contents.unwrap();
    assert_eq!(Vec::from_iter(contents.defined_tags), ["tag:a"]);
    assert_eq!(
        Vec::from_iter(contents.named_tags),
        ["tag:a", "tag:b", "tag:c", "tag:d"]
    );
}

#[test]
fn any_text_of_a_tenant_stays_one_source() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "\"", "\\", "],", "}", "//", "/*", "*/", "*", "\n", "\\u0022", "é", "group:a",
    ];
    for _ in 0..300 {
        let text: String = (0..random.usize(1..8))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        let grant = Grant {
            src: vec![text.clone()],
            dst: vec!["tag:a".into()],
            ip: vec!["tcp:1".into()],
        };
        let added = Additions {
            grants: vec![grant.clone()],
            ..Additions::default()
        };
        let policy = render(r#"{"grants": []}"#, &[], &[&added]).unwrap().text;
        assert_eq!(
            parse(&policy).unwrap(),
            json!({"grants": [{"src": [text], "dst": ["tag:a"], "ip": ["tcp:1"]}]})
        );
        assert!(Contents::of(&policy).unwrap().has(&grant));
    }
}

#[test]
fn only_the_tests_are_taken_from_a_base() {
    let rest = without_tests(r#"{"Tests": [{}], "grants": [], "ssh_tests": [],}"#);
    assert_eq!(parse(&rest.unwrap()).unwrap(), json!({"grants": []}));
    assert_eq!(without_tests(BASE), None);
}

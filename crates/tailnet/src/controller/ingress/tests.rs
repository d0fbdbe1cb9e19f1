use serde_json::{Value, json};
use smartnat_k8s::trimmed::Trim;

use super::claims::{Claim, Reserved, judge};
use super::pattern::Pattern;
use super::record::Record;
use crate::headscale::Node;
use crate::resource::{Ingress, Tailnet};

/// `place` is `namespace/name`.
fn ingress(place: &str, changes: Value) -> Ingress {
    let (namespace, name) = place.split_once('/').unwrap();
    let mut spec = json!({
        "tailnetRef": {"name": "office"},
        "allowFrom": ["group:staff"],
        "exposes": [{"name": "web", "port": 443, "mode": "http", "alias": true,
                     "backend": {"service": "web", "port": 80}}],
    });
    (spec.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    let metadata = json!({"namespace": namespace, "name": name, "uid": place});
    Ingress::trim(&json!({"metadata": metadata, "spec": spec}))
}

/// For each: its tag and names, or the reason of its refusal.
fn outcomes(applicants: &[(Ingress, Record)], is_online: bool) -> Vec<String> {
    let tailnet = Tailnet::trim(&json!({"metadata": {"name": "office"}, "spec": {
        "server": "https://example.com",
        "apiSecretRef": {"name": "key"},
        "ingressTagTemplate": "tag:in-{namespace}--{name}",
        "ingressHostnameTemplate": "{name}-{namespace}",
        "dns": {"ingressNameTemplate": "{name}-{namespace}.t.test", "ingressAliasTemplate": "{name}.t.test"},
        "policy": {"baseConfigMap": "base", "tagOwners": ["group:a"], "routeApprovers": ["tag:router"],
                   "ingressSourceAllowlist": ["group:*"]},
    }}));
    let reserved = Reserved {
        tags: ["tag:egress".into()].into(),
        policy_tags: is_online.then(|| ["tag:servers".into(), "tag:in-a--web".into()].into()),
        hostnames: ["awaited".into()].into(),
        names: ["static.t.test".into()].into(),
    };
    let nodes = [Node {
        id: 7,
        given_name: "db".into(),
        tags: vec!["tag:worn".into()],
        ..Node::default()
    }];
    let applicants = applicants.iter().map(|it| (&it.0, it.1.clone(), vec![]));
    let nodes = is_online.then_some(&nodes[..]);
    let show = |claim: Claim| match claim.grant {
        Ok(it) => {
            let denial = it.access.err().map(|it| it.reason.to_string());
            let words = [it.tag].into_iter().chain(it.names.all()).chain(denial);
            words.collect::<Vec<_>>().join(" ")
        }
        Err(why) => format!("{} {:?}", why.reason, claim.tag),
    };
    let claims = judge(
        &tailnet.spec.unwrap(),
        applicants.collect(),
        &reserved,
        nodes,
    );
    claims.into_iter().map(show).collect()
}

fn holding(tag: &str, names: &[&str]) -> Record {
    Record {
        tag: Some(tag.into()),
        hostname: Some("web-b".into()),
        names: names.iter().map(ToString::to_string).collect(),
        ..Record::default()
    }
}

#[test]
fn a_tenant_gets_nothing_that_is_another_s() {
    let served = "web-a.t.test web.t.test";
    for (changes, expected) in [
        (json!({}), format!("tag:in-a--web {served}")),
        (json!({"tag": "tag:fresh"}), format!("tag:fresh {served}")),
        (
            json!({"tag": "tag:in-a--other"}),
            format!("tag:in-a--other {served}"),
        ),
        (
            json!({"allowFrom": ["group:a", "*"]}),
            format!("tag:in-a--web {served} PolicyDenied"),
        ),
        (json!({"tag": "tag:in-b--web"}), "TagConflict None".into()),
        (json!({"tag": "tag:egress"}), "TagConflict None".into()),
        (json!({"tag": "tag:servers"}), "TagConflict None".into()),
        (json!({"tag": "tag:worn"}), "TagConflict None".into()),
        (json!({"hostname": "db"}), "HostnameConflict None".into()),
        (
            json!({"hostname": "awaited"}),
            "HostnameConflict None".into(),
        ),
        (json!({"image": "mine"}), "Invalid None".into()),
        (
            json!({"resources": {"limits": {"cpu": 0}}}),
            "Invalid None".into(),
        ),
        (
            json!({"resources": {"limits": {"memory": "1GB"}}}),
            "Invalid None".into(),
        ),
        (
            json!({"resources": {"requests": {"cpu": 20}}}),
            "LimitExceeded None".into(),
        ),
        (
            json!({"resources": {"limits": {"example.com/kvm": 1}}}),
            "Invalid None".into(),
        ),
        (json!({"allowFrom": ["10.0.0.0/0"]}), "Invalid None".into()),
    ] {
        let applicant = (ingress("a/web", changes.clone()), Record::default());
        assert_eq!(outcomes(&[applicant], true), [expected], "{changes}");
    }
    let applicant = (ingress("a/static", json!({})), Record::default());
    assert_eq!(
        outcomes(&[applicant], true),
        ["tag:in-a--static static-a.t.test"]
    );
}

#[test]
fn the_oldest_gets_an_alias_unless_a_younger_one_holds_it() {
    let both = |record| {
        let older = (ingress("a/web", json!({})), Record::default());
        outcomes(&[older, (ingress("b/web", json!({})), record)], true)
    };
    assert_eq!(
        both(Record::default()),
        [
            "tag:in-a--web web-a.t.test web.t.test",
            "tag:in-b--web web-b.t.test"
        ]
    );
    assert_eq!(
        both(holding("tag:in-b--web", &["web.t.test"])),
        [
            "tag:in-a--web web-a.t.test",
            "tag:in-b--web web-b.t.test web.t.test"
        ]
    );
}

#[test]
fn an_outage_keeps_what_is_held_and_grants_nothing_new() {
    let applicants = [
        (ingress("a/web", json!({})), Record::default()),
        (
            ingress("b/web", json!({"tag": "tag:mine"})),
            holding("tag:mine", &[]),
        ),
    ];
    assert_eq!(
        outcomes(&applicants, false),
        ["TailnetNotReady None", "tag:mine web-b.t.test web.t.test"]
    );
}

#[test]
fn a_refused_ingress_keeps_its_tag_only_while_that_is_its_own() {
    for (tag, expected) in [
        ("tag:mine", r#"Invalid Some("tag:mine")"#),
        ("tag:worn", "Invalid None"),
    ] {
        let applicant = (ingress("b/web", json!({"typo": 1})), holding(tag, &[]));
        assert_eq!(outcomes(&[applicant], true), [expected]);
    }
}

#[test]
fn a_namespace_has_a_limit_of_its_own() {
    let places = (0..65).map(|it| format!("a/n{it}")).chain(["b/web".into()]);
    let applicants: Vec<_> = places
        .map(|it| (ingress(&it, json!({})), Record::default()))
        .collect();
    let outcomes = outcomes(&applicants, true);
    let refused: Vec<_> = (0..66)
        .filter(|it| !outcomes[*it].starts_with("tag:"))
        .collect();
    assert_eq!((refused, &*outcomes[64]), (vec![64], "LimitExceeded None"));
}

#[test]
fn a_glob_knows_only_stars_and_question_marks() {
    fn matches(glob: &[u8], text: &[u8]) -> bool {
        match (glob, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|it| matches(rest, &text[it..])),
            ([wanted, glob @ ..], [got, text @ ..]) => {
                [b'?', *got].contains(wanted) && matches(glob, text)
            }
            _ => glob.is_empty() && text.is_empty(),
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |letters: &[u8]| -> String {
        (0..random.usize(..5))
            .map(|_| letters[random.usize(..letters.len())] as char)
            .collect()
    };
    for _ in 0..500 {
        let glob = text(br"a.\*?|(");
        let pattern = Pattern::of_glob(&glob);
        for text in [(); 10].map(|()| text(br"a.\*|")) {
            let expected = matches(glob.as_bytes(), text.as_bytes());
            assert_eq!(pattern.matches(&text), expected, "{glob} {text}");
        }
    }
}

#[test]
fn a_free_name_goes_to_the_ingress_whose_own_it_is_and_a_held_one_stays() {
    let both = |names: &[&str]| {
        let older = (
            ingress("a/web-b", json!({})),
            holding("tag:in-a--web-b", names),
        );
        let owner = (
            ingress("b/web", json!({"hostname": "own"})),
            Record::default(),
        );
        outcomes(&[older, owner], true)
    };
    assert_eq!(
        both(&[]),
        [
            "tag:in-a--web-b web-b-a.t.test",
            "tag:in-b--web web-b.t.test web.t.test"
        ]
    );
    assert_eq!(
        both(&["web-b.t.test"]),
        [
            "tag:in-a--web-b web-b-a.t.test web-b.t.test",
            "tag:in-b--web NotGenerated"
        ]
    );
}

#[test]
fn the_policy_may_come_to_name_a_tag_that_is_held() {
    let applicant = (
        ingress("b/web", json!({"tag": "tag:servers"})),
        holding("tag:servers", &[]),
    );
    assert_eq!(
        outcomes(&[applicant], true),
        ["tag:servers web-b.t.test web.t.test"]
    );
}

#[test]
fn one_namespace_cannot_fill_the_policy() {
    let sources: Vec<_> = (0..64).map(|it| format!("group:{it:0>240}@")).collect();
    let places = ["a/n0", "a/n1", "a/n2", "a/n3", "b/web"];
    let applicants = places.map(|it| {
        (
            ingress(it, json!({"allowFrom": sources})),
            Record::default(),
        )
    });
    let outcomes = outcomes(&applicants, true).into_iter();
    let is_served: Vec<_> = outcomes
        .map(|it| !it.starts_with("LimitExceeded"))
        .collect();
    assert_eq!(is_served, [true, true, false, false, true]);
}

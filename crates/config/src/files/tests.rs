use std::sync::Arc;

use serde_json::json;

use super::content::Content;
use super::{Manifests, reader};
use crate::yaml;
use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_core::compile::Snapshot;

const MAPPING: &str = "\
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata:
  name: web
spec:
  addresses: [203.0.113.10]
  allowedSources: [198.51.100.0/24]
  serviceName: web
  ports:
  - port: 80
    protocol: tcp
";

/// The snapshot of one file, and every complaint about it.
fn load(mut snapshot: Snapshot, bytes: &[u8]) -> (Snapshot, Vec<String>) {
    let findings = match reader::parse("a.yaml".as_ref(), &yaml::decode(bytes)) {
        Ok(documents) => Manifests {
            files: vec![Arc::new(documents)],
            ..Manifests::default()
        }
        .fill(&mut snapshot),
        Err(failure) => vec![failure],
    };
    (snapshot, findings.iter().map(ToString::to_string).collect())
}

fn indented(text: &str) -> String {
    text.replace('\n', "\n  ")
}

#[test]
fn ordinary_spellings_mean_the_same() {
    let json = r#"{"apiVersion": "smartnat.aureacentral.com/v1alpha1", "kind": "Mapping",
	"metadata": {"name": "web", "creationTimestamp": null},
	"spec": {"addresses": ["203.0.113.10"], "allowedSources": ["198.51.100.0\/24"],
		"serviceName": "web", "ports": [{"port": 80}]}}"#;
    let utf16 = format!("\u{feff}{MAPPING}");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let list = format!(
        "apiVersion: v1\nkind: List\nitems:\n- {}",
        indented(MAPPING)
    );
    let spellings: [(&str, Vec<u8>); _] = [
        ("CRLF", MAPPING.replace('\n', "\r\n").into()),
        ("BOM", format!("\u{feff}{MAPPING}").into()),
        ("UTF-16", utf16),
        ("Latin-1", [b"# caf\xe9\n", MAPPING.as_bytes()].concat()),
        ("empty", format!("---\n# x\n---\n{MAPPING}---\n").into()),
        ("JSON", json.into()),
        ("JSON array", format!("[{json}]").into()),
        ("List", list.into()),
        ("quoted", MAPPING.replace("80", "' 80 '").into()),
        ("fraction", MAPPING.replace("80", "80.0").into()),
        ("upper case", MAPPING.replace("tcp", "TCP").into()),
        ("copy", format!("{MAPPING}---\n{MAPPING}").into()),
        (
            "anchor",
            (MAPPING.replace("name: web", "name: &n web"))
                .replace("Name: web", "Name: *n")
                .into(),
        ),
        (
            "merge",
            (MAPPING.replace("protocol: tcp", "<<: [{port: 1, protocol: tcp}]")).into(),
        ),
        (
            "other kinds",
            format!("apiVersion: getambassador.io/v2\nkind: Mapping\n---\n{MAPPING}").into(),
        ),
    ];
    let (expected, _) = load(Snapshot::default(), MAPPING.as_bytes());
    assert!(
        expected.objects[&Kind::Mapping.id(Key::new("default", "web"))]
            .spec
            .is_ok()
    );
    for (name, bytes) in spellings {
        let (snapshot, findings) = load(Snapshot::default(), &bytes);
        assert_eq!(findings, [""; 0], "{name}");
        assert_eq!(snapshot.objects, expected.objects, "{name}");
    }
}

#[test]
fn a_mistake_in_a_mapping_has_a_line_and_spares_the_others() {
    let other = MAPPING.replace("name: web", "name: other");
    let redefined = format!("{MAPPING}---\n{}", MAPPING.replace("80", "81"));
    #[rustfmt::skip]
    let cases = [
        (MAPPING.replace("allowedSources", "alowedSources"), "7: Mapping default/web: spec.alowedSources: unknown"),
        (format!("{MAPPING}  allowedSources: []\n"), "12: Mapping default/web: spec.allowedSources: is given twice"),
        (format!("{MAPPING}allowedSources: []\n"), "12: Mapping default/web: allowedSources: unknown field"),
        (MAPPING.replace("tcp", "icmp"), "11: Mapping default/web: spec.ports[0].protocol: \"icmp\""),
        (MAPPING.replace("spec:", "  namspace: x\nspec:"), "5: Mapping default/web: metadata.namspace: unknown"),
        (MAPPING.replace("name: web", &format!("name: {}\n  namespace: {}", "n".repeat(253), "x".repeat(123))), "5: Mapping xxx"),
        (redefined, "13: Mapping default/web: metadata.name: already defined differently at a.yaml:1"),
    ];
    for (text, expected) in cases {
        let text = format!("{text}---\n{other}");
        let (snapshot, findings) = load(Snapshot::default(), text.as_bytes());
        assert!(
            matches!(&findings[..], [only] if only.starts_with(&format!("a.yaml:{expected}"))),
            "expected {expected}, got {findings:?}"
        );
        let valid = snapshot.objects.values().map(|it| it.spec.is_ok());
        assert_eq!(valid.collect::<Vec<_>>(), [true, false], "{expected}");
    }
}

#[test]
fn what_is_not_clearly_an_object_is_refused() {
    let mut laughs = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 10].join(", ");
        laughs += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    #[rustfmt::skip]
    let cases = [
        (MAPPING.replace("  serviceName", "\tserviceName"), "8: not valid YAML"),
        (MAPPING.replace("Mapping", "Gateway"), "2: kind: \"Gateway\" is not known; write AddressPool or"),
        (MAPPING.replace("Mapping", "TcpEndpoint"), "2: kind: \"TcpEndpoint\" is not known; write TCPEndpoint"),
        (MAPPING.replace("v1alpha1", "v1"), "1: apiVersion: \"smartnat.aureacentral.com/v1\""),
        (MAPPING.replace("central", "centrl"), "1: apiVersion: \"smartnat.aureacentrl.com"),
        (MAPPING.replace("name: web", "name: Web"), "4: Mapping: metadata.name: \"Web\""),
        (MAPPING.repeat(2), "12: apiVersion is given twice; put a line with ---"),
        ("apiVersion: v1\nkind: service\n".into(), "2: kind: \"service\" is not known; write Service"),
        ("apiVersion: v1\nkind: List\nitem: []\n".into(), "1: this List has no items"),
        ("apiVersion: v1\nkind: secret\n".into(), "2: kind: \"secret\" is not known; write Secret"),
        ("apiVersion: networking.k8s.io/v1\nkind: Ｉｎｇｒｅｓｓ\n".into(), "2: kind: \"Ｉｎｇｒｅｓｓ\" is not known; write it in ASCII"),
        ("apiVersion: discovery.k8s.io/v1\nkind: Slice\n".into(), "2: kind: \"Slice\" is not known"),
        ("apiVersion: v1\nkind: ''\n".into(), "1: kind: is missing or empty"),
        ("// note\n{}\n".into(), "1: a comment cannot start with a slash"),
        ("hello\n".into(), "1: this is not a Kubernetes object"),
        ("a: &a [*a]\n".into(), "1: this alias is inside its own anchor"),
        (format!("{}{}", "[".repeat(100), "]".repeat(100)), "1: nested more than 64 levels"),
        (laughs, "5: aliases add "),
        ("[a]\n---\n".repeat(101), "201: this is not a Kubernetes object"),
    ];
    for (text, expected) in cases {
        let (snapshot, findings) = load(Snapshot::default(), text.as_bytes());
        assert!(
            matches!(&findings[..], [only] if only.starts_with(&format!("a.yaml:{expected}"))),
            "expected {expected}, got {findings:?}"
        );
        assert!(snapshot.objects.is_empty());
    }
}

#[test]
fn another_products_kind_of_the_same_name_is_ignored() {
    let peer = "kind: BGPPeer\nmetadata: {name: tor}\nspec: {myASN: 1, peerASN: 2, peerAddress: 10.0.0.1}\n";
    for (version, count) in [
        ("metallb.io/v1beta2", 0),
        ("projectcalico.org/v3", 0),
        (smartnat_api::API_VERSION, 1),
    ] {
        let text = format!("apiVersion: {version}\n{peer}");
        let (snapshot, findings) = load(Snapshot::default(), text.as_bytes());
        assert_eq!((snapshot.objects.len(), findings), (count, vec![]));
    }
}

#[test]
fn a_service_may_have_new_fields_but_no_misspelt_ones() {
    let text = "\
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  trafficDistribution: PreferClose
  ports: [{port: 53, protocl: UDP}]
";
    let expected = "a.yaml:6: Service default/web: spec.ports[0].protocl: unknown field; did you \
                    mean protocol?";
    assert_eq!(load(Snapshot::default(), text.as_bytes()).1, [expected]);
}

#[test]
fn a_tab_and_utf16_without_a_mark_are_refused() {
    let tab = MAPPING.replace("  serviceName", "\tserviceName");
    let findings = load(Snapshot::default(), tab.as_bytes()).1;
    assert!(
        findings[0].ends_with("; indent with spaces"),
        "{findings:?}"
    );

    let unmarked: Vec<_> = MAPPING.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (snapshot, findings) = load(Snapshot::default(), &unmarked);
    assert_eq!(
        (snapshot.objects.len(), findings.len()),
        (0, 1),
        "{findings:?}"
    );
}

#[test]
fn an_oversized_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len((64 << 20) + 1).unwrap();
    let failures = Manifests::read(&[file.path().into()]).failures;
    assert!(failures[0].message.starts_with("is larger than 64 MiB"));
}

fn named(name: &str, port: u16) -> String {
    let text = MAPPING.replace("name: web", &format!("name: {name}"));
    text.replace("80", &port.to_string()) + "---\n"
}

/// The objects that are in use after the file has had each of these texts.
fn names_after(versions: &[&str]) -> Vec<String> {
    let content = versions.iter().fold(Content::default(), |earlier, text| {
        let mut content = reader::parse("a.yaml".as_ref(), text).unwrap();
        content.inherit(&earlier);
        content
    });
    let mut names: Vec<_> = content
        .documents
        .iter()
        .map(|it| it.key.name.to_string())
        .collect();
    names.sort();
    names
}

#[test]
fn a_slip_in_a_kind_or_a_name_deletes_nothing_and_holds_back_nothing() {
    let [a, b, c] = [("a", 1), ("b", 2), ("c", 3)].map(|(name, port)| named(name, port));
    let first = a.clone() + &b;
    for slip in [
        named("A", 9),
        named("a_", 1),
        named(&"a".repeat(254), 1),
        a.replace("name: a", "nme: a"),
        a.replace("name: a", "name: a\n  namespace: Default"),
        a.replace("Mapping", "Maping"),
        a.replace("kind: Mapping\n", ""),
        a.replace("v1alpha1", "v1"),
    ] {
        let (replaced, next) = (slip.clone() + &c, slip.clone() + &b);
        assert_eq!(names_after(&[&first, &replaced]), ["a", "c"], "{slip}");
        assert_eq!(
            names_after(&[&first, &replaced, &next]),
            ["a", "b"],
            "{slip}"
        );
        assert_eq!(names_after(&[&first, &replaced, &c]), ["c"], "{slip}");
    }
    // Without a name, it may be any object that vanishes in the same edit, but in no later one.
    let noise = "error: cannot render\n---\n";
    assert_eq!(names_after(&[&first, noise]), ["a", "b"]);
    let versions = [&first, &format!("{noise}{first}"), &format!("{noise}{b}")];
    assert_eq!(names_after(&versions.map(String::as_str)), ["b"]);
}

#[test]
fn a_separator_that_cuts_an_object_short_fails_the_file() {
    let lines: Vec<_> = MAPPING.split_inclusive('\n').collect();
    let first_of_spec = lines.iter().position(|it| *it == "spec:\n").unwrap() + 1;
    for at in first_of_spec..lines.len() {
        let text = [lines[..at].concat(), lines[at..].concat()].join("---\n");
        assert!(reader::parse("a.yaml".as_ref(), &text).is_err(), "{text}");
    }
}

#[test]
fn an_object_that_aliases_repeat_is_read_once() {
    let text = format!("- &a {}\n", "\n  ".to_owned() + &indented(MAPPING)) + &"- *a\n".repeat(99);
    let content = reader::parse("a.yaml".as_ref(), &text).unwrap();
    assert_eq!(content.documents.len(), 1);
}

#[test]
fn objects_may_share_a_long_list_but_none_may_multiply_one() {
    let prefixes = (0..1000).map(|n| format!("10.{}.{}.0/24", n / 256, n % 256));
    let anchor = format!("&list [{}]", prefixes.collect::<Vec<_>>().join(", "));
    let item = |n: u16, sources: &str| {
        let text = named(&format!("m{n}"), n).replace("---\n", "");
        format!(
            "- {}\n",
            indented(&text.replace("[198.51.100.0/24]", sources))
        )
    };
    let shared: String = (2..=120).map(|n| item(n, "*list")).collect();
    let multiplied = item(121, &format!("[{}]", ["*list"; 60].join(", ")));
    let text = item(1, &anchor) + &shared + &multiplied;
    let (snapshot, findings) = load(Snapshot::default(), text.as_bytes());
    assert_eq!(snapshot.objects.len(), 120);
    assert!(
        matches!(&findings[..], [only] if only.contains("aliases repeat more than 50000 values")),
        "{findings:?}"
    );
}

#[test]
fn a_damaged_object_never_takes_another_with_it() {
    const PIECES: [&str; 12] = [
        "A", ":", " ", "\n", "[", "&a ", "*a", "\"\\e\"", "\u{202e}", "<<: ", "- ", "#",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let other = Kind::Mapping.id(Key::new("default", "other"));
    let mut parsed = 0;
    for _ in 0..500 {
        let mut text = MAPPING.to_owned();
        let at = random.usize(..text.len());
        let end = text.len().min(at + random.usize(..4));
        text.replace_range(at..end, PIECES[random.usize(..PIECES.len())]);
        let text = named("other", 81) + &text;
        let (snapshot, findings) = load(Snapshot::default(), text.as_bytes());
        assert!(
            !findings.concat().contains(smartnat_api::field::is_control),
            "{findings:?}"
        );
        if yaml::documents(&text, yaml::Growth::Kept, |_| Ok(())).is_ok() {
            assert!(snapshot.objects[&other].spec.is_ok(), "{text}");
            parsed += 1;
        }
    }
    assert!(parsed > 100, "only {parsed} texts were YAML");
}

#[test]
fn a_policys_rules_are_read_and_checked_one_by_one() {
    let text = "\
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: IPPolicy
metadata: {name: office}
spec:
  rules:
  - &first {cidr: 198.51.100.0/24, action: allow}
  - {<<: *first, cidr: 192.0.2.0/24}
";
    let (snapshot, _) = load(Snapshot::default(), text.as_bytes());
    let spec = snapshot.objects.values().next().unwrap().spec.as_ref();
    let rules =
        ["192.0.2.0/24", "198.51.100.0/24"].map(|cidr| json!({"cidr": cidr, "action": "allow"}));
    assert_eq!(spec.unwrap().to_json(), json!({"rules": rules}));

    for (rule, expected) in [
        (
            "{cidr: 10.0.0.0/8, action: deny, action: allow}",
            ".action: is given twice",
        ),
        ("{cidr: 10, action: deny}", ".cidr: \"10\" is not a prefix"),
        ("~", ": is missing or empty"),
    ] {
        let findings = load(
            Snapshot::default(),
            format!("{text}  - {rule}\n").as_bytes(),
        )
        .1;
        let expected = format!("a.yaml:8: IPPolicy default/office: spec.rules[2]{expected}");
        assert!(
            matches!(&findings[..], [only] if only.starts_with(&expected)),
            "{findings:?}"
        );
    }
}

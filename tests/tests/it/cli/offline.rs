//! Commands that need no agent and no privilege.

use std::process::Output;

use serde_json::{Value, json};
use smartnat_tests::{App, Protocol, Run, smartnat, to_yaml};

use super::EXAMPLES;

fn validate(text: &str, arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = smartnat();
    command.args(["validate", "-"]).args(arguments);
    let Output { status, stdout, .. } = command.input(text).outcome();
    (status.code(), String::from_utf8(stdout).unwrap())
}

#[test]
fn the_examples_are_valid() {
    let report = smartnat().args(["validate", EXAMPLES]).run();
    assert!(report.ends_with(" 0 errors, 0 warnings\n"), "{report}");
}

#[test]
fn validate_names_the_line_the_object_the_field_and_the_remedy() {
    let text = "\
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Mapping
metadata: {name: web}
spec:
  addresses: [203.0.113.10]
  allowedSource: [198.51.100.0/24]
  serviceName: web
  ports:
  - port: 70000
";
    let expected = "\
error: /dev/stdin:6: Mapping default/web: spec.allowedSource: unknown field; did you mean allowedSources?
error: /dev/stdin:9: Mapping default/web: spec.ports[0].port: \"70000\" is not a port; write a number from 1 to 65535
1 Mapping, 2 errors, 0 warnings
";
    assert_eq!(validate(text, &[]), (Some(1), expected.to_owned()));

    let report: Value = serde_json::from_str(&validate(text, &["-o", "json"]).1).unwrap();
    assert_eq!(report["errors"][1]["line"], 9);
    assert_eq!(report["errors"][1]["object"], json!("Mapping default/web"));
}

#[test]
fn a_missing_service_is_a_warning_and_a_conflict_an_error() {
    let [a, b] = ["a", "b"].map(|name| App::new(name).port(Protocol::Tcp, 8000, 80));
    let (code, report) = validate(&to_yaml(&[a.mapping()]), &[]);
    assert_eq!(code, Some(0));
    assert!(report.contains("there is no Service \"a\""), "{report}");

    let (code, report) = validate(&(a.yaml() + &b.yaml()), &[]);
    assert_eq!(code, Some(1));
    assert!(report.contains("belongs to Mapping default/a"), "{report}");
}

#[test]
fn failures_exit_with_1_and_wrong_usage_with_2() {
    let folder = tempfile::tempdir().unwrap();
    #[rustfmt::skip]
    let cases = [
        ("status", 1, "no agent is listening on"),
        ("validate missing.yaml", 1, "missing.yaml: cannot be read"),
        ("run --config missing.yaml", 1, "missing.yaml: cannot be read"),
        ("run --kubeconfig missing --node-name a", 1, "cannot use --kubeconfig missing"),
        ("run --node-name a", 1, "give --kubeconfig FILE, or --config PATH"),
        ("run --config a --kubeconfig b", 2, "cannot be used with"),
        ("run --config a --role controller", 2, "--role controller"),
        ("run --protected-ports 30-20", 2, "write ports like 22"),
        ("run --backend-cidrs 10.0.0.0/40", 2, "is not a prefix"),
        ("run --status-interval soon", 2, "is not a duration"),
    ];
    for (arguments, code, expected) in cases {
        let mut command = smartnat();
        command.current_dir(&folder).args(arguments.split(' '));
        let output = command
            .args(["--state-dir=state", "--pin-dir=pins"])
            .outcome();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {printed}");
        assert!(printed.contains(expected), "{arguments}: {printed}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

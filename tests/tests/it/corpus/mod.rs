//! One corpus of objects, judged by the Rust reader and by an API server with the CRDs.

pub mod cases;

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use smartnat_tests::{Run, smartnat};

use self::cases::{Case, Verdict};

const WARNING: &str = "works in a file, but not in a cluster; ";

/// The report of `smartnat validate`, and whether it exited with 0.
fn validate(yaml: &str) -> (Value, bool) {
    let mut command = smartnat();
    let output = command
        .args(["validate", "-o", "json", "-"])
        .input(yaml)
        .outcome();
    (
        serde_json::from_slice(&output.stdout).unwrap(),
        output.status.success(),
    )
}

/// The line and the path of each finding whose message contains `text`.
fn places<'a>(findings: &'a Value, text: &str) -> Vec<(u64, &'a str)> {
    let findings = findings.as_array().unwrap().iter();
    findings
        .map(|it| {
            (
                it["line"].as_u64().unwrap(),
                it["message"].as_str().unwrap(),
            )
        })
        .filter(|(_, message)| message.contains(text))
        .map(|(line, message)| (line, message.split(": ").next().unwrap()))
        .collect()
}

/// The spec as it was understood. Null for a kind that needs a cluster.
fn understood(report: &Value) -> &Value {
    let object = report["mappings"].get(0).unwrap_or(&report["others"][0]);
    &object["spec"]
}

fn check_reader(case: &Case) -> Result<(), Value> {
    let (report, is_accepted) = validate(&case.yaml);
    let errors = places(&report["errors"], "");
    let warnings = places(&report["warnings"], WARNING);
    let agrees = match case.verdict {
        Verdict::Valid => is_accepted && warnings.is_empty(),
        Verdict::Warned => is_accepted && warnings == [(case.field_line as u64, case.path)],
        Verdict::Invalid | Verdict::Controller => {
            !is_accepted && errors.iter().map(|it| it.1).eq([case.path]) && warnings.is_empty()
        }
    };
    if !agrees {
        return Err(report);
    }
    // What is written must read back as the same spec.
    let spec = understood(&report);
    if case.verdict == Verdict::Valid && !spec.is_null() {
        let head = case.yaml.split("spec:").next().unwrap();
        let again = validate(&format!("{head}spec: {spec}\n")).0;
        if understood(&again) != spec {
            return Err(json!([report, again]));
        }
    }
    Ok(())
}

#[test]
fn the_reader_gives_each_verdict() {
    let wrong = cases::all().into_iter().filter_map(|case| {
        let report = check_reader(&case).err()?;
        Some(format!("cases.txt:{}: {report}\n", case.line))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn every_kind_has_valid_and_invalid_cases() {
    let output = smartnat().args(["crds", "-o", "json"]).outcome();
    let list: Value = serde_json::from_slice(&output.stdout).unwrap();
    let crds = list["items"].as_array().unwrap().iter();
    let kinds: BTreeSet<_> = crds
        .map(|it| it["spec"]["names"]["kind"].as_str().unwrap())
        .collect();
    for verdict in [Verdict::Valid, Verdict::Invalid] {
        let cases = cases::all().into_iter().filter(|it| it.verdict == verdict);
        assert_eq!(
            cases.map(|it| it.kind).collect::<BTreeSet<_>>(),
            kinds,
            "{verdict:?}"
        );
    }
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn the_api_server_gives_each_verdict() {
    let cluster = crate::cluster::start();
    let (cases, folder) = (cases::all(), tempfile::tempdir().unwrap());
    let file_name = |case: &Case| format!("case-{}.yaml", case.line);
    for case in &cases {
        // The server preserves the extra field, which tells the cases apart in its answers.
        let yaml = format!("{}case: {}\n", case.yaml, case.line);
        fs::write(folder.path().join(file_name(case)), yaml).unwrap();
    }

    // Without the client's validation, as Helm sends it.
    let mut kubectl = cluster.command();
    kubectl.args(["create", "--dry-run=server", "--validate=false"]);
    kubectl
        .args(["-o", "jsonpath={.case} ", "-f"])
        .arg(folder.path());
    let output = kubectl.outcome();
    let [accepted, refusals] =
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let accepted: BTreeSet<usize> = accepted
        .split_whitespace()
        .map(|it| it.parse().unwrap())
        .collect();

    let wrong = cases.iter().filter(|case| {
        let is_acceptable = matches!(case.verdict, Verdict::Valid | Verdict::Controller);
        accepted.contains(&case.line) != is_acceptable
    });
    let wrong: Vec<_> = wrong.map(|case| (case.line, case.verdict)).collect();
    assert_eq!(wrong, [], "lines of cases.txt; kubectl said:\n{refusals}");
}

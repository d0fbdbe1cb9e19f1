//! The release's examples, through `validate`, `convert` and a real API server.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use smartnat_tests::{Cluster, Run, to_yaml};

use super::build::{Build, each_release};
use super::compare::assert_compatible;
use super::compare::json::{changed, without};

/// The exit code and the JSON of a command that runs in the release's tree.
fn outcome(build: &Build, release: &Build, line: &str) -> Value {
    let mut command = build.command(line);
    command.current_dir(release.path("")).args(["-o", "json"]);
    let output = command.outcome();
    let printed: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|error| panic!("{line}: {error}: {output:?}"));
    json!({"code": output.status.code(), "printed": printed})
}

/// The command line that each example of `convert` gives in its first comment.
fn conversions(release: &Build) -> Vec<String> {
    let line = |file| {
        let text = release.read(file);
        let (_, line) = text
            .lines()
            .next()
            .unwrap()
            .split_once("smartnat ")
            .unwrap();
        line.to_owned()
    };
    release.files("examples/convert").iter().map(line).collect()
}

#[test]
#[ignore = "needs the release; run cargo xtask test compat"]
fn validate_understands_them_as_the_release_did() {
    each_release(|release, current| {
        let files = release.files("examples");
        let folders = files.iter().flat_map(|it| Path::new(it).parent()?.to_str());
        let paths: BTreeSet<_> = folders.chain(files.iter().map(String::as_str)).collect();
        let mut specs = 0;
        for path in paths {
            let [released, checked] = [release, current].map(|build| {
                let outcome = outcome(build, release, &format!("validate {path}"));
                without(outcome, &["message"])
            });
            assert_compatible(path, &changed("", &released, &checked));
            let errors = |outcome: &Value| outcome["printed"]["errors"].as_array().unwrap().len();
            assert_eq!(errors(&checked), errors(&released), "{path}: {checked}");
            specs += released.to_string().matches("\"spec\"").count();
        }
        assert_ne!(specs, 0);
    });
}

/// The corpus has each field at the edges of what it accepts, which no example does.
#[test]
#[ignore = "needs the release; run cargo xtask test compat"]
fn validate_accepts_every_case_of_the_corpus_that_the_release_did() {
    each_release(|release, current| {
        let (mut accepted, mut breaks) = (0, Vec::new());
        for case in crate::corpus::cases::all() {
            let validate = |build: &Build| {
                let mut command = build.command("validate -o json -");
                let output = command.input(&case.yaml).outcome();
                let mut report: Value = serde_json::from_slice(&output.stdout).unwrap();
                let objects = ["mappings", "others"].map(|list| report[list].take());
                output.status.success().then(|| json!(objects))
            };
            if let Some(released) = validate(release) {
                accepted += 1;
                let place = format!("line {}", case.line);
                breaks.extend(changed(&place, &released, &json!(validate(current))));
            }
        }
        assert_ne!(accepted, 0);
        assert_compatible("corpus/cases.txt", &breaks);
    });
}

/// An addition could let someone in, so the resources must be equal.
#[test]
#[ignore = "needs the release; run cargo xtask test compat"]
fn convert_makes_the_same_resources() {
    each_release(|release, current| {
        for line in conversions(release) {
            let released = outcome(release, release, &line);
            assert!(released["printed"]["items"][0].is_object(), "{line}");
            // The release dropped an IPPolicy's description, which changes nothing about access.
            let converted = without(outcome(current, release, &line), &["description"]);
            assert_eq!(converted, released, "{line}");
        }
    });
}

#[test]
#[ignore = "needs root, Kubernetes and the release; run cargo xtask test compat"]
fn an_api_server_with_the_new_crds_takes_them_whole() {
    each_release(|release, current| {
        let mut objects = Vec::<Value>::new();
        for file in release.files("examples") {
            // These are a command's input, and no cluster's.
            if !file.contains("/convert/") && !file.contains("/install/") {
                objects.extend(serde_saphyr::from_multiple(&release.read(file)).unwrap());
            }
        }
        for line in conversions(release) {
            let items = outcome(release, release, &line)["printed"]["items"].take();
            objects.extend(serde_json::from_value::<Vec<_>>(items).unwrap());
        }
        let namespaces = objects.iter().map(|it| &it["metadata"]["namespace"]);
        let namespaces: BTreeSet<_> = namespaces.filter_map(Value::as_str).collect();
        let namespace =
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});

        let cluster = Cluster::start();
        cluster.apply(&to_yaml(
            &namespaces.iter().map(namespace).collect::<Vec<_>>(),
        ));
        cluster.install_crds_of(&current.binary);
        let mut apply = cluster.command();
        apply.args("apply --server-side --dry-run=server -o json -f -".split(' '));
        let stored: Value = serde_json::from_str(&apply.input(&to_yaml(&objects)).run()).unwrap();
        println!("{} objects", objects.len());
        assert_compatible("as stored", &changed("", &objects.into(), &stored["items"]));
    });
}

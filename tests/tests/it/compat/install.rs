//! What gets installed in a cluster: the CRDs, `smartnat manifest` and the chart.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};
use smartnat_tests::Run;

use super::build::{Build, each_release};
use super::compare::{assert_compatible, crd, schema};

const CHART: &str = "charts/smartnat";
/// Enough for each value of an enum, and to tell 14 booleans apart.
const VARIANTS: usize = 4;

#[test]
#[ignore = "needs the release; run cargo xtask test compat"]
fn the_crds_only_add_and_loosen() {
    each_release(|release, current| {
        let released = release.items("crds");
        assert_eq!(released.len(), release.files("crds").len());
        assert_compatible("crds", &crd::breaks(&released, &current.items("crds")));
    });
}

#[test]
#[ignore = "needs the release; run cargo xtask test compat"]
fn the_manifest_keeps_its_objects() {
    each_release(|release, current| {
        let mut inputs = vec![None];
        inputs.extend(release.files("examples/install").into_iter().map(Some));
        for file in inputs {
            for flags in ["", "-n edge --image a.example/b:c", "--cleanup --node a,b"] {
                let [released, printed] = [release, current].map(|build| {
                    let mut command = build.command(&format!("manifest {flags}"));
                    if let Some(file) = &file {
                        command.arg("-f").arg(release.path(file));
                    }
                    objects(build, &command.run())
                });
                let what = format!("manifest {flags} of {file:?}");
                assert_compatible(&what, &crd::breaks(&released, &printed));
            }
        }
    });
}

#[test]
#[ignore = "needs Helm and the release; run cargo xtask test compat"]
fn every_chart_value_keeps_its_effect() {
    each_release(|release, current| {
        let [schema, current_schema] = [release, current].map(|build| {
            let text = build.read(format!("{CHART}/values.schema.json"));
            schema::inlined(&serde_json::from_str(&text).unwrap())
        });
        let tightened = schema::tightened("values", &schema, &current_schema);
        assert_compatible("values.schema.json", &tightened);

        let mut inputs = vec!["{}".into(), release.read(format!("{CHART}/values.yaml"))];
        inputs.extend((0..VARIANTS).map(|it| Sampler::values(&schema, it).to_string()));
        let rendered: Vec<_> = (inputs.iter())
            .map(|values| [release, current].map(|build| template(build, values)))
            .collect();
        let known = names(rendered.iter().flat_map(|[released, _]| released));
        for (values, [released, current]) in inputs.iter().zip(&rendered) {
            assert_compatible(values, &crd::breaks(released, current));
            // What a value turns off stays off.
            assert_eq!(&names(current) & &known, names(released), "{values}");
        }

        // The samples did reach the release's objects. Only `global` is for other charts.
        let text = json!(rendered.iter().map(|it| &it[0]).collect::<Vec<_>>()).to_string();
        let markers = Regex::new(r"value\.[\w.]+").unwrap();
        let markers: Vec<_> = markers
            .find_iter(&inputs[2])
            .map(|it| it.as_str())
            .collect();
        println!("{} values are traced", markers.len());
        let unseen: Vec<_> = markers.iter().filter(|it| !text.contains(**it)).collect();
        assert_eq!(unseen, [&"value.global"]);
    });
}

fn template(build: &Build, values: &str) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", "/dev/null");
    helm.args(["template", "any", "-n", "edge", "--kube-version", "1.34.0"]);
    helm.arg(build.path(CHART)).args(["-f", "-"]).input(values);
    objects(build, &helm.run())
}

/// Leaves out what any release may change: the image's tag, the dashboard, and the alerts' text.
fn objects(build: &Build, yaml: &str) -> Vec<Value> {
    let yaml = yaml.replace(&format!("smartnat:{}", build.version()), "smartnat:VERSION");
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    objects.retain(|object| !object.is_null());
    for object in &mut objects {
        if object["kind"] == "PrometheusRule" {
            let groups = object["spec"]["groups"].as_array().unwrap().iter();
            let rules = groups.flat_map(|group| group["rules"].as_array().unwrap());
            object["spec"] = rules.map(|rule| rule["alert"].clone()).collect();
        } else if let Some(files) = object.get("data").and_then(Value::as_object) {
            object["data"] = files.keys().cloned().collect();
        }
    }
    objects
}

fn names<'a>(objects: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    let name = |object: &Value| format!("{} {}", object["kind"], object["metadata"]["name"]);
    objects.into_iter().map(name).collect()
}

/// Sets every value of a schema at once, each to something of its own. A value that lost its
/// effect then shows in the objects, with no run of Helm for each value.
struct Sampler {
    variant: usize,
    booleans: usize,
    numbers: u64,
}

impl Sampler {
    fn values(schema: &Value, variant: usize) -> Value {
        let mut sampler = Self {
            variant,
            booleans: 0,
            numbers: 100,
        };
        sampler.sample("value", schema)
    }

    fn sample(&mut self, path: &str, schema: &Value) -> Value {
        if let Some(choices) = schema["enum"].as_array() {
            assert!(choices.len() <= VARIANTS, "{path} needs more variants");
            return choices[self.variant % choices.len()].clone();
        }
        if let Some(fields) = schema["properties"].as_object() {
            let field = |(name, it)| (name, self.sample(&format!("{path}.{name}"), it));
            return fields.iter().map(field).collect();
        }
        let kind = schema["type"].as_str().or(schema["type"][0].as_str());
        match (kind.unwrap(), schema["pattern"].as_str()) {
            ("object", _) => json!({"sample": path}),
            ("array", _) => json!([self.sample(path, &schema["items"])]),
            // Over the variants, each boolean spells its own number in binary.
            ("boolean", _) => {
                self.booleans += 1;
                assert!(self.booleans + 1 < 1 << VARIANTS, "too many booleans");
                json!(self.booleans >> self.variant & 1 == 1)
            }
            ("integer", _) => {
                self.numbers += 1;
                json!(self.numbers)
            }
            (_, None) => json!(path),
            (_, Some(pattern)) => {
                let pattern = Regex::new(pattern).unwrap();
                let fitting = ["NET_RAW", "45s"].iter().find(|it| pattern.is_match(it));
                json!(fitting.unwrap_or_else(|| panic!("no sample fits {path}")))
            }
        }
    }
}

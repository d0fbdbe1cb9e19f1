//! Which crates may depend on which.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use crate::shell::{Run, cargo};

/// Each package of the workspace, and those that it may depend on. It may also use whatever those may.
const LAYERS: &[(&str, &[&str])] = &[
    ("smartnat-common", &[]),
    ("smartnat-ebpf", &["smartnat-common"]),
    ("smartnat-policy", &[]),
    ("smartnat-api", &["smartnat-policy"]),
    ("smartnat-core", &["smartnat-api"]),
    ("smartnat-dataplane", &["smartnat-core", "smartnat-common"]),
    ("smartnat-k8s", &["smartnat-core"]),
    ("smartnat-config", &["smartnat-core"]),
    ("smartnat-tailnet", &["smartnat-k8s", "smartnat-config"]),
    ("smartnat-ha", &["smartnat-dataplane"]),
    ("smartnat-edge", &["smartnat-core"]),
    ("smartnat-tunnel", &["smartnat-edge"]),
    (
        "smartnat",
        &["smartnat-tailnet", "smartnat-ha", "smartnat-tunnel"],
    ),
    // The lab sees the product as users do, apart from the layout of its maps.
    ("smartnat-packaging", &[]),
    ("smartnat-tests", &["smartnat-common", "smartnat-packaging"]),
    ("smartnat-bench", &["smartnat-tests"]),
    ("smartnat-bench-ebpf", &[]),
    ("xtask", &["smartnat-common", "smartnat-packaging"]),
];

/// It does no I/O, so nothing that it builds with may be a runtime, a loader or a client.
const PURE: &str = "smartnat-core";
const IMPURE: [&str; 6] = ["tokio", "mio", "aya", "hyper", "kube", "kube-client"];

/// The output of `cargo metadata`.
pub struct Workspace(Value);

impl Workspace {
    pub fn read() -> Result<Self> {
        let json = cargo("metadata --locked --no-deps --format-version 1").read()?;
        Ok(Self(serde_json::from_str(&json)?))
    }

    /// A crate's own tests may use any other crate, so dev-dependencies are not checked.
    pub fn forbidden_edges(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for package in items(&self.0["packages"]) {
            let name = package["name"].as_str().unwrap_or_default();
            if LAYERS.iter().all(|(known, _)| *known != name) {
                problems.push(format!("{name} has no layer; add it to {}", file!()));
                continue;
            }
            let ours = items(&package["dependencies"])
                .filter(|it| it["path"].is_string() && it["kind"] != "dev")
                .filter_map(|it| it["name"].as_str());
            problems.extend(ours.filter(|used| !may_use(name, used)).map(|used| {
                format!("{name} may not depend on {used}; move what both need to a lower crate")
            }));
        }
        problems
    }

    /// The folder of each library, program and test binary, without those inside another.
    pub fn source_roots(&self) -> BTreeSet<PathBuf> {
        let targets = items(&self.0["packages"]).flat_map(|it| items(&it["targets"]));
        let folders: Vec<_> = targets
            .filter_map(|target| Path::new(target["src_path"].as_str()?).parent())
            .collect();
        let is_nested = |inner: &Path| {
            folders
                .iter()
                .any(|it| *it != inner && inner.starts_with(it))
        };
        (folders.iter().filter(|it| !is_nested(it)))
            .map(PathBuf::from)
            .collect()
    }
}

pub fn impure_dependencies() -> Result<Vec<String>> {
    let arguments = format!("tree --locked --package {PURE} --edges normal --prefix none");
    Ok(impure_in(&cargo(&arguments).read()?))
}

fn impure_in(tree: &str) -> Vec<String> {
    let used: BTreeSet<_> = tree.lines().filter_map(|it| it.split(' ').next()).collect();
    (IMPURE.iter().filter(|name| used.contains(*name)))
        .map(|name| {
            format!("{PURE} may not depend on {name}; see `cargo tree -p {PURE} -i {name}`")
        })
        .collect()
}

fn may_use(package: &str, used: &str) -> bool {
    let below = LAYERS.iter().filter(|(name, _)| *name == package);
    (below.flat_map(|(_, below)| *below)).any(|it| *it == used || may_use(it, used))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn problems(name: &str, used: &str) -> Vec<String> {
        let dependencies = json!([{"name": used, "path": "..", "kind": null}]);
        Workspace(json!({"packages": [{"name": name, "dependencies": dependencies}]}))
            .forbidden_edges()
    }

    #[test]
    fn edges_point_down_only() {
        assert_eq!(problems("smartnat-tailnet", "smartnat-api"), [""; 0]);
        for (name, used) in [
            ("smartnat-api", "smartnat-core"),
            ("smartnat-k8s", "smartnat-config"),
            ("smartnat-tailnet", "smartnat-dataplane"),
            ("smartnat-new", "smartnat-api"),
        ] {
            assert_eq!(problems(name, used).len(), 1, "{name} -> {used}");
        }
    }

    #[test]
    fn a_client_under_the_compiler_is_found() {
        assert_eq!(
            impure_in("smartnat-core v0.1.0\nkube-core v5.3.0\n"),
            [""; 0]
        );
        assert_eq!(
            impure_in("smartnat-core v0.1.0\ntokio v1.55.0 (*)\n").len(),
            1
        );
    }
}

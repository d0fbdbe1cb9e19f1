//! Keeps `crds/`, the reference page and the chart's copies equal to their sources.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, root, say};
use crate::{host, reference};

/// A chart can read only its own files.
const FOLDERS: [&str; 2] = ["crds", "charts/smartnat/files/crds"];
const CHART_FILES: &str = "charts/smartnat/files";
/// The files of `examples/` that the chart has a copy of.
const ROLES: [&str; 2] = ["rbac.yaml", "connector-rbac.yaml"];

/// By their paths in the repository.
type Files = BTreeMap<String, String>;

pub fn write() -> Result<()> {
    let files = generated()?;
    for stale in committed()?.keys().filter(|it| !files.contains_key(*it)) {
        fs::remove_file(root().join(stale))?;
    }
    for folder in FOLDERS {
        fs::create_dir_all(root().join(folder))?;
    }
    for (path, text) in files {
        fs::write(root().join(&path), text)?;
        say(format!("wrote {path}"));
    }
    Ok(())
}

pub fn check() -> Result<()> {
    let (generated, committed) = (generated()?, committed()?);
    let mut paths = generated.keys().chain(committed.keys());
    let differs = paths.find(|&path| generated.get(path) != committed.get(path));
    ensure!(
        differs.is_none(),
        "{} is out of date; run `cargo xtask crds` and commit it",
        differs.map_or("", String::as_str)
    );
    Ok(())
}

fn generated() -> Result<Files> {
    let printed = command(host::agent()?).arg("crds").read()?;
    let mut files = Files::new();
    for document in printed.trim_start_matches("---\n").split("\n---\n") {
        let name = document
            .lines()
            .find_map(|line| line.strip_prefix("  name: "));
        let name = name.context("`smartnat crds` printed a document with no metadata.name")?;
        for folder in FOLDERS {
            let text = format!("{}\n", document.trim_end());
            files.insert(format!("{folder}/{name}.yaml"), text);
        }
    }
    let list = command(host::agent()?)
        .args(["crds", "-o", "json"])
        .read()?;
    files.insert(reference::PATH.to_owned(), reference::page(&list)?);
    for name in ROLES {
        let roles = fs::read_to_string(root().join("examples").join(name))?;
        let notice = format!("# `cargo xtask crds` copies this from examples/{name}.");
        files.insert(
            format!("{CHART_FILES}/{name}"),
            format!("{notice}\n{roles}"),
        );
    }
    Ok(files)
}

fn committed() -> Result<Files> {
    let mut paths = Vec::from(ROLES.map(|name| format!("{CHART_FILES}/{name}")));
    for folder in FOLDERS {
        for entry in fs::read_dir(root().join(folder)).into_iter().flatten() {
            paths.push(format!("{folder}/{}", entry?.file_name().display()));
        }
    }
    let yaml = paths.into_iter().filter(|path| path.ends_with(".yaml"));
    let paths = yaml.chain([reference::PATH.to_owned()]);
    let read = |path| Some((fs::read_to_string(root().join(&path)).ok()?, path));
    Ok(paths
        .filter_map(read)
        .map(|(text, path)| (path, text))
        .collect())
}

//! Keeps `crds/` equal to what `smartnat crds` prints.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::host;
use crate::shell::{Run, command, root, say};

type Files = BTreeMap<String, String>;

pub fn write() -> Result<()> {
    let (folder, files) = (root().join("crds"), generated()?);
    fs::create_dir_all(&folder)?;
    for stale in committed()?
        .keys()
        .filter(|name| !files.contains_key(*name))
    {
        fs::remove_file(folder.join(stale))?;
    }
    for (name, text) in files {
        fs::write(folder.join(&name), text)?;
        say(format!("wrote crds/{name}"));
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(
        generated()? == committed()?,
        "crds/ is not what `smartnat crds` prints; run `cargo xtask crds` and commit it"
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
        files.insert(format!("{name}.yaml"), format!("{}\n", document.trim_end()));
    }
    Ok(files)
}

fn committed() -> Result<Files> {
    let mut files = Files::new();
    for entry in fs::read_dir(root().join("crds")).into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.ends_with(".yaml") {
            files.insert(name, fs::read_to_string(entry.path())?);
        }
    }
    Ok(files)
}

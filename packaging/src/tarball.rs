//! The binary with its units, chart and manual, in one folder.

use std::path::Path;

use anyhow::Result;

use crate::deb::{MANUAL, SETTINGS, UNITS};
use crate::tree::Tree;

pub fn write(binary: &Path, folder: &str, destination: &Path) -> Result<()> {
    let files = Tree::new()?;
    files.strip(&format!("{folder}/smartnat"), binary)?;
    for (name, text) in UNITS.into_iter().chain(SETTINGS) {
        files.write(&format!("{folder}/{name}"), text, 0o644)?;
    }
    files.include(folder, &MANUAL)?;
    files.include(folder, &["charts"])?;
    files.archive(destination)
}

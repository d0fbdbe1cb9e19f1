//! The binary with its unit, chart and manual, in one folder.

use std::path::Path;

use anyhow::Result;

use crate::deb::{MANUAL, SETTINGS, UNIT};
use crate::tree::Tree;

pub fn write(binary: &Path, folder: &str, destination: &Path) -> Result<()> {
    let files = Tree::new()?;
    files.strip(&format!("{folder}/smartnat"), binary)?;
    files.write(&format!("{folder}/smartnat.service"), UNIT, 0o644)?;
    files.write(&format!("{folder}/smartnat.env"), SETTINGS, 0o644)?;
    files.include(folder, &MANUAL)?;
    files.include(folder, &["charts"])?;
    files.archive(destination)
}

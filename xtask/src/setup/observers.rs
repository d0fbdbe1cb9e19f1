//! The programs that judge smartnat's captures, metrics and alert rules.

use anyhow::{Context, Result};

use super::packages;
use crate::shell::{cache, which};

pub fn ensure() -> Result<()> {
    packages::ensure(&[("tshark", &["tshark"])])?;
    if which("promtool").is_some() {
        return Ok(());
    }
    // Later releases of Debian give it a package of its own. Installing the server would start it.
    let package = ["promtool", "prometheus"]
        .into_iter()
        .find(|it| packages::is_offered(it));
    let package = package.context("put promtool on PATH")?;
    packages::unpack(&[package], &["promtool"], &cache().join("prometheus/bin"))
        .context("put promtool on PATH")
}

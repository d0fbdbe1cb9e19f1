//! The DNS server that a tailnet gateway's zone is tested with.

use anyhow::{Context, Result};

use super::download;
use crate::shell::{cache, which};

pub fn ensure() -> Result<()> {
    if which("coredns").is_some() {
        return Ok(());
    }
    download::conda(&cache().join("coredns"), &["coredns"]).context("put coredns on PATH")
}

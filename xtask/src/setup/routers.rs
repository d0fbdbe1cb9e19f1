//! BIRD and FRR, which the tests run as routers, and the benchmark's conntrackd and HAProxy.
//! Installing them would start their services.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::packages;
use crate::shell::{cache, staging, which};

const ROUTERS: [(&str, &[&str]); 2] = [("bird2", &["bird"]), ("frr", &["zebra", "bgpd", "bfdd"])];

pub fn ensure() -> Result<()> {
    (ROUTERS.into_iter()).try_for_each(|(package, programs)| provide(package, programs))
}

pub fn ensure_conntrackd() -> Result<()> {
    provide("conntrackd", &["conntrackd"])
}

pub fn ensure_haproxy() -> Result<()> {
    provide("haproxy", &["haproxy"])
}

fn provide(package: &str, programs: &[&str]) -> Result<()> {
    if programs.iter().all(|program| which(program).is_some()) {
        return Ok(());
    }
    unpack(package, programs).with_context(|| format!("put {} on PATH", programs.join(", ")))
}

/// Keeps the whole package, since FRR has libraries of its own, and starts each program by a script.
fn unpack(package: &str, programs: &[&str]) -> Result<()> {
    let (folder, staging) = (cache().join("routers"), staging()?);
    let (tree, bin) = (folder.join(package), folder.join("bin"));
    let fresh = packages::extract(&[package], staging.path(), &tree)?;
    packages::install_libraries(package)?;
    fs::create_dir_all(&bin)?;
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    fs::rename(fresh, &tree)?;
    let libraries = format!("usr/lib/{}-linux-gnu/frr", std::env::consts::ARCH);
    for program in programs {
        let places = ["usr/sbin", "usr/lib/frr"].map(|it| Path::new(it).join(program));
        let place = places.iter().find(|it| tree.join(it).exists());
        let place = place.with_context(|| format!("{package} holds no {program}"))?;
        let script = format!(
            "#!/bin/sh\ntree=\"${{0%/*}}/../{package}\"\n\
             LD_LIBRARY_PATH=\"$tree/{libraries}\" exec \"$tree/{}\" \"$@\"\n",
            place.display()
        );
        let path = bin.join(program);
        fs::write(&path, script)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

//! The database that the tunnel is tested with. Installing the system's package would start a server.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};

use super::download;
use crate::shell::{cache, which};

const VERSION: &str = "17";
const PROGRAMS: [&str; 3] = ["initdb", "postgres", "psql"];

pub fn ensure() -> Result<()> {
    if PROGRAMS.iter().all(|it| which(it).is_some()) {
        return Ok(());
    }
    let folder = cache().join("postgres");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    download::conda(&folder.join("prefix"), &[&format!("postgresql={VERSION}")])
        .with_context(|| format!("put {} on PATH", PROGRAMS.join(", ")))?;
    // The prefix also has its own openssl and the like, which must not get on PATH.
    fs::create_dir(folder.join("bin"))?;
    for program in PROGRAMS {
        let target = folder.join("prefix/bin").join(program);
        symlink(target, folder.join("bin").join(program))?;
    }
    Ok(())
}

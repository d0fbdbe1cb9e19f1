//! Packs a binary for release. `cargo xtask dist` and the tests both use it.

mod image;
mod tree;

use std::env::consts::ARCH;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

pub use self::image::Image;

/// This machine's architecture as Go, Debian and OCI name it.
pub fn architecture() -> Result<&'static str> {
    match ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("smartnat does not run on {other}"),
    }
}

fn read(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").output();
    let output = output.with_context(|| format!("cannot start {program}; install it"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {complaint}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

//! The tunnels that the outbound tunnel is measured against.

use anyhow::{Context, Result};

use super::packages;
use crate::shell::{Run, cache, cargo, command, say, which};

const RATHOLE: &str = "0.5.0";

pub fn ensure() -> Result<()> {
    packages::ensure(&[
        ("ssh", &["openssh-client"]),
        ("unshare", &["util-linux"]),
        ("openssl", &["openssl"]),
    ])?;
    if which("sshd").is_none() {
        sshd().context("put sshd on PATH")?;
    }
    if which("rathole").is_none() {
        rathole().context("put rathole on PATH")?;
    }
    Ok(())
}

/// Installing it would start its service.
fn sshd() -> Result<()> {
    packages::install_libraries("openssh-server")?;
    packages::unpack(&["openssh-server"], &["sshd"], &cache().join("web/bin"))
}

fn rathole() -> Result<()> {
    packages::ensure(&[("pkg-config", &["pkg-config"])])?;
    if command("pkg-config").arg("openssl").probe().is_none() {
        packages::install(&["libssl-dev"])?;
    }
    let root = cache().join("web");
    say(format!("building rathole into {}", root.display()));
    // Not `--locked`: the `time` crate of its lock file does not compile since Rust 1.80.
    let mut install = cargo("install --quiet --force rathole --no-default-features");
    install.args(["--features", "server,client,noise,tls"]);
    install
        .args(["--version", RATHOLE, "--root"])
        .arg(root)
        .run()
}

//! What a node needs beside Kubernetes itself: a container runtime, CNI plugins, and Helm.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::{download, packages};
use crate::shell::{Run, cache, command, say, which};

const HELM: &str = "4.2.0";
const PACKAGES: [&str; 3] = ["containerd", "runc", "containernetworking-plugins"];
const PROGRAMS: [&str; 7] = [
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "runc",
    "host-local",
    "loopback",
    "ptp",
];

pub fn ensure() -> Result<()> {
    packages::ensure(&[("busybox", &["busybox-static"])])?;
    if PROGRAMS.iter().any(|program| which(program).is_none()) {
        // Installing them would start a service, and could remove Docker's containerd.
        packages::unpack(&PACKAGES, &PROGRAMS, &cache().join("containers/bin"))
            .with_context(|| format!("put {} on PATH", PROGRAMS.join(", ")))?;
    }
    helm()
}

pub fn helm() -> Result<()> {
    if which("helm").is_some() {
        return Ok(());
    }
    let prefix = cache().join("helm");
    if let Err(error) = download::conda(&prefix, &[&format!("kubernetes-helm={HELM}")]) {
        say(format!("{error:#}; using the makers' release"));
        helm_release(&prefix.join("bin")).context("put helm on PATH")?;
    }
    Ok(())
}

fn helm_release(bin: &Path) -> Result<()> {
    let staging = download::staging()?;
    let folder = format!("linux-{}", download::go_arch()?);
    let name = format!("helm-v{HELM}-{folder}.tar.gz");
    let (url, archive) = (
        format!("https://get.helm.sh/{name}"),
        staging.path().join(&name),
    );
    let sums = download::text(&format!("{url}.sha256sum"))?;
    download::file(&url, download::digest_of(&name, &sums)?, &archive)?;
    fs::create_dir_all(bin)?;
    let mut tar = command("tar");
    tar.current_dir(bin).args(["--strip-components=1", "-xf"]);
    tar.arg(archive).arg(format!("{folder}/helm")).run()
}

//! The programs of Kubernetes, and etcd.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::{download, packages};
use crate::shell::{cache, say, staging, which};

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.5.21";
const PROGRAMS: [&str; 7] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubelet",
    "kubectl",
    "etcd",
];

pub fn ensure() -> Result<()> {
    packages::ensure(&[("openssl", &["openssl"])])?;
    if PROGRAMS.iter().all(|program| which(program).is_some()) {
        return Ok(());
    }
    let prefix = cache().join("kubernetes");
    let server = format!("kubernetes-server={KUBERNETES}");
    let client = format!("kubernetes-client={KUBERNETES}");
    if let Err(error) = download::conda(&prefix, &[&server, &client, "etcd"]) {
        say(format!("{error:#}; using the makers' releases"));
        from_releases(&prefix.join("bin"))
            .with_context(|| format!("put {} on PATH", PROGRAMS.join(", ")))?;
    }
    Ok(())
}

fn from_releases(bin: &Path) -> Result<()> {
    let staging = staging()?;
    fs::create_dir_all(bin)?;
    for program in PROGRAMS
        .into_iter()
        .filter(|program| which(program).is_none())
    {
        let staged = staging.path().join(program);
        match program {
            "etcd" => etcd_release(staging.path())?,
            _ => kubernetes_release(program, &staged)?,
        }
        fs::set_permissions(&staged, Permissions::from_mode(0o755))?;
        fs::rename(staged, bin.join(program))?;
    }
    Ok(())
}

fn kubernetes_release(program: &str, destination: &Path) -> Result<()> {
    let arch = download::go_arch()?;
    let url = format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/{arch}/{program}");
    let digest = download::text(&format!("{url}.sha256"))?;
    download::file(&url, digest.trim(), destination)
}

fn etcd_release(folder: &Path) -> Result<()> {
    let release = format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}");
    let stem = format!("etcd-v{ETCD}-linux-{}", download::go_arch()?);
    let (archive, checksums) = (
        format!("{release}/{stem}.tar.gz"),
        format!("{release}/SHA256SUMS"),
    );
    download::from_archive(&archive, &checksums, &format!("{stem}/etcd"), folder)
}

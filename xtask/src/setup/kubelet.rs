//! What a node needs beside Kubernetes itself: a container runtime, CNI plugins, and Helm.

use anyhow::{Context, Result};

use super::download::{self, Tool};
use super::packages;
use crate::shell::{cache, which};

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

fn helm() -> Result<()> {
    let platform = format!("linux-{}", download::go_arch()?);
    let archive = format!("https://get.helm.sh/helm-v{HELM}-{platform}.tar.gz");
    Tool {
        program: "helm",
        version_flags: &["version", "--short"],
        // The tests pass flags that Helm 3 lacks.
        version_prefix: "4.",
        conda: format!("kubernetes-helm={HELM}"),
        checksums: format!("{archive}.sha256sum"),
        archive,
        member: format!("{platform}/helm"),
    }
    .ensure()
}

//! A cross compiler for arm64, and Debian's kernel and programs for a VM of that architecture.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::apt::PrivateApt;
use super::kernel::{self, Kernel};
use super::{bpf, packages};
use crate::shell::{Run, cache, command, say, staging, which};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
pub const LINKER: &str = "aarch64-linux-gnu-gcc";
pub const QEMU: &str = "qemu-system-aarch64";

const KERNEL: &str = "linux-image-cloud-arm64";
/// The lab's programs, and the library that Rust's unwinding needs.
const USERLAND: [&str; 6] = [
    "iproute2",
    "ethtool",
    "nftables",
    "bpftool",
    "busybox-static",
    "libgcc-s1",
];

pub struct Guest {
    pub kernel: Kernel,
    /// The unpacked packages of the programs and of their libraries.
    pub userland: PathBuf,
}

pub fn ensure() -> Result<Guest> {
    let folder = cache().join("debian-arm64");
    // First, so that a system that has no such packages installs no compiler either.
    if !folder.exists() {
        install(&folder).context("run this on Debian 12, or in a debian:12 container")?;
    }
    packages::ensure(&[(QEMU, &["qemu-system-arm"]), ("cpio", &["cpio"])])?;
    if !has_compiler() {
        packages::install(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    }
    bpf::rust_src()?;
    Ok(Guest {
        kernel: Kernel::in_tree(&folder.join("kernel"))?,
        userland: folder.join("userland"),
    })
}

/// The compiler's package only recommends the C library. It prints a bare name if that is missing.
fn has_compiler() -> bool {
    let library = command(LINKER).arg("-print-file-name=libc.so").probe();
    library.is_some_and(|path| path.starts_with('/'))
}

fn install(folder: &Path) -> Result<()> {
    ensure!(which("apt-get").is_some(), "this system has no apt");
    packages::ensure(&[("depmod", &["kmod"])])?;
    say(format!(
        "unpacking Linux and the lab's programs for arm64 into {}",
        folder.display()
    ));
    let staging = staging()?;
    let arm64 = ["APT::Architecture=arm64", "APT::Architectures=arm64"];
    let apt = PrivateApt::new(&staging.path().join("apt"), &arm64)?;
    let tree = staging.path().join("tree");
    fs::create_dir(&tree)?;

    let dependencies = apt.command("apt-cache").args(["depends", KERNEL]).probe();
    let dependencies = dependencies.context("this system's packages have no Debian kernel")?;
    let download = staging.path().join("kernel");
    fs::create_dir(&download)?;
    let package = kernel::download(apt.command("apt-get"), &dependencies, &download)?;
    kernel::unpack(&package, &tree.join("kernel"))?;

    for package in apt.download_with_dependencies(&USERLAND)? {
        let mut dpkg = command("dpkg-deb");
        dpkg.arg("--extract").arg(package);
        dpkg.arg(tree.join("userland")).run()?;
    }
    Ok(fs::rename(tree, folder)?)
}

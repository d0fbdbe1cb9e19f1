//! A wireguard-go whose TUN device has TSO and GRO, as tailscaled's has. Debian 12's is too old.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::apt::PrivateApt;
use super::packages;
use crate::shell::{Run, cache, command, say, staging, which};

const PROGRAM: &str = "wireguard-go";
/// Builds with and without the offloads print the same version, so look for a function's name.
const OFFLOADS: &[u8] = b"tun.handleGRO";
const DEBIAN_KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The commit that the backport is built from.
const MODULE: &str = "golang.zx2c4.com/wireguard@v0.0.0-20231211153847-12269c276173";

pub fn ensure() -> Result<()> {
    packages::ensure(&[("wg", &["wireguard-tools"])])?;
    if which(PROGRAM).is_some_and(|it| has_offloads(&it)) {
        return Ok(());
    }
    let bin = cache().join("wireguard/bin");
    say(format!("putting {PROGRAM} into {}", bin.display()));
    for fetch in [from_backports, from_packages, from_source] {
        let staging = staging()?;
        let program = staging.path().join(PROGRAM);
        match fetch(staging.path()) {
            Ok(()) if has_offloads(&program) => {
                fs::create_dir_all(&bin)?;
                return Ok(fs::rename(program, bin.join(PROGRAM))?);
            }
            Ok(()) => say(format!("that {PROGRAM} has no TUN offloads")),
            Err(error) => say(format!("{error:#}")),
        }
    }
    bail!("put Go, or a {PROGRAM} from December 2023 or later, on PATH")
}

fn has_offloads(program: &Path) -> bool {
    fs::read(program).is_ok_and(|bytes| bytes.windows(OFFLOADS.len()).any(|it| it == OFFLOADS))
}

fn from_backports(folder: &Path) -> Result<()> {
    let sources = folder.join("backports.list");
    let mirror = bookworm_mirror().context("this system is not Debian 12")?;
    let line = format!("deb [signed-by={DEBIAN_KEYS}] {mirror} bookworm-backports main\n");
    fs::write(&sources, line)?;
    let list = format!("Dir::Etc::SourceList={}", sources.display());
    let apt = PrivateApt::new(&folder.join("apt"), &[&list, "Dir::Etc::SourceParts=-"])?;
    let tree = folder.join("tree");
    for package in apt.download(PROGRAM)? {
        let mut dpkg = command("dpkg-deb");
        dpkg.arg("--extract").arg(package).arg(&tree).run()?;
    }
    let program = tree.join("usr/bin").join(PROGRAM);
    Ok(fs::rename(program, folder.join(PROGRAM))?)
}

/// The mirror that the system uses also has the backports.
fn bookworm_mirror() -> Option<String> {
    packages::refresh();
    let mut apt = command("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)"]);
    let mirrors = apt.args(["Origin: Debian", "Codename: bookworm"]).probe()?;
    mirrors.lines().next().map(str::to_owned)
}

fn from_packages(folder: &Path) -> Result<()> {
    packages::unpack(&[PROGRAM], &[PROGRAM], folder)
}

fn from_source(folder: &Path) -> Result<()> {
    ensure!(which("go").is_some(), "there is no Go to build {PROGRAM}");
    let mut go = command("go");
    go.env("GOBIN", folder).args(["install", MODULE]).run()?;
    Ok(fs::rename(folder.join("wireguard"), folder.join(PROGRAM))?)
}

//! The system's packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, as_root, check_root, command, say, staging, which};

/// A program, and the names of its package: Debian's, then Ubuntu's where that differs.
pub type Program = (&'static str, &'static [&'static str]);

pub const LAB: &[Program] = &[
    ("ip", &["iproute2"]),
    ("ethtool", &["ethtool"]),
    ("nft", &["nftables"]),
    ("bpftool", &["bpftool", "linux-tools-generic"]),
];
/// What some tests run beside the agent.
pub const NEIGHBOURS: &[Program] = &[
    ("keepalived", &["keepalived"]),
    ("dpkg", &["dpkg"]),
    ("iptables-nft", &["iptables"]),
];
/// What the benchmark's peers run.
pub const PEERS: &[Program] = &[("iptables", &["iptables"]), ("keepalived", &["keepalived"])];
pub const LINT: &[Program] = &[("shellcheck", &["shellcheck"])];

pub fn ensure(programs: &[Program]) -> Result<()> {
    let missing: Vec<_> = programs
        .iter()
        .filter(|(name, _)| which(name).is_none())
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = missing.iter().map(|(name, _)| *name).collect();
    let remedy = || format!("install {} with your package manager", names.join(", "));
    let mut packages = Vec::new();
    for (_, choices) in &missing {
        let choice = choices.iter().find(|package| is_offered(package));
        packages.push(*choice.with_context(remedy)?);
    }
    install(&packages).with_context(remedy)
}

/// False on a system without apt.
pub fn is_offered(package: &str) -> bool {
    refresh();
    let mut policy = command("apt-cache");
    let answer = policy.env("LC_ALL", "C").args(["policy", package]).probe();
    answer.is_some_and(|text| text.contains("Candidate:") && !text.contains("Candidate: (none)"))
}

pub fn install(packages: &[&str]) -> Result<()> {
    ensure!(which("apt-get").is_some(), "this system has no apt");
    say(format!("installing {} with apt", packages.join(", ")));
    check_root()?;
    let mut apt = command("apt-get");
    apt.env("DEBIAN_FRONTEND", "noninteractive");
    apt.args(["install", "-qq", "--yes", "--no-install-recommends"])
        .args(packages);
    as_root(apt).read().map(drop)
}

/// Puts the packages' files in a folder under `staging`, on their way to `destination`.
pub fn extract(packages: &[&str], staging: &Path, destination: &Path) -> Result<PathBuf> {
    let names = packages.join(", ");
    ensure!(
        packages.iter().any(|it| is_offered(it)),
        "this system's packages have no {names}"
    );
    say(format!("unpacking {names} into {}", destination.display()));
    let mut apt = command("apt-get");
    apt.current_dir(staging).args(["download", "-qq"]);
    apt.args(packages).run()?;
    let tree = staging.join("tree");
    for package in fs::read_dir(staging)?.collect::<Result<Vec<_>, _>>()? {
        let mut dpkg = command("dpkg-deb");
        dpkg.arg("--extract").arg(package.path()).arg(&tree).run()?;
    }
    Ok(tree)
}

/// Puts these programs of the packages in `bin`, and installs nothing.
pub fn unpack(packages: &[&str], programs: &[&str], bin: &Path) -> Result<()> {
    let (names, staging) = (packages.join(", "), staging()?);
    let tree = extract(packages, staging.path(), bin)?;
    fs::create_dir_all(bin)?;
    for program in programs {
        let places = ["usr/sbin", "usr/bin", "usr/lib/cni"].map(|it| tree.join(it).join(program));
        let found = places.iter().find_map(|place| {
            let file = fs::canonicalize(place).ok()?;
            file.starts_with(fs::canonicalize(&tree).ok()?)
                .then_some(file)
        });
        let found = found.with_context(|| format!("{names} hold no {program}"))?;
        fs::rename(found, bin.join(program))?;
    }
    Ok(())
}

/// Installs the libraries that an unpacked package needs.
pub fn install_libraries(package: &str) -> Result<()> {
    refresh();
    let mut apt = command("apt-cache");
    let listed = apt.env("LC_ALL", "C").args(["depends", package]).read()?;
    let is_installed = |library: &str| {
        let mut query = command("dpkg-query");
        let status = query
            .args(["-W", "-f=${db:Status-Status}", library])
            .probe();
        status.is_some_and(|it| it.trim() == "installed")
    };
    let missing: Vec<_> = (listed.lines())
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .filter(|name| name.starts_with("lib") && !is_installed(name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    install(&missing)
}

/// Updates the system's package lists, once.
pub fn refresh() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if which("apt-get").is_some() && check_root().is_ok() {
            say("updating apt's package lists");
            let mut apt = command("apt-get");
            apt.args(["update", "-qq"]);
            // One broken source fails the update, and the others may still have what we need.
            let _ = as_root(apt).run();
        }
    });
}

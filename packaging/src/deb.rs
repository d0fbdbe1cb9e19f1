//! The Debian package. It is made with tar and ar, so any distribution can build it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::tree::Tree;
use crate::{VERSION, architecture, read};

pub const UNITS: [(&str, &str); 3] = [
    ("smartnat.service", include_str!("../host/smartnat.service")),
    (
        "smartnat-edge.service",
        include_str!("../host/smartnat-edge.service"),
    ),
    (
        "smartnat-connect.service",
        include_str!("../host/smartnat-connect.service"),
    ),
];
pub const SETTINGS: [(&str, &str); 3] = [
    ("smartnat.env", include_str!("../host/smartnat.env")),
    ("edge.env", include_str!("../host/edge.env")),
    ("connect.env", include_str!("../host/connect.env")),
];
pub const MANUAL: [&str; 5] = [
    "README.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "docs",
    "examples",
];

const SCRIPTS: [(&str, &str); 3] = [
    ("postinst", include_str!("../host/postinst.sh")),
    ("prerm", include_str!("../host/prerm.sh")),
    ("postrm", include_str!("../host/postrm.sh")),
];

pub fn write(binary: &Path, destination: &Path) -> Result<()> {
    let data = Tree::new()?;
    data.strip("/usr/bin/smartnat", binary)?;
    for (name, unit) in UNITS {
        data.write(&format!("/usr/lib/systemd/system/{name}"), unit, 0o644)?;
    }
    for (name, settings) in SETTINGS {
        data.write(&format!("/etc/smartnat/{name}"), settings, 0o644)?;
    }
    // Naming a file in the folder makes the folder.
    data.place("/etc/smartnat/manifests/any")?;
    data.place("/etc/smartnat/connect/any")?;
    data.include("/usr/share/doc/smartnat", &MANUAL)?;

    let control = Tree::new()?;
    control.write("control", describe(binary, &data)?, 0o644)?;
    let conffiles = SETTINGS.map(|(name, _)| format!("/etc/smartnat/{name}\n"));
    control.write("conffiles", conffiles.concat(), 0o644)?;
    for (name, script) in SCRIPTS {
        control.write(name, script, 0o755)?;
    }

    let (parts, names) = (
        Tree::new()?,
        ["debian-binary", "control.tar.gz", "data.tar.gz"],
    );
    parts.write(names[0], "2.0\n", 0o644)?;
    control.archive(&parts.place(names[1])?)?;
    data.archive(&parts.place(names[2])?)?;
    // In a new file, since ar adds to an old one.
    let mut ar = Command::new("ar");
    read(
        ar.current_dir(parts.root())
            .args(["rcD", "deb"])
            .args(names),
    )?;
    fs::copy(parts.place("deb")?, destination)?;
    Ok(())
}

fn describe(binary: &Path, data: &Tree) -> Result<String> {
    let usage = read(
        Command::new("du")
            .args(["-sk", "--apparent-size"])
            .arg(data.root()),
    )?;
    let kibibytes = usage
        .split_whitespace()
        .next()
        .context("du printed nothing")?;
    let libraries = newest_glibc(binary)?
        .map(|(major, minor)| format!(", libc6 (>= {major}.{minor}), libgcc-s1"));
    Ok(format!(
        "Package: smartnat\n\
         Version: {VERSION}\n\
         Architecture: {}\n\
         Maintainer: The smartnat maintainers\n\
         Installed-Size: {kibibytes}\n\
         Depends: passwd{}\n\
         Recommends: ca-certificates\n\
         Section: net\n\
         Priority: optional\n\
         Description: NAT gateway for Kubernetes that forwards in XDP and TC\n \
         It publishes Services on this host's addresses, from a cluster or from files.\n \
         It needs Linux 6.1 or later.\n",
        architecture()?,
        libraries.unwrap_or_default(),
    ))
}

/// The newest version of glibc that the binary names. `None` for a static one.
fn newest_glibc(binary: &Path) -> Result<Option<(u32, u32)>> {
    let listing = read(Command::new("readelf").arg("--version-info").arg(binary))?;
    let version = |word: &str| {
        let mut numbers = word.strip_prefix("GLIBC_")?.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    };
    Ok(listing.split_whitespace().filter_map(version).max())
}

//! Packs a binary for release. `cargo xtask dist` and the tests both use it.

mod deb;
mod image;
mod tarball;
mod tree;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

pub use self::image::Image;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The files of a release.
pub struct Release {
    pub tarball: PathBuf,
    pub deb: PathBuf,
    pub image: PathBuf,
    pub sums: PathBuf,
}

impl Release {
    /// Packs `binary`, which must run on this machine, into `folder`.
    pub fn write(binary: &Path, folder: &Path) -> Result<Self> {
        let (binary, folder) = (std::path::absolute(binary)?, std::path::absolute(folder)?);
        let (shown, expected) = (binary.display(), format!("smartnat {VERSION}"));
        let version = read(Command::new(&binary).arg("--version"));
        ensure!(
            version.is_ok_and(|it| it.trim() == expected),
            "{shown} does not run here as {expected}; build it from this checkout"
        );
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;

        let architecture = architecture()?;
        let stem = format!("smartnat-{VERSION}-linux-{architecture}");
        let names = [
            format!("{stem}.tar.gz"),
            format!("smartnat_{VERSION}_{architecture}.deb"),
            format!("{stem}.oci.tar"),
        ];
        let [tarball, deb, image] = names.each_ref().map(|name| folder.join(name));
        tarball::write(&binary, &stem, &tarball)?;
        deb::write(&binary, &deb)?;
        Image::smartnat(&format!("localhost/smartnat:{VERSION}"), &binary)?.write(&image)?;
        let sums = folder.join("SHA256SUMS");
        fs::write(
            &sums,
            read(Command::new("sha256sum").current_dir(&folder).args(names))?,
        )?;
        Ok(Self {
            tarball,
            deb,
            image,
            sums,
        })
    }
}

/// This machine's architecture as Go, Debian and OCI name it.
fn architecture() -> Result<&'static str> {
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

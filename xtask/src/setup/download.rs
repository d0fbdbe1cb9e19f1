//! Tools that come from conda-forge or from their makers' releases.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::packages;
use crate::shell::{Run, cache, command, say, which};

/// Installs conda-forge packages under `prefix`.
pub fn conda(prefix: &Path, specs: &[&str]) -> Result<()> {
    let micromamba = which("micromamba").context("there is no micromamba")?;
    say(format!(
        "installing {} from conda-forge into {}",
        specs.join(", "),
        prefix.display()
    ));
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    let mut create = command(micromamba);
    create.args([
        "create",
        "--quiet",
        "--yes",
        "--override-channels",
        "--channel",
        "conda-forge",
    ]);
    create.arg("--prefix").arg(prefix).args(specs).run()
}

/// A folder from which a finished download can be renamed into the cache.
pub fn staging() -> Result<TempDir> {
    fs::create_dir_all(cache())?;
    Ok(tempfile::tempdir_in(cache())?)
}

pub fn text(url: &str) -> Result<String> {
    curl(url)?.read()
}

/// Leaves no file unless its SHA-256 is the expected one.
pub fn file(url: &str, sha256: &str, destination: &Path) -> Result<()> {
    say(format!("downloading {url}"));
    curl(url)?.arg("--output").arg(destination).run()?;
    let line = command("sha256sum").arg(destination).read()?;
    let actual = line.split_whitespace().next().unwrap_or_default();
    if actual != sha256 {
        fs::remove_file(destination)?;
        bail!("{url} has SHA-256 {actual}, but its makers publish {sha256}; try again");
    }
    Ok(())
}

/// Picks one file's digest from what `sha256sum` printed.
pub fn digest_of<'a>(name: &str, sums: &'a str) -> Result<&'a str> {
    let digest = sums.lines().find_map(|line| {
        let (digest, file) = line.split_once(' ')?;
        (file.trim_start_matches([' ', '*']) == name).then_some(digest)
    });
    digest.with_context(|| format!("the published checksums do not list {name}"))
}

/// This machine's architecture as Go names it.
pub fn go_arch() -> Result<&'static str> {
    ensure!(
        matches!(ARCH, "x86_64" | "aarch64"),
        "smartnat does not run on {ARCH}"
    );
    Ok(if ARCH == "x86_64" { "amd64" } else { "arm64" })
}

fn curl(url: &str) -> Result<Command> {
    if which("curl").is_none() {
        packages::install(&["curl", "ca-certificates"]).context("install curl")?;
    }
    let mut curl = command("curl");
    curl.args([url, "--fail", "--silent", "--show-error", "--location"]);
    curl.args(["--proto-redir", "=https", "--connect-timeout", "20"]);
    Ok(curl)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn a_download_is_kept_only_when_its_digest_matches() {
        let folder = tempfile::tempdir().unwrap();
        let (source, copy) = (folder.path().join("source"), folder.path().join("copy"));
        let url = format!("file://{}", source.display());

        fs::write(&source, "abc").unwrap();
        file(&url, SHA256_OF_ABC, &copy).unwrap();
        assert_eq!(fs::read(&copy).unwrap(), b"abc");

        fs::write(&source, "abd").unwrap();
        assert!(file(&url, SHA256_OF_ABC, &copy).is_err());
        assert!(!copy.exists());
    }

    #[test]
    fn a_digest_is_found_by_the_whole_name() {
        let sums = "11  tool.tar.gz.sig\n22  tool.tar.gz\n33 *other.zip\n";
        assert_eq!(digest_of("tool.tar.gz", sums).unwrap(), "22");
        assert_eq!(digest_of("other.zip", sums).unwrap(), "33");
        assert!(digest_of("tool", sums).is_err());
    }
}

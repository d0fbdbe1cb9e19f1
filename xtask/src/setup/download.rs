//! Tools that come from conda-forge or from their makers' releases.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::packages;
use crate::shell::{Run, cache, command, say, staging, which};

/// A program of which only some versions will do. [`search_path`](crate::shell::search_path) must
/// list its folder in the cache before `PATH`, so that our copy hides a wrong one.
pub struct Tool {
    pub program: &'static str,
    pub version_flags: &'static [&'static str],
    /// What those flags print first, apart from a `v`.
    pub version_prefix: &'static str,
    pub conda: String,
    /// These three are for [`from_archive`].
    pub archive: String,
    pub checksums: String,
    pub member: String,
}

impl Tool {
    pub fn ensure(&self) -> Result<()> {
        if self.is_usable() {
            return Ok(());
        }
        let Self {
            program,
            version_prefix,
            ..
        } = self;
        let remedy = || format!("put {program} {version_prefix}* on PATH");
        let prefix = cache().join(program);
        if let Err(error) = conda(&prefix, &[&self.conda]) {
            say(format!("{error:#}; using the makers' release"));
            let bin = prefix.join("bin");
            from_archive(&self.archive, &self.checksums, &self.member, &bin)
                .with_context(remedy)?;
        }
        ensure!(self.is_usable(), remedy());
        Ok(())
    }

    fn is_usable(&self) -> bool {
        let version = command(self.program).args(self.version_flags).probe();
        version.is_some_and(|it| it.trim_start_matches('v').starts_with(self.version_prefix))
    }
}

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

/// Extracts one program from a release's archive into `bin`. `checksums` is the address of what
/// `sha256sum` printed for the archive.
pub fn from_archive(archive: &str, checksums: &str, member: &str, bin: &Path) -> Result<()> {
    let staging = staging()?;
    let (name, program) = (last_part(archive), last_part(member));
    let sums = text(checksums)?;
    file(archive, digest_of(name, &sums)?, &staging.path().join(name))?;
    let mut tar = command("tar");
    tar.current_dir(&staging)
        .args(["-xf", name, member])
        .run()?;
    fs::create_dir_all(bin)?;
    Ok(fs::rename(staging.path().join(member), bin.join(program))?)
}

fn last_part(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, last)| last)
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
fn digest_of<'a>(name: &str, sums: &'a str) -> Result<&'a str> {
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
    fn a_tool_of_another_version_is_not_usable() {
        let printing = |version_flags| Tool {
            program: "echo",
            version_flags,
            version_prefix: "4.",
            conda: String::new(),
            archive: String::new(),
            checksums: String::new(),
            member: String::new(),
        };
        assert!(printing(&["v4.2.0+g1a2b3c4"]).is_usable());
        assert!(printing(&["4.0.1"]).is_usable());
        assert!(!printing(&["v3.14.4+g1a2b3c4"]).is_usable());
    }

    #[test]
    fn a_digest_is_found_by_the_whole_name() {
        let sums = "11  tool.tar.gz.sig\n22  tool.tar.gz\n33 *other.zip\n";
        assert_eq!(digest_of("tool.tar.gz", sums).unwrap(), "22");
        assert_eq!(digest_of("other.zip", sums).unwrap(), "33");
        assert!(digest_of("tool", sums).is_err());
    }
}

//! Exports and builds the releases that the `compat` suite compares this tree with.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{Run, cache, cargo, command, say};

/// The full commit hash of every release that must keep working.
const RELEASES: &[&str] = &["11ff863d7d8b2c4d76d7bed8688f70c062f88151"];

/// Names one commit, branch or tag to use instead of [`RELEASES`].
const OVERRIDE: &str = "SMARTNAT_TEST_RELEASE";

/// Returns the variable that tells the tests where the releases are. Each of its folders holds a
/// release's `tree` and its `smartnat`.
pub fn prepare() -> Result<(&'static str, OsString)> {
    let chosen = env::var(OVERRIDE).ok().filter(|name| !name.is_empty());
    let names = match &chosen {
        Some(name) => &[name.as_str()],
        None => RELEASES,
    };
    let folders = names.iter().map(|name| cached(&resolve(name)?));
    let folders = folders.collect::<Result<Vec<_>>>()?;
    Ok(("SMARTNAT_RELEASES", env::join_paths(folders)?))
}

fn resolve(name: &str) -> Result<String> {
    let hash = command("git")
        .args(["rev-parse", "--verify", "--end-of-options"])
        .arg(format!("{name}^{{commit}}"))
        .probe();
    let hash = hash.with_context(|| {
        format!(
            "this clone lacks the release {name}; run `git fetch origin {name}`, or \
             `git fetch --unshallow` if the clone is shallow"
        )
    })?;
    Ok(hash.trim().to_owned())
}

fn cached(commit: &str) -> Result<PathBuf> {
    let folder = cache().join("releases").join(commit);
    fs::create_dir_all(&folder)?;
    // Several checkouts share the cache.
    let lock = fs::File::open(&folder)?;
    lock.lock()?;
    // The binary is put in place last, so an interrupted build starts again.
    let binary = folder.join("smartnat");
    if !binary.exists() {
        say(format!("building the release {commit}"));
        let tree = folder.join("tree");
        export(commit, &tree)?;
        build(&tree, &binary).with_context(|| format!("cannot build the release {commit}"))?;
    }
    Ok(folder)
}

fn export(commit: &str, tree: &Path) -> Result<()> {
    if tree.exists() {
        fs::remove_dir_all(tree)?;
    }
    fs::create_dir(tree)?;
    let archive = tempfile::NamedTempFile::new()?;
    command("git")
        .args(["archive", "--format=tar", "--output"])
        .arg(archive.path())
        .arg(commit)
        .run()?;
    // Git dates the files at the commit, and Cargo takes a source that old for unchanged.
    command("tar")
        .args(["--extract", "--touch", "--no-same-owner", "--file"])
        .arg(archive.path())
        .arg("--directory")
        .arg(tree)
        .run()
}

/// Shares this workspace's build directory, so third-party crates are not compiled again. The
/// target directory is separate, so `target/debug/smartnat` is never written.
fn build(tree: &Path, binary: &Path) -> Result<()> {
    let metadata = cargo("metadata --no-deps --format-version 1").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let shared = metadata["build_directory"].as_str();
    let shared = shared.context("Cargo named no build directory")?;

    // Cargo names a workspace crate's artifacts after its path within the workspace, which is the
    // same in both trees. It adds the path of a workspace wrapper, and this one is per commit.
    let wrapper = binary.with_file_name("rustc-wrapper");
    fs::write(&wrapper, "#!/bin/sh\nexec \"$@\"\n")?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;

    let target = binary.with_file_name("target");
    cargo("build --locked --bin smartnat --manifest-path")
        .arg(tree.join("Cargo.toml"))
        // As in this workspace's profile, so that the crate is shared too.
        .args(["--config", "profile.dev.package.aya-obj.opt-level=2"])
        .arg("--target-dir")
        .arg(&target)
        .env("CARGO_BUILD_BUILD_DIR", shared)
        .env("RUSTC_WORKSPACE_WRAPPER", wrapper)
        .env("CARGO_INCREMENTAL", "0")
        .run()?;
    let built = target.join("debug/smartnat");
    ensure!(built.exists(), "Cargo made no {}", built.display());
    fs::rename(built, binary)?;
    Ok(fs::remove_dir_all(target)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_named_by_their_full_hash() {
        assert!(!RELEASES.is_empty());
        for hash in RELEASES {
            let is_hex = hash.bytes().all(|digit| digit.is_ascii_hexdigit());
            assert!(is_hex && hash.len() == 40, "{hash}");
        }
    }

    #[test]
    fn a_missing_commit_comes_with_its_remedy() {
        let error = resolve(&"1".repeat(40)).unwrap_err().to_string();
        assert!(error.contains("git fetch --unshallow"), "{error}");
    }
}

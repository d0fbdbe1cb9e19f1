//! Installs the last commit as a user would, and runs that binary's demo.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::shell::{Run, as_root, cargo, command, root, search_path, target_dir, which};

const EBPF_TOOLS: [&str; 6] = [
    "bpf-linker",
    "bpftool",
    "clang",
    "llc",
    "llvm-config",
    "llvm-objcopy",
];

/// Returns the folder whose `bin` holds the binary.
pub fn build() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;

    // They may share a folder with cargo, so they are hidden behind programs that fail.
    let hidden = folder.path().join("hidden");
    fs::create_dir(&hidden)?;
    let fail = which("false").context("there is no `false` on PATH")?;
    for tool in EBPF_TOOLS {
        symlink(&fail, hidden.join(tool))?;
    }
    let mut path = hidden.into_os_string();
    path.push(":");
    path.push(search_path());

    let commit = command("git").args(["rev-parse", "HEAD"]).read()?;
    // A debug build shares most of its dependencies with the tests', and so saves five minutes.
    // The target folder is its own, so that it does not replace the binary that other suites run.
    cargo("install --locked --debug smartnat")
        .args([
            "--git",
            &format!("file://{}", root().display()),
            "--rev",
            commit.trim(),
        ])
        .arg("--root")
        .arg(folder.path())
        .arg("--target-dir")
        .arg(folder.path().join("target"))
        .env("CARGO_BUILD_BUILD_DIR", target_dir()?)
        .env("PATH", path)
        .run()?;
    Ok(folder)
}

/// The binary must need no other program, and no file of the repository.
pub fn run_demo(folder: TempDir) -> Result<()> {
    let bin = folder.path().join("bin");
    let mut demo = command(bin.join("smartnat"));
    demo.arg("demo").current_dir(&folder).env("PATH", bin);
    as_root(demo).run()
}

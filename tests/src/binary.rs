//! Finds the smartnat binary under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// `$SMARTNAT_BIN`, else the binary that Cargo built beside this one.
pub fn binary() -> PathBuf {
    if let Some(path) = env::var_os("SMARTNAT_BIN") {
        return path.into();
    }
    let this = env::current_exe().expect("find this binary");
    let folder = this
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"));
    folder.expect("a binary is in a folder").join("smartnat")
}

/// The binary outside any namespace, for commands that need no privilege and no network.
pub fn smartnat() -> Command {
    smartnat_at(&binary())
}

/// Like [`smartnat`], for another build such as a release's.
pub fn smartnat_at(binary: &Path) -> Command {
    without_settings(Command::new(binary))
}

/// Keeps the variables of the caller from configuring smartnat.
pub fn without_settings(mut command: Command) -> Command {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("SMARTNAT_") || text.starts_with("KUBERNETES_") {
            command.env_remove(&name);
        }
    }
    // Never the developer's own cluster.
    command.env("KUBECONFIG", "/dev/null");
    command
}

//! Runs other programs, with the tools that `setup` installed within reach.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// A task, and its name for the user.
pub type Step = (&'static str, fn() -> Result<()>);

pub fn say(message: impl AsRef<str>) {
    eprintln!("==> {}", message.as_ref());
}

/// The repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a folder of the workspace")
}

/// Cargo's build folder, wherever it is configured to be: this program is in its `debug/`.
pub fn target_dir() -> Result<PathBuf> {
    let this = env::current_exe()?;
    let folder = this
        .ancestors()
        .nth(2)
        .context("run this as `cargo xtask`")?;
    Ok(folder.to_owned())
}

/// Holds everything that `setup` installs outside the system's packages and Rust's sysroot.
pub fn cache() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    let base = base.map_or_else(
        || env::home_dir().unwrap_or_default().join(".cache"),
        Into::into,
    );
    base.join("smartnat")
}

/// A folder from which a finished download can be renamed into the cache.
pub fn staging() -> Result<TempDir> {
    fs::create_dir_all(cache())?;
    Ok(tempfile::tempdir_in(cache())?)
}

/// The user's own tools win, except over those that `setup` installs to replace a wrong version.
pub fn search_path() -> OsString {
    let mut path = OsString::new();
    for tools in ["helm/bin", "actionlint/bin", "wireguard/bin"] {
        path.push(cache().join(tools));
        path.push(":");
    }
    path.push(env::var_os("PATH").unwrap_or_default());
    path.push(":/usr/sbin:/sbin");
    for tools in [
        "kubernetes/bin",
        "containers/bin",
        "prometheus/bin",
        "routers/bin",
        "web/bin",
        "grpcurl/bin",
        "postgres/bin",
        "traefik/bin",
        "coredns/bin",
    ] {
        path.push(":");
        path.push(cache().join(tools));
    }
    path
}

pub fn which(program: &str) -> Option<PathBuf> {
    env::split_paths(&search_path())
        .map(|folder| folder.join(program))
        .find(|path| {
            fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
        })
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).env("PATH", search_path());
    command
}

pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command("cargo");
    cargo.args(arguments.split_whitespace());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again
    // whenever a build by hand and a build by xtask take turns.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// Asks for the sudo password if it has to.
pub fn check_root() -> Result<()> {
    if is_root() {
        return Ok(());
    }
    let sudo = which("sudo").context("this needs root, and there is no sudo; run it as root")?;
    command(sudo)
        .arg("true")
        .run()
        .context("this needs root, and sudo refused")
}

/// The same command, through sudo unless this is root already.
pub fn as_root(inner: Command) -> Command {
    if is_root() { inner } else { with_sudo(&inner) }
}

/// sudo clears the environment, so what matters of it goes through `env`.
fn with_sudo(inner: &Command) -> Command {
    let mut sudo = command("sudo");
    sudo.current_dir(inner.get_current_dir().unwrap_or(root()))
        .arg("env");
    let inherited = env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        name.starts_with("SMARTNAT_") || name.starts_with("RUST_")
    });
    let own = inner
        .get_envs()
        .filter_map(|(name, value)| Some((name.into(), value?.into())));
    for (mut assignment, value) in inherited.chain(own) {
        assignment.extend([OsStr::new("="), &value]);
        sudo.arg(assignment);
    }
    sudo.arg(inner.get_program()).args(inner.get_args());
    sudo
}

pub trait Run {
    /// Shows its output, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output, and fails unless it succeeds.
    fn read(&mut self) -> Result<String>;
    /// Shows nothing. `None` unless it succeeds.
    fn probe(&mut self) -> Option<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let line = words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ");
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start `{line}`"))?;
        ensure!(
            output.status.success(),
            "`{line}` failed ({})",
            output.status
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn probe(&mut self) -> Option<String> {
        let output = self
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_keeps_its_folder_environment_and_arguments_through_sudo() {
        let mut inner = command("sh");
        inner.current_dir("/").env("WORDS", "a b=c");
        inner.args(["-c", r#"echo "$PWD|$WORDS|$0""#, "d e"]);

        let sudo = with_sudo(&inner);
        let mut line = sudo.get_args();
        let mut as_sudo_would = Command::new(line.next().unwrap());
        as_sudo_would
            .args(line)
            .env_clear()
            .current_dir(sudo.get_current_dir().unwrap());
        assert_eq!(as_sudo_would.read().unwrap(), "/|a b=c|d e\n");
    }
}

//! The demo's agent: this binary, with its files and pins in mounts that only this process has.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use serde_json::Value;
use smartnat_dataplane::Mode;

use super::sys;

/// A folder that every Linux has. A private mount hides what it holds.
const SCRATCH: &str = "/run";
const PINS: &str = "/run/bpf";
const STATE: &str = "/run/state";
const CONFIG: &str = "/run/demo.yaml";
const LISTEN: &str = "127.0.0.1:8080";
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Agent(Child);

/// Gives this thread, and the agents that it starts, a scratch folder and a BPF file system.
pub fn prepare(manifests: &str) -> Result<()> {
    let none = None::<&str>;
    let fresh =
        |kind: &str, path: &str| mount(Some(kind), path, Some(kind), MsFlags::empty(), none);
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
    fresh("tmpfs", SCRATCH)?;
    fs::create_dir(PINS)?;
    fresh("bpf", PINS)?;
    Ok(fs::write(CONFIG, manifests)?)
}

impl Agent {
    /// Returns once it is ready.
    pub fn start(mode: Mode) -> Result<Self> {
        let mode = mode.to_possible_value().context("the mode has no name")?;
        let mut command = smartnat("run");
        command.args([
            "--config",
            CONFIG,
            "--listen",
            LISTEN,
            "--mode",
            mode.get_name(),
        ]);
        command.args(["--max-flows", "1024", "--node-name", "demo"]);
        command.env(
            "SMARTNAT_LOG",
            env::var_os("SMARTNAT_LOG").unwrap_or("warn".into()),
        );
        sys::tie_to_parent(&mut command);
        let mut agent = Self(command.spawn().context("cannot start the agent")?);
        let deadline = Instant::now() + TIMEOUT;
        while !is_ready().unwrap_or(false) {
            if let Some(status) = agent.0.try_wait()? {
                bail!("the agent stopped ({status})");
            }
            ensure!(Instant::now() < deadline, "the agent did not become ready");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(agent)
    }

    /// The Mapping's status, from `smartnat status`.
    pub fn status(&self) -> Result<Value> {
        let output = smartnat("status")
            .args(["-o", "json"])
            .stderr(Stdio::inherit())
            .output()?;
        let mut list: Value =
            serde_json::from_slice(&output.stdout).context("`smartnat status` failed")?;
        let status = list
            .pointer_mut("/items/0/status")
            .context("the agent has no Mapping")?;
        Ok(status.take())
    }
}

/// Sends SIGKILL.
impl Drop for Agent {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

fn smartnat(subcommand: &str) -> Command {
    // The binary's own path may lie under the scratch folder.
    let mut command = Command::new("/proc/self/exe");
    command.env_clear().stdin(Stdio::null()).arg(subcommand);
    command
        .arg("--pin-dir")
        .arg(Path::new(PINS).join("smartnat"));
    command.args(["--state-dir", STATE]);
    command
}

fn is_ready() -> std::io::Result<bool> {
    let mut stream = TcpStream::connect(LISTEN)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response.split(' ').nth(1) == Some("200"))
}

//! The demo's agent, edge and connector: this binary, with files and pins in mounts that only this process has.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use smartnat_dataplane::Mode;
use smartnat_dataplane::inspect::Maps;

use super::sys;
use crate::agent::socket::{self, List, Request};
use crate::failover::View;

/// A folder that every Linux has. A private mount hides what it holds.
const SCRATCH: &str = "/run";
const PINS: &str = "/run/bpf";
const CONFIG: &str = "/run/demo.yaml";
const HOME_CONFIG: &str = "/run/home.yaml";
const HOME: &str = "home";
const LISTEN: &str = "127.0.0.1:8080";
const EDGE_LISTEN: &str = "127.0.0.1:8090";
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Agent {
    name: &'static str,
    process: Process,
}

pub struct Process(Child);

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
    configure(manifests)
}

/// Replaces the agents' file.
pub fn configure(manifests: &str) -> Result<()> {
    Ok(fs::write(CONFIG, manifests)?)
}

/// Makes a key for the gateway of this name, before that starts. Returns it with its TunnelAccount.
pub fn create_key(gateway: &str, flags: &[&str]) -> Result<(String, Value)> {
    let flags = [&["create", "-o", "json"], flags].concat();
    let mut made: Value = serde_json::from_str(&output(gateway, "key", &flags)?)?;
    let key = made["apiKey"]
        .as_str()
        .context("no key was printed")?
        .to_owned();
    Ok((key, made["account"].take()))
}

impl Agent {
    /// Starts it in this thread's network namespace, and returns once it is ready.
    pub fn start(name: &'static str, mode: Mode, flags: &[&str]) -> Result<Self> {
        let mode = mode.to_possible_value().context("the mode has no name")?;
        let mut command = smartnat(name, "run");
        command.args([
            "--config",
            CONFIG,
            "--listen",
            LISTEN,
            "--mode",
            mode.get_name(),
        ]);
        command.args(["--max-flows", "1024", "--node-name", name]);
        command.args(flags);
        let process = Process::start("agent", command, LISTEN)?;
        Ok(Self { name, process })
    }

    /// Starts a connector in this thread's network namespace, and returns once it has a session.
    pub fn start_connector(key: &str, manifests: &str) -> Result<Self> {
        fs::write(HOME_CONFIG, manifests)?;
        let mut command = smartnat(HOME, "connect");
        command.env("SMARTNAT_API_KEY", key);
        command.args(["--config", HOME_CONFIG, "--listen", LISTEN]);
        command.args(["--access-log", "off", "--node-name", HOME]);
        Ok(Self {
            name: HOME,
            process: Process::start("connector", command, LISTEN)?,
        })
    }

    /// It does nothing more until it is dropped.
    pub fn freeze(&self) -> Result<()> {
        let pid = Pid::from_raw(self.process.0.id().cast_signed());
        Ok(kill(pid, Signal::SIGSTOP)?)
    }

    pub fn list(&self) -> Result<List> {
        socket::ask_status(&state_dir(self.name))
    }

    /// Starts an edge beside it, and returns once that takes connections.
    pub fn start_edge(&self) -> Result<Process> {
        let mut command = smartnat(self.name, "edge");
        command.args(["--config", CONFIG, "--listen", EDGE_LISTEN]);
        command.args(["--access-log", "off", "--node-name", self.name]);
        Process::start("edge", command, EDGE_LISTEN)
    }

    /// The Mapping's status, from `smartnat status`.
    pub fn status(&self) -> Result<Value> {
        let mut list: Value = serde_json::from_str(&self.output("status", &["-o", "json"])?)?;
        let mut items = list["items"].as_array_mut().into_iter().flatten();
        let mapping = items.find(|it| it["kind"] == "Mapping");
        Ok(mapping.context("the agent has no Mapping")?["status"].take())
    }

    /// What a command prints on this node.
    pub fn output(&self, subcommand: &str, flags: &[&str]) -> Result<String> {
        output(self.name, subcommand, flags)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn view(&self) -> Result<View> {
        socket::ask_view(&state_dir(self.name), Request::Ownership)
    }

    /// How many IPv4 flows its kernel has.
    pub fn flows(&self) -> Result<u32> {
        Ok(Maps::open(&pin_dir(self.name))?.fill()?[0])
    }
}

impl Process {
    /// Returns once it is ready.
    fn start(role: &str, mut command: Command, listen: &str) -> Result<Self> {
        // The death of a peer is the point of that demo, and no cause for a warning.
        let level = "warn,smartnat_ha=error";
        command.env(
            "SMARTNAT_LOG",
            env::var_os("SMARTNAT_LOG").unwrap_or(level.into()),
        );
        sys::tie_to_parent(&mut command);
        let child = command.spawn();
        let mut process = Self(child.with_context(|| format!("cannot start the {role}"))?);
        let deadline = Instant::now() + TIMEOUT;
        while !is_ready(listen).unwrap_or(false) {
            if let Some(status) = process.0.try_wait()? {
                bail!("the {role} stopped ({status})");
            }
            ensure!(Instant::now() < deadline, "the {role} did not become ready");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(process)
    }
}

/// Sends SIGKILL.
impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

fn output(node: &str, subcommand: &str, flags: &[&str]) -> Result<String> {
    let mut command = smartnat(node, subcommand);
    let output = command.args(flags).output()?;
    let why = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`smartnat {subcommand}` failed: {}",
        why.trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn pin_dir(node: &str) -> PathBuf {
    Path::new(PINS).join(node)
}

fn state_dir(node: &str) -> PathBuf {
    Path::new(SCRATCH).join(node)
}

fn smartnat(node: &str, subcommand: &str) -> Command {
    // The binary's own path may lie under the scratch folder.
    let mut command = Command::new("/proc/self/exe");
    command.env_clear().stdin(Stdio::null()).arg(subcommand);
    command.arg("--pin-dir").arg(pin_dir(node));
    command.arg("--state-dir").arg(state_dir(node));
    command
}

fn is_ready(listen: &str) -> std::io::Result<bool> {
    let mut stream = TcpStream::connect(listen)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response.split(' ').nth(1) == Some("200"))
}

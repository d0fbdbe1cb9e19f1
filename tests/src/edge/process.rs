//! `smartnat edge`, started as a user would start it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::binary::without_settings;
use crate::{Agent, Folder, Netns, Process, eventually, http};

/// Each has a `--listen` port of its own, so several can run on one node.
pub struct Edge {
    /// What follows `smartnat edge` at the next start.
    pub args: Vec<OsString>,
    /// The binary of the next start.
    pub binary: PathBuf,
    process: Option<Process>,
    listen: SocketAddr,
    netns: Netns,
    files: Folder,
}

impl Edge {
    /// One that is not yet running, with the agent's state folder and its `--config`, if it has one.
    pub fn beside(agent: &Agent, netns: &Netns) -> Self {
        static PORT: AtomicU16 = AtomicU16::new(9100);
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, PORT.fetch_add(1, Ordering::Relaxed)));
        let mut edge = Self {
            args: Vec::new(),
            binary: agent.binary.clone(),
            process: None,
            listen,
            netns: netns.clone(),
            files: Folder::scratch(),
        };
        edge.set_flag("--state-dir", agent.state_dir());
        edge.set_flag("--listen", listen.to_string());
        edge.set_flag("--access-log", edge.files.join("access.log"));
        if let Some(at) = agent.args.iter().position(|arg| arg == "--config") {
            edge.set_flag("--config", &agent.args[at + 1]);
        }
        edge
    }

    pub fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.set_flag(name, value);
        self
    }

    /// Adds a flag or changes its value, from the next start on.
    pub fn set_flag(&mut self, name: &str, value: impl AsRef<OsStr>) {
        match self.args.iter().position(|arg| arg == name) {
            Some(at) => self.args[at + 1] = value.as_ref().to_owned(),
            None => self.args.extend([name.into(), value.as_ref().to_owned()]),
        }
    }

    /// Starts it and waits until it is ready.
    #[track_caller]
    pub fn start(mut self) -> Self {
        self.restart();
        self
    }

    /// Kills it if it runs, starts it, and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.spawn();
        self.wait_ready();
    }

    /// Kills it if it runs, and starts it without waiting.
    pub fn spawn(&mut self) {
        self.spawn_as(self.command());
    }

    /// Like [`Edge::spawn`], with an edited [`Edge::command`], such as one with another user.
    pub fn spawn_as(&mut self, command: Command) {
        self.kill();
        self.process = Some(Process::spawn(command, &self.files.join("edge.log")));
    }

    pub fn command(&self) -> Command {
        let mut command = without_settings(self.netns.command(&self.binary));
        command.arg("edge").args(&self.args);
        command
    }

    #[track_caller]
    pub fn wait_ready(&mut self) {
        let (netns, listen) = (self.netns.clone(), self.listen);
        self.process().wait_until("the edge is ready", || {
            match http::call(&netns, listen, "GET", "/readyz", "") {
                Ok((200, _)) => Ok(()),
                other => Err(other),
            }
        });
    }

    /// Sends SIGKILL, if it runs.
    pub fn kill(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill();
        }
    }

    /// Sends SIGTERM and waits for it to end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process().signal(Signal::SIGTERM);
        self.process().wait()
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the edge has been started")
    }

    /// What it has printed, over all its starts.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// The status code and body of a route of its `--listen`.
    pub fn get(&self, path: &str) -> io::Result<(u16, String)> {
        http::call(&self.netns, self.listen, "GET", path, "")
    }

    /// The sum of the series of this name that have all these labels, such as `class="2xx"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let (_, text) = self.get("/metrics").expect("the edge serves its metrics");
        let series = text.lines().filter_map(|line| line.rsplit_once(' '));
        series
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|label| series.contains(label)))
            .map(|(_, value)| value.parse::<f64>().expect("a number"))
            .sum()
    }

    /// The whole lines so far. Panics on one that is not JSON.
    #[track_caller]
    pub fn access_log(&self) -> Vec<Value> {
        let bytes = fs::read(self.files.join("access.log")).unwrap_or_default();
        let lines = bytes.split_inclusive(|byte| *byte == b'\n');
        let parse = |line: &[u8]| {
            serde_json::from_slice(line)
                .unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(line)))
        };
        lines.filter(|it| it.ends_with(b"\n")).map(parse).collect()
    }

    /// Waits for a line of the access log that holds this text.
    #[track_caller]
    pub fn logged(&self, text: &str) -> Value {
        eventually(&format!("the access log has {text}"), || {
            let lines = self.access_log();
            let found = lines.iter().find(|line| line.to_string().contains(text));
            found.cloned().ok_or_else(|| lines.last().cloned())
        })
    }

    /// Its resident memory in KiB, without the pages of files.
    pub fn heap_kib(&self) -> u64 {
        let id = self.process.as_ref().expect("it has been started").id();
        let status = fs::read_to_string(format!("/proc/{id}/status")).expect("it runs");
        let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
        let number = line.and_then(|it| it.split_whitespace().next()?.parse().ok());
        number.expect("the kernel reports it")
    }
}

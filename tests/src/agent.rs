//! `smartnat run`, started as a user would start it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::binary::{binary, without_settings};
use crate::{Cluster, Config, Folder, Netns, Process, Run, http};

/// One node's agent, with pins and state that outlive its restarts.
pub struct Agent {
    /// What follows `smartnat run` at the next start.
    pub args: Vec<OsString>,
    /// The binary of the next start.
    pub binary: PathBuf,
    process: Option<Process>,
    env: Vec<(OsString, OsString)>,
    listen: SocketAddr,
    netns: Netns,
    bpffs: Folder,
    files: Folder,
}

impl Agent {
    /// An agent that is not yet running.
    pub fn new(netns: &Netns) -> Self {
        Self {
            args: Vec::new(),
            binary: binary(),
            process: None,
            env: Vec::new(),
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            netns: netns.clone(),
            bpffs: Folder::bpffs(),
            files: Folder::scratch(),
        }
    }

    /// Runs another build than the one under test.
    pub fn with_binary(mut self, binary: &Path) -> Self {
        binary.clone_into(&mut self.binary);
        self
    }

    pub fn config(self, config: &Config) -> Self {
        self.flag("--config", config.path())
    }

    /// Links the agent's namespace to the cluster, and makes that its source.
    pub fn cluster(self, cluster: &Cluster) -> Self {
        cluster.connect(&self.netns);
        self.flag("--kubeconfig", cluster.kubeconfig())
    }

    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = address;
        self.flag("--listen", address.to_string())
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

    /// Leaves a flag to its default, from the next start on.
    pub fn unset_flag(&mut self, name: &str) {
        if let Some(at) = self.args.iter().position(|arg| arg == name) {
            self.args.drain(at..at + 2);
        }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.set_env(name, value);
        self
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.push((name.into(), value.as_ref().to_owned()));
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
        self.kill();
        let mut command = self.command("run");
        command.args(&self.args);
        self.process = Some(Process::spawn(command, &self.files.join("agent.log")));
    }

    #[track_caller]
    pub fn wait_ready(&mut self) {
        let (netns, listen) = (self.netns.clone(), self.listen);
        self.process().wait_until("the agent is ready", || {
            match http::call(&netns, listen, "GET", "/readyz", "") {
                Ok((200, _)) => Ok(()),
                other => Err(other),
            }
        });
    }

    /// Sends SIGKILL, if it runs. The pins stay.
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

    /// Moves it to a kernel that has just booted: it has no pins, and keeps its state folder.
    pub(crate) fn boot_in(&mut self, netns: &Netns) {
        self.kill();
        (self.netns, self.bpffs) = (netns.clone(), Folder::bpffs());
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the agent has been started")
    }

    /// What it has printed, over all its starts.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// The status code and body of one of its HTTP routes.
    pub fn get(&self, path: &str) -> io::Result<(u16, String)> {
        http::call(&self.netns, self.listen, "GET", path, "")
    }

    /// `smartnat status -o json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        let text = self.command("status").args(["-o", "json"]).run();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in: {text}"))
    }

    /// The `status` of the object with this name, or null.
    #[track_caller]
    pub fn status_of(&self, name: &str) -> Value {
        let list = self.status();
        let mut items = list["items"].as_array().into_iter().flatten();
        let object = items.find(|item| item["metadata"]["name"] == name);
        object.map_or(Value::Null, |object| object["status"].clone())
    }

    /// Kills it if it runs, then runs `smartnat cleanup`.
    #[track_caller]
    pub fn cleanup(&mut self) -> String {
        self.kill();
        self.command("cleanup").run()
    }

    /// A subcommand in the agent's namespace, with its folders and environment.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = without_settings(self.netns.command(&self.binary));
        command.arg(subcommand).envs(self.env.iter().cloned());
        command.arg("--pin-dir").arg(self.pin_dir());
        command.arg("--state-dir").arg(self.state_dir());
        command
    }

    pub fn pin_dir(&self) -> PathBuf {
        self.bpffs.join("smartnat")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.files.join("state")
    }

    /// The pin with this file name, at any depth in the pin folder.
    #[track_caller]
    pub fn pin(&self, name: &str) -> PathBuf {
        find(&self.pin_dir(), name).unwrap_or_else(|| panic!("the agent has no pin named {name}"))
    }
}

fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut paths = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    paths.find_map(|path| match path.is_dir() {
        true => find(&path, name),
        false => path.ends_with(name).then_some(path),
    })
}

//! `smartnat connect`, started as a user would start it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::Home;
use crate::binary::without_settings;
use crate::{Config, Folder, Netns, Process, Run, binary, eventually, http, to_yaml};

pub struct Connector {
    /// What follows `smartnat connect` at the next start.
    pub args: Vec<OsString>,
    env: Vec<(String, String)>,
    process: Option<Process>,
    listen: SocketAddr,
    netns: Netns,
    config: Config,
    files: Folder,
}

impl Connector {
    /// One that is not yet running, with a name of its own and no source of objects.
    pub fn new(netns: &Netns, key: &str) -> Self {
        static PORT: AtomicU16 = AtomicU16::new(19100);
        let port = PORT.fetch_add(1, Ordering::Relaxed);
        let connector = Self {
            args: Vec::new(),
            env: Vec::new(),
            process: None,
            listen: (Ipv4Addr::LOCALHOST, port).into(),
            netns: netns.clone(),
            config: Config::new(""),
            files: Folder::scratch(),
        };
        connector.set_key(key);
        let (listen, key_file) = (connector.listen.to_string(), connector.files.join("key"));
        (connector.flag("--listen", listen))
            .flag("--api-key-file", key_file)
            .flag("--node-name", format!("replica-{port}"))
            .flag("--status-interval", "1s")
    }

    /// It serves these objects and [`Home::services`] from a file. Those of one `site` are replicas.
    pub fn serving(self, site: &str, objects: &[Value]) -> Self {
        self.write(objects);
        let path = self.config.path();
        self.flag("--config", path).flag("--site", site)
    }

    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(name).arg(value)
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Replaces its objects without waiting.
    pub fn write(&self, objects: &[Value]) {
        (self.config).replace(&to_yaml(&[&Home::services(), objects].concat()));
    }

    /// Replaces its key file, which ends in a line break as an editor leaves it.
    pub fn set_key(&self, key: &str) {
        let draft = self.files.join(".key");
        fs::write(&draft, format!("{key}\n")).expect("write the key");
        fs::rename(draft, self.files.join("key")).expect("replace the key");
    }

    /// Starts it and waits until it has a session.
    #[track_caller]
    pub fn start(self) -> Self {
        let mut this = self.spawn();
        let (netns, listen) = (this.netns.clone(), this.listen);
        this.process().wait_until("the connector is ready", || {
            match http::call(&netns, listen, "GET", "/readyz", "") {
                Ok((200, _)) => Ok(()),
                other => Err(other),
            }
        });
        this
    }

    /// Starts it, and waits only until it serves its status. A connector of one URL has none.
    #[track_caller]
    pub fn spawned(self) -> Self {
        let mut this = self.spawn();
        let mut status = this.command("status");
        status.args(["-o", "json"]);
        this.process().wait_until("it serves its status", || {
            let outcome = status.outcome();
            outcome.status.success().then_some(()).ok_or(outcome)
        });
        this
    }

    /// Starts it, and waits only until it answers its liveness probe.
    #[track_caller]
    fn spawn(mut self) -> Self {
        let mut command = self.command("connect");
        command.args(&self.args);
        self.process = Some(Process::spawn(command, &self.files.join("connector.log")));
        let (netns, listen) = (self.netns.clone(), self.listen);
        self.process().wait_until("the connector runs", || {
            http::call(&netns, listen, "GET", "/healthz", "")
        });
        self
    }

    /// A subcommand beside it, with its state folder and environment.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = without_settings(self.netns.command(binary()));
        command.arg(subcommand).envs(self.env.iter().cloned());
        command.arg("--state-dir").arg(self.files.join("state"));
        command
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("it has been started")
    }

    /// Sends SIGTERM and waits for it to end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process().signal(Signal::SIGTERM);
        self.process().wait()
    }

    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// Waits for a line of its output that starts so, and returns it.
    #[track_caller]
    pub fn printed(&self, start: &str) -> String {
        eventually(&format!("a line starts with {start}"), || {
            let log = self.log();
            let line = log.lines().find(|it| it.starts_with(start));
            line.map(str::to_owned).ok_or(log)
        })
    }

    /// The status code and body of a route of its `--listen`.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        http::call(&self.netns, self.listen, "GET", path, "").expect("the connector answers")
    }

    /// `smartnat status -o json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        let text = self.command("status").args(["-o", "json"]).run();
        serde_json::from_str(&text).expect("status prints JSON")
    }

    /// The carriers of its sessions.
    pub fn carriers(&self) -> Vec<Value> {
        let status = self.status();
        let sessions = status["sessions"].as_array().into_iter().flatten();
        sessions.map(|it| it["carrier"].clone()).collect()
    }

    /// The `status` of the object with this name, or null.
    pub fn status_of(&self, name: &str) -> Value {
        let status = self.status();
        let mut items = status["items"].as_array().into_iter().flatten();
        let item = items.find(|it| it["metadata"]["name"] == name);
        item.map(|it| it["status"].clone()).unwrap_or_default()
    }

    /// Waits until the object's `Ready` condition has this reason. Returns its status and that message.
    #[track_caller]
    pub fn wait_for(&self, name: &str, reason: &str) -> (Value, String) {
        eventually(&format!("{name} has the reason {reason}"), || {
            let status = self.status_of(name);
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            match conditions.find(|it| it["type"] == "Ready" && it["reason"] == reason) {
                Some(it) => Ok((status.clone(), it["message"].as_str().unwrap().into())),
                None => Err(status.to_string()),
            }
        })
    }

    /// Waits until the Tunnel is served, and returns its public port.
    #[track_caller]
    pub fn port_of(&self, name: &str) -> SocketAddr {
        let (status, _) = self.wait_for(name, "Programmed");
        let url = status["url"].as_str().expect("a served Tunnel has a URL");
        let (_, address) = url.split_once("://").expect("a URL has a scheme");
        address.parse().expect("the URL has an address and a port")
    }
}

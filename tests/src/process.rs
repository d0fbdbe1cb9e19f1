//! Commands that run to their end, and servers that run until they are dropped.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc;
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::eventually;

const LOG_LINES_SHOWN: usize = 100;

/// Shorthands for a [`Command`] that runs to its end.
pub trait Run {
    /// Returns what it printed. Panics unless it succeeds.
    fn run(&mut self) -> String;
    /// Returns how it ended, well or not.
    fn outcome(&mut self) -> Output;
    /// Gives it `text` as its standard input.
    fn input(&mut self, text: &str) -> &mut Self;
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> String {
        let output = self.outcome();
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success(),
            "{:?} {:?} failed ({}):\n{stdout}{stderr}",
            self.get_program(),
            self.get_args().collect::<Vec<_>>(),
            output.status,
        );
        stdout
    }

    #[track_caller]
    fn outcome(&mut self) -> Output {
        self.output()
            .unwrap_or_else(|error| cannot_start(self, &error))
    }

    fn input(&mut self, text: &str) -> &mut Self {
        let mut file = tempfile::tempfile().expect("create a temporary file");
        file.write_all(text.as_bytes()).expect("write the input");
        file.rewind().expect("rewind the input");
        self.stdin(file)
    }
}

fn cannot_start(command: &Command, error: &io::Error) -> ! {
    panic!(
        "cannot start {:?}: {error}; `cargo xtask test` builds or installs it and puts it on PATH",
        command.get_program()
    )
}

/// A server. Dropping it kills it, and prints its log if the test is failing.
pub struct Process {
    child: Child,
    log: PathBuf,
    _keeper: mpsc::Sender<()>,
}

impl Process {
    /// Starts a command from [`Netns::command`](crate::Netns::command), appending its output to `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Self {
        let file = File::options()
            .create(true)
            .append(true)
            .open(log)
            .expect("open the log");
        command.stdin(Stdio::null());
        command
            .stdout(file.try_clone().expect("share the log"))
            .stderr(file);

        // The child dies with the thread that spawns it, so it gets a thread of its own.
        let (keeper, dropped) = mpsc::channel();
        let (report, started) = mpsc::channel();
        thread::spawn(move || {
            let _ = report.send((command.spawn(), command));
            let _ = dropped.recv();
        });
        let (child, command) = started.recv().expect("the spawning thread reports");
        Self {
            child: child.unwrap_or_else(|error| cannot_start(&command, &error)),
            log: log.to_owned(),
            _keeper: keeper,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll the child")
    }

    /// Does nothing once it has ended, since its id may be another process's by then.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill(Pid::from_raw(self.id().cast_signed()), signal).expect("signal the child");
        }
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.exit_status().ok_or("running"))
    }

    /// Sends SIGKILL and waits until it is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Like [`eventually`], but gives up at once when the process ends.
    #[track_caller]
    pub fn wait_until<T, E: std::fmt::Debug>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut() -> Result<T, E>,
    ) -> T {
        eventually(what, || {
            if let Some(status) = self.exit_status() {
                panic!("the process ended ({status}) before {what}");
            }
            attempt()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("---- {} ----\n{}", self.log.display(), tail.join("\n"));
        }
    }
}

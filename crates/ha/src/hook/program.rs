//! A hook that is a program. No shell stands between, so no name is ever interpreted.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Call, MAX_OUTPUT, with_output};

/// How long output is awaited after a failure. A daemon that the program left may hold the pipes.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// A running program, which leads a process group. Dropping it kills the group, so that the cloud
/// client of a cancelled script cannot take an address back from its new owner.
struct Group(Child);

/// The error completes a sentence whose subject is the hook.
pub(super) async fn run(path: &Path, address: IpAddr, call: &Call) -> Result<(), String> {
    let mut command = Command::new(path);
    command
        .args([&address.to_string(), &call.node, &call.interface])
        .args([&call.term.to_string(), call.kind()])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    // Starting a program waits for the disk, which heartbeats must not.
    let started = spawn_blocking(move || command.spawn().map(Group)).await;
    let mut group = (started.map_err(io::Error::other).flatten()).map_err(cannot_start)?;
    let (stdout, stderr) = (group.0.stdout.take(), group.0.stderr.take());
    let (mut printed, mut errors) = (Vec::new(), Vec::new());
    let status = {
        let mut read = pin!(async {
            tokio::join!(
                keep_end(stdout, &mut printed),
                keep_end(stderr, &mut errors)
            )
        });
        tokio::select! {
            _ = &mut read => group.0.wait().await,
            status = group.0.wait() => {
                if !status.as_ref().is_ok_and(|it| it.success()) {
                    let _ = timeout(LAST_OUTPUT, read).await;
                }
                status
            }
        }
    };
    let status = status.map_err(|error| format!("could not be awaited: {error}"))?;
    let what = match (status.code(), status.signal()) {
        (Some(0), _) => return Ok(()),
        (Some(code), _) => format!("exited with status {code}"),
        (None, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
    };
    let output = match errors.trim_ascii().is_empty() {
        true => printed,
        false => errors,
    };
    Err(with_output(what, &output))
}

fn cannot_start(error: io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::NotFound => {
            "; check the path, which takes no arguments, and the interpreter on its first line"
        }
        ErrorKind::PermissionDenied => "; make it executable",
        _ if error.raw_os_error() == Some(libc::ENOEXEC) => "; start a script with #!/bin/sh",
        _ => "",
    };
    format!("cannot be started: {error}{remedy}")
}

async fn keep_end(pipe: Option<impl AsyncRead + Unpin>, end: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    let mut chunk = vec![0; MAX_OUTPUT];
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        end.extend_from_slice(&chunk[..length]);
        end.drain(..end.len().saturating_sub(MAX_OUTPUT));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // There is no id once the program was reaped, when the number may be another's.
        if let Some(Ok(id)) = self.0.id().map(i32::try_from) {
            let _ = killpg(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
}

//! One line of JSON for each request or relayed connection.
//!
//! A thread of its own writes the lines. If it falls behind, lines are counted as lost, and no
//! request waits.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use smartnat_api::field::escape;

use crate::lock::lock;

const MAX_PENDING_BYTES: usize = 8 << 20;
/// The pause between writes, in which lines gather.
const PAUSE: Duration = Duration::from_millis(20);

/// A field without a value is left out.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry<'a> {
    pub time: Timestamp,
    pub client: Option<IpAddr>,
    pub client_port: u16,
    pub address: Option<SocketAddr>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub protocol: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub tls: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub client_certificate: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub method: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub host: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub duration_ms: f64,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub object: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<SocketAddr>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub referer: Option<Cow<'a, str>>,
    /// From the `log` actions of policies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<&'a Value>,
}

pub struct AccessLog {
    /// `None` is standard output. The lock keeps batches in order.
    file: Mutex<Option<PathBuf>>,
    pending: Mutex<Vec<u8>>,
    has_lines: Condvar,
    lost: AtomicU64,
    is_brief: bool,
}

impl Entry<'_> {
    /// The time, the client, what it asked for, and how that went.
    fn brief(&self) -> String {
        let client = self.client.map(|it| it.to_string()).unwrap_or_default();
        let what = match self.status {
            Some(status) => format!("{} {} {status}", self.method, self.path),
            None => format!(
                "{} {} bytes in, {} out",
                self.protocol, self.bytes_in, self.bytes_out
            ),
        };
        let line = format!(
            "{:.0} {client} {what} {:.0} ms {} {}",
            self.time, self.duration_ms, self.reason, self.detail
        );
        line.trim_end().to_owned()
    }
}

impl AccessLog {
    /// `None` for the path `off`.
    pub fn start(path: &Path, is_brief: bool) -> Result<Option<Arc<Self>>> {
        if path == "off" {
            return Ok(None);
        }
        let file = Some(path).filter(|it| *it != "-");
        file.map(open).transpose().with_context(|| {
            let path = path.display();
            format!("cannot open {path}; give an --access-log that this account can write")
        })?;
        let log = Arc::new(Self {
            file: Mutex::new(file.map(Path::to_owned)),
            pending: Mutex::default(),
            has_lines: Condvar::new(),
            lost: AtomicU64::new(0),
            is_brief,
        });
        let writer = log.clone();
        let thread = thread::Builder::new().name("access log".into());
        thread.spawn(move || writer.keep_writing())?;
        Ok(Some(log))
    }

    pub fn write(&self, entry: &Entry) {
        let mut pending = lock(&self.pending);
        let before = pending.len();
        let mut write = || match self.is_brief {
            true => pending.write_all(escape(&entry.brief()).as_bytes()),
            false => Ok(serde_json::to_writer(&mut *pending, entry)?),
        };
        if before > MAX_PENDING_BYTES || write().is_err() {
            pending.truncate(before);
            self.lost.fetch_add(1, Ordering::Relaxed);
            return;
        }
        pending.push(b'\n');
        if before == 0 {
            self.has_lines.notify_one();
        }
    }

    pub fn lost_lines(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }

    /// The file is opened for each batch, so it may be rotated at any time.
    pub fn flush(&self) {
        let file = lock(&self.file);
        let lines = mem::take(&mut *lock(&self.pending));
        let written = match &*file {
            Some(path) => open(path).and_then(|mut it| it.write_all(&lines)),
            None => io::stdout().write_all(&lines),
        };
        if written.is_err() {
            let count = memchr::memchr_iter(b'\n', &lines).count();
            self.lost.fetch_add(count as u64, Ordering::Relaxed);
        }
    }

    fn keep_writing(&self) {
        loop {
            drop((self.has_lines).wait_while(lock(&self.pending), |it| it.is_empty()));
            self.flush();
            thread::sleep(PAUSE);
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    (OpenOptions::new().append(true).create(true).mode(0o640)).open(path)
}

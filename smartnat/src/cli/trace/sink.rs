//! Writes trace events as text, JSON or packets.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use smartnat_dataplane::inspect::event::TraceRecord;

use super::pcap::Pcap;
use crate::cli::layout::WIDTH;
use crate::cli::output::{Format, stream, stream_json};
use crate::text::brief;

pub struct Sink {
    /// `None` while standard output carries the packets.
    lines: Option<Format>,
    pcap: Option<Pcap<File>>,
}

impl Sink {
    pub fn open(path: Option<&Path>, format: Format) -> Result<Self> {
        let create = |path: &Path| {
            let file = match is_stdout(path) {
                true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
                // Only the owner may read it, because it holds other people's traffic.
                false => (File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600))
                .open(path),
            };
            file.and_then(Pcap::new)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        Ok(Self {
            lines: (!path.is_some_and(is_stdout)).then_some(format),
            pcap: path.map(create).transpose()?,
        })
    }

    /// Returns false once the reader has closed the pipe.
    pub fn event(&mut self, record: &TraceRecord) -> Result<bool> {
        if let Some(pcap) = &mut self.pcap {
            match pcap.packet(
                record.time.as_microsecond(),
                record.packet,
                record.length,
                &comment(record),
            ) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(false),
                result => result.context("cannot write the packets")?,
            }
        }
        match self.lines {
            Some(Format::Text) if io::stdout().is_terminal() => stream(&fold(&words(record))),
            Some(Format::Text) => stream(&(words(record).join(" ") + "\n")),
            Some(Format::Json) => stream_json(record),
            None => Ok(true),
        }
    }

    pub fn loss(&self, lost: u64) -> Result<bool> {
        let line = format!("({lost} lost; add a filter, or raise --rate)\n");
        match self.lines {
            Some(Format::Text) => stream(&line),
            Some(Format::Json) => stream_json(&json!({"event": "lost", "count": lost})),
            None => Ok(io::stderr().write_all(line.as_bytes()).is_ok()),
        }
    }
}

/// Wraps a long line, with the later lines indented to its second word.
fn fold(words: &[String]) -> String {
    let indent = words.first().map_or(0, String::len);
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH.into() => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{:indent$} {word}", "")),
            None => lines.push(word.clone()),
        }
    }
    lines.join("\n") + "\n"
}

pub fn is_stdout(path: &Path) -> bool {
    path == "-"
}

/// The parts of an event's line. A line is folded only between them.
fn words(record: &TraceRecord) -> Vec<String> {
    let mut words = vec![
        record.time.strftime("%H:%M:%S").to_string(),
        record.reason.unwrap_or(record.event).to_owned(),
        format!("{} {}", record.protocol, record.source),
        format!("> {}", record.destination),
        brief(&record.object).to_owned(),
    ];
    words.extend(record.backend.map(|pod| format!("pod {pod}")));
    words.extend(record.edge.then(|| "to the edge".to_owned()));
    words.extend(record.source_nat.map(|source| format!("as {source}")));
    words
}

fn comment(record: &TraceRecord) -> String {
    let what = record.reason.unwrap_or(record.event);
    format!(
        "{what} {} on {} in {}",
        record.object, record.interface, record.hook
    )
}

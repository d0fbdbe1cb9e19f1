//! The log, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;
use std::io::{self, IsTerminal, Write};

use smartnat_api::field::escape;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};

use crate::cli::{Format, go_variables};
use crate::text::{escape_json, escape_lines};

/// The Kubernetes client logs failures that smartnat reports itself, with a remedy. rustls and h2 warn
/// of what a client sends, so any client of the edge could fill the log.
const DEFAULT_LOG: &str = "warn,smartnat=info,kube_client=off,kube_runtime=off,rustls=off,h2=off";

/// Spells out control characters, line feeds included, so that no name can forge a line.
struct EscapedFields;

/// Standard error, for whole lines of JSON.
struct EscapedJson;

pub fn init(format: Format) {
    let filter = std::env::var("SMARTNAT_LOG").ok();
    let filter = filter.filter(|filter| !filter.trim().is_empty());
    let filter = filter
        .or_else(|| go_variables::wants_debug().then(|| DEFAULT_LOG.replace("info", "debug")));
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter.as_deref().unwrap_or(DEFAULT_LOG)))
        .with_writer(io::stderr);
    match format {
        Format::Text => (log.with_ansi(io::stderr().is_terminal()))
            .with_target(filter.is_some())
            .fmt_fields(EscapedFields)
            .init(),
        Format::Json => {
            log.json()
                .flatten_event(true)
                .with_writer(|| EscapedJson)
                .init();
            // The default hook would put plain text among the JSON lines.
            std::panic::set_hook(Box::new(|panic| {
                let trace = Backtrace::capture();
                match trace.status() {
                    BacktraceStatus::Captured => print_json(&format!("{panic}\n{trace}")),
                    _ => print_json(&panic.to_string()),
                }
            }));
        }
    }
}

/// Prints the error that ends the process, whatever the log filter is.
pub fn fatal(format: Format, error: &anyhow::Error) {
    match format {
        Format::Text => eprintln!("error: {}", escape_lines(&format!("{error:#}"))),
        Format::Json => print_json(&format!("{error:#}")),
    }
}

fn print_json(message: &str) {
    let line = serde_json::json!({
        "timestamp": k8s_openapi::jiff::Timestamp::now(),
        "level": "ERROR",
        "message": message,
        "target": "smartnat",
    });
    eprintln!("{}", escape_json(&line.to_string()));
}

impl<'a> FormatFields<'a> for EscapedFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'a>, fields: R) -> fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        writer.write_str(&escape(&text))
    }
}

impl Write for EscapedJson {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape_json(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

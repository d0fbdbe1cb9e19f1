//! The log, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use crate::cli::{Format, go_variables};

/// The Kubernetes client logs failures that smartnat reports itself, with a remedy.
const DEFAULT_LOG: &str = "warn,smartnat=info,kube_client=off,kube_runtime=off";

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
            .init(),
        Format::Json => {
            log.json().flatten_event(true).init();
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
        Format::Text => eprintln!("error: {error:#}"),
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
    eprintln!("{line}");
}

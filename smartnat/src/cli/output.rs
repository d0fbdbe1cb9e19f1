//! What the commands that print have in common.

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args)]
pub struct Output {
    /// The format of the output
    #[arg(short = 'o', long = "output", env = "SMARTNAT_OUTPUT")]
    #[arg(default_value = "text")]
    pub format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// A closed pipe, as after `head`, is not an error.
pub fn print(text: &str) -> anyhow::Result<()> {
    stream(text).map(drop)
}

/// Returns false once the pipe is closed.
pub fn stream(text: &str) -> anyhow::Result<bool> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write the output"),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

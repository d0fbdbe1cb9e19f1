//! Lists and runs the tests of a libtest binary.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::suite::Needs;
use crate::host::Executable;
use crate::shell::{Run, command};

/// The binary of `tests/tests/it`. Only the `unit` suite builds any other.
pub const INTEGRATION: &str = "it";
/// Unlocks libtest's JSON listing and its times. `rust-toolchain.toml` pins their format.
pub const UNSTABLE: (&str, &str) = ("RUSTC_BOOTSTRAP", "1");
/// Runs exactly the tests whose names follow, and prints the time of each.
pub const RUN: [&str; 4] = [
    "-Zunstable-options",
    "--report-time",
    "--include-ignored",
    "--exact",
];

pub struct Test {
    pub name: String,
    pub needs: Needs,
}

impl Test {
    /// What it needs that this host lacks, and that no task installs.
    pub fn reason_to_skip(&self) -> Option<String> {
        const ALGORITHMS: &str = "/proc/sys/net/ipv4/tcp_available_congestion_control";
        if self.needs.uses_bbr && !fs::read_to_string(ALGORITHMS).is_ok_and(|it| it.contains("bbr"))
        {
            return Some("the kernel has no BBR; run modprobe tcp_bbr".into());
        }
        let mut variables = self.needs.variables.iter();
        let unset = variables.find(|name| env::var_os(name).is_none_or(|value| value.is_empty()));
        unset.map(|name| format!("{name} is not set"))
    }
}

/// The tests whose names contain a filter. Fails if one of them belongs to no suite.
pub fn list(binary: &Executable, filters: &[String]) -> Result<Vec<Test>> {
    let mut list = start(binary);
    list.args(["-Zunstable-options", "--list", "--format=json"]);
    let mut tests = Vec::new();
    for line in list.args(filters).read()?.lines() {
        let event: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
        if let Some(name) = event["name"].as_str() {
            let needs = needs(binary, &event);
            tests.push(Test {
                name: name.to_owned(),
                needs: needs.with_context(|| format!("{name} belongs to no suite"))?,
            });
        }
    }
    Ok(tests)
}

pub fn run(binary: &Executable, options: &[String], tests: &[Test]) -> Command {
    let mut run = start(binary);
    run.args(RUN).args(options);
    run.args(tests.iter().map(|test| &test.name));
    run
}

fn needs(binary: &Executable, event: &Value) -> Result<Needs> {
    if event["ignore"] == false {
        return Ok(Needs::NOTHING);
    }
    ensure!(
        binary.name == INTEGRATION,
        "it is ignored, so move it to tests/tests/it"
    );
    Needs::parse(event["ignore_message"].as_str().unwrap_or_default())
}

fn start(binary: &Executable) -> Command {
    let mut harness = command(&binary.path);
    harness.current_dir(&binary.package).envs([UNSTABLE]);
    harness.env("CARGO_MANIFEST_DIR", &binary.package);
    harness
}

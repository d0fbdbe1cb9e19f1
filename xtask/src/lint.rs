//! Every check that runs no test.

use anyhow::{Result, ensure};

use crate::setup::bpf::Toolchain;
use crate::setup::packages;
use crate::shell::{Run, Step, cargo, command, root, say};
use crate::{chart, crds, ebpf, stack, structure, workflow};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

const CHECKS: &[Step] = &[
    ("rustfmt", || cargo("fmt --all --check").run()),
    ("shellcheck", shellcheck),
    ("the workflows", workflow::check),
    ("the structure", structure::check),
    ("clippy", clippy),
    ("clippy for BPF", clippy_for_bpf),
    ("the eBPF object", || ebpf::check(&Toolchain::ensure()?)),
    ("the programs' stack and size", stack::check),
    ("the CRDs and the chart's copies", crds::check),
    ("the benchmark's chart", chart::check),
];

/// Runs the checks whose name contains `filter`. It goes on after a failure, so that one run shows
/// everything there is to mend.
pub fn run(filter: &str) -> Result<()> {
    let checks: Vec<_> = CHECKS
        .iter()
        .filter(|(name, _)| name.contains(filter))
        .collect();
    let names: Vec<_> = CHECKS.iter().map(|(name, _)| *name).collect();
    ensure!(
        !checks.is_empty(),
        "no check matches `{filter}`; there are: {}",
        names.join(", ")
    );
    let mut failed = Vec::new();
    for &(name, check) in checks {
        say(format!("checking {name}"));
        if let Err(error) = check() {
            eprintln!("error: {error:#}");
            failed.push(name);
        }
    }
    ensure!(
        failed.is_empty(),
        "these checks failed: {}",
        failed.join(", ")
    );
    say("every check passed");
    Ok(())
}

fn clippy() -> Result<()> {
    let mut clippy = cargo("clippy --locked --workspace --all-targets");
    for package in ebpf::PACKAGES {
        clippy.args(["--exclude", package]);
    }
    clippy.args(DENY_WARNINGS).run()
}

fn clippy_for_bpf() -> Result<()> {
    let toolchain = Toolchain::ensure()?;
    for package in ebpf::PACKAGES {
        ebpf::cargo_for_bpf(&toolchain, "clippy", package)?
            .args(DENY_WARNINGS)
            .run()?;
    }
    Ok(())
}

fn shellcheck() -> Result<()> {
    packages::ensure(packages::LINT)?;
    let mut list = command("git");
    let scripts = list.args(["ls-files", "--cached", "--others", "--exclude-standard"]);
    let scripts = scripts.args(["*.sh", ".ci/run"]).read()?;
    let present = scripts
        .lines()
        .filter(|script| root().join(script).exists());
    command("shellcheck").args(present).run()
}

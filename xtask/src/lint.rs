//! Every check that runs no test.

use anyhow::{Result, ensure};

use crate::setup::bpf::Toolchain;
use crate::setup::packages;
use crate::shell::{Run, Step, cargo, command, root, say};
use crate::{chart, crds, ebpf};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

/// Runs them all, so that one run shows everything there is to mend.
pub fn run() -> Result<()> {
    let checks: [Step; 7] = [
        ("rustfmt", || cargo("fmt --all --check").run()),
        ("shellcheck", shellcheck),
        ("clippy", clippy),
        ("clippy for BPF", clippy_for_bpf),
        ("the eBPF object", || ebpf::check(&Toolchain::ensure()?)),
        ("the CRDs and the chart's copies", crds::check),
        ("the benchmark's chart", chart::check),
    ];
    let mut failed = Vec::new();
    for (name, check) in checks {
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

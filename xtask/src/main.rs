//! `cargo xtask`: builds, checks and measures smartnat.

mod btf;
mod chart;
mod crds;
mod dist;
mod ebpf;
mod host;
mod lint;
mod reference;
mod setup;
mod shell;
mod stack;
mod structure;
mod test;
mod workflow;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::host::Built;
use crate::setup::bpf::Toolchain;
use crate::setup::{kubernetes, packages, routers, web};
use crate::shell::{Run, as_root, check_root, command};

/// Builds, checks and measures smartnat. Each task installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install every tool that the other tasks need
    Setup,
    /// Rebuild the eBPF object that the agent embeds
    BuildEbpf,
    /// Regenerate crds/, and the chart's copy of them and of the roles in examples/
    Crds,
    /// Redraw docs/performance.svg from docs/performance.json
    Chart,
    /// Run rustfmt, clippy and shellcheck, and compare generated files with their sources
    Lint {
        /// Run only the checks whose name contains this
        #[arg(default_value = "")]
        filter: String,
    },
    /// Run every suite, one suite, or the tests whose names match
    Test(test::Args),
    /// Build a release: a tarball, a Debian package and an OCI image
    Dist(dist::Args),
    /// Build the agent and run its demo
    Demo(Forwarded),
    /// Measure smartnat against nftables, kube-proxy, keepalived and other proxies; --help lists the cases
    Bench(Forwarded),
    /// Run traffic under a flood, edits, pod churn and restarts; --help lists the options
    Soak(Forwarded),
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Setup => setup::everything()?,
        Task::BuildEbpf => ebpf::write(&Toolchain::ensure()?)?,
        Task::Crds => crds::write()?,
        Task::Chart => chart::write()?,
        Task::Lint { filter } => lint::run(&filter)?,
        Task::Test(args) => return test::run(&args),
        Task::Dist(args) => dist::run(&args)?,
        Task::Demo(forwarded) => demo(&forwarded.arguments)?,
        Task::Bench(forwarded) => bench(&forwarded.arguments)?,
        Task::Soak(forwarded) => soak(&forwarded.arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn demo(arguments: &[OsString]) -> Result<()> {
    let mut demo = command(host::agent()?);
    demo.arg("demo").args(arguments);
    check_root()?;
    as_root(demo).run()
}

fn bench(arguments: &[OsString]) -> Result<()> {
    packages::ensure(&[packages::LAB, packages::PEERS].concat())?;
    routers::ensure_conntrackd()?;
    web::ensure_peers()?;
    kubernetes::ensure()?;
    let wire = ebpf::build(&Toolchain::ensure()?, ebpf::BENCH)?;
    let built = Built::by(match env::var_os("SMARTNAT_BIN") {
        Some(_) => "--release --bin smartnat-bench",
        None => "--release --bin smartnat --bin smartnat-bench",
    })?;
    let mut bench = command(built.program("smartnat-bench")?);
    bench.current_dir(env::current_dir()?);
    bench.arg("--wire").arg(wire).args(arguments);
    check_root()?;
    as_root(bench).run()
}

fn soak(arguments: &[OsString]) -> Result<()> {
    packages::ensure(packages::LAB)?;
    if (arguments.iter()).any(|it| it == "bgp" || it == "--failover=bgp") {
        routers::ensure()?;
    }
    kubernetes::ensure()?;
    let built = Built::by("--release --bin smartnat --bin smartnat-soak")?;
    let mut soak = command(built.program("smartnat-soak")?);
    soak.args(arguments);
    check_root()?;
    as_root(soak).run()
}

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
use crate::setup::{kubelet, kubernetes, packages, routers, tunnels, web, wireguard};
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
    /// Measure smartnat against nftables, kube-proxy, keepalived, proxies and tunnels; --help lists the cases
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
    let cases = bench_cases(arguments);
    let is_tunnel = |case: &&OsString| case.as_encoded_bytes().starts_with(b"tunnel");
    packages::ensure(packages::LAB)?;
    if cases.is_empty() || cases.iter().any(is_tunnel) {
        tunnels::ensure()?;
    }
    if cases.is_empty() || cases.iter().any(|it| *it == "tailnet") {
        wireguard::ensure()?;
        kubernetes::ensure()?;
        kubelet::ensure()?;
    }
    let is_given = env::var_os("SMARTNAT_BIN").is_some();
    let mut bench = if !cases.is_empty() && cases.iter().all(|it| is_tunnel(it) || *it == "tailnet")
    {
        // Their load is system calls, so the harness needs no optimised build.
        let mut bench = command(
            Built::by("--bin smartnat-bench --bin lab-tailscaled")?.program("smartnat-bench")?,
        );
        if !is_given {
            let built = Built::by("--release --bin smartnat")?;
            bench.env("SMARTNAT_BIN", built.program("smartnat")?);
        }
        bench
    } else {
        packages::ensure(packages::PEERS)?;
        routers::ensure_conntrackd()?;
        web::ensure_peers()?;
        kubernetes::ensure()?;
        let wire = ebpf::build(&Toolchain::ensure()?, ebpf::BENCH)?;
        let built = Built::by(match is_given {
            true => "--release --bin smartnat-bench --bin lab-tailscaled",
            false => "--release --bin smartnat --bin smartnat-bench --bin lab-tailscaled",
        })?;
        let mut bench = command(built.program("smartnat-bench")?);
        bench.arg("--wire").arg(wire);
        bench
    };
    bench.current_dir(env::current_dir()?).args(arguments);
    check_root()?;
    as_root(bench).run()
}

/// The arguments that are neither a flag nor a flag's value.
fn bench_cases(arguments: &[OsString]) -> Vec<&OsString> {
    let (mut cases, mut rest) = (Vec::new(), arguments.iter());
    while let Some(argument) = rest.next() {
        if argument == "--baseline" || argument == "--json" || argument == "--only" {
            rest.next();
        } else if !argument.as_encoded_bytes().starts_with(b"-") {
            cases.push(argument);
        }
    }
    cases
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

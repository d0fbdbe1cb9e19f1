//! Runs the suites. It builds as the user, and takes root only to run.

mod arm64;
mod background;
mod compat;
mod harness;
mod initramfs;
mod install;
mod panics;
mod suite;
mod tally;
mod vm;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use self::background::Job;
use self::harness::Test;
use self::suite::Suite;
use self::tally::Tally;
use crate::ebpf;
use crate::host::Built;
use crate::setup::bpf::Toolchain;
use crate::setup::{
    coredns, kubelet, kubernetes, observers, packages, postgres, routers, web, wireguard,
};
use crate::shell::{as_root, cargo, check_root, say};

#[derive(clap::Args)]
pub struct Args {
    /// A suite (object, unit, network, cluster, compat, vm, install, arm64), parts of test names, or both
    #[arg(value_name = "SUITE|FILTER")]
    words: Vec<String>,
    /// Run the long tests instead, such as the soak, the million flows and arm64
    #[arg(long)]
    long: bool,
    /// Arguments for the test harness, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

struct Session<'a> {
    filters: &'a [String],
    args: &'a Args,
    built: Built,
    tally: Tally,
    compat: Job<(&'static str, OsString)>,
    install: Job<TempDir>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (suites, filters) = args.selection()?;
    let mut tally = Tally::default();
    let began = Instant::now();
    let built = build(&suites)?;
    tally.spent("build", began.elapsed());
    let mut session = Session {
        filters,
        args,
        built,
        tally,
        compat: Job::new(compat::prepare),
        install: Job::new(install::build),
    };
    let is_everything = suites == Suite::DEFAULT;
    for suite in suites {
        // From here on no suite needs Cargo's lock, and the tests often leave the CPU idle.
        if is_everything && suite == Suite::Network && check_root().is_ok() {
            session.compat.start();
            session.install.start();
        }
        say(format!("suite {suite}"));
        let (name, began) = (suite.to_string(), Instant::now());
        if let Err(error) = session.run(suite, &name) {
            session.tally.fail(&name, 1, &error);
        }
        session.tally.spent(&name, began.elapsed());
    }
    ensure!(
        !session.tally.is_empty(),
        "no test matches `{}` {} --long",
        args.words.join(" "),
        if args.long { "with" } else { "without" }
    );
    println!("\n{}", session.tally);
    Ok(ExitCode::from(u8::from(session.tally.has_failures())))
}

impl Args {
    /// The suites to run, and the filters.
    fn selection(&self) -> Result<(Vec<Suite>, &[String])> {
        const ON_HOST: [Suite; 4] = [Suite::Unit, Suite::Network, Suite::Cluster, Suite::Compat];
        const EMULATED: [Suite; 2] = [Suite::Vm, Suite::Arm64];
        let first = self.words.first();
        Ok(match first.and_then(|it| Suite::from_str(it, false).ok()) {
            Some(suite) => {
                ensure!(
                    !self.long || ON_HOST.contains(&suite) || EMULATED.contains(&suite),
                    "the {suite} suite has no long tests"
                );
                (vec![suite], &self.words[1..])
            }
            None if first.is_none() && self.long => ([&ON_HOST[..], &EMULATED].concat(), &[]),
            None if first.is_none() => (Suite::DEFAULT.to_vec(), &[]),
            None => (ON_HOST.to_vec(), &self.words),
        })
    }
}

/// Builds no more than these suites run.
fn build(suites: &[Suite]) -> Result<Built> {
    match suites {
        [Suite::Object | Suite::Install] => Ok(Built(Vec::new())),
        _ if suites.contains(&Suite::Unit) => Built::by("--bin smartnat --tests"),
        _ => Built::by(&format!("--bin smartnat --test {}", harness::INTEGRATION)),
    }
}

impl Session<'_> {
    fn run(&mut self, suite: Suite, name: &str) -> Result<()> {
        match suite {
            Suite::Object => match Toolchain::ensure() {
                Ok(toolchain) => self.tally.record(name, ebpf::check(&toolchain)),
                Err(reason) => self.tally.cannot_run(name, 1, &reason),
            },
            Suite::Unit | Suite::Network | Suite::Cluster | Suite::Compat => {
                self.on_host(suite, name)?;
            }
            Suite::Vm => vm::run(
                &self.built,
                self.filters,
                self.args.long,
                &self.args.harness,
                &mut self.tally,
            )?,
            Suite::Arm64 => arm64::run(
                &self.built,
                self.filters,
                &self.args.harness,
                &mut self.tally,
            )?,
            Suite::Install => match check_root() {
                Ok(()) => {
                    let outcome = self.install.finish().and_then(install::run_demo);
                    self.tally.record(name, outcome);
                }
                Err(reason) => self.tally.cannot_run(name, 1, &reason),
            },
        }
        Ok(())
    }

    fn on_host(&mut self, suite: Suite, name: &str) -> Result<()> {
        for binary in self.built.tests() {
            if suite != Suite::Unit && binary.name != harness::INTEGRATION {
                continue;
            }
            let mut tests = harness::list(binary, self.filters)?;
            tests.retain(|test| test.needs.suite == suite && test.needs.is_long == self.args.long);
            tests.retain(|test| {
                let reason = test.reason_to_skip();
                reason
                    .inspect(|it| self.tally.skip(&test.name, it))
                    .is_none()
            });
            if tests.is_empty() {
                continue;
            }
            if let Err(reason) = install_tools(suite, &tests) {
                self.tally.cannot_run(name, tests.len(), &reason);
                continue;
            }
            let mut harness = harness::run(binary, &self.args.harness, &tests);
            harness.env("SMARTNAT_BIN", self.built.program("smartnat")?);
            if !suite.has_kubernetes() {
                harness.env("SMARTNAT_TEST_NO_KUBERNETES", "1");
            }
            if suite == Suite::Compat {
                match self.compat.finish() {
                    Ok(variable) => harness.envs([variable]),
                    Err(reason) => {
                        self.tally.cannot_run(name, tests.len(), &reason);
                        continue;
                    }
                };
            }
            if suite != Suite::Unit {
                // These tests spend much of their time waiting.
                let threads = 2 * thread::available_parallelism()?.get().min(4);
                let chosen = env::var_os("RUST_TEST_THREADS");
                harness.env(
                    "RUST_TEST_THREADS",
                    chosen.unwrap_or(threads.to_string().into()),
                );
                harness = as_root(harness);
            }
            self.tally.harness(name, &mut harness);
        }
        if suite == Suite::Unit && self.filters.is_empty() && !self.args.long {
            self.tally.harness(name, &mut cargo("test --doc --quiet"));
        }
        Ok(())
    }
}

fn install_tools(suite: Suite, tests: &[Test]) -> Result<()> {
    if suite != Suite::Unit {
        check_root()?;
        packages::ensure(&[packages::LAB, packages::NEIGHBOURS].concat())?;
    }
    if suite == Suite::Network {
        observers::ensure()?;
        routers::ensure()?;
    }
    if suite.has_kubernetes() {
        kubernetes::ensure()?;
        kubelet::ensure()?;
    }
    if matches!(suite, Suite::Network | Suite::Cluster) {
        web::ensure()?;
        wireguard::ensure()?;
    }
    if suite == Suite::Cluster {
        web::ensure_grpcurl()?;
        postgres::ensure()?;
        coredns::ensure()?;
    }
    let mut checkers = tests.iter().flat_map(|test| &test.needs.checkers);
    checkers.try_for_each(|checker| checker.ensure())
}

//! Runs the suites. It builds as the user, and takes root only to run.

mod initramfs;
mod install;
mod tally;
mod vm;

use std::env;
use std::process::{Command, ExitCode};
use std::thread;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::tally::Tally;
use crate::ebpf;
use crate::host::{Built, Executable};
use crate::setup::bpf::Toolchain;
use crate::setup::{kubelet, kubernetes, observers, packages};
use crate::shell::{Run, as_root, cargo, check_root, command, say};

/// Tests that need files which no task installs, and the variables that name those. Even CI may
/// skip them.
const INPUTS: [(&str, &str); 3] = [
    ("tailnet::swagger::", "SMARTNAT_TEST_HEADSCALE_SWAGGER"),
    ("tailnet::real::", "SMARTNAT_TEST_HEADSCALE"),
    ("tailnet::real::", "SMARTNAT_TEST_TAILSCALED"),
];

#[derive(clap::Args)]
pub struct Args {
    /// A suite (object, unit, network, cluster, vm, install), parts of test names, or both
    #[arg(value_name = "SUITE|FILTER")]
    words: Vec<String>,
    /// Arguments for the test harness, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// The committed object is what its source builds, so the other suites test that source.
    Object,
    Unit,
    Network,
    Cluster,
    Vm,
    Install,
}

struct Session<'a> {
    filters: &'a [String],
    harness: &'a [String],
    built: Built,
    tally: Tally,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let named = args
        .words
        .first()
        .and_then(|word| Suite::from_str(word, false).ok());
    let (suites, filters) = match named {
        Some(suite) => (vec![suite], &args.words[1..]),
        None if args.words.is_empty() => (Suite::value_variants().to_vec(), &[][..]),
        None => (
            vec![Suite::Unit, Suite::Network, Suite::Cluster],
            &args.words[..],
        ),
    };
    let needs_tests = !matches!(named, Some(Suite::Object | Suite::Install));
    let built = if needs_tests {
        Built::by("--bins --tests")?
    } else {
        Built(Vec::new())
    };
    let mut session = Session {
        filters,
        harness: &args.harness,
        built,
        tally: Tally::default(),
    };

    for suite in suites {
        let name = suite
            .to_possible_value()
            .expect("none is hidden")
            .get_name()
            .to_owned();
        say(format!("suite {name}"));
        if let Err(error) = session.run(suite, &name) {
            session.tally.fail(&name, 1, &error);
        }
    }
    ensure!(
        !session.tally.is_empty(),
        "no test matches `{}`",
        args.words.join(" ")
    );
    println!("\n{}", session.tally);
    Ok(ExitCode::from(u8::from(session.tally.has_failures())))
}

impl Session<'_> {
    fn run(&mut self, suite: Suite, name: &str) -> Result<()> {
        match suite {
            Suite::Object => match Toolchain::ensure() {
                Ok(toolchain) => self.tally.record(name, ebpf::check(&toolchain)),
                Err(reason) => self.tally.cannot_run(name, 1, &reason),
            },
            Suite::Unit | Suite::Network | Suite::Cluster => self.on_host(suite, name)?,
            Suite::Vm => vm::run(self)?,
            Suite::Install => match check_root() {
                Ok(()) => self.tally.record(name, install::run()),
                Err(reason) => self.tally.cannot_run(name, 1, &reason),
            },
        }
        Ok(())
    }

    fn on_host(&mut self, suite: Suite, name: &str) -> Result<()> {
        for binary in self.built.tests() {
            let mut tests = list(binary, self.filters)?;
            tests.retain(|test| test.suite() == suite);
            tests.retain(|test| {
                let absent = test.absent_input();
                absent.inspect(|name| self.tally.skip(&test.name, &format!("{name} is not set")));
                absent.is_none()
            });
            if tests.is_empty() {
                continue;
            }
            if let Err(reason) = prepare(suite) {
                self.tally.cannot_run(name, tests.len(), &reason);
                continue;
            }
            let mut harness = harness(binary);
            harness.env("SMARTNAT_BIN", self.built.program("smartnat")?);
            harness
                .args(["--include-ignored", "--exact"])
                .args(self.harness);
            harness.args(tests.iter().map(|test| &test.name));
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
        if suite == Suite::Unit && self.filters.is_empty() {
            self.tally.harness(name, &mut cargo("test --doc --quiet"));
        }
        Ok(())
    }
}

fn prepare(suite: Suite) -> Result<()> {
    if suite != Suite::Unit {
        check_root()?;
        packages::ensure(&[packages::LAB, packages::NEIGHBOURS].concat())?;
    }
    if suite == Suite::Network {
        observers::ensure()?;
    }
    if suite == Suite::Cluster {
        kubernetes::ensure()?;
        kubelet::ensure()?;
    }
    Ok(())
}

struct Test {
    name: String,
    /// Marked `#[ignore]`, which in this workspace means that it needs root.
    privileged: bool,
}

impl Test {
    fn absent_input(&self) -> Option<&'static str> {
        let mut needed = INPUTS
            .into_iter()
            .filter(|(test, _)| self.name.contains(test));
        let is_absent = |name: &str| env::var_os(name).is_none_or(|value| value.is_empty());
        needed
            .find(|(_, name)| is_absent(name))
            .map(|(_, name)| name)
    }

    fn suite(&self) -> Suite {
        if self.name.starts_with("vm_only::") {
            return Suite::Vm;
        }
        match (self.privileged, self.name.contains("cluster")) {
            (false, _) => Suite::Unit,
            (true, false) => Suite::Network,
            (true, true) => Suite::Cluster,
        }
    }
}

fn list(binary: &Executable, filters: &[String]) -> Result<Vec<Test>> {
    let listing = |extra: &[&str]| {
        harness(binary)
            .args(["--list", "--format", "terse"])
            .args(extra)
            .args(filters)
            .read()
    };
    let (all, ignored) = (listing(&[])?, listing(&["--ignored"])?);
    let tests = all.lines().filter_map(|line| {
        let name = line.strip_suffix(": test")?.to_owned();
        Some(Test {
            name,
            privileged: ignored.lines().any(|other| other == line),
        })
    });
    Ok(tests.collect())
}

fn harness(binary: &Executable) -> Command {
    let mut harness = command(&binary.path);
    harness
        .current_dir(&binary.package)
        .env("CARGO_MANIFEST_DIR", &binary.package);
    harness
}

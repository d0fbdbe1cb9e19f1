//! Runs tests on the oldest supported kernel: its verifier is stricter, and it has no tcx.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::harness::{self, Test};
use super::initramfs::Initramfs;
use super::tally::Tally;
use crate::host::{Built, Executable};
use crate::setup::kernel::{self, Kernel};
use crate::setup::packages;
use crate::shell::{command, which};

const DEFAULT_FILTERS: [&str; 7] = [
    "vm_only::",
    "outbound::carriers::the_kernel_hands",
    "edge::handoff::a_connection",
    "packets::",
    "restart::streams_survive_a_killed_agent",
    "restart::cleanup::",
    "restart::neighbours::a_running_agent",
];
/// Left out of the defaults. These test the choice of a victim or a pod, which no kernel changes, and
/// each takes several minutes under emulation.
const TOO_SLOW: [&str; 5] = [
    "packets::one_way::one_way_streams_that_began",
    "packets::choice::a_set_that_outgrows",
    "packets::choice::an_eleventh_pod",
    "packets::choice::explain_names",
    "packets::choice::under_affinity",
];
/// Left to `--long`. These test which flows outlast a flood. The defaults cover eviction itself, and
/// these would add half to their time.
const LONG_FILTERS: [&str; 2] = ["packets::floods::", "packets::one_way::"];
const MODULES: [&str; 13] = [
    "virtio_pci",
    "virtio_net",
    "ipip",
    "8021q",
    "bonding",
    "veth",
    "sch_ingress",
    "cls_bpf",
    "cls_u32",
    "bridge",
    "vxlan",
    "tun",
    "nf_tables",
];
/// Stretches the lab's timeouts to an emulated processor's pace.
const SLOWDOWN: u32 = 5;

const MACHINE: Machine = Machine {
    suite: "vm",
    qemu: &["qemu-system-x86_64"],
    console: "ttyS0",
    deadline: "35m",
};

/// An emulated computer, and the suite that runs on it.
pub struct Machine {
    pub suite: &'static str,
    /// The program, and the arguments that pick its board and processor.
    pub qemu: &'static [&'static str],
    pub console: &'static str,
    /// Ends a machine that hangs, in the form that `timeout` takes.
    pub deadline: &'static str,
}

/// `options` are for the test harness.
pub fn run(
    built: &Built,
    filters: &[String],
    is_long: bool,
    options: &[String],
    tally: &mut Tally,
) -> Result<()> {
    let mut tests = select(built, filters, &DEFAULT_FILTERS)?;
    if filters.is_empty() {
        tests.retain(|test| LONG_FILTERS.iter().any(|it| test.name.starts_with(it)) == is_long);
    }
    let kernel = match packages::ensure(packages::LAB).and_then(|()| kernel::ensure()) {
        Ok(kernel) => kernel,
        Err(reason) => {
            tally.cannot_run(MACHINE.suite, tests.len(), &reason);
            return Ok(());
        }
    };

    let image = Initramfs::new()?;
    image.program("it", &integration_tests(built)?.path)?;
    image.program("smartnat", &built.program("smartnat")?)?;
    for name in programs() {
        image.program(
            name,
            &which(name).with_context(|| format!("{name} is not on PATH"))?,
        )?;
    }
    MACHINE.boot(&kernel, &image, &tests, options, tally)
}

/// The tests that a VM can run, among those that match `filters`, or `defaults` if there are none.
pub fn select(built: &Built, filters: &[String], defaults: &[&str]) -> Result<Vec<Test>> {
    let defaults: Vec<_> = defaults.iter().map(ToString::to_string).collect();
    let is_default = filters.is_empty();
    let filters = if is_default { &defaults } else { filters };
    let mut tests = harness::list(integration_tests(built)?, filters)?;
    tests.retain(|test| !test.needs.suite.has_kubernetes() && !test.needs.is_long);
    let is_too_slow = |name: &str| TOO_SLOW.iter().any(|slow| name.starts_with(slow));
    tests.retain(|test| !(is_default && is_too_slow(&test.name)));
    for filter in filters {
        let matched = tests.iter().any(|test| test.name.contains(filter));
        ensure!(
            matched,
            "no test that runs without a cluster matches `{filter}`"
        );
    }
    Ok(tests)
}

pub fn integration_tests(built: &Built) -> Result<&Executable> {
    let binary = built.tests().find(|it| it.name == harness::INTEGRATION);
    binary.context("Cargo built no integration tests")
}

/// What a VM needs in `/bin`, besides the agent and the tests.
pub fn programs() -> impl Iterator<Item = &'static str> {
    let lab = packages::LAB.iter().map(|(name, _)| *name);
    lab.chain(["busybox", "tc"])
}

impl Machine {
    /// Runs the tests from an image that already has every program.
    pub fn boot(
        &self,
        kernel: &Kernel,
        image: &Initramfs,
        tests: &[Test],
        options: &[String],
        tally: &mut Tally,
    ) -> Result<()> {
        image.modules(&kernel.modules, &MODULES)?;
        image.script("/init", include_str!("vm-init.sh"))?;
        let arguments = options.iter().chain(tests.iter().map(|test| &test.name));
        image.script("/run-tests", &test_script(arguments))?;
        tally.harness(self.suite, &mut qemu(self, &kernel.image, &image.pack()?));
        Ok(())
    }
}

fn test_script<'a>(arguments: impl Iterator<Item = &'a String>) -> String {
    let (unstable, on) = harness::UNSTABLE;
    let quoted: String = (harness::RUN.into_iter())
        .chain(arguments.map(String::as_str))
        .map(|word| format!(" '{}'", word.replace('\'', r"'\''")))
        .collect();
    format!(
        "#!/bin/busybox sh\n\
         export {unstable}={on} SMARTNAT_TEST_NO_KUBERNETES=1 SMARTNAT_TEST_SLOWDOWN={SLOWDOWN}\n\
         exec /bin/it --color never{quoted}\n"
    )
}

/// Emulation needs no privilege and works inside other VMs. The machine's four NICs are wired
/// in pairs, and to nothing else.
fn qemu(machine: &Machine, kernel: &Path, initramfs: &Path) -> Command {
    let mut qemu = command("timeout");
    qemu.args(["--foreground", machine.deadline])
        .args(machine.qemu);
    qemu.args([
        "-accel",
        "tcg",
        "-smp",
        "2",
        "-m",
        "2048",
        "-nodefaults",
        "-no-reboot",
    ]);
    qemu.args(["-nic", "none", "-display", "none", "-serial", "stdio"]);
    for nic in 0..4 {
        qemu.args(["-netdev", &format!("hubport,id=nic{nic},hubid={}", nic / 2)]);
        qemu.args([
            "-device",
            &format!("virtio-net-pci,netdev=nic{nic},romfile=,host_mtu=9000"),
        ]);
    }
    qemu.arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs);
    let console = machine.console;
    let options = format!("console={console} quiet panic=-1 oops=panic mitigations=off");
    qemu.args(["-append", &format!("{options} -- {}", MODULES.join(" "))]);
    qemu.stdin(Stdio::null());
    qemu
}

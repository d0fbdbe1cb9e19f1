//! Runs tests on the oldest supported kernel: its verifier is stricter, and it has no tcx.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::initramfs::Initramfs;
use super::{Session, Suite, list};
use crate::setup::{kernel, packages};
use crate::shell::{command, which};

const DEFAULT_FILTERS: [&str; 4] = [
    "vm_only::",
    "packets::",
    "restart::streams_survive_a_killed_agent",
    "restart::cleanup::",
];
const MODULES: [&str; 12] = [
    "virtio_pci",
    "virtio_net",
    "ipip",
    "8021q",
    "bonding",
    "veth",
    "sch_ingress",
    "cls_bpf",
    "bridge",
    "vxlan",
    "tun",
    "nf_tables",
];
/// Stretches the lab's timeouts to an emulated processor's pace.
const SLOWDOWN: u32 = 5;
const DEADLINE: &str = "20m";

pub fn run(session: &mut Session) -> Result<()> {
    let binary = session.built.tests().find(|binary| binary.name == "it");
    let binary = binary.context("Cargo built no integration tests")?;
    let defaults = DEFAULT_FILTERS.map(String::from);
    let filters = if session.filters.is_empty() {
        &defaults
    } else {
        session.filters
    };
    let mut tests = list(binary, filters)?;
    tests.retain(|test| test.suite() != Suite::Cluster);
    for filter in filters {
        let matched = tests.iter().any(|test| test.name.contains(filter));
        ensure!(
            matched,
            "no test that runs without a cluster matches `{filter}`"
        );
    }

    let kernel = match packages::ensure(packages::LAB).and_then(|()| kernel::ensure()) {
        Ok(kernel) => kernel,
        Err(reason) => {
            session.tally.cannot_run("vm", tests.len(), &reason);
            return Ok(());
        }
    };

    let image = Initramfs::new()?;
    image.program("it", &binary.path)?;
    image.program("smartnat", &session.built.program("smartnat")?)?;
    for name in packages::LAB
        .iter()
        .map(|(name, _)| *name)
        .chain(["busybox", "tc"])
    {
        image.program(
            name,
            &which(name).with_context(|| format!("{name} is not on PATH"))?,
        )?;
    }
    image.modules(&kernel.modules, &MODULES)?;
    image.script("/init", include_str!("vm-init.sh"))?;
    let arguments = session
        .harness
        .iter()
        .chain(tests.iter().map(|test| &test.name));
    image.script("/run-tests", &test_script(arguments))?;

    session
        .tally
        .harness("vm", &mut qemu(&kernel.image, &image.pack()?));
    Ok(())
}

fn test_script<'a>(arguments: impl Iterator<Item = &'a String>) -> String {
    let quoted: String = arguments
        .map(|word| format!(" '{}'", word.replace('\'', r"'\''")))
        .collect();
    format!(
        "#!/bin/busybox sh\n\
         SMARTNAT_TEST_SLOWDOWN={SLOWDOWN} exec /bin/it --color never --include-ignored --exact{quoted}\n"
    )
}

/// Emulation needs no privilege and works inside other VMs. The machine's four NICs are wired
/// in pairs, and to nothing else.
fn qemu(kernel: &Path, initramfs: &Path) -> Command {
    let mut qemu = command("timeout");
    qemu.args(["--foreground", DEADLINE, "qemu-system-x86_64"]);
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
    let options = "console=ttyS0 quiet panic=-1 oops=panic mitigations=off";
    qemu.args(["-append", &format!("{options} -- {}", MODULES.join(" "))]);
    qemu.stdin(Stdio::null());
    qemu
}

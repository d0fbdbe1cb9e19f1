//! Finds each tool, and installs it when it is missing.

pub mod actionlint;
mod apt;
pub mod arm64;
pub mod bpf;
pub mod checkers;
pub mod coredns;
mod download;
pub mod kernel;
pub mod kubelet;
pub mod kubernetes;
pub mod observers;
pub mod packages;
pub mod postgres;
pub mod routers;
pub mod tunnels;
pub mod web;
pub mod wireguard;

use anyhow::{Result, ensure};

use self::checkers::Checker;
use crate::shell::{Step, say};

/// Goes on after a failure, since most tasks need only some of the tools.
pub fn everything() -> Result<()> {
    let steps: [Step; _] = [
        ("the eBPF toolchain", || bpf::Toolchain::ensure().map(drop)),
        ("the network tools", || {
            packages::ensure(&[packages::LAB, packages::NEIGHBOURS].concat())
        }),
        ("wireguard-go", wireguard::ensure),
        ("CoreDNS", coredns::ensure),
        ("shellcheck", || packages::ensure(packages::LINT)),
        ("actionlint", actionlint::ensure),
        ("tshark and promtool", observers::ensure),
        ("BIRD and FRR", routers::ensure),
        ("conntrackd", routers::ensure_conntrackd),
        (
            "nginx, pebble, tinyproxy, dnsmasq and their clients",
            web::ensure,
        ),
        ("grpcurl", web::ensure_grpcurl),
        ("PostgreSQL", postgres::ensure),
        ("HAProxy and Traefik", web::ensure_peers),
        ("sshd and rathole", tunnels::ensure),
        ("Autobahn", || Checker::Autobahn.ensure()),
        ("httpwg", || Checker::Httpwg.ensure()),
        ("testssl.sh", || Checker::Testssl.ensure()),
        ("Kubernetes and etcd", kubernetes::ensure),
        ("containerd and Helm", kubelet::ensure),
        ("QEMU and Linux 6.1", || kernel::ensure().map(drop)),
        ("the arm64 compiler and VM", || arm64::ensure().map(drop)),
    ];
    let mut missing = Vec::new();
    for (name, step) in steps {
        match step() {
            Ok(()) => say(format!("{name}: ready")),
            Err(error) => {
                say(format!("{name}: {error:#}"));
                missing.push(name);
            }
        }
    }
    ensure!(
        missing.is_empty(),
        "could not set up {}",
        missing.join(", ")
    );
    Ok(())
}

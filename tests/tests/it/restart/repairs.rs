//! A running agent puts back the pins and links that somebody removes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use aya::maps::MapInfo;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use smartnat_common::maps;
use smartnat_tests::{
    Agent, FAMILIES, Gateway, Lab, Mode, Run, eventually, eventually_eq, without_tcx,
};

use super::hooks::{Hooks, has_tcx};
use super::{MODES, Site};

fn pins(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    (paths.flat_map(|path| pins(&path).into_iter().chain([path]))).collect()
}

fn flow_table(agent: &Agent) -> u32 {
    let pin = agent.pin(maps::FLOWS[0].name);
    MapInfo::from_pin(pin).unwrap().id()
}

#[track_caller]
pub fn wait_for_reason(agent: &Agent, name: &str, reason: &str) -> String {
    eventually(&format!("{name} is {reason}"), || {
        let ready = agent.status_of(name)["conditions"][0].clone();
        let message = ready["message"].as_str().unwrap_or_default().to_owned();
        (ready["reason"] == reason).then_some(message).ok_or(ready)
    })
}

#[track_caller]
pub fn wait_for_readyz(agent: &Agent, code: u16) {
    eventually_eq("/readyz", code, || agent.get("/readyz").unwrap().0);
}

/// The exit code and the findings as JSON.
pub fn doctor(agent: &Agent) -> (Option<i32>, String) {
    let output = agent
        .command("doctor")
        .args(["-o", "json"])
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

fn deleted_pins_come_back(mode: Mode) {
    let mut site = Site::start(mode, 20);
    let root = site.agent.pin_dir();
    let (before, table) = (pins(&root), flow_table(&site.agent));
    let removals: [fn(&Path) -> std::io::Result<()>; 3] = [
        |root| fs::remove_file(root.join("v1/maps").join(maps::FLOWS[0].name)),
        |root| fs::remove_dir_all(root.join("v1/links")),
        |root| fs::remove_dir_all(root),
    ];
    for remove in removals {
        // It can lose a race with the agent, which is already filling the folder again.
        eventually("the pins are removed", || remove(&root));
        eventually_eq("the pins", before.clone(), || pins(&root));
    }
    assert_eq!(flow_table(&site.agent), table);
    let refused = site.agent.command("cleanup").output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("another smartnat agent"));

    site.agent.kill();
    site.traffic.wait_for_progress("on the new pins alone");
    site.restart("after a restart");
    Hooks::of(&site.agent, mode).assert_everywhere(&site.lab);
    site.finish();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn deleted_pins_come_back_and_no_packet_is_lost() {
    MODES.into_iter().for_each(deleted_pins_come_back);
    without_tcx(|| deleted_pins_come_back(Mode::Tc));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn without_its_file_system_the_node_forwards_and_is_not_ready() {
    let mut site = Site::start(Mode::Xdp, 20);
    let root = site.agent.pin_dir();
    let (bpffs, before) = (root.parent().unwrap(), pins(&root));
    umount2(bpffs, MntFlags::MNT_DETACH).unwrap();
    let message = wait_for_reason(&site.agent, "streams", "Unservable");
    assert!(message.contains("mount -t bpf"), "{message}");
    let (code, findings) = doctor(&site.agent);
    assert!(
        code == Some(1) && findings.contains("cannot restore the pins"),
        "{findings}"
    );
    wait_for_readyz(&site.agent, 503);
    let (_, metrics) = site.agent.get("/metrics").unwrap();
    assert!(metrics.contains("\nsmartnat_ready 0\n"), "{metrics}");
    site.traffic.wait_for_progress("with no pins");

    mount(
        Some("bpf"),
        bpffs,
        Some("bpf"),
        MsFlags::empty(),
        None::<&str>,
    )
    .unwrap();
    wait_for_reason(&site.agent, "streams", "Programmed");
    wait_for_readyz(&site.agent, 200);
    assert_eq!(pins(&root), before);
    site.restart("on the new file system");
    site.finish();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn detached_links_are_attached_again() {
    let mut gateway = Gateway::start(Lab::new(Mode::Xdp), &Gateway::web(&[0]), &[]);
    let node = gateway.lab.node.clone();
    let expected = Hooks::of(&gateway.agent, Mode::Xdp);
    let streams: Vec<_> = (FAMILIES.iter())
        .map(|&it| gateway.lab.from(it.allowed).tcp(Gateway::at(it)).unwrap())
        .collect();
    let detach = |agent: &Agent, kind: &str| {
        let pin = agent.pin(&format!("{kind}-{}", node.ifindex(Lab::OUTSIDE)));
        (node
            .command("bpftool")
            .args(["link", "detach", "pinned"])
            .arg(pin))
        .run();
    };
    detach(&gateway.agent, "xdp");
    if has_tcx() {
        detach(&gateway.agent, "tcx");
    }
    expected.assert_everywhere(&gateway.lab);
    streams
        .iter()
        .for_each(|it| it.echo(b"still here").unwrap());

    gateway.agent.kill();
    detach(&gateway.agent, "xdp");
    let (code, findings) = doctor(&gateway.agent);
    assert!(
        code == Some(1) && findings.contains("XDP program is gone from ext0"),
        "{findings}"
    );
    gateway.agent.restart();
    Hooks::of(&gateway.agent, Mode::Xdp).assert_everywhere(&gateway.lab);
}

//! What smartnat needs of the machine before it looks at the network.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use aya::util::KernelVersion;
use serde_json::Value;
use smartnat_api::kind::Kind;
use smartnat_api::status::Reason;
use smartnat_dataplane::inspect::Maps;
use smartnat_dataplane::{Attachment, require_bpffs};

use super::check::Check;
use crate::agent::socket::List;
use crate::text::{counted, show_some};

const NET_ADMIN: u32 = 12;
const SYS_ADMIN: u32 = 21;
const PERFMON: u32 = 38;
const BPF: u32 = 39;
/// The objects of further causes are only named.
pub const MAX_CAUSES: usize = 4;

pub fn kernel(check: &mut Check) -> Result<()> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let release = release.trim();
    let version = KernelVersion::current().map_err(|_| anyhow!("cannot read \"{release}\""))?;
    if version < KernelVersion::new(6, 1, 0) {
        check.fail(
            format!("Linux {release} is too old"),
            "run Linux 6.1 or later",
        );
    }
    check.otherwise_ok(format!(
        "Linux {release}; TC attaches by {}",
        Attachment::tc()
    ));
    Ok(())
}

pub fn capabilities(check: &mut Check) -> Result<()> {
    let status = fs::read_to_string("/proc/self/status")?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = u64::from_str_radix(effective.context("no CapEff in /proc")?.trim(), 16)?;
    let has = |bit: u32| effective >> bit & 1 != 0;
    let needed = [
        ("BPF", has(BPF) || has(SYS_ADMIN)),
        ("NET_ADMIN", has(NET_ADMIN)),
        ("PERFMON", has(PERFMON) || has(SYS_ADMIN)),
    ];
    let missing = needed.iter().filter(|(_, held)| !held);
    match show_some(missing.map(|(name, _)| name)).as_str() {
        "" => check.ok("BPF, NET_ADMIN and PERFMON"),
        missing => check.fail(
            format!("this process lacks {missing}"),
            "run as root, or add them to the container",
        ),
    }
    Ok(())
}

pub fn bpffs(check: &mut Check, pin_dir: &Path) -> Result<()> {
    let shown = std::path::absolute(pin_dir)?;
    let shown = shown.display();
    match require_bpffs(pin_dir) {
        Ok(()) => check.ok(format!("{shown} is on a BPF file system")),
        Err(_) => check.fail(
            format!("{shown} is not on a BPF file system"),
            "mount -t bpf bpf /sys/fs/bpf; in Kubernetes, set the chart's agent.mountBpffs=true",
        ),
    }
    Ok(())
}

pub fn agent(check: &mut Check, maps: &Result<Maps>, status: &Result<List>) -> Result<()> {
    let list = match (maps, status) {
        (Err(error), Err(_)) => return Err(anyhow!("{error:#}")),
        (Err(error), Ok(list)) => {
            check.fail(
                format!("it runs, but its pins cannot be read: {error:#}"),
                "give its --pin-dir; if its pins are gone, keep it running until it has put them back",
            );
            list
        }
        (Ok(_), Ok(list)) => list,
        (Ok(_), Err(error)) => {
            check.warn(
                "it gives no status; what it has programmed still forwards",
                format!("{error:#}"),
            );
            return Ok(());
        }
    };
    for warning in &list.warnings {
        check.warn(warning, "mend that; the agent then catches up by itself");
    }
    let mut unservable = BTreeMap::<_, Vec<_>>::new();
    for object in &list.items {
        let ready = &object["status"]["conditions"][0];
        if ready["reason"] == Reason::Unservable.to_string() {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let names = unservable.entry(text(&ready["message"])).or_default();
            names.push(text(&object["metadata"]["name"]));
        }
    }
    for (why, names) in unservable.into_iter().take(MAX_CAUSES) {
        check.fail(format!("cannot serve {}", show_some(names)), why);
    }
    // The check `tunnel` has these.
    let apart = [Kind::TunnelAccount, Kind::TunnelBinding];
    let others =
        (list.items.iter()).filter(|it| apart.iter().all(|kind| it["kind"] != kind.name()));
    let unready = others.filter_map(|object| {
        let reason = object["status"]["conditions"][0]["reason"].as_str()?;
        let name = object["metadata"]["name"].as_str()?;
        (!Reason::is_ready(reason)).then(|| format!("{name} ({reason})"))
    });
    match show_some(unready).as_str() {
        "" => check.otherwise_ok(format!(
            "running, with {}",
            counted(list.items.len(), "object")
        )),
        unready => check.warn(format!("not ready: {unready}"), "see `smartnat status`"),
    }
    Ok(())
}

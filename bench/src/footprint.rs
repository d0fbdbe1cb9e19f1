//! What the agent costs while no packet moves.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use aya::programs::loaded_programs;
use serde_json::Value;
use smartnat_common::maps;
use smartnat_tests::{Maps, Run};

use crate::cases::{LARGE_TABLE, MILLION};
use crate::contender::Running;
use crate::packets::Trial;
use crate::rounds::progress;

pub const NAME: &str = "footprint";

pub fn measure(object: &Path, is_quick: bool) -> Result<Vec<String>> {
    progress("footprint: opening a million flows");
    let mut trial = Trial::start(MILLION, object)?;
    let Running::Smartnat { agent, .. } = &mut trial.running else {
        bail!("the contender is not smartnat");
    };
    progress("footprint: idling");
    let process = agent.process().id();
    let (before, start) = (cpu_time(process)?, Instant::now());
    thread::sleep(Duration::from_secs(if is_quick { 15 } else { 60 }));
    let idle = (cpu_time(process)? - before).div_duration_f64(start.elapsed());
    let flows = Maps::of(agent).flows();

    let mut show = Command::new("bpftool");
    let table = show
        .args(["--json", "map", "show", "pinned"])
        .arg(agent.pin(maps::FLOWS4.name()));
    let table: Value = serde_json::from_str(&table.run())?;
    let bytes = table["bytes_memlock"]
        .as_f64()
        .context("bpftool shows no size")?;
    let mut lines = vec![
        format!(
            "map memory: {:.1} bytes for each of {LARGE_TABLE} IPv4 flows",
            bytes / f64::from(LARGE_TABLE)
        ),
        format!(
            "idle CPU with {flows} flows: {:.2}% of a core",
            idle * 100.0
        ),
    ];
    for program in loaded_programs().flatten() {
        let maps = program.map_ids().ok().flatten().unwrap_or_default();
        if maps.iter().any(|id| table["id"] == *id)
            && let Some((name, count)) = program
                .name_as_str()
                .zip(program.verified_instruction_count())
        {
            lines.push(format!("verifier: {count} instructions for {name}"));
        }
    }
    Ok(lines)
}

/// The resident memory in MiB: now, and at its peak. The kernel's tables are not in it.
pub fn resident(process: u32) -> Result<[u64; 2]> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let read = |field| -> Result<u64> {
        let (_, rest) = status.split_once(field).context("the agent has ended")?;
        let kibibytes: u64 = rest.split_whitespace().next().unwrap_or_default().parse()?;
        Ok(kibibytes.div_ceil(1024))
    };
    Ok([read("VmRSS:")?, read("VmHWM:")?])
}

/// The sum over the process's live threads.
pub fn cpu_time(process: u32) -> Result<Duration> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))?.flatten();
    let texts = threads.filter_map(|it| fs::read_to_string(it.path().join("schedstat")).ok());
    let times = texts.filter_map(|text| text.split(' ').next()?.parse().ok());
    Ok(times.map(Duration::from_nanos).sum())
}

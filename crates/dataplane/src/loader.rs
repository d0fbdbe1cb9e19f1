//! Loads the embedded eBPF programs, reusing the maps that are already pinned.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use aya::programs::{Program, ProgramError, SchedClassifier, SkLookup, Xdp};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use smartnat_common::backlog::BACKLOGS;
use smartnat_common::flow::{OVERHANG, SLOTS_PER_FLOW};
use smartnat_common::maps::{self, FLOWS, NEXT_FLOWS, Pinning, global, program};
use tracing::Level;

use super::pins::{self, PRIVILEGE, Pins};
use crate::route_mtu::RouteMtus;

/// `cargo xtask build-ebpf` writes it.
static ELF: &[u8] = aya::include_bytes_aligned!("smartnat.bpf.o");

/// `SMARTNAT_LOG=smartnat_ebpf=debug` turns on the programs' own log.
const LOG_TARGET: &str = "smartnat_ebpf";
const LOG_DEBUG: u8 = 4;
const LOG_INTERVAL: Duration = Duration::from_millis(50);

/// Of the CPUs that smartnat runs on, only x86-64 keeps loads in order without a barrier.
const WEAK_ORDERING: u32 = !cfg!(target_arch = "x86_64") as u32;

/// A map whose size depends on a flag: where to pin it, and its size if it is not pinned yet.
pub struct SizedMap {
    pub name: &'static str,
    pub path: PathBuf,
    pub entries: u32,
}

/// The embedded ELF with its maps created. Its programs are not yet in the kernel.
pub struct Elf(Ebpf);

pub struct Programs {
    pub route_mtus: RouteMtus,
    ebpf: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Elf {
    /// Opens each pinned map, and creates and pins those that are missing.
    pub fn open(pins: &Pins, sized: &[SizedMap]) -> Result<Self> {
        let buckets = |table: maps::Info| {
            let table = sized.iter().find(|map| map.name == table.name);
            table.map_or(0, |table| table.entries.saturating_sub(OVERHANG))
        };
        let (main, next) = (FLOWS.map(buckets), NEXT_FLOWS.map(buckets));
        let max_flows = main[0].max(main[1]) / SLOTS_PER_FLOW;
        let (pages, backlog_pages) = (cache_pages(max_flows), backlog_pages(max_flows));
        let (page_mask, backlog_mask) = (pages - 1, backlog_pages - 1);
        let log_level = if logs() { LOG_DEBUG } else { 0 };

        let mut loader = EbpfLoader::new();
        // The programs read no kernel structures, and parsing the kernel's BTF is slow.
        loader.btf(None).verifier_log_level(VerifierLogLevel::DEBUG);
        loader.override_global(aya_log::LEVEL, &log_level, true);
        loader.map_max_entries(maps::EARLY.name(), early_fragments());
        loader.override_global(global::WEAK_ORDERING, &WEAK_ORDERING, true);
        loader.override_global(global::CACHE_PAGE_MASK, &page_mask, true);
        loader.map_max_entries(maps::FRONTEND_CACHE.name(), pages);
        loader.map_max_entries(maps::BACKEND_CACHE.name(), pages);
        loader.override_global(global::BACKLOG_PAGE_MASK, &backlog_mask, true);
        loader.map_max_entries(maps::BACKLOG.name(), backlog_pages * BACKLOGS);
        for family in 0..2 {
            loader.override_global(global::BUCKETS[family], &main[family], true);
            loader.override_global(global::NEXT_BUCKETS[family], &next[family], true);
        }
        for map in maps::pinned().filter(|map| map.entries.is_some()) {
            loader.map_pin_path(map.name, pins.map_path(map.name));
        }
        for map in maps::ALL
            .iter()
            .filter(|it| it.pinning == Pinning::OnWorkers)
        {
            loader.map_max_entries(map.name, 1);
        }
        for map in sized {
            loader.map_pin_path(map.name, map.path.as_path());
            loader.map_max_entries(map.name, map.entries);
        }
        loader.load(ELF).map(Self).map_err(|error| {
            let error = Error::new(error);
            let remedy = match io_kind(&error) {
                Some(ErrorKind::OutOfMemory | ErrorKind::ArgumentListTooLong) => {
                    "lower --max-flows, or give smartnat more memory"
                }
                _ => PRIVILEGE,
            };
            error.context(format!("cannot create the maps ({remedy})"))
        })
    }

    /// Passes every program through the verifier, and pins it for inspection.
    pub fn load(mut self, pins: &Pins) -> Result<Programs> {
        let logger = logs().then(|| EbpfLogger::init(&mut self.0)).transpose()?;
        load_programs(&mut self.0, program::ALL, pins)?;
        Ok(Programs {
            route_mtus: RouteMtus::take_from(&mut self.0)?,
            ebpf: self.0,
            logger,
        })
    }
}

impl Programs {
    /// Passes the programs' log records on, then pauses. With that log off, it never resolves.
    pub async fn relay_log(&mut self) {
        match &mut self.logger {
            Some(logger) => logger.flush(),
            None => std::future::pending().await,
        }
        tokio::time::sleep(LOG_INTERVAL).await;
    }

    pub fn xdp(&mut self) -> Result<&mut Xdp> {
        let name = program::XDP;
        Ok(self.ebpf.program_mut(name).context(name)?.try_into()?)
    }

    pub fn tc(&mut self, has_ethernet: bool) -> Result<&mut SchedClassifier> {
        let name = if has_ethernet {
            program::TC
        } else {
            program::TC_L3
        };
        Ok(self.ebpf.program_mut(name).context(name)?.try_into()?)
    }

    /// It is loaded when it is first asked for. Only its link keeps it after the agent has ended.
    pub fn lookup(&mut self) -> Result<&SkLookup> {
        let name = program::LOOKUP;
        let program: &mut SkLookup = self.ebpf.program_mut(name).context(name)?.try_into()?;
        if program.fd().is_err() {
            (program.load()).map_err(|error| verifier_error(name, error))?;
        }
        Ok(program)
    }

    pub fn gc(&self) -> Result<&SchedClassifier> {
        let name = program::GC;
        Ok(self.ebpf.program(name).context(name)?.try_into()?)
    }
}

/// Loads a worker's programs. Their maps are pinned, and those that they do not use get no room.
pub fn load_for_worker(pins: &Pins, max_flows: u32) -> Result<Ebpf> {
    let mut loader = EbpfLoader::new();
    loader.btf(None).verifier_log_level(VerifierLogLevel::DEBUG);
    let scratch = [maps::PACKET4.info(), maps::PACKET6.info()];
    for map in maps::ALL.iter().filter(|it| !scratch.contains(it)) {
        if map.pinning == Pinning::OnWorkers || *map == maps::RETURN_KEY.info() {
            loader.map_pin_path(map.name, pins.map_path(map.name));
        } else {
            loader.map_max_entries(map.name, 1);
        }
    }
    loader.map_max_entries(maps::RETURN_FLOWS.name(), max_flows);
    // An LRU map sets entries aside for each CPU, and evicts early if it has few.
    let brief = (max_flows / 4).max(4 * early_fragments());
    loader.map_max_entries(maps::RETURN_BRIEF.name(), brief);
    let context = || format!("cannot create the maps ({PRIVILEGE}, and room for --max-flows)");
    let mut ebpf = loader.load(ELF).with_context(context)?;
    load_programs(&mut ebpf, program::OF_WORKERS, pins)?;
    Ok(ebpf)
}

fn load_programs(ebpf: &mut Ebpf, names: &[&'static str], pins: &Pins) -> Result<()> {
    for &name in names {
        let program = ebpf.program_mut(name).context(name)?;
        let loaded = match program {
            Program::Xdp(program) => program.load(),
            Program::SchedClassifier(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        loaded.map_err(|error| verifier_error(name, error))?;
        let path = pins.folder(pins::PROGRAMS).join(name);
        let draft = path.with_file_name("draft");
        pins::remove(&draft)?;
        program.pin(&draft)?;
        fs::rename(draft, path)?;
    }
    Ok(())
}

/// Room for fragments that arrive before their first: eleven datagrams of the largest size, plus
/// the entries that an LRU map sets aside for each CPU.
fn early_fragments() -> u32 {
    512 + 128 * aya::util::nr_cpus().unwrap_or(1).min(28) as u32
}

/// The pages of each per-CPU cache, a power of two. A node that is sized for fewer flows opens fewer,
/// and gains less from a cache.
fn cache_pages(max_flows: u32) -> u32 {
    (max_flows / 16_384).clamp(1, 16).next_power_of_two()
}

/// The pages of each backlog, a power of two. At `maxFlows`, a handshake outlasts no more packets of a
/// flood than its backlog has cells.
fn backlog_pages(max_flows: u32) -> u32 {
    (max_flows / 65_536).clamp(1, 4).next_power_of_two()
}

fn logs() -> bool {
    tracing::enabled!(target: LOG_TARGET, Level::DEBUG)
}

fn io_kind(error: &Error) -> Option<ErrorKind> {
    let mut causes = error.chain();
    causes.find_map(|cause| {
        cause
            .downcast_ref::<std::io::Error>()
            .map(std::io::Error::kind)
    })
}

/// The verifier's log can be megabytes, and its verdict is at the end.
fn verifier_error(name: &str, error: ProgramError) -> Error {
    const LINES: usize = 12;
    let what = format!("the kernel refused the program {name} ({PRIVILEGE})");
    let ProgramError::LoadError {
        io_error,
        verifier_log,
    } = error
    else {
        return Error::new(error).context(what);
    };
    let log = verifier_log.to_string();
    tracing::debug!("the verifier's log:\n{log}");
    let lines: Vec<_> = log.lines().collect();
    let tail = lines[lines.len().saturating_sub(LINES)..].join("\n");
    Error::msg(format!("{what}: {io_error}\n{tail}").trim_end().to_owned())
}

//! The embedded eBPF object: its maps' names and sizes, and loading it over pinned maps.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use aya::maps::{Map, MapData, MapError, MapInfo};
use aya::programs::{Program, ProgramError, SchedClassifier, Xdp};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use smartnat_common::flow::OVERHANG;
use tracing::Level;

use super::pins::{self, Pins};

/// `cargo xtask build-ebpf` writes it.
static OBJECT: &[u8] = aya::include_bytes_aligned!("smartnat.bpf.o");

/// Object ids on one node, with the node's own. Each costs 176 bytes on every CPU.
pub const OBJECT_IDS: u32 = 16_384;
/// Fragments that may wait for their first: eleven datagrams of the largest size, and the entries
/// that an LRU map sets aside for each CPU.
fn early_fragments() -> u32 {
    512 + 128 * aya::util::nr_cpus().unwrap_or(1).min(28) as u32
}

pub const FLOWS: [&str; 2] = ["sn_flows4", "sn_flows6"];
pub const NEXT_FLOWS: [&str; 2] = ["sn_flows4_next", "sn_flows6_next"];
const HOMES: [&str; 2] = ["HOMES4", "HOMES6"];
const NEXT_HOMES: [&str; 2] = ["HOMES4_NEXT", "HOMES6_NEXT"];

const PER_OBJECT: [&str; 5] = [
    "sn_objects",
    "sn_names",
    "sn_counters",
    "sn_usage",
    "sn_recent_drops",
];
const FIXED: [&str; 13] = [
    "sn_settings",
    "sn_sieve",
    "sn_fill",
    "sn_devices",
    "sn_ifindexes",
    "sn_addresses",
    "sn_snat",
    "sn_affinity",
    "sn_datagrams",
    "sn_fragment_id",
    "sn_trace",
    "sn_trace_budget",
    "sn_events",
];

const XDP: &str = "sn_xdp";
const TC: &str = "sn_tc";
const TC_BARE: &str = "sn_tc_bare";
pub const TEND: &str = "sn_tend";

/// `SMARTNAT_LOG=smartnat_ebpf=debug` turns on the programs' own log.
const LOG_TARGET: &str = "smartnat_ebpf";
const LOG_DEBUG: u8 = 4;
const LOG_INTERVAL: Duration = Duration::from_millis(50);

const PRIVILEGE: &str =
    "smartnat needs root, or the capabilities BPF, NET_ADMIN and PERFMON, and Linux 6.1 or later";

/// Where one of the object's maps is pinned, and how large to make it if it is not there yet.
pub struct Binding {
    pub name: &'static str,
    pub path: PathBuf,
    pub entries: u32,
}

/// The object with its maps made, and its programs not yet verified.
pub struct Object(Ebpf);

pub struct Programs {
    ebpf: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Object {
    /// `sized` binds the maps whose size a flag decides.
    pub fn open(pins: &Pins, sized: &[Binding]) -> Result<Self> {
        let homes = |name: &str| {
            let table = sized.iter().find(|binding| binding.name == name);
            table.map_or(0, |table| table.entries.saturating_sub(OVERHANG))
        };
        let (main, next) = (FLOWS.map(homes), NEXT_FLOWS.map(homes));
        let log_level = if logs() { LOG_DEBUG } else { 0 };

        let mut loader = EbpfLoader::new();
        // The programs read no kernel structures, and parsing the kernel's types takes long.
        loader.btf(None).verifier_log_level(VerifierLogLevel::DEBUG);
        loader.override_global(aya_log::LEVEL, &log_level, true);
        loader.map_max_entries("sn_object_rates", OBJECT_IDS);
        loader.map_max_entries("sn_early", early_fragments());
        for family in 0..2 {
            loader.override_global(HOMES[family], &main[family], true);
            loader.override_global(NEXT_HOMES[family], &next[family], true);
        }
        for name in FIXED.into_iter().chain(PER_OBJECT) {
            loader.map_pin_path(name, pins.map(name));
        }
        for name in PER_OBJECT {
            loader.map_max_entries(name, OBJECT_IDS);
        }
        for binding in sized {
            loader.map_pin_path(binding.name, binding.path.as_path());
            loader.map_max_entries(binding.name, binding.entries);
        }
        loader.load(OBJECT).map(Self).map_err(|error| {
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
        for name in [XDP, TC, TC_BARE, TEND] {
            let program = self.0.program_mut(name).context(name)?;
            let loaded = match program {
                Program::Xdp(program) => program.load(),
                Program::SchedClassifier(program) => program.load(),
                _ => Err(ProgramError::UnexpectedProgramType),
            };
            loaded.map_err(|error| refusal(name, error))?;
            let path = pins.folder(pins::PROGRAMS).join(name);
            let draft = path.with_file_name("draft");
            pins::remove(&draft)?;
            program.pin(&draft)?;
            fs::rename(draft, path)?;
        }
        Ok(Programs {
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
        Ok(self.ebpf.program_mut(XDP).context(XDP)?.try_into()?)
    }

    pub fn tc(&mut self, has_ethernet: bool) -> Result<&mut SchedClassifier> {
        let name = if has_ethernet { TC } else { TC_BARE };
        Ok(self.ebpf.program_mut(name).context(name)?.try_into()?)
    }

    pub fn tend(&self) -> Result<&SchedClassifier> {
        Ok(self.ebpf.program(TEND).context(TEND)?.try_into()?)
    }
}

/// A typed handle to a pinned map.
pub fn pinned<T: TryFrom<Map, Error = MapError>>(path: &Path) -> Result<T> {
    let open = || T::try_from(Map::from_map_data(MapData::from_pin(path)?)?);
    open().with_context(|| format!("cannot open the map {} ({PRIVILEGE})", path.display()))
}

/// The size of a pinned map, if there is one.
pub fn pinned_entries(path: &Path) -> Result<Option<u32>> {
    if !path.try_exists()? {
        return Ok(None);
    }
    let info = MapInfo::from_pin(path)
        .with_context(|| format!("cannot open the map {} ({PRIVILEGE})", path.display()))?;
    Ok(Some(info.max_entries()))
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
fn refusal(name: &str, error: ProgramError) -> Error {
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

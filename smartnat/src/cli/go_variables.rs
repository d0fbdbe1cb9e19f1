//! The Go SmartNat's `SNCTRLR_*` variables. They change the defaults of `smartnat run`, so a flag
//! or a `SMARTNAT_*` variable still wins.

use std::env;
use std::net::SocketAddr;

use clap::Command;
use regex::Regex;
use smartnat_api::field::quote;
use smartnat_api::values;
use tracing::info;

const PREFIX: &str = "SNCTRLR_";
const UNNEEDED: [&str; 5] = [
    "DEFAULT_GW_INTERFACE",
    "GW_ADDRESS_OFFSET",
    "AUTOREFRESH_PERIOD_SEC",
    "MAX_FINALIZE_WAIT_MINUTES",
    "IPTABLES_TIMEOUT_SEC",
];

/// Returns `run` with its new defaults.
pub fn apply(run: Command) -> Result<Command, String> {
    let pattern = read("INTERFACES_PATTERN", |text| {
        Regex::new(text).map_err(|_| "is not a regular expression; write one like ^eth".into())
    })?;
    let address = read("MONITOR_IP", values::address)?;
    let port = read("MONITOR_PORT", values::port)?;
    let listen = (address.is_some() || port.is_some()).then(|| {
        SocketAddr::new(
            address.unwrap_or([127, 0, 0, 1].into()),
            port.unwrap_or(8080),
        )
    });
    let masquerades = read("SETUP_MASQUERADE", boolean)?;
    read("DEBUG_ENABLED", boolean)?;
    let defaults = [
        ("interfaces", shown(pattern)),
        ("listen", shown(listen)),
        ("preserve_client_ip", shown(masquerades.map(|it| !it))),
        ("egress", shown(read("SETUP_SNAT", boolean)?)),
        (
            "max_ports_per_mapping",
            shown(read("MAX_PORTS_PER_MAPPING", values::count)?),
        ),
    ];
    Ok(defaults
        .into_iter()
        .fold(run, |run, (flag, default)| match default {
            Some(default) => run.mut_arg(flag, |arg| arg.default_value(default)),
            None => run,
        }))
}

pub fn wants_debug() -> bool {
    read("DEBUG_ENABLED", boolean) == Ok(Some(true))
}

pub fn log_unneeded() {
    let names = UNNEEDED.iter().map(|name| format!("{PREFIX}{name}"));
    let set: Vec<_> = names.filter(|name| env::var_os(name).is_some()).collect();
    if !set.is_empty() {
        info!(
            "these variables are not needed, and have no effect: {}",
            set.join(", ")
        );
    }
}

fn read<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    let value = env::var_os(format!("{PREFIX}{name}")).unwrap_or_default();
    let text = value.to_string_lossy();
    let parsed = (!text.trim().is_empty()).then(|| parse(text.trim()));
    (parsed.transpose()).map_err(|error| format!("{PREFIX}{name}: {} {error}", quote(&text)))
}

/// With the spellings that Go accepts.
fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" => Ok(true),
        "0" | "f" | "F" => Ok(false),
        _ => values::boolean(text),
    }
}

/// clap keeps a default for the life of the process.
fn shown(value: Option<impl ToString>) -> Option<&'static str> {
    value.map(|value| &*value.to_string().leak())
}

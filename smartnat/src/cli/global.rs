//! The options of every command.

use std::path::PathBuf;

use clap::Args;

use super::output::Format;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Where maps and links are pinned, on a BPF file system
    #[arg(long, global = true, env = "SMARTNAT_PIN_DIR", value_name = "DIR")]
    #[arg(default_value = "/sys/fs/bpf/smartnat")]
    pub pin_dir: PathBuf,

    /// Where the agent keeps its socket and its record of granted ports
    #[arg(long, global = true, env = "SMARTNAT_STATE_DIR", value_name = "DIR")]
    #[arg(default_value = default_state_dir())]
    pub state_dir: PathBuf,

    /// The format of the log, on standard error
    #[arg(
        long,
        global = true,
        env = "SMARTNAT_LOG_FORMAT",
        value_name = "FORMAT"
    )]
    #[arg(default_value = "text")]
    pub log_format: Format,
}

/// A tailnet pod is known by its addresses. A variable of its own would replace each pod at an
/// upgrade, also one whose image is pinned.
fn default_state_dir() -> &'static str {
    match std::env::var_os("SMARTNAT_POD_IPS") {
        Some(_) => smartnat_tailnet::STATE_FOLDER,
        None => "/var/lib/smartnat",
    }
}

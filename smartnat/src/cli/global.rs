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
    #[arg(default_value = "/var/lib/smartnat")]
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

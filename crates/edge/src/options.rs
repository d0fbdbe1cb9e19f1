//! The flags of the proxy itself.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use smartnat_api::values;

#[derive(Args, Clone, Debug)]
#[group(skip)]
pub struct Options {
    /// Where to write a line of JSON for each request: a file, - for standard output, or off
    #[arg(long, env = "SMARTNAT_ACCESS_LOG", value_name = "FILE")]
    #[arg(default_value = "-")]
    pub access_log: PathBuf,

    /// The access log is for a terminal, and not JSON.
    #[arg(skip)]
    pub is_log_brief: bool,

    /// How long a client may take for its TLS handshake, and for the head of a request
    #[arg(long, env = "SMARTNAT_HEADER_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = values::duration)]
    pub header_timeout: Duration,

    /// How long a client may be silent between requests or within a body, or read nothing
    #[arg(long, env = "SMARTNAT_IDLE_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "75s", value_parser = values::duration)]
    pub idle_timeout: Duration,

    /// How long an upstream may be silent, or read nothing, unless its route sets a time
    #[arg(long, env = "SMARTNAT_UPSTREAM_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "60s", value_parser = values::duration)]
    pub upstream_timeout: Duration,

    /// The most connections of all clients together, and the most HTTP/2 streams
    #[arg(long, env = "SMARTNAT_MAX_CONNECTIONS", value_name = "N")]
    #[arg(default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// The most connections from one IPv4 address, or one IPv6 /64, and the most HTTP/2 streams
    #[arg(long, env = "SMARTNAT_MAX_CONNECTIONS_PER_SOURCE", value_name = "N")]
    #[arg(default_value_t = 4096, value_parser = value_parser!(u32).range(1..))]
    pub max_connections_per_source: u32,
}

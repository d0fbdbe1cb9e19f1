//! The flags of `smartnat edge`.
//!
//! It may share an environment file with the agent. So a variable has the agent's name only where
//! both need the same value.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction::Set;
use clap::Args;
use smartnat_api::values;

use crate::agent::socket_address;

#[derive(Args, Debug)]
#[group(skip)]
pub struct Options {
    /// Read Secrets from this file or folder, and reload it on change
    #[arg(long, env = "SMARTNAT_CONFIG", value_name = "PATH")]
    pub config: Option<PathBuf>,

    /// Read Secrets from this cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, env = "SMARTNAT_KUBECONFIG", value_name = "FILE")]
    #[arg(conflicts_with = "config")]
    pub kubeconfig: Option<PathBuf>,

    /// This node's name; unique in the cluster [default: the host name]
    #[arg(long, env = "SMARTNAT_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,

    /// smartnat's own namespace; the same for all [default: the pod's, or the kubeconfig's]
    #[arg(long, env = "SMARTNAT_NAMESPACE", value_parser = values::name)]
    pub namespace: Option<String>,

    /// Where to serve /metrics, /healthz and /readyz; edges of one account may share it
    #[arg(long, env = "SMARTNAT_EDGE_LISTEN", value_name = "IP:PORT")]
    #[arg(default_value = "127.0.0.1:8090", value_parser = socket_address)]
    pub listen: SocketAddr,

    /// A file that exists while this process is ready
    #[arg(long, env = "SMARTNAT_EDGE_READY_FILE", value_name = "FILE")]
    pub ready_file: Option<PathBuf>,

    /// Start no edge, and exit with 0 if the one with this --ready-file is ready
    #[arg(long, requires = "ready_file")]
    pub check_ready: bool,

    /// The threads that serve connections [default: one for each available CPU]
    #[arg(long, env = "SMARTNAT_EDGE_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub workers: Option<u16>,

    /// How long open connections may go on after SIGTERM
    #[arg(long, env = "SMARTNAT_EDGE_DRAIN_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = values::duration)]
    pub drain_timeout: Duration,

    /// Refuse to start unless the agent has this flag too
    #[arg(long, env = "SMARTNAT_ALLOW_EXTERNAL_UPSTREAMS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub allow_external_upstreams: bool,

    /// Refuse to start unless the agent has this flag too
    #[arg(long, env = "SMARTNAT_REQUIRE_DOMAIN", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub require_domain: bool,

    #[command(flatten, next_help_heading = "Proxy")]
    pub proxy: smartnat_edge::Options,

    #[command(flatten, next_help_heading = "Certificates")]
    pub acme: smartnat_edge::acme::Options,
}

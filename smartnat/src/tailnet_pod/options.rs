//! The flags of the commands that run beside tailscaled.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use smartnat_api::{tailnet, values};
use smartnat_dataplane as dataplane;
use smartnat_tailnet::SOCKET;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct EgressOptions {
    /// The TailnetEgress to serve, in the pod's namespace
    #[arg(long, env = "SMARTNAT_EGRESS_NAME", value_parser = values::name)]
    pub(super) name: String,

    #[command(flatten)]
    pub(super) pod: Options,
}

/// For an ingress or a gateway.
#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct ObjectOptions {
    /// The object to serve
    #[arg(long, env = "SMARTNAT_OBJECT_NAME", value_parser = values::name)]
    pub(super) name: String,

    /// Its namespace, if it has one
    #[arg(long, env = "SMARTNAT_OBJECT_NAMESPACE", value_parser = values::name)]
    pub(super) namespace: Option<String>,

    /// The ConfigMap, in the pod's namespace, that the controller writes for it
    #[arg(long, env = "SMARTNAT_CONFIG_MAP", value_name = "NAME", value_parser = values::name)]
    pub(super) config_map: String,

    #[command(flatten)]
    pub(super) pod: Options,
}

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Options {
    /// This pod's name
    #[arg(long, env = "SMARTNAT_POD_NAME", value_name = "NAME")]
    pub(super) pod_name: String,

    /// This pod's addresses
    #[arg(long, env = "SMARTNAT_POD_IPS", value_name = "IP,...")]
    #[arg(required = true, value_delimiter = ',', value_parser = values::address)]
    pub(super) pod_ips: Vec<IpAddr>,

    /// tailscaled's socket
    #[arg(long, env = "SMARTNAT_TAILSCALED_SOCKET", value_name = "FILE", default_value = SOCKET)]
    pub(super) tailscaled_socket: PathBuf,

    /// How often each TCP target is dialled; 0s is never
    #[arg(long, env = "SMARTNAT_PROBE_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "5m", value_parser = tailnet::interval)]
    pub(super) probe_interval: Duration,

    /// How often counters in status are refreshed
    #[arg(long, env = "SMARTNAT_STATUS_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = values::duration)]
    pub(super) status_interval: Duration,

    #[command(flatten, next_help_heading = "Dataplane")]
    pub(super) dataplane: dataplane::Options,
}

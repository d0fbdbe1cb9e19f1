//! The flags of `smartnat connect`. None takes a key, so that none is on a command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction::Set;
use clap::Args;
use ipnet::IpNet;
use smartnat_api::values;
use smartnat_core::compile::Settings;
use smartnat_tunnel::Carrier;

use crate::agent::socket_address;

#[derive(Args, Debug)]
#[group(skip)]
#[command(after_help = "The API key comes from SMARTNAT_API_KEY or from --api-key-file.")]
pub struct Options {
    /// Publish only this upstream, such as http://localhost:8080 or tcp://localhost:22
    #[arg(value_name = "URL")]
    pub url: Option<String>,

    /// With a URL: the subdomain to ask for [default: a random one]
    #[arg(long, requires = "url", value_name = "LABEL", value_parser = values::subdomain)]
    pub subdomain: Option<String>,

    /// With a URL: the whole hostname to ask for
    #[arg(long, requires = "url", conflicts_with = "subdomain", value_name = "NAME", value_parser = values::host_pattern)]
    pub domain: Option<String>,

    /// With a URL: the clients to serve [default: everyone]
    #[arg(
        long,
        requires = "url",
        value_name = "PREFIX,...",
        value_delimiter = ','
    )]
    #[arg(value_parser = |text: &str| values::prefix(text.trim()))]
    pub allowed_sources: Vec<IpNet>,

    /// Read the API key from this file, and again when it changes
    #[arg(long, env = "SMARTNAT_API_KEY_FILE", value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,

    /// Publish the objects in this file or folder, and reload it on change
    #[arg(
        long,
        env = "SMARTNAT_CONFIG",
        value_name = "PATH",
        conflicts_with = "url"
    )]
    pub config: Option<PathBuf>,

    /// Publish the objects of this cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, env = "SMARTNAT_KUBECONFIG", value_name = "FILE", conflicts_with_all = ["config", "url"])]
    pub kubeconfig: Option<PathBuf>,

    /// The carriers to try, the preferred one first
    #[arg(
        long,
        env = "SMARTNAT_CARRIERS",
        value_name = "LIST",
        value_delimiter = ','
    )]
    #[arg(default_value = "tcp,quic", ignore_case = true)]
    pub carriers: Vec<Carrier>,

    /// What the gateway knows these objects by; the same for all replicas [default: derived from the
    /// cluster, or from the host and --config or the URL]
    #[arg(long, env = "SMARTNAT_SITE", value_name = "NAME", value_parser = values::alias)]
    pub site: Option<String>,

    /// This replica's name; unique among them [default: the host name]
    #[arg(long, env = "SMARTNAT_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,

    /// The namespace for its Leases and certificates [default: the pod's, or the kubeconfig's]
    #[arg(long, env = "SMARTNAT_NAMESPACE", value_parser = values::name)]
    pub namespace: Option<String>,

    /// Publish the objects of this namespace alone [default: of all]
    #[arg(long, env = "SMARTNAT_WATCH_NAMESPACE", value_name = "NAMESPACE", value_parser = values::name)]
    #[arg(conflicts_with_all = ["config", "url"])]
    pub watch_namespace: Option<String>,

    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, env = "SMARTNAT_CONNECT_LISTEN", value_name = "IP:PORT", value_parser = socket_address)]
    pub listen: Option<SocketAddr>,

    /// The threads that serve connections [default: one for each available CPU]
    #[arg(long, env = "SMARTNAT_CONNECT_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub workers: Option<u16>,

    /// How long open connections may go on after SIGTERM
    #[arg(long, env = "SMARTNAT_CONNECT_DRAIN_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = values::duration)]
    pub drain_timeout: Duration,

    /// How often counters are written to status
    #[arg(long, env = "SMARTNAT_STATUS_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = values::duration)]
    pub status_interval: Duration,

    /// Also serve the Ingresses that have no class
    #[arg(long, env = "SMARTNAT_DEFAULT_INGRESS_CLASS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub default_ingress_class: bool,

    /// Let Ingresses, Tunnels and policies reach addresses, DNS names and other namespaces' Services
    #[arg(long, env = "SMARTNAT_ALLOW_EXTERNAL_UPSTREAMS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    allow_external_upstreams: bool,

    /// Serve only the hostnames that a Domain holds
    #[arg(long, env = "SMARTNAT_REQUIRE_DOMAIN", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    require_domain: bool,

    #[command(flatten, next_help_heading = "Proxy")]
    pub proxy: smartnat_edge::Options,

    #[command(flatten, next_help_heading = "Certificates")]
    pub acme: smartnat_edge::acme::Options,
}

impl Options {
    pub fn settings(&self) -> Settings {
        Settings {
            is_connector: true,
            allow_external_upstreams: self.allow_external_upstreams || self.url.is_some(),
            require_domain: self.require_domain && self.url.is_none(),
            ..Settings::default()
        }
    }
}

//! The flags of `smartnat run`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::ArgAction::Set;
use clap::{Args, ValueEnum};
use ipnet::IpNet;
use smartnat_api::balancer::Classes;
use smartnat_api::selector::Labels;
use smartnat_api::{mapping, values};
use smartnat_core::compile::Settings;
use smartnat_core::node::PortRange;
use {smartnat_dataplane as dataplane, smartnat_tailnet as tailnet};

/// SSH, BGP, etcd, the API server, the node's Kubernetes daemons, then VXLAN, Geneve and WireGuard.
const PROTECTED_PORTS: &str = "22/tcp,179/tcp,2379-2380/tcp,6443/tcp,10250-10259/tcp,\
    4789/udp,6081/udp,8472/udp,51820-51821/udp,51871/udp";

const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(15);
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args, Debug)]
#[group(skip)]
pub struct Options {
    /// Read objects from this file or folder, and reload it on change
    #[arg(long, env = "SMARTNAT_CONFIG", value_name = "PATH")]
    pub config: Option<PathBuf>,

    /// Read objects from this cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, env = "SMARTNAT_KUBECONFIG", value_name = "FILE")]
    #[arg(conflicts_with = "config")]
    pub kubeconfig: Option<PathBuf>,

    /// What this process does
    #[arg(long, env = "SMARTNAT_ROLE", default_value = "all")]
    pub role: Role,

    /// This node's name in status and Leases; unique in the cluster [default: the host name]
    #[arg(long, env = "SMARTNAT_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,

    /// Labels for the node selectors of pools and BGPPeers, beside those of this node's Node
    #[arg(long, env = "SMARTNAT_NODE_LABELS", value_name = "KEY=VALUE,...")]
    #[arg(value_delimiter = ',', value_parser = label)]
    node_labels: Vec<Option<(String, String)>>,

    /// The namespace of the Leases and of the pools' certificates; the same for all [default: the
    /// pod's, or the kubeconfig's, or with --config, default]
    #[arg(long, env = "SMARTNAT_NAMESPACE", value_parser = values::name)]
    pub namespace: Option<String>,

    /// Where to serve /metrics, /healthz, /readyz and /healthcheck
    #[arg(long, env = "SMARTNAT_LISTEN", value_name = "IP:PORT")]
    #[arg(default_value = "127.0.0.1:8080", value_parser = socket_address)]
    pub listen: SocketAddr,

    /// The account that may run `smartnat edge`, beside root [default: smartnat-edge, if it exists]
    #[arg(long, env = "SMARTNAT_EDGE_USER", value_name = "NAME|UID")]
    pub edge_user: Option<String>,

    /// Ports that cannot be mapped on an interface's primary address
    #[arg(
        long,
        env = "SMARTNAT_PROTECTED_PORTS",
        value_name = "PORT[-PORT][/PROTO],..."
    )]
    #[arg(value_delimiter = ',', default_value = PROTECTED_PORTS)]
    pub protected_ports: Vec<PortRange>,

    /// How often counters in status are refreshed
    #[arg(long, env = "SMARTNAT_STATUS_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = values::duration)]
    pub status_interval: Duration,

    /// The most writes of counters per second; conditions are not limited
    #[arg(long, env = "SMARTNAT_STATUS_QPS", value_name = "N")]
    #[arg(default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub status_qps: u32,

    /// How long a silent leader stays leader; a node whose agent has exited counts as live three
    /// times as long
    #[arg(long, env = "SMARTNAT_LEASE_DURATION", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = values::duration)]
    pub lease_duration: Duration,

    /// How long a node that has gone silent counts as live [default: 10s, or three times a changed
    /// --lease-duration]
    #[arg(long, env = "SMARTNAT_NODE_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = values::duration)]
    node_timeout: Option<Duration>,

    #[command(
        flatten,
        next_help_heading = "Policy (the same for every process of a cluster)"
    )]
    policy: Policy,

    #[command(flatten, next_help_heading = "Owned addresses")]
    pub ha: smartnat_ha::Options,

    #[command(flatten, next_help_heading = "Tailnet egress")]
    pub tailnet: tailnet::controller::Options,

    #[command(flatten, next_help_heading = "Dataplane")]
    pub dataplane: dataplane::Options,
}

#[derive(Args, Debug)]
#[group(skip)]
struct Policy {
    /// Refuse backends outside these prefixes [default: allow any]
    #[arg(long, env = "SMARTNAT_BACKEND_CIDRS", value_name = "PREFIX,...")]
    #[arg(value_delimiter = ',', value_parser = prefix)]
    backend_cidrs: Vec<IpNet>,

    /// More destinations that egress leaves alone, beside the known pods, Services and nodes
    #[arg(long, env = "SMARTNAT_CLUSTER_CIDRS", value_name = "PREFIX,...")]
    #[arg(value_delimiter = ',', value_parser = prefix)]
    cluster_cidrs: Vec<IpNet>,

    /// Refuse every address that no AddressPool grants, even while there is no pool
    #[arg(long, env = "SMARTNAT_REQUIRE_POOL", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    require_pool: bool,

    /// Also serve LoadBalancer Services that have no loadBalancerClass
    #[arg(long, env = "SMARTNAT_DEFAULT_LOAD_BALANCER", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    default_load_balancer: bool,

    /// Also serve Ingresses that have no class
    #[arg(long, env = "SMARTNAT_DEFAULT_INGRESS_CLASS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    default_ingress_class: bool,

    /// Let Ingresses, Tunnels and policies reach addresses, DNS names and other namespaces' Services
    #[arg(long, env = "SMARTNAT_ALLOW_EXTERNAL_UPSTREAMS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    allow_external_upstreams: bool,

    /// Serve a hostname only for the namespace that has a Domain for it
    #[arg(long, env = "SMARTNAT_REQUIRE_DOMAIN", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    require_domain: bool,

    /// The most entries in a Mapping's ports
    #[arg(long, env = "SMARTNAT_MAX_PORTS_PER_MAPPING", value_name = "N")]
    #[arg(default_value_t = mapping::MAX_PORTS)]
    max_ports_per_mapping: usize,

    /// The default of a Mapping's preserveClientIP
    #[arg(long, env = "SMARTNAT_PRESERVE_CLIENT_IP", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    preserve_client_ip: bool,

    /// The default of a Mapping's egress, where its pool allows that
    #[arg(long, env = "SMARTNAT_EGRESS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    egress: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Role {
    /// Both agent and controller
    All,
    /// Forward packets, and write this node's entry in each status
    Agent,
    /// Write conditions, Events and reservations when elected; needs no privilege
    Controller,
    /// On a node with pods: send their replies back to the NAT nodes; reads no objects
    Return,
}

impl Options {
    pub fn settings(&self) -> Settings {
        let policy = &self.policy;
        Settings {
            backend_cidrs: policy.backend_cidrs.clone(),
            cluster_cidrs: policy.cluster_cidrs.clone(),
            require_pool: policy.require_pool,
            max_ports: Some(policy.max_ports_per_mapping),
            preserve_client_ip: policy.preserve_client_ip,
            egress: policy.egress,
            allow_external_upstreams: policy.allow_external_upstreams,
            require_domain: policy.require_domain,
            is_from_files: self.config.is_some(),
            is_connector: false,
            namespace: self.namespace.as_deref().unwrap_or("default").into(),
        }
    }

    pub fn classes(&self) -> Classes {
        Classes::new(self.policy.default_load_balancer)
    }

    pub fn is_default_ingress_class(&self) -> bool {
        self.policy.default_ingress_class
    }

    /// A changed `--lease-duration` says how slow the cluster is, so it applies to nodes too.
    pub fn node_timeout(&self) -> Duration {
        let is_default = self.lease_duration == DEFAULT_LEASE_DURATION;
        self.node_timeout.unwrap_or(match is_default {
            true => DEFAULT_NODE_TIMEOUT,
            false => self.lease_duration * 3,
        })
    }

    pub fn node_labels(&self) -> Labels {
        self.node_labels.iter().flatten().cloned().collect()
    }

    pub fn node_name(&self) -> anyhow::Result<String> {
        node_name(self.node_name.as_deref())
    }
}

pub fn node_name(given: Option<&str>) -> anyhow::Result<String> {
    if let Some(name) = given {
        return Ok(name.to_owned());
    }
    let host = nix::unistd::gethostname().context("no host name; give --node-name")?;
    Ok(host.to_string_lossy().to_lowercase())
}

/// `None` for an empty entry, as from a variable that is set to nothing.
fn label(text: &str) -> Result<Option<(String, String)>, String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    let (key, value) = (key.trim(), value.trim());
    let is_plain = |text: &str| {
        (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte))
    };
    match key {
        _ if text.trim().is_empty() => Ok(None),
        _ if !key.is_empty() && is_plain(key) && is_plain(value) => {
            Ok(Some((key.into(), value.into())))
        }
        _ => Err("write labels like rack=a,example.com/edge=true".into()),
    }
}

fn prefix(text: &str) -> Result<IpNet, String> {
    values::prefix(text.trim())
}

/// An IPv4 address may be in brackets too, since a pod's template cannot know its family.
pub fn socket_address(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    text.parse().or_else(|error| {
        let bare = text.replace(['[', ']'], "").parse();
        bare.map_err(|_| error)
    })
}

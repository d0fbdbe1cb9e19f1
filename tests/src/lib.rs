//! A network lab for tests of the real agent.
//!
//! Everything lives in namespaces that only this process holds, so tests run in parallel, reach
//! nothing outside, and leave nothing behind even when the process is killed.
//!
//! A step that fails to build the lab panics with the cause. Only traffic returns a `Result`,
//! because a test may expect it to fail.
//!
//! ```no_run
//! # use smartnat_tests::*;
//! let lab = Lab::new(Mode::Xdp);
//! let _servers = lab.serve(80);
//! let config = Config::new(&App::new("web").port(Protocol::Tcp, 8000, 80).yaml());
//! let _agent = lab.agent().config(&config).start();
//! let pod = lab.ask(Protocol::Tcp, V4.allowed, (V4.public, 8000)).unwrap();
//! ```

mod addresses;
mod agent;
mod binary;
mod client;
mod cluster;
mod config;
mod echo;
pub mod edge;
mod failover;
mod folder;
mod gateway;
mod headscale;
pub mod http;
mod kubelet;
mod manifest;
mod maps;
mod netns;
pub mod outbound;
mod packet;
mod peer;
mod process;
mod rig;
mod router;
mod slow_link;
mod soak;
mod sys;
pub mod tailscale;
mod tap;
mod topology;
mod traffic;
mod tunnel;
mod wait;
mod wireguard;

pub use addresses::{Addresses, FAMILIES, V4, V6};
pub use agent::Agent;
pub use binary::{binary, smartnat, smartnat_at, without_settings};
pub use client::{Client, Datagrams, Protocol, Stream};
pub use cluster::{Cluster, ClusterPool, PooledCluster, outside};
pub use config::Config;
pub use echo::Echo;
pub use failover::{FailoverLab, Layout, Listener, Mac, NatNode, Segment};
pub use folder::Folder;
pub use gateway::Gateway;
pub use headscale::{
    Dialect, Exchange, Headscale, Key as HeadscaleKey, Node as HeadscaleNode, Owner,
    State as HeadscaleState,
};
pub use kubelet::{Image, Kubelets, Node, coredns_image, tailscale_image};
pub use manifest::{App, cluster_node, ip_policy, object, to_yaml};
pub use maps::Maps;
pub use netns::Netns;
pub use packet::{Ip, Packet, tcp};
pub use peer::Peer;
pub use process::{Process, Run};
pub use rig::{Fate, Rig, Side};
pub use router::{Daemon, Peering, RouteMonitor, Router};
pub use slow_link::SlowLink;
pub use soak::{Announce, FailoverFigures, FailoverSoak, Figures, Soak};
pub use sys::{pin_dropping_encap, without_tcx};
pub use tap::Tap;
pub use topology::{Lab, Mode};
pub use traffic::{Tally, Traffic, Tripwire};
pub use tunnel::Tunnel;
pub use wait::{eventually, eventually_eq, is_slow, scaled};
pub use wireguard::{Site, WireGuard};

//! The flags of `smartnat run` that concern the dataplane.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{ValueEnum, value_parser};
use regex::Regex;
use smartnat_common::return_path::ReturnSettings;

use crate::key::Key;

/// A table has three slots for each flow, and a slot's index must fit in 31 bits.
const MOST_FLOWS: i64 = 1 << 26;
const MOST_ENTRIES: i64 = 1 << 24;

#[derive(clap::Args, Clone, Debug)]
#[group(id = "dataplane")]
#[command(next_help_heading = "Dataplane")]
pub struct Options {
    /// Which hook forwards
    #[arg(
        long,
        env = "SMARTNAT_MODE",
        default_value = "auto",
        ignore_case = true
    )]
    pub mode: Mode,

    /// Serve the addresses of the interfaces whose names match [default: all]
    #[arg(long, env = "SMARTNAT_INTERFACES", value_name = "REGEX")]
    pub interfaces: Option<Regex>,

    /// The most flows for each address family. A change keeps the flows that there are
    #[arg(
        long,
        env = "SMARTNAT_MAX_FLOWS",
        value_name = "N",
        default_value_t = 262_144
    )]
    #[arg(value_parser = value_parser!(u32).range(64..=MOST_FLOWS))]
    pub max_flows: u32,

    /// The most IPv6 flows, if that should differ from --max-flows
    #[arg(long, env = "SMARTNAT_MAX_FLOWS_V6", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(64..=MOST_FLOWS))]
    pub max_flows_v6: Option<u32>,

    /// The most pairs of an address and a port, over all objects
    #[arg(
        long,
        env = "SMARTNAT_MAX_FRONTENDS",
        value_name = "N",
        default_value_t = 65_536
    )]
    #[arg(value_parser = value_parser!(u32).range(1..=MOST_ENTRIES))]
    pub max_frontends: u32,

    /// The most pairs of a pod and a port, over all distinct sets of backends
    #[arg(
        long,
        env = "SMARTNAT_MAX_BACKENDS",
        value_name = "N",
        default_value_t = 131_072
    )]
    #[arg(value_parser = value_parser!(u32).range(1..=MOST_ENTRIES))]
    pub max_backends: u32,

    /// The most prefixes, over all distinct lists of allowed sources
    #[arg(
        long,
        env = "SMARTNAT_MAX_PREFIXES",
        value_name = "N",
        default_value_t = 262_144
    )]
    #[arg(value_parser = value_parser!(u32).range(1..=MOST_ENTRIES))]
    pub max_prefixes: u32,

    /// The source addresses that pods see [default: that of the route to each pod]
    #[arg(
        long,
        env = "SMARTNAT_SNAT_ADDRESSES",
        value_name = "IP,...",
        value_delimiter = ','
    )]
    #[arg(value_parser = |text: &str| text.trim().parse::<IpAddr>())]
    pub snat_addresses: Vec<IpAddr>,

    /// The source ports that pods see [default: all from 11000 but the ephemeral and NodePort ones]
    #[arg(
        long,
        env = "SMARTNAT_SNAT_PORTS",
        value_name = "FIRST-LAST,...",
        value_delimiter = ','
    )]
    #[arg(value_parser = port_range)]
    pub snat_ports: Vec<RangeInclusive<u16>>,

    /// The largest packet for a tunnel without Ethernet; IPv6 gets at least 1280 [default: its MTU]
    #[arg(long, env = "SMARTNAT_TUNNEL_MTU", value_name = "BYTES")]
    #[arg(value_parser = value_parser!(u16).range(576..))]
    pub tunnel_mtu: Option<u16>,

    #[command(flatten, next_help_heading = "Return path")]
    pub returns: ReturnOptions,
}

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct ReturnOptions {
    /// The key that the NAT nodes share with `--role return`, of 32 bytes or more; without one there
    /// is no return path
    #[arg(long, env = "SMARTNAT_RETURN_KEY_FILE", value_name = "FILE")]
    pub return_key_file: Option<PathBuf>,

    /// The UDP port of the return path; the same on all nodes
    #[arg(long, env = "SMARTNAT_RETURN_PORT", value_name = "PORT")]
    #[arg(default_value_t = 7951, value_parser = value_parser!(u16).range(1..))]
    pub return_port: u16,

    /// Which nodes the return path reaches through its tunnel
    #[arg(long, env = "SMARTNAT_RETURN_TUNNEL", ignore_case = true)]
    #[arg(default_value = "auto")]
    pub return_tunnel: ReturnTunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ReturnTunnel {
    /// Those behind a router, and all if a pool has `announce: Hook`
    Auto,
    /// All, for a network that checks addresses, as clouds do
    Always,
}

impl ReturnOptions {
    /// `None` without a key.
    pub(crate) fn settings(&self) -> anyhow::Result<Option<ReturnSettings>> {
        let key = (self.return_key_file.as_deref()).map(|it| Key::read("--return-key-file", it));
        Ok(key.transpose()?.map(|key| ReturnSettings {
            tokens: key.return_tokens(),
            port: self.return_port.into(),
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Native XDP on NICs whose driver has it, and TC elsewhere
    Auto,
    /// Native XDP on NICs and veth devices, or fail
    Xdp,
    /// TC everywhere
    Tc,
}

impl Options {
    pub fn serves(&self, interface: &str) -> bool {
        (self.interfaces.as_ref()).is_none_or(|pattern| pattern.is_match(interface))
    }

    /// IPv4, then IPv6.
    pub fn flow_limits(&self) -> [u32; 2] {
        [self.max_flows, self.max_flows_v6.unwrap_or(self.max_flows)]
    }
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write ports from 1 to 65535, the lower first, such as 61000-65535".to_owned()),
    }
}

//! What runs on the node.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use smartnat_tests::{Agent, Config, Mode, Netns};

use crate::nftables;
use crate::return_path::Agents;
use crate::site::{MAPPINGS, Site};
use crate::standby::Pair;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Smartnat {
        mode: Mode,
        max_flows: Option<u32>,
        /// Another binary to run in place of this build.
        baseline: Option<&'static Path>,
    },
    /// smartnat in XDP, with floating addresses and a standby.
    Replicated {
        max_flows: Option<u32>,
    },
    /// smartnat without source NAT, and `--role return` on the pods' node.
    Returning,
    Nftables,
    /// Redirects in XDP without looking at the packet.
    Bare,
}

/// Runs until it is dropped.
pub enum Running {
    Smartnat { agent: Box<Agent>, _config: Config },
    Replicated(Box<Pair>),
    Returning(Box<Agents>),
    Nftables(Netns),
    Bare,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Smartnat { baseline, .. } => build_name(baseline),
            Self::Replicated { .. } => "replicated",
            Self::Returning => "return path",
            Self::Nftables => "nftables",
            Self::Bare => "bare XDP",
        }
    }

    /// The same contender, run from another binary. A peer stays as it is.
    pub fn run_from(mut self, binary: &'static Path) -> Self {
        if let Self::Smartnat { baseline, .. } = &mut self {
            *baseline = Some(binary);
        }
        self
    }

    pub fn start(self, node: &Netns, site: Site, inside: &str) -> Result<Running> {
        Ok(match self {
            Self::Smartnat {
                mode,
                max_flows,
                baseline,
            } => {
                let config = Config::new(
                    &(0..MAPPINGS)
                        .map(|n| site.app(n).yaml())
                        .collect::<String>(),
                );
                let mut agent = agent(node, baseline)
                    .config(&config)
                    .flag("--mode", mode.name());
                if let Some(flows) = max_flows {
                    agent.set_flag("--max-flows", flows.to_string());
                }
                let agent = Box::new(agent.start());
                check_ready(&agent, MAPPINGS)?;
                Running::Smartnat {
                    agent,
                    _config: config,
                }
            }
            Self::Replicated { max_flows } => {
                let pair = Pair::start(node, site, max_flows)?;
                check_ready(&pair.agent, MAPPINGS)?;
                Running::Replicated(Box::new(pair))
            }
            Self::Returning => bail!("the return path needs real hosts"),
            Self::Nftables => {
                nftables::install(node, site, inside);
                Running::Nftables(node.clone())
            }
            Self::Bare => Running::Bare,
        })
    }
}

impl Running {
    /// How many packets it says that it has dropped for their source.
    pub fn denied(&self) -> Result<u64> {
        let agent = match self {
            Self::Smartnat { agent, .. } => agent,
            Self::Replicated(pair) => &pair.agent,
            Self::Returning(agents) => &agents.nat,
            Self::Nftables(node) => return nftables::denied(node),
            Self::Bare => bail!("a bare redirect denies nothing"),
        };
        let counters = &agent.status_of(&Site::name(0))["counters"];
        Ok(counters["dropped"]["SourceDenied"].as_u64().unwrap_or(0))
    }

    /// The address that its source NAT must use, if it translates.
    pub fn source(&self, site: Site) -> Option<IpAddr> {
        match self {
            Self::Smartnat { .. } | Self::Nftables(_) => Some(site.node_inside()),
            Self::Replicated(pair) => Some(pair.source),
            Self::Returning(_) | Self::Bare => None,
        }
    }
}

pub fn build_name(baseline: Option<&Path>) -> &'static str {
    baseline.map_or("smartnat", |_| "baseline")
}

/// An agent of this build, or of the baseline, that is not yet running.
pub fn agent(node: &Netns, baseline: Option<&Path>) -> Agent {
    let mut agent = Agent::new(node);
    if let Some(binary) = baseline {
        agent.binary = binary.to_owned();
    }
    agent
}

/// Fails unless every Mapping is ready. A case with few flows would not notice otherwise.
pub fn check_ready(agent: &Agent, mappings: u32) -> Result<()> {
    let status = agent.status();
    let conditions = |item: &Value| item["status"]["conditions"][0].clone();
    let all: Vec<_> = status["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|item| item["kind"] == "Mapping")
        .map(conditions)
        .collect();
    let ready = all
        .iter()
        .filter(|condition| condition["status"] == "True")
        .count();
    ensure!(
        ready == mappings as usize,
        "only {ready} of {mappings} Mappings are ready; one says {:?}",
        all.iter().find(|condition| condition["status"] != "True"),
    );
    Ok(())
}

//! What runs on the node.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use aya::Ebpf;
use serde_json::Value;
use smartnat_tests::{Agent, App, Config, Mode, Netns, Protocol};

use crate::nftables;
use crate::rig::{self, Rig};
use crate::site::{BACKEND_PORT, MAPPINGS, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Smartnat {
        mode: Mode,
        max_flows: Option<u32>,
    },
    Nftables,
    /// Redirects in XDP without looking at the packet.
    Bare,
}

/// Runs until it is dropped.
pub enum Running {
    Smartnat { agent: Box<Agent>, _config: Config },
    Nftables(Netns),
    Bare { _programs: Ebpf },
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Smartnat { .. } => "smartnat",
            Self::Nftables => "nftables",
            Self::Bare => "bare XDP",
        }
    }

    pub fn start(self, rig: &Rig, site: Site, object: &Path) -> Result<Running> {
        let [outside, inside] = &rig.node_devices;
        Ok(match self {
            Self::Smartnat { mode, max_flows } => {
                let config = Config::new(&manifests(site));
                let mut agent = Agent::new(&rig.node)
                    .config(&config)
                    .flag("--mode", mode.name());
                if let Some(flows) = max_flows {
                    agent.set_flag("--max-flows", flows.to_string());
                }
                let agent = Box::new(agent.start());
                check_ready(&agent)?;
                Running::Smartnat {
                    agent,
                    _config: config,
                }
            }
            Self::Nftables => {
                nftables::install(&rig.node, site, inside);
                Running::Nftables(rig.node.clone())
            }
            Self::Bare => {
                let hooks = [("to_pod", outside.as_str()), ("to_client", inside)];
                let programs = rig::attach(object, &rig.node, &rig.node_devices, &hooks)?;
                Running::Bare {
                    _programs: programs,
                }
            }
        })
    }
}

impl Running {
    /// How many packets it says that it has dropped for their source.
    pub fn denied(&self) -> Result<u64> {
        match self {
            Self::Smartnat { agent, .. } => {
                let counters = &agent.status_of(&name(0))["counters"];
                Ok(counters["dropped"]["SourceDenied"].as_u64().unwrap_or(0))
            }
            Self::Nftables(node) => nftables::denied(node),
            Self::Bare { .. } => bail!("a bare redirect denies nothing"),
        }
    }
}

/// A case with few flows would not notice that most Mappings are missing.
fn check_ready(agent: &Agent) -> Result<()> {
    let status = agent.status();
    let conditions = |item: &Value| item["status"]["conditions"][0].clone();
    let all: Vec<_> = status["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(conditions)
        .collect();
    let ready = all
        .iter()
        .filter(|condition| condition["status"] == "True")
        .count();
    ensure!(
        ready == MAPPINGS as usize,
        "only {ready} of {MAPPINGS} Mappings are ready; one says {:?}",
        all.iter().find(|condition| condition["status"] != "True"),
    );
    Ok(())
}

fn manifests(site: Site) -> String {
    let app = |mapping| {
        App::new(&name(mapping))
            .addresses([site.public()])
            .port(Protocol::Udp, site.frontend(mapping).port(), BACKEND_PORT)
            .allow(site.allowed_sources(mapping))
            .pods(site.backends(mapping))
            .yaml()
    };
    (0..MAPPINGS).map(app).collect()
}

fn name(mapping: u32) -> String {
    format!("app-{mapping}")
}

//! smartnat's gateway from files, and the connectors that dial it.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use smartnat_tests::edge::{EdgeLab, Patch};
use smartnat_tests::{Folder, Lab, Netns, Process, Run, V4, eventually, without_settings};

/// That of the lab's pool.
const BASE_DOMAIN: &str = "apps.test";

pub struct Gateway {
    pub lab: EdgeLab,
    key: String,
    files: Folder,
}

impl Gateway {
    /// Its one account admits this many connectors, each with a port or a subdomain.
    pub fn start(net: Lab, binary: Option<&Path>, connectors: usize) -> Result<Self> {
        let mut lab = EdgeLab::new(net);
        if let Some(binary) = binary {
            (lab.agent.binary, lab.edge.binary) = (binary.into(), binary.into());
        }
        lab.agent.unset_flag("--max-flows");
        lab.edge.set_flag("--access-log", "off");
        lab.pool["spec"]["edge"]["certificateSecret"] = json!({"name": "base"});
        let lab = lab.started();

        let mut create = without_settings(lab.net.node.command(&lab.agent.binary));
        create.args(["key", "create", "--account", "bench", "-o", "json"]);
        create.args(["--url", &format!("{}:443", V4.public), "--state-dir"]);
        let created: Value = serde_json::from_str(&create.arg(lab.agent.state_dir()).run())?;
        let key = created["apiKey"].as_str();
        let key = key.context("`key create` printed no apiKey")?.to_owned();

        let most = connectors.max(32);
        let limits = json!({"sessions": most, "ports": most, "domains": most});
        let wildcard = lab.ca.issue(&[&format!("*.{BASE_DOMAIN}")]);
        lab.apply(&[
            created["account"].clone().with("spec.limits", limits),
            wildcard.secret("base"),
        ]);
        let files = Folder::scratch();
        Ok(Self { lab, key, files })
    }

    /// Starts `smartnat connect` with one worker, and does not wait for it.
    pub fn connector(&self, netns: &Netns, site: &str, carrier: &str, what: &[&str]) -> Process {
        let mut connect = without_settings(netns.command(&self.lab.agent.binary));
        connect.env("SMARTNAT_API_KEY", &self.key);
        connect.env("HOME", &*self.files).arg("connect").args(what);
        connect.args(["--site", site, "--carriers", carrier]);
        connect.args(["--workers", "1", "--access-log", "off"]);
        Process::spawn(connect, &self.files.join(format!("{site}.log")))
    }

    /// The edge's and the agent's.
    pub fn process_ids(&mut self) -> [u32; 2] {
        [self.lab.edge.process().id(), self.lab.agent.process().id()]
    }
}

/// Waits until a connector prints its public URL, which has this scheme.
pub fn public_url(connector: &mut Process, scheme: &str) -> String {
    let start = format!("{scheme}://");
    eventually("the connector prints its URL", || {
        let (status, log) = (connector.exit_status(), connector.log());
        assert!(status.is_none(), "the connector ended:\n{log}");
        let mut lines = log.split_inclusive('\n');
        let url = lines.find(|line| line.starts_with(&start) && line.ends_with('\n'));
        url.map(|it| it.trim_end().to_owned()).ok_or(log)
    })
}

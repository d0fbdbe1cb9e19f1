//! Checks a node, with or without an agent, and changes nothing.

mod hooks;
mod masquerade;
mod network;
mod system;

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::agent::socket;
use smartnat_dataplane::Host;
use smartnat_dataplane::inspect::Maps;

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It could not be checked.
    Skip,
    /// Traffic flows, but slowly or at some risk.
    Warn,
    /// Some traffic cannot flow.
    Fail,
}

/// One check's findings.
struct Check<'a> {
    name: &'static str,
    findings: &'a mut Vec<Finding>,
}

struct Node {
    host: Host,
    /// `None` before the first agent has run.
    maps: Option<Maps>,
}

pub async fn examine(pin_dir: &Path, state_dir: &Path) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let (maps, status) = (Maps::open(pin_dir), socket::ask_status(state_dir));
    let maps = maps.and_then(|maps| maps.settings().map(|_| maps));
    macro_rules! check {
        ($name:literal, |$check:ident| $body:expr) => {{
            let findings = &mut findings;
            let $check = &mut Check {
                name: $name,
                findings,
            };
            let outcome: Result<()> = $body;
            if let Err(error) = outcome {
                $check.skip(format!("{error:#}"));
            }
        }};
    }
    check!("kernel", |check| system::kernel(check));
    check!("capabilities", |check| system::capabilities(check));
    check!("bpffs", |check| system::bpffs(check, pin_dir));
    check!("agent", |check| system::agent(check, &maps, &status));

    let node = Node {
        host: Host::watch().await?,
        maps: maps.ok(),
    };
    check!("mode", |check| node.modes(check, status.as_ref().ok()));
    check!("hooks", |check| node.other_programs(check).await);
    check!("forwarding", |check| node.forwarding(check));
    check!("routes", |check| node.routes(check).await);
    check!("snat ports", |check| node.shared_ports(check));
    check!("masquerade", |check| node.masquerade(check));
    check!("capacity", |check| node.capacity(check));
    Ok(findings)
}

impl Node {
    fn maps(&self) -> Result<&Maps> {
        (self.maps.as_ref()).ok_or_else(|| anyhow::anyhow!("it needs an agent to have run"))
    }
}

impl Check<'_> {
    fn ok(&mut self, message: impl Into<String>) {
        self.add(Level::Ok, message.into(), None);
    }

    /// Unless this check has found something else.
    fn otherwise_ok(&mut self, message: impl Into<String>) {
        if self
            .findings
            .last()
            .is_none_or(|last| last.check != self.name)
        {
            self.ok(message);
        }
    }

    fn skip(&mut self, message: impl Into<String>) {
        self.add(Level::Skip, message.into(), None);
    }

    fn warn(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Warn, message.into(), Some(fix.into()));
    }

    fn fail(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Fail, message.into(), Some(fix.into()));
    }

    fn add(&mut self, level: Level, message: String, fix: Option<String>) {
        self.findings.push(Finding {
            check: self.name,
            level,
            message,
            fix,
        });
    }
}

//! Keeps a gateway's forwards and routes in step with its configuration, and reports on its zone.
//!
//! The kernel routes for peers, under tailscaled's own rules. The pod goes on without its object,
//! since a gateway may be retained.

mod address;
mod checks;
mod dns;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use rtnetlink::Handle;
use serde_json::json;
use smartnat_api::tailnet::gateway::Spec;
use smartnat_api::tailnet::status::{ForwardStatus, GatewayReport};
use smartnat_core::index::CounterMap;
use smartnat_core::plan::Protocol;
use smartnat_core::tailnet::gateway::{self, Config};

use self::checks::{Checks, Configs};
use super::local_api::Node;
use super::options::ObjectOptions;
use super::pod::{self, Outcome, Pod, Role};
use super::probes::Target;
use super::watches::{Configuration, Own};
use crate::pod_view::{PodView, PortView};

const NOT_ASKED: &str = "it has not been asked yet";

pub struct Server {
    own: Own<Spec>,
    config: Configuration,
    configs: Configs,
    checks: Checks,
    netlink: Handle,
    /// The node's last addresses, which stay served while tailscaled does not answer.
    identity: Vec<IpAddr>,
    counters: CounterMap,
}

impl Role for Server {
    fn error(&self) -> Option<String> {
        self.config.error().or_else(|| self.own.error())
    }

    async fn reconcile(&mut self, pod: &mut Pod<'_>, node: &Node) -> Result<Option<Outcome>> {
        let Some((config, config_hash)) = self.config.get::<Config>()? else {
            return Ok(None);
        };
        if self.configs.borrow().as_deref() != Some(&config) {
            self.configs.send_replace(Some(Arc::new(config.clone())));
        }
        if node.is_running() {
            self.identity.clone_from(&node.addresses);
        }
        address::hold(&self.netlink, config.address).await?;
        let (programmed, error) = pod.program(gateway::plan(&config, &self.identity));
        if programmed.is_none() && error.is_none() {
            return Ok(None);
        }
        let dialled = config
            .forwards
            .iter()
            .filter(|it| it.protocol == Protocol::Tcp);
        pod.probe(dialled.map(|it| Target::plain(it.target)));

        let faults = programmed.map(|it| it.faults).unwrap_or_default();
        let ports = config.forwards.iter().map(|forward| {
            let object = gateway::object_ref(&forward.name);
            let probe = pod.probes.outcome(&Target::plain(forward.target));
            let problem = (faults.get(&object).map(pod::message)).or(probe.and_then(Result::err));
            PortView {
                name: forward.name.clone(),
                port: format!("{}/{}", forward.port, forward.protocol),
                destination: forward.target.to_string(),
                problem: problem.unwrap_or_default(),
                counters: self
                    .counters
                    .get(&object)
                    .map(Into::into)
                    .unwrap_or_default(),
            }
        });
        let ports: Vec<_> = ports.collect();
        let routes = self.checks.routes.borrow().clone().and_then(Result::err);
        let cluster_dns = self.checks.cluster_dns.borrow().clone();
        let report = GatewayReport {
            node: pod.report(node, error.or(routes.filter(|_| node.is_running()))),
            config_hash,
            dns_error: self.dns_error(&config),
            cluster_dns_error: cluster_dns
                .map_or(NOT_ASKED.into(), |it| it.err().unwrap_or_default()),
            split_dns: self.checks.split_dns.borrow().clone().flatten(),
            forwards: ports.iter().map(status).collect(),
        };
        let own = self.own.get().flatten().filter(|it| it.uid == config.uid);
        Ok(Some(Outcome {
            view: PodView::new(self.own.to_string(), &report.node, ports)
                .with_problem(&report.dns_error),
            object: own.map(|it| (it.subject(), it.status.pod.is_some())),
            report: json!(report),
        }))
    }

    async fn read_counters(&mut self, pod: &Pod<'_>) {
        self.counters = pod.counters().await;
    }
}

impl Server {
    pub fn start(pod: &Pod, options: &ObjectOptions) -> Result<Self> {
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        pod.supervisor.spawn("netlink", connection);
        let configs = Configs::new(None);
        Ok(Self {
            own: Own::watch(pod, "", &options.name),
            config: Configuration::watch(pod, &options.config_map),
            checks: Checks::start(pod, &configs),
            configs,
            netlink,
            identity: Vec::new(),
            counters: CounterMap::new(),
        })
    }

    fn dns_error(&self, config: &Config) -> String {
        match &*self.checks.serial.borrow() {
            Some(Ok(serial)) if *serial == config.serial => String::new(),
            Some(Ok(_)) => "CoreDNS has yet to load the latest zone".into(),
            Some(Err(why)) => why.clone(),
            None => NOT_ASKED.into(),
        }
    }
}

fn status(port: &PortView) -> ForwardStatus {
    ForwardStatus {
        name: port.name.clone(),
        message: port.problem.clone(),
        counters: port.counters.clone(),
    }
}

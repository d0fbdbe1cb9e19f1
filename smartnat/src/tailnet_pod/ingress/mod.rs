//! Keeps the maps and the edge in step with an ingress, its Services and tailscaled.

mod certificate;
mod services;

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;

use anyhow::Result;
use serde_json::json;
use smartnat_api::status::Counters;
use smartnat_api::tailnet::ingress::Spec;
use smartnat_api::tailnet::status::{ExposeStatus, IngressReport};
use smartnat_config::state::StateDir;
use smartnat_core::plan::{ObjectRef, Protocol};
use smartnat_core::report::Fault;
use smartnat_core::tailnet::ingress::{self, Config, Endpoints, Expose};
use smartnat_tailnet::{EDGE_USER, TLS_FOLDER};

use self::services::Services;
use super::local_api::Node;
use super::options::ObjectOptions;
use super::pod::{self, Outcome, Pod, Role};
use super::probes::Target;
use super::rules::Rules;
use super::watches::{Configuration, Own};
use crate::agent::edge::Edges;
use crate::pod_view::{PodView, PortView};

pub struct Server {
    own: Own<Spec>,
    config: Configuration,
    services: Services,
    rules: Rules,
    edges: Edges,
    /// The node's last addresses, which stay served while tailscaled does not answer.
    identity: Vec<IpAddr>,
    counters: BTreeMap<ObjectRef, Counters>,
    /// Each expose's last probe. It stands while another pod of the Service is tried.
    probed: BTreeMap<String, Probed>,
}

struct Probed {
    expose: Expose,
    target: Target,
    outcome: Result<(), String>,
}

impl Role for Server {
    fn error(&self) -> Option<String> {
        (self.own.error().or_else(|| self.config.error())).or_else(|| self.services.error())
    }

    async fn reconcile(&mut self, pod: &mut Pod<'_>, node: &Node) -> Result<Option<Outcome>> {
        let (Some(own), Some((mut config, hash))) = (self.own.get(), self.config.get::<Config>()?)
        else {
            return Ok(None);
        };
        let own = own.filter(|it| it.uid == config.uid);
        if own.as_ref().is_none_or(|it| it.is_deleted) {
            config.exposes.clear();
        }
        let Some(endpoints) = self.services.follow(pod, &config) else {
            return Ok(None);
        };
        if node.is_running() {
            self.identity.clone_from(&node.addresses);
        }
        self.rules.add_missing(&[], &self.identity).await?;
        let (programmed, error) = pod.program(ingress::plan(&config, &endpoints, &self.identity));
        let edge = self.edges.state().borrow().clone();
        let is_loaded = |table| edge.as_ref().is_none_or(|it| it.table == table);
        match &programmed {
            Some(it) if is_loaded(it.plan.edge.clone()) => self.rules.prune().await?,
            _ if error.is_none() => return Ok(None),
            _ => {}
        }

        self.probe(pod, &config, &endpoints);
        let faults = programmed.map(|it| it.faults).unwrap_or_default();
        let mut report = IngressReport {
            node: pod.report(node, error.or_else(|| self.services.error())),
            config_hash: hash,
            tls_not_after: (edge.as_deref().and_then(certificate::expiry))
                .map(|it| format!("{it:.0}")),
            ..IngressReport::default()
        };
        let mut ports = Vec::new();
        for (expose, endpoints) in config.exposes.iter().zip(&endpoints) {
            let object = config.object_ref(&expose.name);
            let mut status = self.describe(expose, endpoints, faults.get(&object));
            status.counters = self.counters.get(&object).cloned().unwrap_or_default();
            let tls =
                (expose.http.as_ref()).map(|it| certificate::check(edge.as_deref(), &object, it));
            status.tls_ready = tls.as_ref().map(Result::is_ok);
            if let Some(Err(why)) = tls.filter(|_| report.tls_error.is_empty()) {
                report.tls_error = why;
            }
            ports.push(view(expose, &status));
            report.exposes.push(status);
        }
        Ok(Some(Outcome {
            view: PodView::new(self.own.to_string(), &report.node, ports)
                .with_problem(&report.tls_error),
            object: own.map(|it| (it.subject(), it.status.pod.is_some())),
            report: json!(report),
        }))
    }

    /// The kernel's drops before an edge count too, but its other counts would be the edge's again.
    async fn read_counters(&mut self, pod: &Pod<'_>) {
        let (kernel, edge) = tokio::join!(pod.counters(), self.edges.counters());
        self.counters = kernel
            .iter()
            .map(|(object, it)| (object.clone(), it.into()))
            .collect();
        for (object, requests) in edge {
            let counters = self.counters.entry(object).or_default();
            let dropped = std::mem::take(&mut counters.dropped);
            *counters = Counters {
                dropped,
                ..Counters::default()
            };
            counters.add(&(&requests).into());
        }
    }

    fn edges(&self) -> Option<&Edges> {
        Some(&self.edges)
    }
}

impl Server {
    pub fn start(
        pod: &Pod,
        options: &ObjectOptions,
        state_dir: &StateDir,
        rules: Rules,
    ) -> Result<Self> {
        let user = EDGE_USER.to_string();
        let edge = (Some(&*user), false);
        let edges = Edges::serve(pod.supervisor, edge, state_dir, &pod.dataplane, &pod.plans)?;
        let (mut state, changed) = (edges.state(), pod.changed.clone());
        pod.supervisor.spawn("edge state", async move {
            while state.changed().await.is_ok() {
                changed.notify_one();
            }
        });
        let namespace = options.namespace.as_deref().unwrap_or_default();
        Ok(Self {
            own: Own::watch(pod, namespace, &options.name),
            config: Configuration::watch(pod, &options.config_map),
            services: Services::default(),
            rules,
            edges,
            identity: Vec::new(),
            counters: BTreeMap::new(),
            probed: BTreeMap::new(),
        })
    }

    /// Dials the first ready pod of each TCP expose.
    fn probe(&mut self, pod: &mut Pod, config: &Config, endpoints: &[Endpoints]) {
        let targets = config
            .exposes
            .iter()
            .zip(endpoints)
            .filter_map(|(expose, endpoints)| {
                let address = *endpoints
                    .active
                    .first()
                    .filter(|_| expose.protocol == Protocol::Tcp)?;
                let tls = expose.http.iter().flat_map(|it| &it.tls).next().map(|tls| {
                    let authorities = fs::read(format!("{TLS_FOLDER}/{}.pem", tls.secret));
                    (tls.server_name.clone(), authorities.unwrap_or_default())
                });
                Some((expose, Target { address, tls }))
            });
        let targets: Vec<_> = targets.collect();
        pod.probe(targets.iter().map(|it| it.1.clone()));
        let mut earlier = std::mem::take(&mut self.probed);
        for (expose, target) in targets {
            let last = earlier.remove(&expose.name);
            let last = last.filter(|it| it.expose == *expose && it.target.tls == target.tls);
            if let Some(outcome) = pod.probes.outcome(&target).or(last.map(|it| it.outcome)) {
                let probed = Probed {
                    expose: expose.clone(),
                    target,
                    outcome,
                };
                self.probed.insert(expose.name.clone(), probed);
            }
        }
    }

    fn describe(
        &self,
        expose: &Expose,
        endpoints: &Endpoints,
        fault: Option<&Fault>,
    ) -> ExposeStatus {
        let probed = self.probed.get(&expose.name).map(|it| it.outcome.clone());
        let outcome = match (&endpoints.missing, fault) {
            (Some(missing), _) => Err((missing.reason(), missing.message().into())),
            (None, Some(fault)) => Err(("NotProgrammed", pod::message(fault))),
            (None, None) if expose.protocol == Protocol::Udp => Ok(()),
            (None, None) => probed.map_or(Err(("", String::new())), |it| {
                it.map_err(|why| ("Unreachable", why))
            }),
        };
        let (reason, message) = outcome.clone().err().unwrap_or_default();
        ExposeStatus {
            name: expose.name.clone(),
            listen_port: expose.port,
            backend: expose.backend.to_string(),
            reachable: outcome.is_ok(),
            reason: reason.into(),
            message,
            ..ExposeStatus::default()
        }
    }
}

fn view(expose: &Expose, status: &ExposeStatus) -> PortView {
    PortView {
        name: expose.name.clone(),
        port: match &expose.http {
            Some(_) => format!("{}/https", expose.port),
            None => format!("{}/{}", expose.port, expose.protocol),
        },
        destination: status.backend.clone(),
        problem: status.message.clone(),
        counters: status.counters.clone(),
    }
}

//! Lends the port of each TCPEndpoint to one Tunnel of its namespace.

use std::collections::HashMap;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Spec;
use smartnat_api::status::{GrantedPort, Reason};
use smartnat_api::tunnel::{self, PortOrAlias};

use super::Problem;
use super::intent::Intent;
use super::outcome::Grant;
use crate::plan::Listener;

struct Endpoint<'a> {
    id: &'a Id,
    /// `None` while it is invalid.
    alias: Option<&'a str>,
    port: Option<GrantedPort>,
    problem: Option<Problem>,
}

pub fn attach(intents: &mut [Intent]) {
    let mut endpoints = HashMap::<_, Vec<_>>::new();
    for intent in intents.iter().filter(|it| it.id.kind == Kind::TcpEndpoint) {
        endpoints
            .entry(intent.namespace())
            .or_default()
            .push(Endpoint {
                id: intent.id,
                alias: match intent.spec {
                    Some(Spec::TcpEndpoint(spec)) => Some(&spec.alias),
                    _ => None,
                },
                port: intent.outcome.ports().next(),
                problem: intent.outcome.problem.clone(),
            });
    }
    let mut wanted = Vec::new();
    for intent in intents.iter_mut().filter(|it| it.id.kind == Kind::Tunnel) {
        let endpoints = endpoints.get(intent.namespace()).map_or(&[][..], |it| it);
        if let Some(port) = wanted_port(intent, endpoints) {
            wanted.push((!has_on_record(intent, port.listener()), port, intent));
        }
    }
    // Tunnels that have the port come first. The sort is stable, so the rest stay oldest first.
    wanted.sort_by_key(|(is_new, ..)| *is_new);
    let mut borrowers = HashMap::new();
    for (_, port, intent) in wanted {
        let borrower = *borrowers.entry(port.listener()).or_insert(intent.id);
        if borrower == intent.id {
            intent.outcome.grants.push(Grant::new(port, 0));
        } else {
            let message = format!(
                "spec.portOrAlias: {} belongs to {borrower}; use another TCPEndpoint",
                port.listener()
            );
            (intent.outcome).report(Problem::new(Reason::PortConflict, message));
        }
    }
}

fn wanted_port(intent: &mut Intent, endpoints: &[Endpoint]) -> Option<GrantedPort> {
    let had = |it: &&Endpoint| {
        it.port
            .is_some_and(|port| has_on_record(intent, port.listener()))
    };
    let had = endpoints.iter().find(had);
    let Some(Spec::Tunnel(tunnel::Spec::Port(spec))) = intent.spec else {
        let had = had.filter(|_| intent.spec.is_none());
        let mut recorded = intent.object.recorded.iter().copied();
        let listener = had?.port?.listener();
        return recorded.find(|port| !port.allocated && port.listener() == listener);
    };
    let name = spec.endpoint.as_ref()?;
    let is_named = |endpoint: &&Endpoint| match name {
        PortOrAlias::Alias(alias) => endpoint.alias == Some(alias),
        PortOrAlias::Port(number) => endpoint.port.is_some_and(|it| it.port == *number),
    };
    let named = had
        .filter(is_named)
        .or_else(|| endpoints.iter().find(is_named));
    let Some(endpoint) = named.or(had.filter(|it| it.alias.is_none())) else {
        (intent.outcome).report(no_endpoint(&intent.id.key.namespace, name));
        return None;
    };
    match &endpoint.problem {
        Some(problem) => {
            // The Tunnel keeps the port, and nothing is forwarded on it.
            intent.spec = intent.spec.filter(|_| endpoint.port.is_none());
            intent.outcome.report(Problem {
                message: format!(
                    "spec.portOrAlias: {} is not ready: {}",
                    endpoint.id, problem.message
                ),
                ..problem.clone()
            });
        }
        None => intent.outcome.is_waiting = endpoint.port.is_none(),
    }
    let port = endpoint.port?;
    Some(GrantedPort::new(
        port.address,
        port.protocol,
        port.port,
        spec.service_port,
    ))
}

pub fn no_endpoint(namespace: &str, name: &PortOrAlias) -> Problem {
    let name = match name {
        PortOrAlias::Alias(alias) => format!("the alias \"{alias}\""),
        PortOrAlias::Port(number) => format!("port {number}"),
    };
    let message = format!(
        "spec.portOrAlias: no TCPEndpoint in namespace {namespace} has {name}; create one, or leave \
         the field out"
    );
    Problem::absence(Reason::PortNotFound, message)
}

fn has_on_record(intent: &Intent, listener: Listener) -> bool {
    (intent.object.recorded.iter()).any(|port| port.listener() == listener)
}

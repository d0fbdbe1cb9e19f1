//! The wishes for TCP and UDP ports, and the routes behind them.

use std::collections::HashMap;
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Spec;
use smartnat_api::reservation::Reclaim;
use smartnat_api::status::Reason;
use smartnat_api::tunnel::{self, PortOrAlias};

use super::requests::{Requests, Subject};
use crate::compile::cache::Cache;
use crate::compile::edge::{self, Hosted};
use crate::compile::intent::Intent;
use crate::compile::{Problem, Snapshot};
use crate::edge::{Mode, internal_key};
use crate::tunnel::{Claim, Serve, udp_alias};

struct Endpoint<'a> {
    id: &'a Id,
    alias: &'a str,
    port: Option<u16>,
    subject: Subject,
    borrower: Option<&'a Id>,
}

pub fn wish<'a>(
    snapshot: &Snapshot,
    intents: &mut [Intent<'a>],
    (hosted, cache): (&mut Hosted, &mut Cache),
    requests: &mut Requests,
) {
    let mut endpoints = endpoints(snapshot, intents, requests);
    // Those that have a port come first, so that an edit of an older Tunnel takes none away.
    let mut tunnels: Vec<_> = intents
        .iter_mut()
        .filter(|it| it.id.kind == Kind::Tunnel)
        .collect();
    let had = |it: &Intent| match it.spec {
        Some(Spec::Tunnel(tunnel::Spec::Port(spec))) if let Some(port) = spec.udp_port() => {
            snapshot.aliases.get(&udp_alias(port)) == Some(it.id)
        }
        _ => false,
    };
    tunnels.sort_by_key(|it| (!had(it), it.object.recorded.is_empty()));
    let mut owners: HashMap<_, _> = of_invalid(snapshot)
        .map(|(alias, id)| (alias.clone(), id))
        .collect();
    for intent in tunnels {
        let Some(Spec::Tunnel(tunnel::Spec::Port(spec))) = intent.spec else {
            continue;
        };
        if let Some(port) = spec.udp_port()
            && let owner = *owners.entry(udp_alias(port)).or_insert(intent.id)
            && owner != intent.id
        {
            let message = format!(
                "spec.portOrAlias: UDP port {port} belongs to {owner}; choose another port"
            );
            intent
                .outcome
                .report(Problem::new(Reason::PortConflict, message));
            continue;
        }
        let own = Subject {
            key: key(intent.id),
            claim: (spec.udp_port()).map_or(Claim::Port(spec.protocol), Claim::UdpPort),
            pool: spec.pool.as_deref().map(Into::into),
        };
        let subject = match spec
            .endpoint
            .as_ref()
            .filter(|_| spec.udp_port().is_none())
            .map(|it| borrow(&mut endpoints, intent.id, it))
        {
            None => &own,
            Some(Ok(subject)) => subject,
            Some(Err(problem)) => {
                intent.outcome.report(problem);
                continue;
            }
        };
        let tunnel = (intent.id, spec);
        let host = edge::relay(
            snapshot,
            tunnel,
            &mut intent.outcome,
            (cache, &mut hosted.endpoints),
        );
        intent.outcome.hosting_mut().hosts.push(subject.key.clone());
        let serve = Serve {
            object: intent.id.to_string(),
            mode: Mode::Passthrough,
            sources: host.routes[0].sources.clone(),
        };
        requests.serve(subject, &[intent], serve);
        let host = edge::reuse(snapshot.last_table.hosts.get(&subject.key), host);
        hosted.hosts.insert(subject.key.clone(), host);
    }
}

/// By namespace. An alias names one port in the whole account, so only one TCPEndpoint can have it.
fn endpoints<'a>(
    snapshot: &Snapshot,
    intents: &mut [Intent<'a>],
    requests: &mut Requests,
) -> HashMap<&'a str, Vec<Endpoint<'a>>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    let mut owners: HashMap<_, _> = of_invalid(snapshot).collect();
    let mut all: Vec<_> = intents
        .iter_mut()
        .filter(|it| it.id.kind == Kind::TcpEndpoint)
        .collect();
    let had = |it: &Intent| matches!(it.spec, Some(Spec::TcpEndpoint(spec)) if snapshot.aliases.get(&spec.alias) == Some(it.id));
    all.sort_by_key(|it| (!had(it), it.object.recorded.is_empty()));
    for intent in all {
        let (Some(Spec::TcpEndpoint(spec)), id) = (intent.spec, intent.id) else {
            continue;
        };
        let owner = *owners.entry(&spec.alias).or_insert(id);
        if owner != id {
            let message = format!(
                "spec.alias: \"{}\" belongs to {owner}; choose another alias",
                spec.alias
            );
            intent
                .outcome
                .report(Problem::new(Reason::PortConflict, message));
            continue;
        }
        let subject = Subject {
            key: key(id),
            claim: Claim::Alias {
                alias: spec.alias.clone(),
                port: spec.port,
            },
            pool: spec.pool.clone(),
        };
        requests.hold(&subject, intent, spec.reclaim_policy == Reclaim::Retain);
        let granted = snapshot.granted_ports.get(&subject.key).copied();
        found.entry(intent.namespace()).or_default().push(Endpoint {
            id,
            alias: &spec.alias,
            port: spec
                .port
                .or(granted)
                .or(intent.object.recorded.first().map(|it| it.port)),
            subject,
            borrower: None,
        });
    }
    found
}

/// An object with a mistake keeps its alias, so that its clients reach no other.
fn of_invalid(snapshot: &Snapshot) -> impl Iterator<Item = (&String, &Id)> {
    let aliases = snapshot.aliases.iter();
    aliases.filter(|(_, id)| snapshot.objects.get(*id).is_some_and(|it| it.spec.is_err()))
}

fn borrow<'a, 'b>(
    endpoints: &'b mut HashMap<&'a str, Vec<Endpoint<'a>>>,
    tunnel: &'a Id,
    name: &PortOrAlias,
) -> Result<&'b Subject, Problem> {
    let namespace = &*tunnel.key.namespace;
    let named = endpoints
        .get_mut(namespace)
        .into_iter()
        .flatten()
        .find(|it| match name {
            PortOrAlias::Alias(alias) => it.alias == alias,
            PortOrAlias::Port(number) => it.port == Some(*number),
        });
    let endpoint = named.ok_or_else(|| crate::compile::tunnels::no_endpoint(namespace, name))?;
    match *endpoint.borrower.get_or_insert(tunnel) {
        borrower if borrower == tunnel => Ok(&endpoint.subject),
        borrower => {
            let message = format!(
                "spec.portOrAlias: the port of {} belongs to {borrower}; use another TCPEndpoint",
                endpoint.id
            );
            Err(Problem::new(Reason::PortConflict, message))
        }
    }
}

/// It has a slash, as the key of an internal host has, so no request can name it.
fn key(id: &Id) -> Arc<str> {
    internal_key(&id.key.namespace, &format!("{}:{}", id.kind, id.key.name)).into()
}

//! Reduces what an edge sends to what the agent can safely use.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use smartnat_api::field::escape;
use smartnat_core::edge::{Certificate, EdgeCounters, EdgeState, Explanation, Table};
use smartnat_core::plan::ObjectRef;
use socket2::{Protocol, SockRef, Socket, Type};

use crate::link::{self, CountersByObject, Reply, Report};

/// The first stands for any other.
const FAULTS: [&str; 3] = ["Invalid", "InvalidSecret", "SecretNotFound"];
const MAX_STEPS: usize = 1024;
pub const MAX_REASONS: usize = 64;
const MAX_REASON_BYTES: usize = 64;

/// They must be TCP listeners on this network namespace's loopback, at most one of each family.
pub fn listeners(listeners: &[OwnedFd]) -> Result<()> {
    ensure!(!listeners.is_empty(), "it offered no listener");
    let mut families = HashSet::new();
    for listener in listeners {
        let listener = SockRef::from(listener);
        let address = listener.local_addr().ok().and_then(|it| it.as_socket());
        let address = address.filter(|it| {
            it.ip().is_loopback()
                && families.insert(it.is_ipv4())
                && listener
                    .protocol()
                    .is_ok_and(|it| it == Some(Protocol::TCP))
                && listener.is_listener().unwrap_or(false)
        });
        let address = address.context("it offered something else than its loopback listeners")?;
        let bound = Socket::new(listener.domain()?, Type::STREAM, None)?.bind(&address.into());
        ensure!(
            bound.is_err_and(|it| it.kind() == ErrorKind::AddrInUse),
            "it runs in another network namespace than the agent; run both in the host's"
        );
    }
    Ok(())
}

pub fn report(mut report: Report, table: Arc<Table>) -> EdgeState {
    if !report.faults.is_empty() {
        let objects = objects(&table);
        report.faults.retain(|(object, _)| objects.contains(object));
    }
    for (_, fault) in &mut report.faults {
        if !FAULTS.contains(&fault.reason.as_str()) {
            fault.reason = FAULTS[0].into();
        }
        text(&mut fault.message);
    }
    report.hosts.retain(|key, _| table.hosts.contains_key(key));
    for host in report.hosts.values_mut() {
        let dns = host.dns.as_mut().and_then(|it| it.as_mut().err());
        host.acme.iter_mut().chain(dns).for_each(text);
    }
    let challenged = report
        .challenged
        .iter()
        .filter_map(|it| table.hosts.get(it.as_str()));
    let challenged = challenged.filter(|it| it.certificate == Certificate::Automatic);
    EdgeState {
        challenged_pools: challenged.flat_map(|it| &it.pools).cloned().collect(),
        table,
        faults: report.faults.into_iter().collect(),
        hosts: report.hosts,
    }
}

pub fn counters(
    mut counters: Vec<(ObjectRef, EdgeCounters)>,
    objects: &HashSet<&ObjectRef>,
) -> CountersByObject {
    counters.retain(|(object, _)| objects.contains(object));
    let is_word = |it: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        it.len() <= MAX_REASON_BYTES && it.bytes().all(is_plain)
    };
    for (_, counters) in &mut counters {
        let refused = std::mem::take(&mut counters.refused).into_iter();
        let refused = refused.filter(|(reason, _)| is_word(reason));
        counters.refused = refused.take(MAX_REASONS).collect();
    }
    counters.into_iter().collect()
}

pub fn reply(reply: Reply) -> Reply {
    match reply {
        Reply::Explanation(it) => Reply::Explanation(explanation(*it).into()),
        Reply::Fingerprint(mut found) => {
            found.as_mut().err().into_iter().for_each(text);
            Reply::Fingerprint(found)
        }
        Reply::Sessions(mut sessions) => {
            for it in &mut sessions {
                [
                    &mut it.account,
                    &mut it.key,
                    &mut it.connector,
                    &mut it.peer,
                    &mut it.carrier,
                ]
                .into_iter()
                .for_each(text);
            }
            Reply::Sessions(sessions)
        }
    }
}

fn explanation(mut explanation: Explanation) -> Explanation {
    // The last steps say how it ends.
    let excess = explanation.steps.len().saturating_sub(MAX_STEPS);
    explanation.steps.drain(..excess);
    let steps = explanation
        .steps
        .iter_mut()
        .flat_map(|(label, text)| [label, text]);
    (steps
        .chain(&mut explanation.refusal)
        .chain(&mut explanation.upstream))
    .for_each(text);
    explanation
}

pub fn objects(table: &Table) -> HashSet<&ObjectRef> {
    let routes = table.hosts.values().flat_map(|it| &it.routes);
    routes.map(|it| &it.object).collect()
}

pub fn text(text: &mut String) {
    link::clip(text);
    *text = escape(text).into_owned();
}

//! The outbound tunnel: a gateway's accounts and bindings, and a connector's sessions and objects.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use smartnat_api::status::Reason;

use super::check::Check;
use super::edge::Port;
use super::node::Node;
use super::system::MAX_CAUSES;
use crate::accounts::{self, Account, has_expired};
use crate::agent::socket::{ConnectorState, List};
use crate::text::{counted, show_seconds, show_some};

/// How long before its end a key that is in use is warned of.
const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(7 * 24);
const NEW_KEY: &str = "make a new key with `smartnat key create`, and give it to the connectors";

impl Node {
    pub(super) fn gateway(&self, check: &mut Check, list: &List, ports: &[Port]) -> Result<()> {
        let (accounts, bindings) = (accounts::accounts(list), accounts::bindings(list));
        let has_no_edge = !ports.is_empty() && self.without_edge(ports)?.len() == ports.len();
        if has_no_edge {
            check.fail(
                "no edge runs on this node, so no connector can connect to it",
                "run `smartnat edge` beside the agent",
            );
        }
        let mut unready = Causes::default();
        for account in &accounts {
            if let Some(it) = account.problem() {
                unready.add(&it.reason, &it.message, &account.name);
            }
        }
        for (reason, message, names) in unready.first() {
            check.fail(format!("account {names} is not ready ({reason})"), message);
        }
        keys(check, &accounts, list, Timestamp::now());
        limits(check, &accounts);

        let mut unready = Causes::default();
        for binding in bindings.iter().filter(|_| !has_no_edge) {
            if let Some(it) = binding.problem() {
                unready.add(&it.reason, &it.message, binding.subject());
            }
        }
        for (reason, message, urls) in unready.first() {
            // A laptop that sleeps is no fault of the gateway's.
            match reason == Reason::NoConnector.to_string() {
                true => check.warn(
                    format!("no connector serves {urls}"),
                    "start the connector, or run `smartnat doctor` beside it",
                ),
                false => check.warn(format!("cannot serve {urls} ({reason})"), message),
            }
        }
        check.otherwise_ok(format!(
            "{}, {}, and {} on this node",
            counted(accounts.len(), "account"),
            counted(bindings.len(), "binding"),
            counted(list.sessions.len(), "session"),
        ));
        Ok(())
    }
}

pub fn connector(check: &mut Check, list: &List, state: &ConnectorState) -> Result<()> {
    for warning in &list.warnings {
        check.warn(
            warning,
            "mend that; the connector then catches up by itself",
        );
    }
    let mut unready = Causes::default();
    for object in &list.items {
        let ready = &object["status"]["conditions"][0];
        let [reason, message, name] = [
            &ready["reason"],
            &ready["message"],
            &object["metadata"]["name"],
        ]
        .map(|it| it.as_str().unwrap_or_default());
        // The check `tunnel` says why there is no session.
        let is_said = state.failure.as_ref().is_some_and(|it| it.reason == reason);
        if !reason.is_empty() && !Reason::is_ready(reason) && !is_said {
            unready.add(reason, message, name);
        }
    }
    for (reason, message, names) in unready.first() {
        check.warn(format!("not ready: {names} ({reason})"), message);
    }
    check.otherwise_ok(format!(
        "running, with {}",
        counted(list.items.len(), "object")
    ));
    Ok(())
}

pub fn sessions(check: &mut Check, list: &List, state: &ConnectorState) -> Result<()> {
    let sessions = list.sessions.iter().map(|it| {
        let round_trip = it.round_trip_ms.map(|it| format!(" ({it:.1} ms)"));
        format!(
            "{} over {}{}",
            it.peer,
            it.carrier,
            round_trip.unwrap_or_default()
        )
    });
    match &state.failure {
        Some(it) => check.fail(format!("it has no session ({})", it.reason), &it.message),
        None if list.sessions.is_empty() => check.warn(
            "it is still connecting to the gateway",
            "run this again in a few seconds, or see its log",
        ),
        None => check.ok(format!("connected to {}", show_some(sessions))),
    }
    Ok(())
}

fn keys(check: &mut Check, accounts: &[Account], list: &List, now: Timestamp) {
    let (mut locked, mut expired, mut expiring) = (Vec::new(), Vec::new(), Vec::new());
    for (name, spec) in accounts
        .iter()
        .filter_map(|it| Some((&it.name, it.spec.as_ref()?)))
    {
        if spec.keys.iter().all(|it| has_expired(it, now)) {
            locked.push(name);
            continue;
        }
        for (key, end) in spec
            .keys
            .iter()
            .filter_map(|it| Some((&it.name, it.expires?)))
        {
            let left = end.duration_since(now);
            let is_used = || (list.sessions.iter()).any(|it| (&it.account, &it.key) == (name, key));
            if end <= now {
                expired.push(format!("{name}/{key}"));
            } else if left < EXPIRY_NOTICE && is_used() {
                expiring.push(format!("{name}/{key} in {}", show_seconds(left.as_secs())));
            }
        }
    }
    if !locked.is_empty() {
        let names = show_some(locked);
        check.fail(
            format!("account {names} has no key, or only expired ones"),
            NEW_KEY,
        );
    }
    if !expired.is_empty() {
        let keys = show_some(expired);
        check.warn(
            format!("expired keys: {keys}"),
            "remove them from spec.keys, once their connectors have others",
        );
    }
    if !expiring.is_empty() {
        let keys = show_some(expiring);
        check.warn(format!("keys that are in use expire soon: {keys}"), NEW_KEY);
    }
}

fn limits(check: &mut Check, accounts: &[Account]) {
    let spent = accounts.iter().flat_map(|account| {
        let (limits, used) = (
            account.spec.as_ref().map(|it| it.limits),
            &account.status.details,
        );
        let quotas = limits.into_iter().flat_map(|it| {
            [
                ("port", used.ports, it.ports),
                ("domain", used.domains, it.domains),
            ]
        });
        let spent = quotas.filter(|(_, used, limit)| *used > 0 && *used >= *limit as usize);
        spent.map(|(noun, used, _)| format!("{} with {}", account.name, counted(used, noun)))
    });
    match show_some(spent).as_str() {
        "" => {}
        spent => check.warn(
            format!("accounts that are at a limit, and get no more: {spent}"),
            "raise spec.limits, or delete the TunnelBindings that are not needed",
        ),
    }
}

/// The names of objects, by the reason and the message of their problem.
#[derive(Default)]
struct Causes<'a>(BTreeMap<(&'a str, &'a str), Vec<&'a str>>);

impl<'a> Causes<'a> {
    fn add(&mut self, reason: &'a str, message: &'a str, name: &'a str) {
        self.0.entry((reason, message)).or_default().push(name);
    }

    /// The first few, and then one entry for all the others.
    fn first(self) -> Vec<(&'a str, &'a str, String)> {
        let mut causes = self.0.into_iter();
        let first = causes.by_ref().take(MAX_CAUSES);
        let mut shown = Vec::from_iter(
            first.map(|((reason, message), names)| (reason, message, show_some(names))),
        );
        let rest = show_some(causes.flat_map(|it| it.1));
        shown.extend((!rest.is_empty()).then_some(("other causes", "see `smartnat status`", rest)));
        shown
    }
}

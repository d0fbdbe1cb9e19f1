//! What `smartnat status` shows of a gateway's TunnelAccounts and TunnelBindings.

use k8s_openapi::jiff::Timestamp;
use smartnat_api::status::Reason;
use smartnat_core::status::condition;
use smartnat_core::tunnel::SessionStatus;

use super::layout::{abbreviate, cell, columns};
use crate::accounts::{Account, Binding, has_expired};
use crate::text::{counted, show_seconds, show_some};

/// Empty if there are none.
pub fn bindings(bindings: &[Binding]) -> String {
    let rows = bindings.iter().map(|it| {
        let reason = condition::ready(&it.status.conditions).map_or("", |it| &it.reason);
        let is_served = reason == Reason::Programmed.to_string();
        let users = match it.users()[..] {
            [] => String::new(),
            [only] => only.to_owned(),
            [first, ref others @ ..] => format!("{first} +{}", others.len()),
        };
        [
            cell(it.spec.as_ref().map_or("", |it| &it.account)),
            cell(it.subject()),
            cell(users.strip_prefix("Tunnel ").unwrap_or(&users)),
            cell(if is_served { "Served" } else { reason }),
            abbreviate(it.status.counters.as_ref().map_or(0, |it| it.flows_active)),
        ]
    });
    let mut rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return String::new();
    }
    rows.sort();
    rows.insert(
        0,
        ["ACCOUNT", "URL", "USED BY", "STATE", "FLOWS"].map(String::from),
    );
    columns(&rows, 4)
}

/// Its name, and what it uses of its limits and keys. `None` while it is invalid.
pub fn account(
    account: &Account,
    sessions: &[SessionStatus],
    now: Timestamp,
) -> Option<(String, String)> {
    let (spec, used) = (account.spec.as_ref()?, &account.status.details);
    let own = Vec::from_iter(sessions.iter().filter(|it| it.account == account.name));
    let keys = spec.keys.iter().map(|key| {
        let mut facts = Vec::new();
        if let count @ 1.. = own.iter().filter(|it| it.key == key.name).count() {
            facts.push(counted(count, "session"));
        }
        facts.extend(key.expires.map(|time| match has_expired(key, now) {
            true => "expired".into(),
            false => format!(
                "expires in {}",
                show_seconds(time.as_second() - now.as_second())
            ),
        }));
        match facts.is_empty() {
            true => key.name.clone(),
            false => format!("{} ({})", key.name, facts.join(", ")),
        }
    });
    let keys = match spec.keys.len() {
        0 => "no key".into(),
        1 => format!("key {}", show_some(keys)),
        _ => format!("keys {}", show_some(keys)),
    };
    let limits = spec.limits;
    let text = format!(
        "{} of {} ports, {} of {} domains; {keys}",
        used.ports, limits.ports, used.domains, limits.domains
    );
    Some((format!("TunnelAccount {}", account.name), text))
}

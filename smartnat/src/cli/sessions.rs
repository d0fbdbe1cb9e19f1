//! The sessions of the outbound tunnel, as `status` and `top` show them.

use smartnat_core::tunnel::SessionStatus;

use super::layout::{abbreviate, cell, columns, notes};
use crate::agent::socket::ConnectorState;

/// Empty for a gateway that has none. A connector that has none says why.
pub fn table(sessions: &[SessionStatus], connector: Option<&ConnectorState>) -> String {
    let failure = connector.and_then(|it| it.failure.as_ref());
    let why = failure.map(|it| format!("{}: {}", it.reason, it.message));
    let why = why.or(connector
        .filter(|_| sessions.is_empty())
        .map(|_| "it is connecting to the gateway".into()));
    let why = why.map_or(String::new(), |why| {
        notes([["No session".to_owned(), why]]) + "\n"
    });
    if sessions.is_empty() {
        return why;
    }
    let header = match connector {
        Some(_) => ["ACCOUNT", "KEY", "GATEWAY", "CARRIER", "RTT", "STREAMS"],
        None => ["ACCOUNT", "CONNECTOR", "FROM", "CARRIER", "RTT", "STREAMS"],
    };
    let rows = sessions.iter().map(|it| {
        [
            cell(&it.account),
            cell(if connector.is_some() {
                &it.key
            } else {
                &it.connector
            }),
            cell(&it.peer),
            cell(&it.carrier) + if it.is_draining { ", draining" } else { "" },
            it.round_trip_ms
                .map_or("-".into(), |it| format!("{it:.1}ms")),
            abbreviate(it.streams),
        ]
    });
    let rows = Vec::from_iter([header.map(String::from)].into_iter().chain(rows));
    columns(&rows, 4) + &why
}

//! `smartnat peers`.

use std::process::ExitCode;

use smartnat_api::field::escape;
use smartnat_core::ownership::{Drain, Member};

use super::Global;
use super::layout::{cell, columns, notes, sections};
use super::output::{Format, Output, print, print_json};
use crate::agent::socket::{self, Request};
use crate::failover::{Refused, View, peer_name};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    let view = socket::ask_view(&global.state_dir, Request::Ownership)?;
    match args.output.format {
        Format::Text => print(&text(&view))?,
        Format::Json => print_json(&view.flat())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn text(view: &View) -> String {
    sections([nodes(view), sessions(view), notes(problems(view))])
}

fn nodes(view: &View) -> String {
    let ownership = &view.ownership;
    let row = |member: Option<&Member>, address: String, state: &str, version: Option<&str>| {
        let drain = member.map(|it| match it.drain {
            None => "no",
            Some(Drain::Command) => "yes",
            Some(Drain::Cordon) => "cordon",
        });
        [
            member.map(|it| it.name.as_str()),
            Some(&address),
            Some(state),
            member.map(|it| if it.synced { "yes" } else { "no" }),
            drain,
            version,
        ]
        .map(|text| cell(text.unwrap_or_default()))
    };
    let header = ["NODE", "ADDRESS", "STATE", "SYNCED", "DRAINED", "VERSION"];
    let listen = (ownership.listen.map(|it| it.to_string())).unwrap_or_default();
    let version = Some(env!("CARGO_PKG_VERSION"));
    let mut rows = vec![
        header.map(String::from),
        row(Some(&ownership.local), listen, "(this node)", version),
    ];
    rows.extend(ownership.peers.iter().map(|peer| {
        let (address, state) = (peer.address.to_string(), format!("{:?}", peer.state));
        let (member, version) = (peer.member.as_ref(), peer.version.as_deref());
        row(member, address, &state, version)
    }));
    let table = columns(&rows, header.len());
    match ownership.listen {
        _ if !ownership.peers.is_empty() || ownership.error.is_some() => table,
        Some(_) => table + "\nNo peers. From files, list them in --peers.",
        None => table + "\nNo peers. They need a pool with `announce`, and --peer-key-file.",
    }
}

fn sessions(view: &View) -> String {
    if view.ownership.bgp.is_empty() {
        return String::new();
    }
    let mut rows = vec![["BGP PEER", "SESSION", "BFD", "PREFIXES"].map(String::from)];
    rows.extend(view.ownership.bgp.iter().map(|(name, it)| {
        let bfd = it.bfd.as_deref().unwrap_or_default();
        [name, &it.session, bfd, &it.prefixes.to_string()].map(cell)
    }));
    columns(&rows, 3)
}

fn problems(view: &View) -> Vec<[String; 2]> {
    let ownership = &view.ownership;
    let mut rows = Vec::new();
    let mut add = |who: &str, text: &str| rows.push([cell(who), escape(text).into()]);
    let count = |it: &Refused| format!("refused {} ({})", counted(it.count, "message"), it.reason);
    if let Some(error) = &ownership.error {
        add(&ownership.local.name, error);
    }
    for peer in &ownership.peers {
        let refused = view.refused.iter().filter(|it| it.is_from(peer));
        for text in peer.last_error.iter().cloned().chain(refused.map(count)) {
            add(&peer_name(peer), &text);
        }
    }
    let is_stranger = |it: &&Refused| !ownership.peers.iter().any(|peer| it.is_from(peer));
    for refused in view.refused.iter().filter(is_stranger) {
        add(&refused.peer, &count(refused));
    }
    for (name, session) in &ownership.bgp {
        session.last_error.iter().for_each(|error| add(name, error));
    }
    for refused in &view.refused_bgp {
        add(&refused.peer, &count(refused));
    }
    rows
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_peers_words_cannot_forge_a_row_or_reach_the_terminal() {
        let forged = "b\nnat-9  Up\u{1b}[2J";
        let view = json!({
            "ownership": {
                "local": {"name": "a"},
                "peers": [{"address": "10.0.0.2:7950", "state": "Down", "member": {"name": forged},
                           "version": forged, "lastError": forged}],
                "bgp": {"tor": {"session": "Active", "lastError": forged}},
            },
            "refused": [{"peer": "10.0.0.2", "reason": "WrongKey", "count": 2}],
        });
        let text = text(&serde_json::from_value(view).unwrap());
        let is_forged = |line: &str| line.trim_start().starts_with("nat-9");
        assert!(!text.lines().any(is_forged), "{text}");
        assert!(!text.contains('\u{1b}') && text.contains("refused 2 messages (WrongKey)"));
    }
}

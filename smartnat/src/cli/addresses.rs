//! `smartnat addresses`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use smartnat_api::field::escape;
use smartnat_common::floating::Floating;
use smartnat_core::ownership::{Address, Ownership};
use smartnat_dataplane::Host;
use smartnat_dataplane::inspect::Maps;

use super::layout::{cell, columns, notes, sections};
use super::output::{Format, Output, print, print_json};
use super::{Global, block_on};
use crate::agent::socket::{self, Request};
use crate::failover::{members, obstacle_name};
use crate::text::{show_seconds, show_some};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

/// What the kernel knows of an address.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pinned {
    is_source: bool,
    is_announced: bool,
    interface: Option<String>,
}

pub fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let view = match socket::ask_view(&global.state_dir, Request::Ownership) {
        Ok(view) => view,
        Err(error) => {
            let pinned = block_on(async { pinned(global) }).unwrap_or_default();
            match args.output.format {
                _ if pinned.is_empty() => {}
                Format::Text => print(&pinned_text(&pinned))?,
                Format::Json => print_json(&json!({"pinned": pinned}))?,
            }
            return Err(error);
        }
    };
    match args.output.format {
        Format::Text => print(&text(&view.ownership, Timestamp::now()))?,
        Format::Json => print_json(&view.flat())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn text(ownership: &Ownership, now: Timestamp) -> String {
    if ownership.addresses.is_empty() {
        return "No object uses an address of a pool that this node may announce.\n".into();
    }
    let mut public = vec![header("ADDRESS", "POOL")];
    let mut sources = vec![header("SOURCE ADDRESS", "HOME OF")];
    let mut obstacles = BTreeMap::<_, Vec<_>>::new();
    for (ip, address) in &ownership.addresses {
        if address.is_source {
            let homes = members(ownership).filter(|it| it.source_addresses.contains(ip));
            let mut homes: Vec<_> = homes.map(|it| it.name.as_str()).collect();
            homes.sort_unstable();
            sources.push(row(*ip, &homes.join(","), address, now));
        } else {
            public.push(row(*ip, &address.pool, address, now));
        }
        if let Some(it) = &address.obstacle {
            let text = format!("{}: {}", obstacle_name(it), escape(it.message()));
            obstacles.entry(text).or_default().push(ip);
        }
    }
    let table = |rows: Vec<[String; 7]>| match rows.len() {
        1 => String::new(),
        _ => columns(&rows, 7),
    };
    let obstacles = obstacles
        .into_iter()
        .map(|(text, ips)| [show_some(ips), text]);
    sections([table(public), table(sources), notes(obstacles)])
}

fn header(first: &str, second: &str) -> [String; 7] {
    [
        first,
        second,
        "OWNER",
        "STANDBYS",
        "INTERFACE",
        "SINCE",
        "REASON",
    ]
    .map(String::from)
}

fn row(ip: IpAddr, second: &str, address: &Address, now: Timestamp) -> [String; 7] {
    let owners: Vec<_> = address.owners.iter().map(|it| it.node.as_str()).collect();
    let standbys: Vec<_> = address.standbys.iter().map(String::as_str).collect();
    let newest = address.owners.iter().max_by_key(|it| it.since);
    let since = newest.map(|it| show_seconds(now.duration_since(it.since).as_secs()));
    let reason = newest.map(|it| format!("{:?}", it.reason));
    [
        &ip.to_string(),
        second,
        &owners.join(","),
        &standbys.join(","),
        address.interface.as_deref().unwrap_or_default(),
        &since.unwrap_or_default(),
        &reason.unwrap_or_default(),
    ]
    .map(cell)
}

fn pinned(global: &Global) -> Result<BTreeMap<IpAddr, Pinned>> {
    let (maps, host) = (Maps::open(&global.pin_dir)?, Host::watch()?);
    let pinned = maps.floating().into_iter().map(|(address, entry)| {
        let pinned = Pinned {
            is_source: entry.has(Floating::SOURCE),
            is_announced: entry.has(Floating::ANNOUNCED),
            interface: (entry.ifindex != 0).then(|| host.name_of(entry.ifindex)),
        };
        (address, pinned)
    });
    Ok(pinned.collect())
}

fn pinned_text(pinned: &BTreeMap<IpAddr, Pinned>) -> String {
    let mut rows = vec![["ADDRESS", "TYPE", "INTERFACE", "ANNOUNCED HERE"].map(String::from)];
    rows.extend(pinned.iter().map(|(ip, it)| {
        [
            ip.to_string().as_str(),
            if it.is_source { "source" } else { "public" },
            it.interface.as_deref().unwrap_or_default(),
            if it.is_announced { "yes" } else { "no" },
        ]
        .map(cell)
    }));
    let caveat = "This is from the kernel's maps. Only an agent knows the other nodes.";
    sections([columns(&rows, 4), caveat.into()])
}

//! `smartnat status` in a pod beside tailscaled.

use super::layout::{abbreviate, notes, plain_table};
use crate::pod_view::PodView;

pub fn text(pod: &PodView, warnings: &[String]) -> String {
    let node = &pod.node;
    let addresses: Vec<_> = node.tailnet_ips.iter().map(ToString::to_string).collect();
    let state = match node.is_running() {
        true => format!("node {}, with {}", node.node_id, addresses.join(" and ")),
        false => format!("tailscaled is in state {}", node.state),
    };
    let mut table = plain_table();
    table.set_header(["NAME", "PORT", "TO", "FLOWS", "IN", "OUT"]);
    let mut remarks = Vec::new();
    for port in &pod.ports {
        let counters = &port.counters;
        let texts = [&port.name, &port.port, &port.destination].map(String::clone);
        let counts = [counters.flows_active, counters.bytes_in, counters.bytes_out];
        table.add_row([texts, counts.map(abbreviate)].concat());
        let dropped = counters.dropped.iter();
        let dropped = dropped.map(|(why, count)| format!("dropped {count} {why}"));
        let own = [port.problem.clone()].into_iter().chain(dropped);
        remarks.extend(
            own.filter(|it| !it.is_empty())
                .map(|it| (port.name.clone(), it)),
        );
    }
    table
        .column_iter_mut()
        .for_each(|it| _ = it.set_padding((0, 2)));
    let others = node.health.iter().chain(&pod.problems).chain(warnings);
    remarks.extend(others.map(|it| ("warning".into(), it.clone())));
    let mut sections = vec![
        format!("{}: {state}", pod.object),
        table.trim_fmt(),
        notes(remarks),
    ];
    sections.retain(|it| !it.is_empty());
    sections.join("\n\n") + "\n"
}

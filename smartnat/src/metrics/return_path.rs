//! The metrics of the return path, at both of its ends.

use anyhow::Result;
use prometheus::{IntCounter, IntCounterVec, Opts};
use smartnat_core::report::{NodeState, WorkerState};
use smartnat_dataplane::return_agent::View;

use super::Page;

pub fn add_nat_node(page: &Page, state: &NodeState) -> Result<()> {
    if !state.workers.is_empty() {
        let help = "Addresses of nodes whose pods are to see their clients, by the way to them.";
        let nodes = page.gauges("return_nodes", help, &["way"])?;
        for way in WorkerState::ALL {
            let count = state.workers.values().filter(|it| **it == way).count();
            nodes.with_label_values(&[way.name()]).set(count as f64);
        }
    }
    let hidden = state
        .programmed
        .iter()
        .flat_map(|it| it.hidden_clients.values());
    page.gauge(
        "client_ip_hidden_services",
        "Services with externalTrafficPolicy: Local that this node serves with source NAT.",
        hidden.filter(|it| it.uses_source_nat).count() as f64,
    )
}

pub fn add_worker(page: &Page, worker: &View) -> Result<()> {
    let counters = worker.counters()?;
    let by = |name: &str, help: &str, label: &str, values: &[(&str, u64)]| {
        let series = page.add(IntCounterVec::new(Opts::new(name, help), &[label])?)?;
        for (value, count) in values {
            series.with_label_values(&[value]).inc_by(*count);
        }
        anyhow::Ok(())
    };
    let replies = [
        (WorkerState::Direct.name(), counters.replies_direct),
        (WorkerState::Tunnel.name(), counters.replies_tunnel),
    ];
    let help = "Packets that were turned toward a NAT node.";
    by("return_replies_total", help, "way", &replies)?;
    let refused = [
        ("WrongKey", counters.wrong_key),
        ("TooBig", counters.too_big),
        ("Malformed", counters.malformed),
    ];
    let help = "Packets that the return path did not carry.";
    by("return_refused_total", help, "reason", &refused)?;
    let hellos = IntCounter::new(
        "return_hellos_total",
        "Hellos of NAT nodes that were answered.",
    )?;
    page.add(hellos)?.inc_by(counters.hellos);
    Ok(())
}

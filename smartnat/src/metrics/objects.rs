//! The series of each object.
//!
//! They are written straight to the page. A registry would keep each label of each series twice,
//! which for thousands of objects is more memory than all the rest of the agent.

use std::fmt::{self, Display, Write};

use smartnat_api::kind::Kind;
use smartnat_common::counters::Reason;
use smartnat_core::index::CounterMap;
use smartnat_core::plan::{Backends, Frontend, ObjectPlan, ObjectRef};
use smartnat_core::report::{Counters, Programmed, node_object};

/// Alerts use these reasons, so their series are exported from zero. Otherwise PromQL's `increase`
/// would miss the first drop.
const FROM_ZERO: [Reason; 4] = [
    Reason::NoBackend,
    Reason::NoRoute,
    Reason::SnatExhausted,
    Reason::TableFull,
];

/// A metric's name, type and help.
pub(super) type Family = (&'static str, &'static str, &'static str);
/// A direction, and how to read its count.
type Reading = (Option<&'static str>, fn(&Counters) -> u64);

const TRAFFIC: [(Family, &[Reading]); 5] = [
    (
        ("packets_total", "counter", "Forwarded packets."),
        &[
            (Some("in"), |it| it.packets_in),
            (Some("out"), |it| it.packets_out),
        ],
    ),
    (
        ("bytes_total", "counter", "Forwarded bytes of IP."),
        &[
            (Some("in"), |it| it.bytes_in),
            (Some("out"), |it| it.bytes_out),
        ],
    ),
    (
        (
            "xdp_packets_total",
            "counter",
            "Packets that XDP forwarded.",
        ),
        &[(None, |it| it.packets_xdp)],
    ),
    (
        ("flows_opened_total", "counter", "New flows."),
        &[(None, |it| it.flows_total)],
    ),
    (
        ("flows_active", "gauge", "Flows that are open now."),
        &[(None, |it| it.flows_active)],
    ),
];
const DROPS: Family = ("drops_total", "counter", "Dropped packets.");
const BACKENDS: Family = ("backends", "gauge", "Pods that take new flows.");

#[derive(Clone, Copy)]
pub(super) struct Labels<'a> {
    pub direction: Option<&'a str>,
    pub object: &'a ObjectRef,
    pub reason: Option<&'a str>,
}

pub fn write(
    page: &mut String,
    mut counters: CounterMap,
    programmed: Option<&Programmed>,
) -> fmt::Result {
    let node = node_object();
    for (family, readings) in TRAFFIC {
        let objects = counters.iter().filter(|(object, _)| **object != node);
        let series = objects.flat_map(|(object, counters)| {
            readings.iter().map(|&(direction, read)| {
                let labels = Labels::of(object);
                (
                    Labels {
                        direction,
                        ..labels
                    },
                    read(counters),
                )
            })
        });
        write_family(page, family, series)?;
    }

    let drops = counters.iter_mut().flat_map(|(object, counters)| {
        let mut dropped = std::mem::take(&mut counters.dropped);
        let from_zero: &[Reason] = match *object == node {
            true => &[Reason::Malformed],
            false => &FROM_ZERO,
        };
        for reason in from_zero {
            dropped.entry(reason.name()).or_default();
        }
        dropped.into_iter().map(|(reason, count)| {
            let (reason, labels) = (Some(reason), Labels::of(object));
            (Labels { reason, ..labels }, count)
        })
    });
    write_family(page, DROPS, drops)?;

    let backends = programmed.into_iter().flat_map(|programmed| {
        let objects = programmed.plan.objects.iter();
        // The pods behind an edge's ports are not the kernel's backends.
        let objects = objects.filter(|(object, _)| object.kind != Kind::AddressPool.name());
        let served = objects.filter(|(object, plan)| !is_only_guarded(object, plan));
        served.map(|(object, plan)| {
            let works = !programmed.faults.contains_key(object);
            (Labels::of(object), if works { pods(plan) } else { 0 })
        })
    });
    write_family(page, BACKENDS, backends)
}

pub(super) fn write_family<'a>(
    page: &mut String,
    (name, kind, help): Family,
    series: impl Iterator<Item = (Labels<'a>, u64)>,
) -> fmt::Result {
    for (index, (labels, value)) in series.enumerate() {
        if index == 0 {
            writeln!(page, "# HELP smartnat_{name} {help}")?;
            writeln!(page, "# TYPE smartnat_{name} {kind}")?;
        }
        writeln!(page, "smartnat_{name}{{{labels}}} {value}")?;
    }
    Ok(())
}

/// Another node has the Service's address, so it is no fault that this one has no pods for it.
fn is_only_guarded(object: &ObjectRef, plan: &ObjectPlan) -> bool {
    let guard = Frontend::guard();
    object.kind == Kind::Service.name() && plan.frontends.values().all(|it| *it == guard)
}

/// A pod with both families counts once.
fn pods(plan: &ObjectPlan) -> u64 {
    let count = |is_ipv4| {
        let frontends = plan.frontends.iter();
        let frontends = frontends.filter(|(it, _)| it.address.is_ipv4() == is_ipv4);
        Backends::count_pods(frontends.filter_map(|(_, frontend)| match frontend {
            Frontend::Serve { backends, .. } => Some(&**backends),
            Frontend::Withdrawn | Frontend::Edge { .. } => None,
        }))
    };
    count(true).max(count(false)) as u64
}

impl<'a> Labels<'a> {
    pub fn of(object: &'a ObjectRef) -> Self {
        Self {
            direction: None,
            object,
            reason: None,
        }
    }
}

impl Display for Labels<'_> {
    /// Nothing needs escaping: an object whose name has a quote, a backslash or a line break is
    /// refused when it is read.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ObjectRef {
            kind,
            namespace,
            name,
        } = self.object;
        if let Some(direction) = self.direction {
            write!(f, r#"direction="{direction}","#)?;
        }
        write!(f, r#"kind="{kind}",name="{name}",namespace="{namespace}""#)?;
        (self.reason).map_or(Ok(()), |reason| write!(f, r#",reason="{reason}""#))
    }
}

//! The Prometheus metrics. They come from the pinned maps, so they stay current while a sync is stuck.

mod objects;
mod ownership;
mod readiness;
mod return_path;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nix::time::{ClockId, clock_gettime};
use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use smartnat_core::index::CounterMap;
use smartnat_core::report::NodeState;
use smartnat_dataplane::inspect::Maps;
use smartnat_dataplane::return_agent::View;
use smartnat_dataplane::{Dataplane, Timing};
use smartnat_ha::Ha;
use tokio::sync::watch;
use tracing::warn;

pub use self::readiness::Readiness;

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

/// The pause between two samples of the source ports. It grows with the CPU time of a sample, which
/// keeps sampling under 0.2% of a CPU.
const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const PAUSE_FACTOR: u32 = 500;

/// The metrics of a process that has a dataplane.
pub struct NodeMetrics {
    /// By `result`.
    pub probes: IntCounterVec,
    maps: Maps,
    state: watch::Receiver<Arc<NodeState>>,
    timing: Arc<Timing>,
    port_usage: Gauge,
    /// A tailnet pod has no failover, and only some have an edge.
    ha: Option<Ha>,
    edge: Option<IntGauge>,
}

/// The metrics of one scrape.
struct Page(Registry);

/// Reads the maps, so it blocks.
pub fn render(
    is_ready: bool,
    node: Option<&NodeMetrics>,
    worker: Option<&View>,
    readiness: &Readiness,
) -> Result<String> {
    let page = Page(Registry::new_custom(Some("smartnat".into()), None)?);
    let build = page.gauges("build_info", "The version of smartnat.", &["version"])?;
    build
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1.0);
    page.gauge(
        "ready",
        "1 when /readyz answers 200.",
        u8::from(is_ready).into(),
    )?;
    let mut text = String::new();
    readiness.write(&mut text)?;
    if let Some(node) = node {
        let state = node.state.borrow().clone();
        node.add_node(&page, &state)?;
        return_path::add_nat_node(&page, &state)?;
        page.add(node.probes.clone())?;
        let counters = node.add_tables(&page).and_then(|()| node.maps.counters());
        let counters = match counters {
            // The pins may be gone, and the other series are what shows that.
            Err(_) if state.error.is_some() => CounterMap::new(),
            counters => counters?,
        };
        objects::write(&mut text, counters, state.programmed.as_ref())?;
        if let Some(ha) = &node.ha {
            let owned = ha.ownership().borrow().clone();
            ownership::add(&page, &owned)?;
            TextEncoder::new().encode_utf8(&ha.metrics().gather(), &mut text)?;
        }
    }
    if let Some(worker) = worker {
        return_path::add_worker(&page, worker)?;
    }
    TextEncoder::new().encode_utf8(&page.0.gather(), &mut text)?;
    Ok(text)
}

impl NodeMetrics {
    pub fn new(
        maps: Maps,
        dataplane: &Dataplane,
        ha: Option<Ha>,
        edge: Option<IntGauge>,
    ) -> Result<Arc<Self>> {
        let help = "The share of the source ports in use toward the busiest pod port.";
        let probes = Opts::new("probes_total", "Health probes of backends.");
        Ok(Arc::new(Self {
            probes: IntCounterVec::new(probes, &["result"])?,
            maps,
            state: dataplane.state(),
            timing: dataplane.timing(),
            port_usage: Gauge::new("snat_port_usage_ratio", help)?,
            ha,
            edge,
        }))
    }

    /// Samples the use of source ports forever, and so needs a thread of its own. Scrapes read the
    /// last sample, so that they never cost a scan of the flow tables.
    pub fn follow_ports(&self) -> ! {
        loop {
            let before = cpu_time();
            match self.maps.busiest_pool() {
                Ok(pool) => self.port_usage.set(pool.map_or(0.0, |(_, share)| share)),
                Err(error) => warn!("cannot measure the use of source ports: {error:#}"),
            }
            let spent = cpu_time().saturating_sub(before);
            std::thread::sleep(SHORTEST_PAUSE.max(spent * PAUSE_FACTOR));
        }
    }

    fn add_tables(&self, page: &Page) -> Result<()> {
        let flows = page.gauges("flow_table_flows", "Flows in the table.", &["family"])?;
        let capacity = page.gauges(
            "flow_table_capacity",
            "The most flows in the table.",
            &["family"],
        )?;
        let (fill, most) = (self.maps.fill()?, self.maps.settings()?.max_flows);
        for (index, family) in ["ipv4", "ipv6"].into_iter().enumerate() {
            flows.with_label_values(&[family]).set(fill[index].into());
            capacity
                .with_label_values(&[family])
                .set(most[index].into());
        }
        Ok(())
    }

    fn add_node(&self, page: &Page, state: &NodeState) -> Result<()> {
        let help = "An attached interface, and the hook that forwards on it.";
        let interfaces = page.gauges("interface_info", help, &["interface", "mode"])?;
        for interface in &state.interfaces {
            interfaces
                .with_label_values(&[&interface.name, interface.hook.name()])
                .set(1.0);
        }
        page.add(self.port_usage.clone())?;
        self.edge.clone().map(|it| page.add(it)).transpose()?;
        page.add(self.timing.durations.clone())?;
        page.add(self.timing.errors.clone())?;
        let help = "Time since the maps and hooks were last found to match the plan.";
        page.gauge("sync_age_seconds", help, self.timing.age().as_secs_f64())
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

impl Page {
    fn add<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.0.register(Box::new(collector.clone()))?;
        Ok(collector)
    }

    fn gauge(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.add(Gauge::new(name, help)?)?.set(value);
        Ok(())
    }

    fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), labels)?)
    }
}

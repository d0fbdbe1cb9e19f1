//! The proxy's metrics, computed from its counters at each scrape.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use smartnat_core::edge::EdgeCounters;

use super::stats::{BUCKET_MILLISECONDS, Registry, Stats};

/// What the counters do not hold.
pub struct Figures {
    pub connections: usize,
    pub lost_log_lines: u64,
    pub expiries: Vec<(Arc<str>, Timestamp)>,
}

pub struct Metrics {
    description: Option<Desc>,
    registry: Arc<Registry>,
    figures: Box<dyn Fn() -> Figures + Send + Sync>,
}

struct Family(MetricFamily);

impl Metrics {
    pub fn new(
        registry: Arc<Registry>,
        figures: impl Fn() -> Figures + Send + Sync + 'static,
    ) -> Self {
        let (name, help) = ("smartnat_edge_proxy".into(), "The proxy.".into());
        Self {
            description: Desc::new(name, help, Vec::new(), HashMap::new()).ok(),
            registry,
            figures: Box::new(figures),
        }
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        self.description.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let counter = |name, help| Family::new(name, MetricType::COUNTER, help);
        let gauge = |name, help| Family::new(name, MetricType::GAUGE, help);
        let mut requests = counter("requests_total", "Responses, by the class of their status.");
        let mut bytes = counter("bytes_total", "Bytes of bodies and relayed connections.");
        let help = "Requests and connections that the edge refused or could not serve.";
        let mut refused = counter("refused_total", help);
        let help = "The time from the head of a request to the head of its response.";
        let mut latency = Family::new("request_duration_seconds", MetricType::HISTOGRAM, help);
        for (host, parts) in self.registry.by_host() {
            let (host, mut sum) = (("host", &*host), EdgeCounters::default());
            parts.iter().for_each(|it| it.add_to(&mut sum));
            for (class, count) in ["1xx", "2xx", "3xx", "4xx", "5xx"]
                .iter()
                .zip(sum.responses)
            {
                requests.add(&[("class", class), host], count as f64);
            }
            bytes.add(&[("direction", "in"), host], sum.bytes_in as f64);
            bytes.add(&[("direction", "out"), host], sum.bytes_out as f64);
            for (reason, count) in &sum.refused {
                refused.add(&[host, ("reason", reason)], *count as f64);
            }
            latency.push(&[host], |it| it.set_histogram(histogram(&parts)));
        }

        let figures = (self.figures)();
        let mut connections = gauge("connections", "Open connections of clients.");
        connections.add(&[], figures.connections as f64);
        let help = "Requests that were tried again, at the same pod or another.";
        let mut retries = counter("upstream_retries_total", help);
        retries.add(&[], self.registry.retries.load(Relaxed) as f64);
        let help = "Lines of the access log that could not be written.";
        let mut lost = counter("access_log_lost_total", help);
        lost.add(&[], figures.lost_log_lines as f64);
        let help = "When the certificate of a host expires.";
        let mut expiries = gauge("certificate_expiry_timestamp_seconds", help);
        for (host, time) in &figures.expiries {
            expiries.add(&[("host", host)], time.as_second() as f64);
        }
        let all = [
            requests,
            bytes,
            refused,
            latency,
            connections,
            retries,
            lost,
            expiries,
        ];
        all.map(|family| family.0).into()
    }
}

impl Family {
    fn new(name: &str, kind: MetricType, help: &str) -> Self {
        let mut family = MetricFamily::default();
        family.set_name(format!("smartnat_edge_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        Self(family)
    }

    fn add(&mut self, labels: &[(&str, &str)], value: f64) {
        let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        match self.0.get_field_type() {
            MetricType::COUNTER => self.push(labels, |it| it.set_counter(counter)),
            _ => self.push(labels, |it| it.set_gauge(gauge)),
        }
    }

    fn push(&mut self, labels: &[(&str, &str)], fill: impl FnOnce(&mut Metric)) {
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        fill(&mut metric);
        self.0.mut_metric().push(metric);
    }
}

fn histogram(parts: &[Arc<Stats>]) -> Histogram {
    let in_bucket = |index: usize| -> u64 {
        let counts = parts.iter().map(|it| it.buckets[index].load(Relaxed));
        counts.sum()
    };
    let (mut count, mut buckets) = (0, Vec::new());
    for (index, milliseconds) in BUCKET_MILLISECONDS.iter().enumerate() {
        count += in_bucket(index);
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(*milliseconds as f64 / 1e3);
        bucket.set_cumulative_count(count);
        buckets.push(bucket);
    }
    let microseconds: u64 = parts.iter().map(|it| it.microseconds.load(Relaxed)).sum();
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(count + in_bucket(BUCKET_MILLISECONDS.len()));
    histogram.set_sample_sum(microseconds as f64 / 1e6);
    histogram
}

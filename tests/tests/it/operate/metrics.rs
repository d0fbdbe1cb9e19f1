//! The metrics, what is built on them, and the log.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process::Command;

use serde_json::{Value, json};
use smartnat_tests::{
    Agent, App, Config, Gateway, Lab, Mode, Packet, Protocol, Run, Tap, V4, V6, eventually_eq,
    object, smartnat, to_yaml,
};

use super::pools;

/// No node holds it.
const ELSEWHERE: IpAddr = V4.denied;
const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/smartnat/files");
const ALERTS: &str = include_str!("../../../../charts/smartnat/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../../charts/smartnat/files/dashboard.json");
const MANUAL: &str = include_str!("../../../../docs/metrics.md");

/// The one series of this metric that has all of these labels.
#[track_caller]
pub fn read(agent: &Agent, metric: &str, labels: &str) -> Option<f64> {
    let (_, page) = agent.get("/metrics").unwrap();
    let has = |line: &str, label: &str| {
        let (name, value) = label.split_once('=').unwrap();
        line.contains(&format!("{name}=\"{value}\""))
    };
    let mut lines = page.lines().filter(|line| {
        line.split(['{', ' ']).next() == Some(&format!("smartnat_{metric}"))
            && labels.split_whitespace().all(|label| has(line, label))
    });
    let value = lines.next()?.rsplit(' ').next().unwrap().parse().unwrap();
    assert_eq!(lines.next(), None);
    Some(value)
}

pub fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let names = words.filter(|word| word.starts_with("smartnat_"));
    let whole = names.map(|name| {
        ["_bucket", "_sum", "_count"]
            .iter()
            .fold(name, |it, end| it.trim_end_matches(end))
    });
    whole.collect()
}

/// The metrics that have a row in the manual's tables about failover.
pub fn documented_for_failover() -> BTreeSet<&'static str> {
    let mut sections = MANUAL.split("\n## ");
    documented(sections.find(|it| it.starts_with("Failover")).unwrap())
}

/// The same for health checks.
pub fn documented_for_probes() -> BTreeSet<&'static str> {
    let mut sections = MANUAL.split("\n## ");
    documented(sections.find(|it| it.starts_with("Health checks")).unwrap())
}

/// The same for the return path.
pub fn documented_for_return_path() -> BTreeSet<&'static str> {
    let mut all = documented(MANUAL);
    all.retain(|it| it.starts_with("smartnat_return_"));
    all
}

/// The same for the page of `smartnat edge`.
pub fn documented_for_edge() -> BTreeSet<&'static str> {
    let mut sections = MANUAL.split("\n## ");
    documented(sections.find(|it| it.starts_with("The edge")).unwrap())
}

/// The same for the two ends of the outbound tunnel.
pub fn documented_for_tunnel() -> BTreeSet<&'static str> {
    let titles = ["A connector\n", "A gateway's sessions\n"];
    let sections = MANUAL.split("\n## ");
    let sections = sections.filter(|it| titles.iter().any(|title| it.starts_with(title)));
    sections.flat_map(documented).collect()
}

fn documented(text: &str) -> BTreeSet<&str> {
    let rows = text.lines().filter_map(|line| line.strip_prefix('|'));
    rows.flat_map(|row| names(row.split('|').next().unwrap()))
        .collect()
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn metrics_count_real_traffic_and_promtool_accepts_them() {
    let lab = Lab::new(Mode::Xdp);
    let _servers = lab.serve(Gateway::POD);
    let empty = App::new("empty").ports(9, 9).pods([]);
    let half = App::new("half")
        .addresses([V4.public, ELSEWHERE])
        .ports(7, 7);
    let far = object("AddressPool", "far", json!({"addresses": [ELSEWHERE]}));
    let more = empty.yaml() + &half.yaml() + &to_yaml(&[far]);
    let config = Config::new(&(Gateway::web(&[0]).yaml() + &more + &pools()));
    let agent = lab.agent().config(&config).flag("--max-flows", "1024");
    let mut agent = agent.flag("--snat-ports", "20000-20009").start();
    let flows =
        [V4, V4, V4, V6].map(|family| lab.from(family.allowed).udp(Gateway::at(family)).unwrap());
    flows.iter().for_each(|flow| flow.echo(&[0; 72]).unwrap());
    let tap = Tap::new(&lab);
    tap.send(&Packet::first(Protocol::Udp, (V4.denied, 1), Gateway::at(V4)).ip());
    tap.send(&Packet::first(Protocol::Udp, (V4.allowed, 1), (V4.other_public, 1)).ip());
    eventually_eq("the node's drops", Some(1.0), || {
        read(&agent, "drops_total", "kind=Node reason=UnmappedPort")
    });

    // The counters are the kernel's, and a new agent measures the ports at once.
    agent.restart();
    eventually_eq("the ports in use", Some(0.3), || {
        read(&agent, "snat_port_usage_ratio", "")
    });
    let by_xdp = agent.status_of("web")["counters"]["packetsXdp"]
        .as_f64()
        .unwrap();
    for (metric, labels, value) in [
        (
            "packets_total",
            "kind=Mapping namespace=default name=web direction=in",
            4.0,
        ),
        ("packets_total", "name=web direction=out", 4.0),
        ("bytes_total", "name=web direction=in", 420.0),
        ("xdp_packets_total", "name=web", by_xdp),
        ("flows_opened_total", "name=web", 4.0),
        ("flows_active", "name=web", 4.0),
        ("drops_total", "name=web reason=SourceDenied", 1.0),
        ("drops_total", "name=web reason=TableFull", 0.0),
        ("backends", "name=web", 1.0),
        ("backends", "name=empty", 0.0),
        ("flow_table_flows", "family=ipv4", 3.0),
        ("flow_table_flows", "family=ipv6", 1.0),
        ("flow_table_capacity", "family=ipv4", 1024.0),
        ("interface_info", "interface=ext0 mode=xdp", 1.0),
        ("sync_errors_total", "", 0.0),
        ("ready", "", 1.0),
        ("object_ready", "name=web reason=Programmed", 1.0),
        ("object_ready", "name=empty reason=NoReadyEndpoints", 0.0),
        ("object_ready", "name=half", 1.0),
        ("object_addresses_on_no_node", "", 1.0),
        ("object_ready", "kind=AddressPool name=own", 1.0),
    ] {
        assert_eq!(
            read(&agent, metric, labels),
            Some(value),
            "{metric} {labels}"
        );
    }
    assert!(read(&agent, "sync_duration_seconds_count", "") >= Some(1.0));

    let (_, page) = agent.get("/metrics").unwrap();
    Command::new("promtool")
        .args(["check", "metrics"])
        .input(&page)
        .run();
    assert!(
        [V4.allowed, V4.denied, V4.pods[0]]
            .iter()
            .all(|it| !page.contains(&it.to_string()))
    );
    let (manual, failover) = (documented(MANUAL), documented_for_failover());
    let optional = &documented_for_probes() | &documented_for_return_path();
    let elsewhere = &documented_for_edge() | &documented_for_tunnel();
    let always = &(&(&manual - &failover) - &optional) - &elsewhere;
    assert_eq!(always, &names(&page) - &failover);
    // No alert about failover can fire on a node that announces nothing.
    assert!(
        names(ALERTS)
            .intersection(&failover)
            .all(|it| !names(&page).contains(it))
    );
    for (file, text) in [("alerts", ALERTS), ("dashboard", DASHBOARD)] {
        assert!(
            !names(text).is_empty() && names(text).is_subset(&manual),
            "{file}"
        );
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_sample_of_a_large_table_gives_the_use_of_source_ports() {
    let flags = [("--max-flows", "65536"), ("--snat-ports", "12000-27999")];
    let mut gateway = Gateway::start(Lab::new(Mode::Auto), &Gateway::web(&[0]), &flags);
    let tap = Tap::new(&gateway.lab);
    gateway.lab.pods[0]
        .nft("table inet t { chain c { type filter hook input priority 0; udp dport 80 drop; }; }");
    for port in 1..=8000 {
        tap.send(&Packet::first(Protocol::Udp, (V4.allowed, port), Gateway::at(V4)).ip());
    }
    eventually_eq("the flows", 8000, || gateway.maps().flows());
    gateway.agent.restart();
    let usage = || read(&gateway.agent, "snat_port_usage_ratio", "").unwrap();
    eventually_eq("it is measured", true, || usage() > 0.0);
    // Six standard deviations.
    assert!((0.44..0.56).contains(&usage()), "{}", usage());
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_refusal_keeps_the_counters_and_a_deletion_ends_them() {
    let web = Gateway::web(&[0]);
    let mut gateway = Gateway::start(Lab::new(Mode::Auto), &web, &[]);
    // Denied, so that no flow keeps the object's id.
    let denied = Packet::first(Protocol::Udp, (V4.denied, 1), Gateway::at(V4));
    Tap::new(&gateway.lab).send(&denied.ip());
    let drops = |agent: &Agent| read(agent, "drops_total", "name=web reason=SourceDenied");
    eventually_eq("the drops", Some(1.0), || drops(&gateway.agent));

    let pool = object(
        "AddressPool",
        "other",
        json!({"addresses": [V4.other_public]}),
    );
    let away = Gateway::web(&[0]).addresses([ELSEWHERE]);
    for (number, (reason, yaml)) in (1..).zip([
        ("AddressNotAllowed", web.yaml() + &to_yaml(&[pool])),
        ("AddressNotOnAnyNode", away.yaml()),
        ("Programmed", web.yaml()),
    ]) {
        // Each edit replaces a marker object. Once that is freed, `web` would have been too.
        gateway.apply(&yaml);
        gateway.agent.restart();
        gateway.apply(&yaml);
        let marker = format!("name=edit-{}", 2 * number - 1);
        eventually_eq("the marker's series", None, || {
            read(&gateway.agent, "flows_active", &marker)
        });
        let ready = read(
            &gateway.agent,
            "object_ready",
            &format!("name=web reason={reason}"),
        );
        assert_eq!(ready, Some(u8::from(reason == "Programmed").into()));
        assert_eq!(drops(&gateway.agent), Some(1.0), "{reason}");
        if reason != "AddressNotOnAnyNode" {
            let status = gateway.agent.status_of("web");
            assert_eq!(status["counters"]["dropped"]["SourceDenied"], 1, "{status}");
        }
    }

    gateway.apply(&away.yaml());
    gateway.apply("");
    assert_eq!(read(&gateway.agent, "object_ready", "name=web"), None);
    eventually_eq("the drops", None, || drops(&gateway.agent));
}

#[test]
#[ignore = "needs promtool; run cargo xtask test"]
fn the_alerts_fire_and_the_dashboards_queries_parse() {
    let rules = format!("{FILES}/alerts.yaml");
    Command::new("promtool")
        .args(["check", "rules", "--lint-fatal", &rules])
        .run();
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/operate/alerts.yaml");
    Command::new("promtool")
        .args(["test", "rules", cases])
        .run();

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let records = targets.enumerate().map(|(index, target)| {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "1m");
        serde_json::json!({"record": format!("query{index}"), "expr": query})
    });
    let group =
        serde_json::json!({"groups": [{"name": "dashboard", "rules": Vec::from_iter(records)}]});
    let file = Config::new(&group.to_string());
    Command::new("promtool")
        .args(["check", "rules"])
        .arg(file.path())
        .run();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn each_line_of_a_json_log_is_an_object() {
    let flags = [("--log-format", "json")];
    let mut gateway = Gateway::start(Lab::new(Mode::Auto), &Gateway::web(&[0]), &flags);
    gateway.agent.terminate();
    let mut failing = smartnat();
    failing
        .env("SMARTNAT_LOG_FORMAT", "json")
        .args(["status", "--state-dir"]);
    let error = failing.arg(gateway.agent.state_dir()).outcome().stderr;
    let log = gateway.agent.log() + &String::from_utf8(error).unwrap();
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let fields = ["timestamp", "level", "message", "target"];
    assert!(
        lines
            .iter()
            .all(|line| fields.iter().all(|it| line[it].is_string())),
        "{log}"
    );
    assert!(
        lines
            .iter()
            .any(|line| line["message"] == "the first sync is done")
    );
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}

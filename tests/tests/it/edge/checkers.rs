//! Outside conformance suites against the edge. `--nocapture` shows their summaries.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use serde_json::{Value, json};
use smartnat_tests::edge::{EdgeLab, Ingress, Upstream};
use smartnat_tests::{Folder, Process, Run, V4};

use super::common::{site, wildcard};

/// The cases of httpwg that get no error frame.
const DEPARTURES: [&str; 6] = [
    // The edge answers with a status of 4xx in place of a reset.
    "sends connect without authority",
    "sends headers frame with mismatched host authority",
    "sends headers frame with leading space in field value",
    "sends headers frame with trailing tab in field value",
    // The edge drops a request's trailers unread.
    "sends headers frame with pseudo header in trailer",
    // The frame lacks END_HEADERS, so the edge waits for the rest.
    "client sends push promise frame",
];

#[test]
#[ignore = "needs root, Autobahn and time; run cargo xtask test --long"]
fn autobahn_passes_through_the_edge() {
    let (mut lab, files) = (EdgeLab::start(), Folder::scratch());
    // Its server refuses a `Host` with another port than its own, so it needs port 80.
    lab.pods[0] = Upstream::start(&lab.net.pods[0], "a", 81);
    let mut server = lab.net.pods[0].command("wstest");
    server.args([
        "--mode=testeeserver",
        "--wsuri=ws://localhost",
        "--webport=0",
    ]);
    let mut server = Process::spawn(server, &files.join("server.log"));
    server.wait_until("Autobahn's server listens", || {
        lab.net.pods[0].enter(|| TcpStream::connect((Ipv4Addr::LOCALHOST, 80)))
    });
    lab.apply(&[Ingress::new("all").default_backend("a").object()]);

    // The edge reads no frame, so one case of each kind of compression is enough.
    let compressed = (1..=5).map(|it| format!("12.{it}.1"));
    let compressed = compressed.chain((1..=7).map(|it| format!("13.{it}.1")));
    let cases: Vec<_> = (1..=10)
        .map(|it| format!("{it}.*"))
        .chain(compressed)
        .collect();
    let servers = json!([{"agent": "edge", "url": format!("ws://{}", V4.public)}]);
    let spec =
        json!({"outdir": "reports", "servers": servers, "cases": cases, "exclude-cases": []});
    fs::write(files.join("spec.json"), spec.to_string()).unwrap();
    let mut client = lab.net.client.command("wstest");
    client.args(["--mode=fuzzingclient", "--spec=spec.json"]);
    client.current_dir(&*files).run();

    let report = read_json(&files.join("reports/index.json"));
    let results = report["edge"].as_object().unwrap();
    let (mut tally, mut failed) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (case, result) in results {
        let [behaviour, close] =
            ["behavior", "behaviorClose"].map(|it| result[it].as_str().unwrap());
        *tally.entry(behaviour).or_default() += 1;
        if [behaviour, close]
            .iter()
            .any(|it| !["OK", "NON-STRICT", "INFORMATIONAL"].contains(it))
        {
            failed.push(format!("{case}: {behaviour}, close {close}"));
        }
    }
    println!("Autobahn: {} cases: {tally:?}", results.len());
    assert!(results.len() > 300 && failed.is_empty(), "{failed:#?}");
}

#[test]
#[ignore = "needs root, httpwg and time; run cargo xtask test --long"]
fn httpwg_finds_no_new_departure_from_rfc_9113() {
    let lab = EdgeLab::start();
    lab.apply(&[Ingress::new("all").default_backend("a").object()]);
    let mut httpwg = lab.net.client.command("httpwg");
    httpwg.args(["--address", &format!("{}:80", V4.public)]);
    httpwg.args([
        "--verbose",
        "--frame-timeout",
        "2000",
        "--connect-timeout",
        "5000",
    ]);
    let output = httpwg.env("SEQUENTIAL", "1").outcome();
    let report = String::from_utf8_lossy(&output.stderr);
    let (_, summary) = report.split_once("Passed \x1b[1;32m").expect(&report);
    let (passed, all) = summary
        .split('\x1b')
        .next()
        .unwrap()
        .split_once('/')
        .unwrap();
    let [passed, all] = [passed, all].map(|it| it.parse::<usize>().unwrap());

    // The h2 crate rightly ends the stream or the connection, but calls every cause PROTOCOL_ERROR.
    let failures = report.split("Test failed: ").skip(1);
    let (miscoded, others): (Vec<_>, Vec<_>) = failures.partition(|it| {
        it.lines()
            .take(3)
            .any(|it| it.contains("but got ProtocolError"))
    });
    let name = |failure| str::lines(failure).next()?.rsplit(" :: ").next();
    let others: Vec<_> = others.into_iter().filter_map(name).collect();
    println!(
        "httpwg: {passed} of {all} cases pass, {} get another error code, and these differ: {others:#?}",
        miscoded.len()
    );
    assert!(
        others.iter().all(|it| DEPARTURES.contains(it)) && miscoded.len() <= 14,
        "{report}"
    );
    // One case sends GOAWAY and then PING. If the edge has closed in between, as it may, httpwg
    // panics and gives no verdict.
    let unjudged = report
        .matches("Ping)), peer hung up. Last frame: Some(Conn:GoAway")
        .count();
    assert!(
        all > 100 && unjudged <= 1 && passed + miscoded.len() + others.len() + unjudged == all,
        "{report}"
    );
}

#[test]
#[ignore = "needs root, testssl.sh and time; run cargo xtask test --long"]
fn testssl_finds_no_weak_protocol_cipher_or_known_flaw() {
    let (lab, files) = (EdgeLab::start(), Folder::scratch());
    lab.apply(&[wildcard(&lab), site("app", "a")]);
    let mut testssl = lab.net.client.command("testssl");
    testssl.args(["--nodns=none", "--warnings=off", "--color=0"]);
    testssl.args(["--protocols", "--standard", "--pfs", "--vulnerable"]);
    testssl.args(["--jsonfile=report.json", &format!("--ip={}", V4.public)]);
    let output = testssl.arg("app.lab.test").current_dir(&*files).outcome();
    let printed = String::from_utf8_lossy(&output.stdout);

    let report = read_json(&files.join("report.json"));
    // That one is about the scanner's own OpenSSL.
    let findings = report.as_array().unwrap().iter();
    let findings: Vec<_> = findings.filter(|it| it["id"] != "engine_problem").collect();
    let mut tally = BTreeMap::<_, usize>::new();
    for finding in &findings {
        *tally
            .entry(finding["severity"].as_str().unwrap())
            .or_default() += 1;
    }
    // A client must not be able to fill the edge's own log.
    assert!(!lab.edge.log().contains("WARN"), "{}", lab.edge.log());
    println!("testssl.sh: {} findings: {tally:?}", findings.len());
    assert!(
        tally.keys().all(|it| ["OK", "INFO"].contains(it)),
        "{printed}"
    );
    for (id, text) in [
        ("TLS1_1", "not offered"),
        ("TLS1_2", "offered"),
        ("TLS1_3", "offered"),
    ] {
        let finding = findings.iter().find(|it| it["id"] == id);
        let finding = finding.and_then(|it| it["finding"].as_str());
        assert!(finding.is_some_and(|it| it.starts_with(text)), "{printed}");
    }
}

fn read_json(path: &Path) -> Value {
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

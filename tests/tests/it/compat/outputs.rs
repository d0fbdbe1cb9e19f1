//! What scripts read: JSON, exit codes, HTTP routes and metrics.
//!
//! Both builds answer in one situation, a [`Site`] under traffic.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use regex::Regex;
use serde_json::{Deserializer, Value};
use smartnat_tests::{Agent, Mode, Netns, Run, Traffic, V4, V6, eventually};

use super::build::{Build, each_release};
use super::command_line::commands;
use super::compare::json::{shape, without};
use super::compare::{Facts, assert_compatible, lost, metrics};
use super::takeover::Site;

/// Commands that need no agent. Some are wrong, for their exit codes.
const OFFLINE: [&str; 15] = [
    "crds",
    "manifest",
    "manifest -f absent",
    "manifest --node without-cleanup",
    "completions bash",
    "completions no-such-shell",
    "validate examples/self-service",
    "validate examples/mapping.yaml",
    "validate absent",
    "convert examples/convert/tuna.yaml",
    "convert examples/mapping.yaml",
    "demo",
    "status",
    "flows",
    "cleanup",
];

/// Commands that look at a running agent and its pins.
fn online() -> Vec<String> {
    let fixed = [
        "status",
        "doctor",
        "top --interval 1s",
        "flows --object streams",
        "flows --object absent",
        "flows --kill",
        "flows --kill --port 9",
        "trace --only new --count 8 --rate 100000 --duration 60s",
        "trace --only SourceDenied --count 8 --rate 100000 --duration 60s",
        "explain --from 192.0.2.1 tcp://[2001:db8::10]:1",
        "cleanup",
    ];
    let mut lines: Vec<_> = fixed.map(str::to_owned).into();
    for family in [V4, V6] {
        let (port, at) = (Traffic::STREAM_PORT, SocketAddr::new);
        for (source, port) in [
            (family.allowed, port),
            (family.denied, port),
            (family.allowed, 9),
        ] {
            let (from, to) = (at(source, 5), at(family.public, port));
            lines.push(format!("explain --from {from} udp://{to}"));
        }
    }
    lines
}

#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn offline_commands_keep_their_keys_and_exit_codes() {
    each_release(|release, current| {
        let lines = [OFFLINE.map(str::to_owned).into(), online()].concat();
        for (name, help) in commands(release) {
            let prints = help.arguments.iter().any(|it| it.name == "--output");
            let is_covered = lines.iter().any(|line| line.starts_with(&name));
            assert!(is_covered || !prints, "no test reads the JSON of {name}");
        }

        let mut agent = Agent::new(&Netns::new());
        let mut codes = BTreeSet::new();
        for line in OFFLINE {
            let [released, printed] =
                [release, current].map(|build| observe(&mut agent, build, release, line));
            assert_compatible(line, &lost(&released, &printed));
            codes.extend(released.into_iter().filter(|it| it.starts_with("exit")));
        }
        assert_eq!(
            codes.len(),
            3,
            "success, failure and wrong usage: {codes:?}"
        );
    });
}

#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn a_running_agent_keeps_its_keys_exit_codes_routes_and_metrics() {
    each_release(|release, current| {
        let (mut site, _config) = Site::from_files(release, Mode::Auto);
        let lines = online().into_iter();
        let expected: Vec<_> = lines
            .map(|line| (observe(&mut site.agent, release, release, &line), line))
            .collect();
        let served = eventually("the release has every metric in its docs", || {
            let served = routes(&site.agent, release);
            let mut names = release.documented("docs/metrics.md");
            names.retain(|name| name.starts_with("smartnat_"));
            assert!(!names.is_empty());
            names.retain(|name| {
                !served
                    .iter()
                    .any(|it| it.starts_with(&format!("{name} is")))
            });
            names.is_empty().then_some(served).ok_or(names)
        });

        // A sample of live traffic may lack an event, so each comparison may be repeated.
        let holds = |breaks: Vec<String>| breaks.is_empty().then_some(()).ok_or(breaks);
        let compare = |agent: &mut Agent, whose| {
            for (released, line) in &expected {
                eventually(&format!("`{line}` of {whose} is compatible"), || {
                    holds(lost(released, &observe(agent, current, release, line)))
                });
            }
        };
        compare(&mut site.agent, "the released agent");
        site.agent.binary.clone_from(&current.binary);
        site.agent.restart();
        compare(&mut site.agent, "the new agent");
        eventually("the routes and metrics are compatible", || {
            holds(lost(&served, &routes(&site.agent, release)))
        });
        site.finish();
    });
}

/// Runs a build's command in the release's tree, with the agent's namespace and folders.
fn observe(agent: &mut Agent, build: &Build, release: &Build, line: &str) -> Facts {
    let mut words = line.split_whitespace();
    let name = words.next().unwrap();
    agent.binary.clone_from(&build.binary);
    let mut command = agent.command(name);
    command.args(words).args(["-o", "json"]);
    let output = command.current_dir(release.path("")).outcome();

    let mut facts = Facts::from([output.status.to_string()]);
    for document in Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let document = document.unwrap_or_else(|error| panic!("{line}: {error}"));
        // `install` compares the schemas.
        let document = without(document, &["openAPIV3Schema"]);
        facts.extend(shape("", &document));
        // Both builds read the same maps and hash seed, so they must reach the same decision.
        if name == "explain" {
            let decision = without(document, &["steps", "seen", "neighbour"]);
            let fields = decision.as_object().unwrap().iter();
            facts.extend(fields.map(|(key, value)| format!(".{key} is {value}")));
        }
    }
    println!("{} facts, {}: {line}", facts.len(), output.status);
    facts
}

/// What the routes in the release's docs answer, and one that does not exist.
fn routes(agent: &Agent, release: &Build) -> Facts {
    let mut paths = release.documented("docs/kubernetes.md");
    paths.retain(|word| word.starts_with('/'));
    let (digit, mut facts) = (Regex::new(r"\d").unwrap(), Facts::new());
    for path in paths.iter().map(String::as_str).chain(["/absent"]) {
        let (code, body) = agent.get(path).unwrap();
        facts.insert(format!("{path} answers {code}"));
        if body.contains("# TYPE ") {
            facts.extend(metrics::facts(&body));
        } else if code == 200 {
            facts.insert(format!("{path} says {:?}", digit.replace_all(&body, "0")));
        }
    }
    facts
}

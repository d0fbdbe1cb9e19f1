//! The commands and metrics that show what the dataplane does.

mod counters;
pub mod doctor;
mod explain;
mod flows;
pub mod metrics;
mod outbound;
pub mod trace;

use serde_json::{Value, json};
use smartnat_tests::{Agent, Run, V4, V6, object, to_yaml};

/// The exit code and the text of a command line. The text must fit a terminal.
#[track_caller]
pub fn text(agent: &Agent, line: &str) -> (i32, String) {
    let (code, text) = outcome(agent, line);
    println!("$ smartnat {line}\n{text}");
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "it is too wide"
    );
    (code, text)
}

#[track_caller]
pub fn parsed(agent: &Agent, line: &str) -> (i32, Value) {
    let (code, text) = outcome(agent, &format!("{line} -o json"));
    let value = serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in: {text}"));
    (code, value)
}

/// With standard error only if nothing else was printed.
#[track_caller]
fn outcome(agent: &Agent, line: &str) -> (i32, String) {
    let mut words = line.split_whitespace();
    let output = agent.command(words.next().unwrap()).args(words).outcome();
    let printed = if output.stdout.is_empty() {
        output.stderr
    } else {
        output.stdout
    };
    (
        output.status.code().unwrap(),
        String::from_utf8(printed).unwrap(),
    )
}

/// As one line, however it was wrapped.
pub fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The public addresses are shared, and the other IPv4 one is dedicated.
fn pools() -> String {
    let shared = json!({"addresses": [V4.public, V6.public], "allowEgress": true});
    let own = json!({"addresses": [V4.other_public], "dedicated": true});
    to_yaml(&[
        object("AddressPool", "shared", shared),
        object("AddressPool", "own", own),
    ])
}

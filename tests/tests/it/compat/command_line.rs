//! Commands, flags and variables.

use std::collections::BTreeSet;

use serde_json::{Deserializer, Value};
use smartnat_tests::{Agent, Netns, Run};

use super::build::{Build, each_release};
use super::compare::help::Help;
use super::compare::json::shape;
use super::compare::{Facts, assert_compatible, lost};

/// Tried on every flag. The release decides which of them each flag has to accept.
const SAMPLES: [&str; 10] = [
    "0",
    "1",
    "16777216",
    "UDP",
    "1h30m",
    "22/tcp,61000-65535",
    "192.0.2.1",
    "192.0.2.0/24,2001:db8::/32",
    "[192.0.2.1]:80",
    "kube-system/tcp-services",
];
/// A flag that accepts this takes any text, and needs no other sample.
const ANY_TEXT: &str = "(?";

/// Every command of a build with its help. The top level's name is empty.
pub fn commands(build: &Build) -> Vec<(String, Help)> {
    let mut pending = vec![String::new()];
    // A hidden command is in no help, but a container runs it.
    for object in [build.items("manifest"), build.items("manifest --cleanup")].concat() {
        let pod = ["/spec/template/spec", "/template/spec"].map(|at| object.pointer(at));
        let commands = (pod.into_iter().flatten()).map(|pod| &pod["containers"][0]["args"][0]);
        pending.extend(commands.map(|command| command.as_str().unwrap().to_owned()));
    }
    let mut commands = Vec::new();
    while let Some(name) = pending.pop() {
        if name.ends_with("help") || commands.iter().any(|(known, _)| *known == name) {
            continue;
        }
        let help = Help::parse(&build.command(&name).arg("--help").run());
        let children = help.subcommands.iter();
        pending.extend(children.map(|child| format!("{name} {child}").trim().to_owned()));
        commands.push((name, help));
    }
    commands
}

#[test]
#[ignore = "needs the release; run cargo xtask test compat"]
fn every_command_keeps_its_flags_variables_and_defaults() {
    each_release(|release, current| {
        let (commands, mut facts) = (commands(release), 0);
        for (name, released) in &commands {
            let help = Help::parse(&current.command(name).arg("--help").run());
            assert_compatible(&format!("smartnat {name}"), &released.breaks(&help));
            facts += released.facts().len();
        }
        println!("{} commands, {facts} facts", commands.len());

        // A second source shows that the help was understood.
        let documented = release.documented("docs/commands.md");
        let is_known = |word: &String| commands.iter().any(|(name, _)| name == word);
        assert!(documented.iter().any(is_known), "{documented:?}");
        for flag in documented.iter().filter(|word| word.starts_with("--")) {
            let mut arguments = commands.iter().flat_map(|(_, help)| &help.arguments);
            assert!(arguments.any(|it| it.name == *flag), "{flag} was not found");
        }
    });
}

#[test]
#[ignore = "needs the release; run cargo xtask test compat"]
fn every_flag_still_accepts_its_values() {
    each_release(|release, current| {
        let (mut seen, mut breaks, mut counts) = (BTreeSet::new(), Vec::new(), [0, 0]);
        for (command, help) in commands(release) {
            for flag in help.arguments.iter().filter(|it| it.takes_value) {
                // Commands that share a flag also share its variable and its values.
                let identity = (flag.variable.clone(), flag.possible_values.clone());
                if !flag.name.starts_with("--") || !seen.insert((flag.name.clone(), identity)) {
                    continue;
                }
                // clap checks the values that precede `--help`, and then runs nothing.
                let line = |value: &str| format!("{command} {}={value} --help", flag.name);
                let accepts =
                    |build: &Build, line: &str| build.command(line).outcome().status.success();
                let lines = match flag.possible_values.first() {
                    Some(first) => vec![line(first), line(&first.to_uppercase())],
                    None if accepts(release, &line(ANY_TEXT)) => vec![line(ANY_TEXT)],
                    None => SAMPLES.map(line).into(),
                };
                for line in lines {
                    let was_accepted = accepts(release, &line);
                    counts[usize::from(was_accepted)] += 1;
                    breaks.extend((was_accepted && !accepts(current, &line)).then_some(line));
                }
            }
        }
        println!("the release refused and accepted {counts:?}");
        assert!(!counts.contains(&0));
        assert_compatible("now refused", &breaks);
    });
}

#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn the_go_smartnats_variables_keep_their_effects() {
    each_release(|release, current| {
        let mut agent = Agent::new(&Netns::new());
        // With a value that is accepted, the agent logs what it ignores and fails on this.
        let absent = agent.state_dir().join("absent");
        let unset = |build: &Build| Help::parse(&build.command("run --help").run()).facts();
        let unset = [unset(release), unset(current)];
        let names = release.documented("docs/go-smartnat.md");
        let names: Vec<_> = names.iter().filter(|it| *it != "SNCTRLR_").collect();
        assert!(!names.is_empty());
        for name in names {
            let name = format!("SNCTRLR_{name}");
            let mut effects = |build: &Build, unset: &Facts| {
                agent.binary.clone_from(&build.binary);
                let mut facts = Facts::new();
                for value in ["1", "false", "127.0.0.2", "("] {
                    let mut note = |fact: &str| facts.insert(format!("with {value}, {fact}"));
                    let help = build.command("run --help").env(&name, value).run();
                    for default in Help::parse(&help).facts().difference(unset) {
                        note(default);
                    }
                    let mut run = agent.command("run");
                    run.env(&name, value).arg("--config").arg(&absent);
                    let output = run.outcome();
                    note(&format!("the {}", output.status));
                    if String::from_utf8_lossy(&output.stderr).contains(&name) {
                        note("the log names it");
                    }
                }
                facts
            };
            let released = effects(release, &unset[0]);
            let has_effect = released.iter().any(|fact| !fact.contains("exit status"));
            assert!(has_effect, "{name}: {released:?}");
            assert_compatible(&name, &lost(&released, &effects(current, &unset[1])));
        }
    });
}

/// No help names `SMARTNAT_LOG`.
#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn the_log_keeps_its_filter_and_keys() {
    each_release(|release, current| {
        // It notes that this variable is not needed, and then fails on the file.
        let agent = Agent::new(&Netns::new()).env("SNCTRLR_GW_ADDRESS_OFFSET", "1");
        let mut agent = agent.env("SMARTNAT_LOG_FORMAT", "json");
        let absent = agent.state_dir().join("absent");
        for (filter, lines) in [("", 2), ("smartnat=info", 2), ("smartnat=warn", 1)] {
            let [released, logged] = [release, current].map(|build| {
                agent.binary.clone_from(&build.binary);
                let mut run = agent.command("run");
                run.env("SMARTNAT_LOG", filter).arg("--config").arg(&absent);
                let log = run.outcome().stderr;
                let log = Deserializer::from_slice(&log).into_iter::<Value>();
                let log: Vec<_> = log.map(Result::unwrap).collect();
                assert_eq!(log.len(), lines, "with {filter:?}: {log:?}");
                shape("", &log.into())
            });
            assert_compatible(filter, &lost(&released, &logged));
        }
    });
}

//! `doctor` finds what is wrong with a node, and its fixes work.

use aya::programs::{SchedClassifier, TcAttachType, Xdp, XdpMode};
use smartnat_common::maps;
use smartnat_tests::{Agent, Gateway, Lab, Mode, Run, V4, binary, eventually_eq, smartnat};

use super::{parsed, text, unwrapped};

/// The exit code, and each check that is not in order, with its level.
fn complaints(agent: &Agent) -> (i32, String) {
    let (code, report) = parsed(agent, "doctor");
    let checks = report["checks"].as_array().unwrap().iter();
    let complaints = checks.filter(|it| it["level"] != "ok").map(|it| {
        assert!(it["level"] == "skip" || it["fix"].is_string(), "{it}");
        format!(
            "{} {}",
            it["level"].as_str().unwrap(),
            it["check"].as_str().unwrap()
        )
    });
    (code, complaints.collect::<Vec<_>>().join(", "))
}

#[track_caller]
pub fn expect(agent: &Agent, code: i32, listed: &str, words: &str) {
    eventually_eq("the complaints", (code, listed.to_owned()), || {
        complaints(agent)
    });
    assert!(
        unwrapped(&text(agent, "doctor").1).contains(words),
        "{words}"
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn each_fault_is_named_and_goes_away_with_its_fix() {
    let lab = Lab::new(Mode::Auto);
    expect(
        &lab.agent(),
        0,
        "skip agent, skip routes, skip node ports, skip capacity",
        "would use TC",
    );
    let mut gateway = Gateway::start(lab, &Gateway::web(&[0, 1]), &[]);
    let (agent, node) = (&mut gateway.agent, gateway.lab.node.clone());
    expect(agent, 0, "", "to 4 endpoints through pod0, pod1");

    node.sysctl("net.ipv4.ip_forward", "0");
    expect(agent, 0, "warn forwarding", "net.ipv4.ip_forward=1");
    node.forward();

    node.ip(&format!("route add blackhole {}", V4.pods[1]));
    expect(agent, 1, "fail routes", "no route to 10.244.2.5");
    node.ip(&format!("route del blackhole {}", V4.pods[1]));

    node.nft(
        "table ip cni { chain post { type nat hook postrouting priority 100; masquerade; }; }",
    );
    agent.set_flag("--snat-ports", "40000-40099");
    agent.restart();
    expect(
        agent,
        0,
        "warn snat ports, warn masquerade",
        "masquerades in cni/post",
    );
    node.sysctl("net.ipv4.ip_local_reserved_ports", "80,40000-40099");
    expect(agent, 0, "warn masquerade", "--snat-addresses");
    agent.set_flag("--snat-addresses", "203.0.113.11,2001:db8::11");
    agent.set_flag("--snat-ports", "20000-20001");
    agent.restart();
    expect(agent, 0, "", "no address that netfilter would");

    let client = gateway.lab.from(V4.allowed);
    for port in 4000..4006 {
        let flow = client.clone().source_port(port).udp(Gateway::at(V4));
        flow.unwrap().socket.send(b"x").unwrap();
    }
    expect(
        agent,
        0,
        "warn capacity",
        "100% of the source ports toward udp://10.244.",
    );
    agent
        .command("flows")
        .args(["--kill", "--object", "web"])
        .run();

    agent.kill();
    expect(
        agent,
        0,
        "warn agent, skip node ports",
        "start `smartnat run`",
    );
    node.ip(&format!(
        "route replace 10.244.2.0/24 dev {}",
        Lab::INSIDE[0]
    ));
    expect(
        agent,
        1,
        "warn agent, fail routes, skip node ports",
        "old route to 10.244.2.5",
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn other_programs_on_the_hooks_are_named() {
    let mut gateway = Gateway::start(Lab::new(Mode::Auto), &Gateway::web(&[0]), &[]);
    // Another agent's programs stand in for foreign ones.
    let other = Gateway::start(Lab::new(Mode::Xdp), &Gateway::web(&[0]), &[]);
    expect(&other.agent, 0, "", "ext0, pod0, pod1: XDP");
    let mut xdp = Xdp::from_pin(
        other.agent.pin(maps::program::XDP),
        aya_obj::programs::XdpAttachType::Interface,
    )
    .unwrap();
    let mut tc = SchedClassifier::from_pin(other.agent.pin(maps::program::TC_L3)).unwrap();
    let node = gateway.lab.node.clone();
    node.enter(|| {
        drop(aya::programs::tc::qdisc_add_clsact(Lab::OUTSIDE));
        tc.attach(Lab::OUTSIDE, TcAttachType::Ingress).unwrap();
    });
    expect(
        &gateway.agent,
        0,
        "",
        "on ext0 sees only what smartnat passes",
    );
    node.enter(|| xdp.attach(Lab::INSIDE[0], XdpMode::Driver).unwrap());
    expect(
        &gateway.agent,
        0,
        "warn hooks",
        "another XDP program runs first on pod0",
    );
    gateway.agent.kill();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn missing_capabilities_and_a_plain_folder_fail() {
    let (lab, folder) = (Lab::new(Mode::Auto), smartnat_tests::Folder::scratch());
    let mut doctor = lab.node.command("setpriv");
    doctor
        .args(["--bounding-set=-bpf,-sys_admin", "--inh-caps=-all"])
        .arg(binary());
    doctor
        .args(["doctor", "--pin-dir"])
        .arg(folder.join("pins"));
    let output = doctor
        .arg("--state-dir")
        .arg(folder.join("state"))
        .outcome();
    let report = String::from_utf8(output.stdout).unwrap();
    println!("{report}");
    assert_eq!(output.status.code(), Some(1));
    for expected in [
        "FAIL capabilities this process lacks BPF Fix:",
        "FAIL bpffs",
        "2 failures",
    ] {
        assert!(unwrapped(&report).contains(expected), "{expected}");
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn every_command_works_with_the_capabilities_of_the_agents_pod() {
    let gateway = Gateway::start(Lab::new(Mode::Auto), &Gateway::web(&[0]), &[]);
    let _stream = gateway.lab.from(V4.allowed).tcp(Gateway::at(V4)).unwrap();
    for (line, expected) in [
        ("doctor", "0 failures, 0 warnings"),
        (
            "explain --from 198.51.100.7 tcp://203.0.113.10:8000",
            "FORWARD",
        ),
        ("top", "default/web"),
        ("trace --duration 1s --pcap -", "\n\r\r\n"),
        ("flows", "1 flow."),
        ("flows --kill --port 8000", "Ended 1 flow."),
    ] {
        let mut command = gateway.lab.node.command("setpriv");
        command.args([
            "--bounding-set=-all,+bpf,+net_admin,+perfmon",
            "--inh-caps=-all",
        ]);
        command.arg(binary()).args(line.split(' '));
        command.arg("--pin-dir").arg(gateway.agent.pin_dir());
        let printed = command
            .arg("--state-dir")
            .arg(gateway.agent.state_dir())
            .run();
        assert!(printed.contains(expected), "{line}: {printed}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = smartnat().args(["completions", "bash"]).run();
    let complete = |words: &str, previous: &str, last: &str| {
        let ask = format!(
            "COMP_WORDS=({words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _smartnat smartnat {last} {previous}; echo \"${{COMPREPLY[@]}}\""
        );
        std::process::Command::new("bash")
            .input(&format!("{script}\n{ask}\n"))
            .run()
    };
    assert_eq!(complete("smartnat", "smartnat", "expl"), "explain\n");
    assert_eq!(complete("smartnat trace", "trace", "--pc"), "--pcap\n");
}

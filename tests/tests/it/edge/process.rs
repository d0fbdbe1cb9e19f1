//! The edge as a process: its link to the agent, its replacement, its account and its Secrets.

use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use smartnat_tests::edge::{
    Edge, EdgeLab, Identity, Ingress, Patch, Request, Visitor, http_tunnel, secret,
};
use smartnat_tests::{
    Folder, Lab, Mode, Run, V4, V6, eventually, eventually_eq, smartnat, to_yaml,
};

use crate::cluster;
use crate::operate::metrics::{documented_for_edge, names, read};

const URL: &str = "http://a.test/";
const ACCOUNT: u32 = 61_234;

/// Clients that open a connection for each request.
#[derive(Default)]
struct Load {
    answered: AtomicUsize,
    is_over: AtomicBool,
}

/// Ends the load, also when the test fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

impl Load {
    /// Returns how many requests were made. Any that fails fails the test.
    fn during(visitors: [Visitor; 2], test: impl FnOnce(&Self)) -> usize {
        let load = Self::default();
        thread::scope(|scope| {
            for visitor in visitors {
                let ending = Ending(&load);
                scope.spawn(move || {
                    let Ending(load) = &ending;
                    while !load.is_over.load(SeqCst) {
                        assert_eq!(visitor.get(URL).status, 200);
                        load.answered.fetch_add(1, SeqCst);
                    }
                });
            }
            let _ending = Ending(&load);
            test(&load);
        });
        load.answered.into_inner()
    }

    #[track_caller]
    fn goes_on(&self) {
        let enough = self.answered.load(SeqCst) + 20;
        eventually_eq("requests are answered", true, || {
            assert!(!self.is_over.load(SeqCst), "a request has failed");
            self.answered.load(SeqCst) >= enough
        });
    }
}

fn served(edge: &Edge) -> f64 {
    edge.metric("smartnat_edge_requests_total", &["host=\"a.test\""])
}

fn connected(lab: &EdgeLab) -> Option<f64> {
    read(&lab.agent, "edge_connected", "")
}

/// The edge's command, under an account without any privilege.
fn unprivileged(lab: &EdgeLab, edge: &Edge, uid: u32) -> Command {
    let mut command = lab.net.node.command("setpriv");
    command.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
    command.args([
        "--clear-groups",
        "--no-new-privs",
        "--bounding-set=-all",
        "--pdeathsig=keep",
    ]);
    command.arg(&edge.binary).arg("edge").args(&edge.args);
    command
}

#[track_caller]
fn wait_for_certificate(lab: &EdgeLab, expected: &Identity) {
    eventually_eq("the certificate", Some(expected.der()), || {
        lab.visitor().certificate("a.test").ok()
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn no_request_fails_while_the_edge_or_the_agent_is_replaced() {
    let mut lab = EdgeLab::start();
    lab.apply(&[http_tunnel("site", "a.test", "web")]);
    let visitors = || [lab.from(V4.allowed), lab.from(V6.allowed)];
    let (first, second) = (visitors(), visitors());
    let mut next = lab.another_edge();
    let requests = Load::during(first, |load| {
        // The new edge first, as in a cluster.
        let mut socket = lab.visitor().http1(URL).unwrap();
        assert_eq!(socket.upgrade(URL).unwrap().status, 101);
        load.goes_on();
        next.restart();
        lab.edge.process().signal(Signal::SIGTERM);
        load.goes_on();
        socket.echo("the old edge drains").unwrap();
        drop(socket);
        assert!(lab.edge.process().wait().success());
        assert!(served(&next) > 0.0);

        // The old edge first, as under systemd. It serves on while a connection keeps it.
        let mut socket = lab.visitor().http1(URL).unwrap();
        assert_eq!(socket.upgrade(URL).unwrap().status, 101);
        next.process().signal(Signal::SIGTERM);
        eventually_eq("it drains", true, || next.get("/readyz").is_err());
        load.goes_on();
        drop(socket);
        assert!(next.process().wait().success());
        let mut waiting = lab.visitor().http1(URL).unwrap();
        waiting.start(&Request::get(URL)).unwrap();
        lab.edge.restart();
        assert_eq!(waiting.reply().unwrap().status, 200);
        load.goes_on();
    });
    eventually_eq("the total of three edges", json!(requests + 1), || {
        lab.agent.status_of("site")["counters"]["responses"]["2xx"].take()
    });

    Load::during(second, |load| {
        // Both at once, as a package's upgrade does.
        lab.agent.kill();
        eventually_eq("the edge has noticed", true, || {
            lab.edge.log().contains("the agent has gone")
        });
        lab.edge.process().signal(Signal::SIGTERM);
        load.goes_on();
        lab.agent.restart();
        assert!(lab.edge.process().wait().success());
        lab.edge.restart();
        load.goes_on();

        next.restart();
        lab.agent.kill();
        load.goes_on();
        lab.agent.restart();
        eventually_eq("both edges are back", [2, 2], || {
            [&lab.edge, &next].map(|it| {
                it.log()
                    .rsplit(" starting")
                    .next()
                    .unwrap()
                    .matches("connected to the agent")
                    .count()
            })
        });
        lab.wait_for_ready("site");
        eventually_eq("only the newest edge gets requests", true, || {
            let before = served(&lab.edge);
            load.goes_on();
            served(&lab.edge) == before
        });
    });

    let before = served(&lab.edge);
    next.kill();
    assert_eq!(lab.visitor().get(URL).status, 200);
    eventually_eq("the older edge has taken over", before + 1.0, || {
        served(&lab.edge)
    });
    assert_eq!(connected(&lab), Some(1.0));

    lab.edge.kill();
    assert_eq!(
        lab.wait_for_condition("site", "False")["reason"],
        "EdgeNotRunning"
    );
    assert_eq!(
        lab.visitor().tcp(80).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    assert_eq!(connected(&lab), Some(0.0));
    let explained = lab
        .agent
        .command("explain")
        .args(["--from", "198.51.100.7", URL])
        .outcome();
    assert_eq!(explained.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&explained.stdout).contains("none runs on this node"));
}

#[test]
#[ignore = "needs root and promtool; run cargo xtask test"]
fn an_unprivileged_edge_follows_its_secrets_and_explains_itself() {
    let mut lab = EdgeLab::new(Lab::new(Mode::Auto));
    let home = Folder::scratch();
    std::os::unix::fs::chown(&*home, Some(ACCOUNT), None).unwrap();
    let check_ready = || {
        let mut command = smartnat();
        command
            .args(["edge", "--check-ready", "--ready-file"])
            .arg(home.join("ready"));
        command.outcome().status.code()
    };
    lab.write_yaml("");
    lab.agent.set_flag("--edge-user", ACCOUNT.to_string());
    lab.agent.restart();
    lab.edge.set_flag("--access-log", "off");
    lab.edge.set_flag("--workers", "1");

    let mut strict = lab.edge.command();
    strict.arg("--require-domain");
    let stranger = unprivileged(&lab, &lab.edge, ACCOUNT + 1);
    for (mut command, expected) in [
        (stranger, "--edge-user 61235"),
        (strict, "without --require-domain"),
    ] {
        let output = command.outcome();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && log.contains(expected),
            "{log}"
        );
    }
    // The credentials refuse it too, as on a file system without ACLs.
    let socket = lab.agent.state_dir().join("edge/agent.sock");
    fs::set_permissions(socket, fs::Permissions::from_mode(0o666)).unwrap();
    let log = unprivileged(&lab, &lab.edge, ACCOUNT + 1).outcome().stderr;
    assert!(String::from_utf8_lossy(&log).contains("the user 61235 may not run an edge"));
    lab.agent.restart();
    assert_eq!((connected(&lab), check_ready()), (Some(0.0), Some(1)));
    lab.edge.set_flag("--ready-file", home.join("ready"));
    lab.edge.spawn_as(unprivileged(&lab, &lab.edge, ACCOUNT));
    lab.edge.wait_ready();
    eventually_eq("the exec probe", Some(0), check_ready);

    let site = Ingress::new("site")
        .path("a.test", "/", "a")
        .tls("a.test", "tls")
        .object();
    let private =
        http_tunnel("private", "b.test", "b").with("spec.allowedSources", json!([V4.allowed]));
    let (old, new) = (lab.ca.issue(&["a.test"]), lab.ca.issue(&["a.test"]));
    let with = |tls: Value| {
        [
            site.clone(),
            private.clone(),
            tls,
            secret("other", &[("key", "hunter2")]),
        ]
    };
    lab.apply(&with(old.secret("tls")));
    assert_eq!(lab.visitor().certificate("a.test").unwrap(), old.der());
    lab.write_yaml(&to_yaml(&with(new.secret("tls"))));
    wait_for_certificate(&lab, &new);
    lab.write_yaml("data: [hunter2");
    eventually_eq("the edge's warning", true, || {
        lab.edge.log().contains("not valid YAML")
    });
    assert_eq!(lab.visitor().get("https://a.test/").status, 200);

    let explain = |from: IpAddr, rest: &[&str]| {
        let mut command = lab.agent.command("explain");
        let output = command
            .args(["--from", &from.to_string()])
            .args(rest)
            .outcome();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (code, text) = explain(
        V4.allowed,
        &["HTTPS://a.test/x", "--method", "post", "--header", "A: b"],
    );
    let verdict = format!("FORWARD to {}:80", V4.pods[0]);
    assert!(
        code == Some(0) && text.contains("Kernel") && text.contains(&verdict),
        "{text}"
    );
    let (code, text) = explain(V4.denied, &["http://b.test", "-o", "json"]);
    let refusal: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        json!([
            code,
            refusal["verdict"],
            refusal["status"],
            refusal["object"],
            refusal["kernel"]["verdict"]
        ]),
        json!([1, "Refuse", 403, "Tunnel/default/private", "Forward"])
    );
    assert_eq!(
        explain(V4.allowed, &["tls://a.test", "--method", "GET"]).0,
        Some(2)
    );

    assert_eq!(lab.from(V4.denied).get("http://b.test/").status, 403);
    let (_, page) = lab.edge.get("/metrics").unwrap();
    Command::new("promtool")
        .args(["check", "metrics"])
        .input(&page)
        .run();
    assert_eq!(names(&page), documented_for_edge());

    lab.apply(&with(
        new.secret("tls")
            .with("data", json!({"tls.key": "hunter2"})),
    ));
    assert_eq!(lab.visitor().get("http://b.test/").status, 200);
    let careless = lab.visitor().trusting_anything();
    assert_eq!(careless.get("https://a.test/").status, 503);
    let status = lab.agent.status().to_string();
    assert!(
        status.contains("InvalidSecret") && status.contains("is not base64"),
        "{status}"
    );

    let state = lab.agent.state_dir();
    let copies = fs::read_dir(state.join("last-good")).unwrap();
    let copies: String = copies
        .map(|it| fs::read_to_string(it.unwrap().path()).unwrap())
        .collect();
    assert!(copies.contains("b.test"));
    for text in [copies, status, lab.agent.log(), lab.edge.log()] {
        assert!(
            !text.contains("hunter2") && !text.contains("aHVudGVyMg"),
            "{text}"
        );
    }
    for entry in fs::read_dir(&state).unwrap().map(Result::unwrap) {
        let (found, is_shared) = (entry.metadata().unwrap(), entry.file_name() == "edge");
        assert_eq!(
            (found.uid(), found.mode() & 0o007),
            (0, if is_shared { 5 } else { 0 }),
            "{entry:?}"
        );
    }
    assert_eq!(state.join("edge/acme").metadata().unwrap().uid(), ACCOUNT);
    assert!(lab.edge.terminate().success());
    assert_eq!(check_ready(), Some(1));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn secrets_of_a_cluster_are_followed_through_an_outage() {
    let (net, mut cluster) = (Lab::new(Mode::Auto), cluster::start());
    let agent = cluster::join(net.agent(), &cluster, "nat-1", "all");
    let mut lab = EdgeLab::with_agent(net, agent);
    lab.edge.set_flag("--kubeconfig", cluster.kubeconfig());
    let lab = lab.started();
    let site = http_tunnel("site", "a.test", "web").with("spec.tlsTermination.secretName", "tls");
    let identities = [(); 3].map(|()| lab.ca.issue(&["a.test"]));
    lab.apply_to(&cluster, &[identities[0].secret("tls"), site]);
    wait_for_certificate(&lab, &identities[0]);
    cluster.apply(&to_yaml(&[identities[1].secret("tls")]));
    wait_for_certificate(&lab, &identities[1]);

    // An edge that starts without its Secrets leaves the traffic to one that has them.
    cluster.stop_api_server();
    let mut next = lab
        .another_edge()
        .flag("--kubeconfig", cluster.kubeconfig());
    next.spawn();
    eventually_eq("the outage is noticed", true, || {
        next.log().contains("connected to the agent")
            && lab.edge.log().contains("cannot watch Secrets")
    });
    assert_eq!(lab.visitor().get("https://a.test/").status, 200);
    assert_eq!(next.get("/readyz").unwrap().0, 503);
    cluster.start_api_server();
    next.wait_ready();
    cluster.apply(&to_yaml(&[identities[2].secret("tls")]));
    wait_for_certificate(&lab, &identities[2]);

    cluster.kubectl("delete secret tls");
    assert_eq!(
        lab.wait_for_condition("site", "False")["reason"],
        "SecretNotFound"
    );
    eventually("the host is closed", || {
        match lab.visitor().get(URL).status {
            503 => Ok(()),
            other => Err(other),
        }
    });
}

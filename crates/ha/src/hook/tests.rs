use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);
const NEVER: Duration = Duration::from_secs(3600);
const SOON: Duration = Duration::from_millis(5);
const ONCE: Timing = Timing {
    timeout: NEVER,
    first_retry: NEVER,
    last_retry: NEVER,
    repeat: NEVER,
};

struct Running {
    desired: watch::Sender<BTreeMap<IpAddr, Call>>,
    outcomes: watch::Receiver<Outcomes>,
    metrics: Registry,
}

impl Running {
    fn start(hook: Option<&str>, timing: Timing) -> Self {
        let (desired, receiver) = watch::channel(BTreeMap::new());
        let (sender, outcomes) = watch::channel(Outcomes::new());
        let (hook, metrics) = (hook.map(|it| it.parse().unwrap()), Registry::new());
        let caller = Caller::new(hook, timing, &metrics, sender);
        tokio::spawn(async move { caller.follow(receiver).await });
        Self {
            desired,
            outcomes,
            metrics,
        }
    }

    fn want(&self, hosts: impl IntoIterator<Item = u8>, term: u32) {
        let call = Call {
            node: "a b;$(c)".into(),
            interface: "eth1".into(),
            term,
            is_source: false,
        };
        let calls = hosts.into_iter().map(|it| (address(it), call.clone()));
        self.desired.send_replace(calls.collect());
    }

    async fn outcome(&self, host: u8) -> Result<(), String> {
        let read = || self.outcomes.borrow().get(&address(host)).cloned();
        until(|| read().is_some()).await;
        read().unwrap()
    }

    fn count(&self, outcome: &str) -> f64 {
        let families = self.metrics.gather();
        let mut series = families[0].get_metric().iter();
        let series = series.find(|it| it.get_label()[0].value() == outcome);
        series.unwrap().get_counter().get_value()
    }
}

fn address(host: u8) -> IpAddr {
    [203, 0, 113, host].into()
}

async fn until(mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            sleep(SOON).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap();
}

/// A child writes the file. If this process did, another test's fork could hold it open for
/// writing, and running it would fail.
fn script(folder: &Path, body: &str) -> String {
    let path = folder.join("hook");
    let text = format!("#!/bin/sh\ncd '{}'\n{body}\n", folder.display());
    let mut write = std::process::Command::new("sh");
    write.args(["-c", r#"printf %s "$1" > "$0""#]).arg(&path);
    assert!(write.arg(text).status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.to_str().unwrap().into()
}

fn lines(path: PathBuf) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

fn runs(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_program_gets_its_arguments_unchanged_and_again_for_a_new_term() {
    let folder = tempfile::tempdir().unwrap();
    let hook = script(folder.path(), r#"IFS='|'; echo "$*" >> calls"#);
    let running = Running::start(Some(&hook), ONCE);
    for (hosts, term, calls) in [(1..=1, 1, 1.0), (1..=2, 1, 2.0), (2..=2, 2, 3.0)] {
        running.want(hosts, term);
        until(|| running.count("ok") == calls).await;
    }
    let expected = [(1, 1), (2, 1), (2, 2)]
        .map(|(host, term)| format!("203.0.113.{host}|a b;$(c)|eth1|{term}|public"));
    assert_eq!(lines(folder.path().join("calls")), expected);
    assert_eq!(*running.outcomes.borrow(), [(address(2), Ok(()))].into());
}

#[tokio::test]
async fn a_failure_is_one_short_line_and_is_retried_and_a_success_is_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let body = r"[ -e mended ] && exit
        head -c 200000 /dev/zero | tr '\0' x; head -c 200000 /dev/zero | tr '\0' y >&2
        printf '\n\033[31maccess\r\ndenied\n' >&2; exit 3";
    let timing = Timing {
        first_retry: SOON,
        last_retry: SOON,
        repeat: SOON,
        ..ONCE
    };
    let running = Running::start(Some(&script(folder.path(), body)), timing);
    running.want([1], 1);
    let why = running.outcome(1).await.unwrap_err();
    assert!(why.contains("exited with status 3: ...yyy"), "{why}");
    assert!(why.ends_with("y [31maccess denied") && why.len() < 500);
    fs::write(folder.path().join("mended"), "").unwrap();
    until(|| running.count("ok") >= 2.0).await;
    assert_eq!(running.outcome(1).await, Ok(()));
}

#[tokio::test]
async fn few_calls_run_at_once_and_a_cancelled_one_loses_its_children() {
    let folder = tempfile::tempdir().unwrap();
    let hook = script(folder.path(), "sleep 100 & echo $! >> pids; wait");
    let running = Running::start(Some(&hook), ONCE);
    let pids = || lines(folder.path().join("pids"));
    running.want(1..=100, 1);
    until(|| pids().len() >= MAX_CALLS).await;
    assert!(pids().iter().all(|pid| runs(pid)));
    running.want([], 1);
    until(|| !pids().iter().any(|pid| runs(pid))).await;
    assert_eq!(pids().len(), MAX_CALLS);
    assert!(running.outcomes.borrow().is_empty());
}

#[tokio::test]
async fn each_way_to_fail_names_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let slow = script(folder.path(), "exec sleep 100");
    let folder = folder.path().to_str();
    for (hook, limit, cause) in [
        (None, NEVER, "--address-hook PROGRAM"),
        (Some("/no/such/hook --flag"), NEVER, "takes no arguments"),
        (folder, NEVER, "make it executable"),
        (Some(slow.as_str()), SOON, "did not finish in 5ms"),
    ] {
        let timing = Timing {
            timeout: limit,
            ..ONCE
        };
        let running = Running::start(hook, timing);
        running.want([1], 1);
        let why = running.outcome(1).await.unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

#[tokio::test]
async fn a_url_gets_json_and_its_answer_is_judged() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    let running = Running::start(Some(&format!("http://{server}/move?token=secret")), ONCE);
    let endless = format!("HTTP/1.1 500 Oops\r\n\r\n{}", "z".repeat(2 * MAX_OUTPUT));
    for (host, (answer, cause)) in (1..).zip([
        ("HTTP/1.1 204 No Content\r\n\r\n", None),
        (
            "HTTP/1.1 403 No\r\nContent-Length: 8\r\n\r\nnot\nmine",
            Some("/move answered 403 Forbidden: not mine"),
        ),
        (endless.as_str(), Some("zzz")),
        ("SSH-2.0-OpenSSH\r\n", Some("gave no HTTP answer")),
    ]) {
        running.want([host], 7);
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"}") {
            assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
        }
        let request = String::from_utf8(request).unwrap();
        let (head, body) = request.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("POST /move?token=secret HTTP/1.1\r\n"));
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(body).unwrap(),
            serde_json::json!({"address": address(host), "node": "a b;$(c)", "interface": "eth1",
                "term": 7, "kind": "public"})
        );
        stream.write_all(answer.as_bytes()).await.unwrap();
        match (running.outcome(host).await, cause) {
            (Ok(()), None) => {}
            (Err(why), Some(cause)) if why.contains(cause) && !why.contains("secret") => {}
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn any_text_is_a_hook_that_reads_back_or_an_error() {
    let shown = |text: &str| text.parse::<Hook>().map(|hook| hook.to_string());
    assert_eq!(shown("HTTP://[::1]:81?a").unwrap(), "http://[::1]:81/");
    assert_eq!(shown("./odd://name").unwrap(), "./odd://name");
    for wrong in [" ", "https://a", "http://", "http://:80", "http://u:p@a"] {
        assert!(shown(wrong).is_err(), "{wrong}");
    }
    for port in ["0", "65536", "x"] {
        assert!(shown(&format!("http://a:{port}")).is_err(), "{port}");
    }
    let parts = [
        "[", "]", "::1", ":", "80", "/", "?", "#", "@", "a", "é", " ",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let rest = (0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]);
        let text: String = ["http://"].into_iter().chain(rest).collect();
        if let Ok(first) = shown(&text) {
            assert_eq!(shown(&first), Ok(first), "{text}");
        }
    }
}

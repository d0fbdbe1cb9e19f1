//! Edits and pods that come and go disturb no client.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;
use smartnat_tests::edge::{EdgeLab, Ingress, Load, Patch, RawServer, Request, Upstream, service};
use smartnat_tests::{Run, V4, eventually, eventually_eq, http, to_yaml};

use super::common::{lab_with, site, wildcard};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_websocket_lives_through_edits_of_other_ingresses() {
    hold_a_websocket(30);
}

#[test]
#[ignore = "needs root and time; run cargo xtask test --long"]
fn a_websocket_lives_through_a_thousand_edits_and_memory_stays_flat() {
    hold_a_websocket(1000);
}

fn hold_a_websocket(edits: usize) {
    let lab = EdgeLab::start();
    let chat = Ingress::new("chat").path("chat.lab.test", "/", "a");
    let chat = chat.tls("chat.lab.test", "tls").object();
    lab.apply(&[chat.clone(), wildcard(&lab)]);
    let (visitor, url) = (lab.visitor(), "https://chat.lab.test/");
    let mut socket = visitor.http1(url).unwrap();
    let accepted = socket.upgrade(url).unwrap();
    assert_eq!(accepted.status, 101, "{accepted:?}");
    assert_ne!(accepted.header("sec-websocket-accept"), "");

    let mut warm = 0;
    for edit in 0..edits {
        // Each edit brings a host and a certificate, and takes the previous ones away.
        let host = format!("other-{edit}.lab.test");
        let other = Ingress::new("other")
            .path(&host, "/", "b")
            .tls(&host, "tls");
        lab.write_yaml(&to_yaml(&[chat.clone(), other.object(), wildcard(&lab)]));
        eventually(&format!("{host} is served"), || {
            match visitor.try_send(&format!("https://{host}/")) {
                Ok(reply) if reply.pod() == "b" => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
        socket.echo(&host).unwrap();
        if edit == edits / 5 {
            warm = lab.edge.heap_kib();
        }
    }
    let grown = lab.edge.heap_kib().saturating_sub(warm);
    assert!(grown < 2048, "the edge grew by {grown} KiB from {warm}");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn pods_that_exit_before_their_endpoints_go_cost_no_request() {
    let lab = EdgeLab::start();
    let start = |pod: usize, name: &str| Some(Upstream::start(&lab.net.pods[pod], name, 81));
    let mut pods = [start(0, "old"), start(1, "old")];
    let app = [site("app", "app"), wildcard(&lab)];
    lab.apply(&[&app[..], &service("app", 81, &V4.pods)].concat());
    let (visitor, url) = (lab.visitor(), "https://app.lab.test/");
    let all_succeed = || {
        for number in 0..10 {
            let text = number.to_string();
            assert_eq!(visitor.send(Request::post(url, &*text)).seen().body, text);
            assert_eq!(visitor.get(url).status, 200);
        }
    };
    for pod in [0, 1] {
        all_succeed();
        pods[pod] = None;
        all_succeed();
        pods[pod] = start(pod, "new");
    }
    assert_eq!(visitor.get(url).pod(), "new");
    assert!(lab.edge.metric("smartnat_edge_upstream_retries_total", &[]) > 0.0);

    drop(pods);
    assert_eq!(visitor.get(url).status, 502);
    lab.apply(&[&app[..], &service("app", 81, &[])].concat());
    assert_eq!(visitor.get(url).status, 503);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_connection_that_closes_as_it_is_reused_repeats_only_what_is_safe() {
    let lab = lab_with(&[("--workers", "1")]);
    let (arrivals, closed) = (
        Arc::new(Mutex::new(Vec::new())),
        Arc::new(AtomicUsize::new(0)),
    );
    let (record, count) = (arrivals.clone(), closed.clone());
    // It answers a connection's first request as if it stayed open, and never a second.
    let _pod = RawServer::start(&lab.net.pods[0], 81, move |mut socket| {
        for is_first in [true, false] {
            let Ok(request) = http::read(&socket) else {
                return;
            };
            record.lock().unwrap().push(request.start[1].clone());
            if is_first {
                let reply = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
                std::io::Write::write_all(&mut socket, reply).unwrap();
            }
            if request.start[1] == "/then-close" {
                drop(socket);
                count.fetch_add(1, Ordering::SeqCst);
                return;
            }
        }
    });
    let app = [site("app", "app"), wildcard(&lab)];
    lab.apply(&[&app[..], &service("app", 81, &V4.pods[..1])].concat());
    let visitor = lab.visitor();
    let status = |method, path: &str, body: &str| {
        let mut request = Request::new(method, &format!("http://app.lab.test{path}"));
        request.body = body.into();
        visitor.send(request).status
    };
    let times = |path: &str| {
        arrivals
            .lock()
            .unwrap()
            .iter()
            .filter(|it| *it == path)
            .count()
    };

    assert_eq!(status("GET", "/then-close", ""), 200);
    eventually_eq("closed", 1, || closed.load(Ordering::SeqCst));
    assert_eq!((status("POST", "/unsent", "x"), times("/unsent")), (200, 1));
    assert_eq!((status("GET", "/get", ""), times("/get")), (200, 2));
    assert_eq!((status("POST", "/post", "x"), times("/post")), (502, 1));
    assert_eq!(status("GET", "/", ""), 200);
    assert_eq!((status("POST", "/empty", ""), times("/empty")), (502, 1));
}

#[test]
#[ignore = "needs root and h2load; run cargo xtask test"]
fn under_load_an_edited_route_is_answered_by_the_old_or_the_new_backend() {
    let lab = EdgeLab::start();
    // The Service is new with each edit, so its pods must arrive with the route.
    let objects = |edit: usize| -> Vec<Value> {
        let name = format!("app-{edit}");
        let added = (0..edit).map(|it| site(&format!("added-{it}"), "web"));
        let app = site("app", &name).with("spec.description", edit.to_string());
        (service(&name, 80, &[V4.pods[edit % 2]]).into_iter())
            .chain([app, wildcard(&lab)])
            .chain(added)
            .collect()
    };
    lab.apply(&objects(0));
    let (url, is_done) = ("https://app.lab.test/", AtomicBool::new(false));
    let mut kept = lab.visitor().http1(url).unwrap();
    thread::scope(|scope| {
        for protocol in [&["--h1"][..], &["-m4"]] {
            let (lab, is_done) = (&lab, &is_done);
            scope.spawn(move || {
                for _ in 0..200 {
                    let report = lab.h2load(url).args(protocol).args(["-c2", "-n200"]).run();
                    assert_eq!(Load::parse(&report).classes, [200, 0, 0, 0], "{report}");
                    if is_done.load(Ordering::SeqCst) {
                        break;
                    }
                }
            });
        }
        for edit in 1..=6 {
            lab.apply(&objects(edit));
            assert_eq!(kept.send(url).unwrap().pod(), ["a", "b"][edit % 2]);
        }
        is_done.store(true, Ordering::SeqCst);
    });
    let pooled: usize = lab.pods.iter().map(Upstream::accepted).sum();
    assert!(pooled * 2 < lab.requests(), "{pooled} connections to pods");
}

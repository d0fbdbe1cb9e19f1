//! Large and long messages.

use std::io::{self, Write};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use flate2::write::GzDecoder;
use http::Response;
use hyper::body::Frame;
use serde_json::json;
use smartnat_tests::edge::{Body, EdgeLab, RawServer, Request, Upstream, service};
use smartnat_tests::{V4, eventually_eq, scaled};
use tokio::sync::mpsc::UnboundedSender;

use super::common::{guarded, lab_with, site, wildcard};

type Feed = UnboundedSender<Frame<Bytes>>;

/// Answers `path` with a body that the test feeds. Each request yields its feed.
fn endless(pod: &Upstream, path: &str, content_type: &'static str) -> mpsc::Receiver<Feed> {
    let (hand_over, feeds) = mpsc::channel();
    let hand_over = Mutex::new(hand_over);
    pod.on(path, move |_| {
        let (feed, body) = Body::channel();
        hand_over.lock().unwrap().send(feed).unwrap();
        let response = Response::builder().header("content-type", content_type);
        response.body(body).unwrap()
    });
    feeds
}

fn next(feeds: &mpsc::Receiver<Feed>) -> Feed {
    feeds.recv_timeout(scaled(Duration::from_secs(20))).unwrap()
}

fn send(feed: &Feed, text: &str) {
    feed.send(Frame::data(text.to_owned().into())).unwrap();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn only_silence_times_out() {
    let lab = lab_with(&[("--upstream-timeout", "2s"), ("--idle-timeout", "2s")]);
    let feeds = endless(&lab.pods[0], "/feed", "text/plain");
    let silent = endless(&lab.pods[0], "/silent", "text/plain");
    let _mute = RawServer::start(&lab.net.pods[1], 81, |mut socket| {
        let _ = io::copy(&mut socket, &mut io::sink());
    });
    let mute = service("mute", 81, &V4.pods[1..]);
    lab.apply(
        &[
            &mute[..],
            &[wildcard(&lab), site("app", "a"), site("mute", "mute")],
        ]
        .concat(),
    );
    let visitor = lab.visitor();
    let start = |request: Request| {
        let mut connection = visitor.http1(&request.url).unwrap();
        connection.start(&request).unwrap();
        connection
    };
    let upload = || Request::new("PUT", "https://app.lab.test/").header("content-length", "30");

    let mut stalled = start(upload());
    let mut unanswered = start("https://mute.lab.test/".into());
    let mut abandoned = start("https://app.lab.test/silent".into());
    let _kept_open = next(&silent);
    let mut download = start("https://app.lab.test/feed".into());
    let (mut steady, feed) = (start(upload()), next(&feeds));
    for _ in 0..30 {
        thread::sleep(Duration::from_millis(100));
        steady.write("x").unwrap();
        send(&feed, "y");
    }
    drop(feed);
    assert_eq!(steady.reply().unwrap().seen().length, 30);
    assert_eq!(download.reply().unwrap().text(), "y".repeat(30));

    assert_eq!(unanswered.reply().unwrap().status, 504);
    assert_eq!(stalled.reply().unwrap().status, 408);
    assert_eq!(abandoned.head().unwrap().status, 200);
    assert!(abandoned.is_closed(), "a cut body must not look whole");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn each_event_arrives_before_the_next_and_a_client_that_leaves_frees_the_pod() {
    let lab = EdgeLab::start();
    let compress = json!({"type": "compress-response", "config": {"algorithms": ["gzip"]}});
    let policy = json!({"on_http_response": [{"actions": [compress]}]});
    lab.apply(&[wildcard(&lab), guarded("app", policy)]);
    let (visitor, pod) = (lab.visitor(), &lab.pods[0]);

    for (path, kind) in [("/events", "text/event-stream"), ("/lines", "text/plain")] {
        let feeds = endless(pod, path, kind);
        let request = Request::get(&format!("https://app.lab.test{path}"));
        let mut client = visitor.http1(&request.url).unwrap();
        client
            .start(&request.header("accept-encoding", "gzip"))
            .unwrap();
        let feed = next(&feeds);
        let is_gzip = client.head().unwrap().header("content-encoding") == "gzip";
        assert!(is_gzip || kind == "text/event-stream");
        let (mut sent, mut plain, mut gzip) =
            (String::new(), Vec::new(), GzDecoder::new(Vec::new()));
        for number in 0..5 {
            let event = format!("data: {number}\n\n");
            send(&feed, &event);
            sent += &event;
            while plain != sent.as_bytes() {
                let chunk = client.chunk().unwrap().unwrap();
                if is_gzip {
                    gzip.write_all(&chunk).and_then(|()| gzip.flush()).unwrap();
                    plain.clone_from(gzip.get_ref());
                } else {
                    plain.extend(chunk);
                }
            }
        }
        // The pod sends nothing more, so only the client's leaving can end this.
        drop(client);
        eventually_eq("the pod's connections", 0, || pod.open());
    }

    let feeds = endless(pod, "/reset", "text/plain");
    let client = visitor.http2("https://app.lab.test").unwrap();
    let head = http::Request::get("https://app.lab.test/reset")
        .body(())
        .unwrap();
    let response = client.run(async {
        let mut sender = client.sender.clone().ready().await.unwrap();
        Ok(sender.send_request(head, true).unwrap().0.await.unwrap())
    });
    let _feed = next(&feeds);
    assert_eq!(pod.open(), 1);
    drop(response);
    eventually_eq("the pod's connections", 0, || pod.open());
    assert_eq!(client.send("https://app.lab.test/").unwrap().status, 200);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn large_heads_and_bodies_pass_and_split_cookies_are_joined() {
    let lab = EdgeLab::start();
    lab.apply(&[wildcard(&lab), site("app", "a")]);
    let cookie = "c".repeat(4096);
    let value = cookie.clone();
    lab.pods[0].on("/large", move |_| {
        let response = (0..4).fold(Response::builder(), |it, _| it.header("set-cookie", &value));
        response.body("z".repeat(3 << 20).into()).unwrap()
    });
    let (visitor, origin) = (lab.visitor(), "https://app.lab.test");
    let (mut first, second) = (
        visitor.http1(origin).unwrap(),
        visitor.http2(origin).unwrap(),
    );

    let large = Request::post("https://app.lab.test/large", vec![b'x'; 3 << 20]);
    let large = large.header("large", &cookie.repeat(8));
    for reply in [first.send(large.clone()), second.send(large)] {
        let (reply, seen) = (reply.unwrap(), lab.pods[0].seen().pop().unwrap());
        let cookies: Vec<_> = reply.headers.get_all("set-cookie").iter().collect();
        assert!(
            cookies == [&cookie; 4] && reply.body.len() == 3 << 20,
            "{reply:?}"
        );
        assert_eq!(
            (seen.length, seen.header("large").len()),
            (3 << 20, 32 << 10)
        );
    }

    let split = Request::get(origin)
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    let seen = second.send(split).unwrap().seen();
    assert_eq!(
        (&*seen.version, seen.all("cookie")),
        ("HTTP/1.1", vec!["a=1; b=2"])
    );

    let head = first
        .send(Request::new("HEAD", "https://app.lab.test/large"))
        .unwrap();
    assert_eq!(head.header("content-length"), (3 << 20).to_string());
    let expecting = Request::new("PUT", origin).header("expect", "100-continue");
    let interim = first.send(expecting.header("transfer-encoding", "chunked"));
    assert_eq!(interim.unwrap().status, 100);
    first
        .write("2\r\nab\r\n1;note=1\r\nc\r\n0\r\n\r\n")
        .unwrap();
    assert_eq!(first.reply().unwrap().seen().body, "abc");

    first.write("GET /1 HTTP/1.1\r\nHost: app.lab.test\r\n\r\nGET /2 HTTP/1.0\r\nHost: app.lab.test\r\n\r\n").unwrap();
    assert_eq!(
        [(); 2].map(|()| first.reply().unwrap().seen().target),
        ["/1", "/2"]
    );
    assert!(first.is_closed());
}

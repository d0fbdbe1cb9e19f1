use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fastrand::Rng;
use ipnet::IpNet;
use serde_json::json;
use smartnat_core::edge::{Host, Site, Table};
use smartnat_core::plan::Sources;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::*;

const LIMIT: usize = 300_000;

fn pair() -> (Sender, Receiver) {
    let (near, far) = UnixStream::pair().unwrap();
    (split(near, LIMIT, 0).0, split(far, 0, LIMIT).1)
}

fn file(text: &str) -> OwnedFd {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file.rewind().unwrap();
    file.into()
}

fn host_json(name: &str) -> serde_json::Value {
    let document = json!({"origin": "inline", "dialect": "Ngrok", "rules": "{}"});
    json!({
        "namespace": "shop", "pools": ["edge"], "mode": "Http", "certificate": "automatic",
        "hasDomain": false,
        "routes": [{
            "object": {"kind": "Ingress", "namespace": "shop", "name": name},
            "matches": {"path": {"prefix": "/a"}},
            "sources": "everyone",
            "policy": {"documents": [document]},
            "options": {},
            "backends": [],
        }],
    })
}

fn sources(rng: &mut Rng) -> Sources {
    let prefix = |number| IpNet::from(std::net::IpAddr::from(Ipv4Addr::from_bits(number)));
    let prefixes: BTreeSet<_> = (0..rng.u32(..60)).map(prefix).collect();
    match rng.bool() {
        true => Sources::Only(prefixes.into()),
        false => Sources::Rules(Arc::new(
            prefixes.into_iter().map(|it| (it, rng.bool())).collect(),
        )),
    }
}

/// Returns the table that the edge has afterwards.
async fn transfer(
    (encoder, decoder): (&mut Encoder, &mut Decoder),
    table: &Arc<Table>,
) -> (Arc<Table>, usize) {
    let (mut sender, mut receiver) = pair();
    let receive = async {
        let mut frames = 0;
        while decoder
            .read(receiver.next().await.unwrap().0)
            .unwrap()
            .is_none()
        {
            frames += 1;
        }
        (decoder.commit().0, frames)
    };
    let (sent, received) = tokio::join!(encoder.send(&mut sender, table, 1), receive);
    sent.unwrap();
    received
}

#[tokio::test]
async fn frames_of_any_size_arrive_in_order_with_their_own_descriptors() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let mut frame = |index| {
            let size = [10, 1000, 150_000][rng.usize(..3)];
            (
                format!("{index}{}", "x".repeat(rng.usize(..size))),
                rng.usize(..5).saturating_sub(2),
            )
        };
        let frames: Vec<_> = (0..20).map(&mut frame).collect();
        let (mut sender, mut receiver) = pair();
        let send = async {
            for (index, (text, count)) in frames.iter().enumerate() {
                let fds: Vec<_> = (0..*count)
                    .map(|it| file(&format!("{index}.{it}")))
                    .collect();
                match count {
                    0 => sender.feed(text).await.unwrap(),
                    _ => sender.send_with(text, &fds).await.unwrap(),
                }
            }
            let error = sender.send(&"x".repeat(LIMIT)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            sender.send(&"end").await.unwrap();
        };
        let receive = async {
            for (index, (text, count)) in frames.iter().enumerate() {
                let (json, fds) = receiver.next().await.unwrap();
                assert_eq!(
                    (json, fds.len()),
                    (format!("\"{text}\"").as_bytes(), *count)
                );
                for (position, fd) in fds.into_iter().enumerate() {
                    let mut content = String::new();
                    File::from(fd).read_to_string(&mut content).unwrap();
                    assert_eq!(content, format!("{index}.{position}"), "seed {seed}");
                }
            }
            assert_eq!(receiver.next().await.unwrap().0, b"\"end\"");
        };
        tokio::join!(send, receive);
    }
}

#[tokio::test]
async fn a_damaged_stream_gives_whole_frames_and_then_an_error() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let bodies: Vec<_> = (0..4).map(|it| vec![it; rng.usize(..40)]).collect();
        let frame = |body: &Vec<u8>| [&[0, 0, 0, body.len() as u8, 0], &body[..]].concat();
        let mut bytes: Vec<_> = bodies.iter().flat_map(frame).collect();
        let (end, expected) = match rng.u8(..3) {
            0 => ([0, 0, 0, 65, 0], ErrorKind::InvalidData),
            1 => ([0, 0, 0, 0, rng.u8(1..)], ErrorKind::InvalidData),
            _ => ([0, 0, 0, rng.u8(1..=64), 0], ErrorKind::UnexpectedEof),
        };
        bytes.extend(end);
        let (mut near, far) = UnixStream::pair().unwrap();
        let mut receiver = split(far, 0, 64).1;
        let write = async move {
            for piece in bytes.chunks(rng.usize(1..9)) {
                near.write_all(piece).await.unwrap();
                tokio::task::yield_now().await;
            }
        };
        let read = async {
            for body in &bodies {
                assert_eq!(receiver.next().await.unwrap().0, body, "seed {seed}");
            }
            assert_eq!(
                receiver.next().await.unwrap_err().kind(),
                expected,
                "seed {seed}"
            );
        };
        tokio::join!(write, read);
    }
}

#[tokio::test]
async fn the_edge_gets_each_table_and_keeps_what_has_not_changed() {
    let template: Host = serde_json::from_value(host_json("web")).unwrap();
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        let (mut table, mut last) = (Table::default(), Arc::<Table>::default());
        let (mut list, mut rules) = (sources(&mut rng), Arc::<str>::from("r".repeat(300)));
        for _ in 0..30 {
            for _ in 0..rng.usize(..4) {
                let key: Arc<str> = format!("{}.test", rng.u8(..6)).into();
                let mut host = template.clone();
                host.routes[0].sources = list.clone();
                let policy = Arc::make_mut(host.routes[0].policy.as_mut().unwrap());
                policy.documents[0].rules = rules.clone();
                policy
                    .ip_policies
                    .insert("office".into(), sources(&mut rng));
                let pods = [SocketAddr::from((Ipv4Addr::LOCALHOST, rng.u16(..3)))];
                match rng.u8(..9) {
                    0 => drop(table.hosts.remove(&key)),
                    1 => drop(table.endpoints.remove(&key)),
                    2 => drop(table.endpoints.insert(key, pods.into())),
                    3 => list = sources(&mut rng),
                    4 => rules = "r".repeat(rng.usize(..600)).into(),
                    5 => {
                        table.site = Site {
                            requires_domain: rng.bool(),
                            ..Site::default()
                        }
                        .into()
                    }
                    _ => drop(table.hosts.insert(key, host.into())),
                }
            }
            if rng.u8(..8) == 0 {
                encoder = Encoder::default();
                decoder.restart();
            }
            let (received, _) = transfer((&mut encoder, &mut decoder), &table.clone().into()).await;
            assert_eq!(*received, table, "seed {seed}");
            for (key, old, new) in differences(&last.hosts, &received.hosts) {
                assert_ne!(old, new, "seed {seed}: {key} has lost its Arc");
            }
            last = received;
        }
    }
}

#[tokio::test]
async fn a_shared_list_crosses_once_and_an_edit_sends_only_its_host() {
    let mut host: Host = serde_json::from_value(host_json("web")).unwrap();
    let prefixes = (0..100).map(|it| format!("10.0.0.{it}/32").parse().unwrap());
    host.routes[0].sources = Sources::Only(Arc::new(prefixes.collect()));
    let mut table = Table::default();
    let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
    for (keys, expected) in [(0..50, 51), (50..51, 1)] {
        table
            .hosts
            .extend(keys.map(|it| (it.to_string().into(), host.clone().into())));
        let (received, frames) =
            transfer((&mut encoder, &mut decoder), &table.clone().into()).await;
        assert_eq!(frames, expected);
        let lists = received
            .hosts
            .values()
            .map(|it| match &it.routes[0].sources {
                Sources::Only(list) => Arc::as_ptr(list),
                other => panic!("{other:?}"),
            });
        assert_eq!(lists.collect::<BTreeSet<_>>().len(), 1);
    }
}

#[test]
fn a_host_from_a_newer_agent_is_closed_and_reported_until_it_is_replaced() {
    let mut newer = host_json("web");
    newer["routes"][0]["matches"]["header"] = "x-canary".into();
    let mut decoder = Decoder::default();
    for (host, shared, is_closed) in [
        (newer, json!([]), true),
        (host_json("web"), json!([]), false),
        (host_json("web"), json!([[0, 7]]), true),
    ] {
        let message = json!({"Host": {"key": "a.test", "host": host, "shared": shared}});
        assert!(
            decoder
                .read(message.to_string().as_bytes())
                .unwrap()
                .is_none()
        );
        let (table, faults) = decoder.commit();
        let host = &table.hosts["a.test"];
        assert_eq!(
            (&*host.pools[0], host.routes[0].closed.is_some()),
            ("edge", is_closed)
        );
        assert_eq!(faults.contains_key(&host.routes[0].object), is_closed);
    }
    assert!(decoder.read(br#"{"Commit": "soon"}"#).is_err());
}

#[test]
fn a_report_shrinks_down_to_its_number_and_keeps_its_faults_longest() {
    let host: Host = serde_json::from_value(host_json("web")).unwrap();
    let fault = json!({"reason": "Invalid", "message": "why"});
    let report = json!({
        "table": 7,
        "faults": vec![(&host.routes[0].object, fault); 5],
        "hosts": {"a": {}, "b": {}, "c": {}},
    });
    let mut message: ToAgent = serde_json::from_value(json!({"Report": report})).unwrap();
    let mut sizes = Vec::new();
    while message.shrink() {
        let ToAgent::Report(report) = &message else {
            unreachable!()
        };
        sizes.push((report.table, report.hosts.len(), report.faults.len()));
    }
    assert_eq!(
        sizes,
        [(7, 1, 5), (7, 0, 5), (7, 0, 2), (7, 0, 1), (7, 0, 0)]
    );
}

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::thread;

use smartnat_api::mapping::{HealthCheck, ProbeType};
use smartnat_core::health::{Check, Failure};
use smartnat_core::plan::Backends;

use super::*;

const INTERVAL: Duration = Duration::from_secs(10);

fn check(namespace: &str, path: Option<&str>) -> Check {
    let spec = HealthCheck {
        probe_type: path.map_or(ProbeType::Tcp, |_| ProbeType::Http),
        path: path.map(Into::into),
        interval: INTERVAL,
        timeout: Duration::from_secs(30),
        failure_threshold: 3,
    };
    let (namespace, spec) = (namespace.into(), spec.into());
    Check { namespace, spec }
}

fn backend(number: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(0x0a00_0000 + number), 80).into()
}

fn list(namespace: &str, numbers: Range<u32>) -> (Check, Arc<Backends>) {
    let backends = Backends::new(numbers.map(backend).collect(), BTreeSet::new());
    (check(namespace, None), backends.into())
}

/// Ends the one probe that is due an interval later. Returns the number of failures if that is news.
fn answer(
    schedule: &mut Schedule,
    now: &mut Instant,
    verdict: Option<Result<(), Failure>>,
) -> Option<usize> {
    *now += INTERVAL;
    let jobs = schedule.start(*now, 10);
    assert_eq!(jobs.len(), 1);
    schedule.finish(&jobs[0], verdict);
    (schedule.take_news()).map(|it| it.values().map(|it| it.len()).sum())
}

#[test]
fn a_backend_fails_at_its_threshold_and_errors_of_the_node_do_not_count() {
    let (pass, fail) = (Some(Ok(())), Some(Err(Failure::Refused)));
    let (mut schedule, mut now) = (Schedule::new(Failures::new(), 8), Instant::now());
    // Two Mappings with the same check and backend.
    schedule.set_targets(&vec![list("a", 0..1), list("a", 0..1)], now);
    #[rustfmt::skip]
    let steps = [
        (None, None), (fail, Some(1)), (fail, None), (None, None), (pass, Some(0)),
        (fail, None), (fail, None), (pass, None),
        (fail, None), (fail, None), (None, None), (None, None), (fail, Some(1)),
    ];
    for (step, (verdict, news)) in steps.into_iter().enumerate() {
        assert_eq!(answer(&mut schedule, &mut now, verdict), news, "{step}");
        schedule.set_targets(&vec![list("a", 0..1)], now);
    }
    assert!(schedule.start(now + INTERVAL / 2, 10).is_empty());
}

#[test]
fn a_known_failure_outlives_a_restart_and_a_brief_absence() {
    let folder = tempfile::tempdir().unwrap();
    let failed = [0, 1].map(|it| (backend(it), Failure::Status(503)));
    let known = Failures::from([(check("a", None), failed.into())]);
    saved::save(folder.path(), &known).unwrap();
    assert_eq!(saved::load(folder.path()), known);
    std::fs::write(folder.path().join(STATE_FILES[0]), "[{").unwrap();
    assert_eq!(saved::load(folder.path()), Failures::new());

    let (mut schedule, mut now) = (Schedule::new(known, 8), Instant::now());
    schedule.set_targets(&Vec::new(), now);
    schedule.set_targets(&vec![list("a", 0..1)], now);
    let news: Vec<_> = (0..7)
        .map(|_| answer(&mut schedule, &mut now, None))
        .collect();
    assert_eq!(news, [None, None, None, None, None, Some(1), None]);
    assert_eq!(answer(&mut schedule, &mut now, Some(Ok(()))), Some(0));
}

#[test]
fn backends_that_never_answer_hold_up_no_others() {
    const SLOTS: usize = 256;
    let (mut schedule, start) = (Schedule::new(Failures::new(), SLOTS), Instant::now());
    // The silent ones come first: a long list and many short ones, and a namespace of nothing else.
    let mut targets = vec![list("a", 1000..6000), list("c", 6000..11_000)];
    targets.extend((0..100).map(|it| list("a", 20_000 + it * 50..20_050 + it * 50)));
    schedule.set_targets(&targets, start);
    targets.extend([list("a", 0..10), list("b", 10..20)]);
    let (mut hanging, mut last) = (Vec::<(Instant, Job)>::new(), [start; 20]);
    let mut timed_out = 0;
    for tick in 0..4000 {
        let now = start + TICK * tick;
        if tick == 10 {
            schedule.set_targets(&targets, now);
        }
        for (_, job) in hanging.extract_if(.., |(end, _)| *end <= now) {
            schedule.finish(&job, Some(Err(Failure::TimedOut)));
            timed_out += 1;
        }
        for job in schedule.start(now, MAX_STARTS_PER_TICK) {
            match (0..20).position(|it| backend(it) == job.backend) {
                Some(index) => {
                    last[index] = now;
                    schedule.finish(&job, Some(Ok(())));
                }
                None => hanging.push((now + job.check.spec.timeout, job)),
            }
        }
        assert!(hanging.len() < SLOTS);
        assert!(
            last.iter().all(|it| now - *it <= INTERVAL + TICK * 10),
            "{tick}"
        );
    }
    assert!(timed_out > 1000, "{timed_out}");
}

#[test]
fn the_silent_backends_of_a_namespace_share_a_hundred_probes_a_second() {
    let quick = |namespace, numbers| {
        let (mut check, backends) = list(namespace, numbers);
        Arc::make_mut(&mut check.spec).interval = TICK * 2;
        (check, backends)
    };
    let (mut schedule, mut now) = (Schedule::new(Failures::new(), 4096), Instant::now());
    schedule.set_targets(&vec![quick("a", 0..3000), quick("b", 0..1)], now);
    // The probes in so many seconds: of a's silent backends, of its refusing one, and of b's.
    let count = |schedule: &mut Schedule, now: &mut Instant, seconds: u32| {
        let mut counts = [0; 3];
        for _ in 0..seconds * 20 {
            *now += TICK;
            for job in schedule.start(*now, MAX_STARTS_PER_TICK) {
                let (index, why) = match &*job.check.namespace {
                    "a" if job.backend == backend(0) => (1, Failure::Refused),
                    "a" => (0, Failure::Unreachable),
                    _ => (2, Failure::TimedOut),
                };
                counts[index] += 1;
                schedule.finish(&job, Some(Err(why)));
            }
        }
        counts
    };
    count(&mut schedule, &mut now, 2);
    let [silent, refusing, other] = count(&mut schedule, &mut now, 30);
    assert!((2900..=3100).contains(&silent), "{silent}");
    assert_eq!((refusing, other), (300, 300));

    schedule.set_targets(&vec![quick("a", 2000..2001)], now);
    assert_eq!(count(&mut schedule, &mut now, 1), [10, 0, 0]);
}

#[tokio::test]
async fn an_answer_may_have_only_so_many_pieces_and_interim_responses() {
    let (interim, last) = ("HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 200 OK\r\n");
    for (interims, piece, expected) in [
        (0, 1, Ok(())),
        (1, 1, Err(Failure::NotHttp)),
        (8, 512, Ok(())),
        (9, 512, Err(Failure::NotHttp)),
    ] {
        let answer = interim.repeat(interims) + last;
        let (mut server, client) = tokio::io::duplex(piece);
        let sent = tokio::io::AsyncWriteExt::write_all(&mut server, answer.as_bytes());
        let (verdict, _) = tokio::join!(probe::read_verdict(client), sent);
        assert_eq!(verdict.unwrap(), expected, "{interims} {piece}");
    }
}

#[test]
fn an_answer_means_the_same_however_it_is_cut_and_damage_causes_no_panic() {
    let cases: [(&[u8], _); 8] = [
        (b"HTTP/1.1 200 OK\r\nbroken header\r\n\r\n", Ok(())),
        (b"HTTP/1.0 399\n\n", Ok(())),
        (b"HTTP/1.1 400 Bad\r\n\r\n", Err(Failure::Status(400))),
        (b"HTTP/1.1 101 Upgrade\r\n\r\n", Err(Failure::Status(101))),
        (
            b"HTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 503 No\r\n",
            Err(Failure::Status(503)),
        ),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 \r\n", Ok(())),
        (b"HTTP/1.1 2000 OK\r\n\r\n", Err(Failure::NotHttp)),
        (b"SSH-2.0-OpenSSH\r\n", Err(Failure::NotHttp)),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (answer, expected) in cases {
        assert_eq!(http::judge(answer), Some(expected), "{answer:?}");
        for round in 0..200 {
            let mut answer = answer.to_vec();
            for _ in 0..round % 3 {
                let at = rng.usize(..answer.len());
                answer[at] = rng.u8(..);
            }
            let early = http::judge(&answer[..rng.usize(..answer.len())]);
            let passes = |it: Option<Result<(), Failure>>| it.map(|it| it.is_ok());
            assert!(
                early.is_none() || passes(early) == passes(http::judge(&answer)),
                "{answer:?}"
            );
        }
    }
}

/// Probes a server that sends `answer` `repeats` times. Returns the verdict and the request.
async fn ask(answer: &'static str, repeats: usize) -> (Result<(), Failure>, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let request = lines.take_while(|it| !it.is_empty()).collect();
        let _ = (0..repeats).try_for_each(|_| stream.write_all(answer.as_bytes()));
        request
    });
    let check = check("a", Some("/ready?full=1%0d%0a"));
    let verdict = probe::run(address, &check.spec, &[]).await.unwrap();
    (verdict, server.join().unwrap())
}

#[tokio::test]
async fn an_http_probe_sends_its_path_as_written_and_reads_only_so_much() {
    let (verdict, request) = ask("HTTP/1.1 200 OK\r\n\r\n", 1 << 20).await;
    assert_eq!(verdict, Ok(()));
    assert_eq!(request[0], "GET /ready?full=1%0d%0a HTTP/1.1");
    assert_eq!(request.len(), 5);
    assert_eq!(ask("", 0).await.0, Err(Failure::Closed));
    let endless = ask("HTTP/1.1 100 Continue\r\n\r\n", 1 << 20).await;
    assert_eq!(endless.0, Err(Failure::NotHttp));
}

#[tokio::test]
async fn a_server_that_accepts_and_stays_silent_passes_only_a_tcp_probe() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let tcp = probe::run(address, &check("a", None).spec, &[]).await;
    assert_eq!(tcp.unwrap(), Ok(()));
    let brief = HealthCheck {
        timeout: Duration::from_millis(100),
        ..HealthCheck::clone(&check("a", Some("/")).spec)
    };
    let http = probe::run(address, &brief, &[]).await;
    assert_eq!(http.unwrap(), Err(Failure::TimedOut));
}

use std::pin::Pin;

use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf, duplex,
};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::*;

impl Pipe for DuplexStream {
    fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Poll<io::Result<()>> {
        let mut room = [0; 9000];
        let mut buffer = ReadBuf::new(&mut room);
        std::task::ready!(Pin::new(self).poll_read(cx, &mut buffer))?;
        Poll::Ready(match buffer.filled() {
            [] => Err(ErrorKind::UnexpectedEof.into()),
            bytes => sink(bytes),
        })
    }

    fn poll_send(&mut self, cx: &mut Context, from: &mut VecDeque<Bytes>) -> Poll<io::Result<()>> {
        while let Some(first) = from.front_mut() {
            *first = first.slice(std::task::ready!(Pin::new(&mut *self).poll_write(cx, first))?..);
            from.pop_front_if(|it| it.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}

struct Pair {
    gateway: Arc<Mux>,
    accepted: mpsc::UnboundedReceiver<Stream>,
    drivers: [JoinHandle<io::Error>; 2],
    _controls: [Stream; 2],
}

impl Pair {
    fn new(lanes: usize) -> Self {
        let pipes = (0..lanes).map(|_| duplex(20_000));
        let (near, far) = pipes
            .map(|(a, b)| (Box::new(a) as Box<dyn Pipe>, Box::new(b) as Box<dyn Pipe>))
            .unzip();
        let (sender, accepted) = mpsc::unbounded_channel();
        let serve = Box::new(move |stream, _| drop(sender.send(stream)));
        let (gateway, own, first) = Mux::new(near, None);
        let (_, other, second) = Mux::new(
            far,
            Some(Acceptor {
                budget: Arc::default(),
                serve,
            }),
        );
        Self {
            gateway,
            accepted,
            drivers: [tokio::spawn(first), tokio::spawn(second)],
            _controls: [own, other],
        }
    }

    async fn open(&mut self) -> (Stream, Stream) {
        let near = self.gateway.open(b"", &Arc::default()).unwrap();
        assert!(near.accepted().await);
        (near, self.accepted.recv().await.unwrap())
    }
}

#[tokio::test]
async fn streams_carry_their_own_bytes_both_ways_past_a_stalled_one() {
    for lanes in [1, 3] {
        let (mut pair, mut random) = (Pair::new(lanes), fastrand::Rng::with_seed(15));
        let (mut stalled, _unread) = pair.open().await;
        let filler = tokio::spawn(async move { stalled.write_all(&vec![0; 1 << 20]).await });
        let mut tasks = Vec::new();
        for seed in 0..40 {
            let (near, far) = pair.open().await;
            let sent: Vec<_> = (0..random.choice([0, 1, 3000, 400_000]).unwrap())
                .map(|it: usize| (it % 251) as u8 ^ seed)
                .collect();
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(far);
                tokio::io::copy(&mut from, &mut to).await.unwrap();
            });
            tasks.push(tokio::spawn(async move {
                let ((mut from, mut to), mut echo) = (tokio::io::split(near), Vec::new());
                let send = async { to.write_all(&sent).await.and(to.shutdown().await) };
                tokio::try_join!(send, from.read_to_end(&mut echo)).unwrap();
                assert!(echo == sent);
            }));
        }
        futures::future::try_join_all(tasks).await.unwrap();
        assert!(!filler.is_finished());
        assert_eq!(pair.gateway.streams(), 1);
    }
}

#[tokio::test]
async fn writers_that_never_pause_take_turns() {
    let (mut pair, mut readers) = (Pair::new(1), Vec::new());
    let counts = Arc::new(Mutex::new([0; 5]));
    for number in 0..5 {
        let ((mut near, mut far), counts) = (pair.open().await, counts.clone());
        tokio::spawn(async move { while near.write_all(&[0; 300_000]).await.is_ok() {} });
        readers.push(Box::pin(async move {
            let mut room = vec![0; 1 << 20];
            while lock(&counts)[number] < 16 << 20 {
                let count = far.read(&mut room).await.unwrap();
                lock(&counts)[number] += count;
            }
        }));
    }
    futures::future::select_all(readers).await;
    let counts = *lock(&counts);
    assert!(counts.iter().all(|it| *it > 12 << 20), "{counts:?}");
}

#[tokio::test]
async fn past_the_budget_the_stalest_streams_are_reset_even_if_their_session_has_ended() {
    let (budget, data) = (Arc::<Budget>::default(), vec![0; inbox::FIRST_WINDOW]);
    let mut streams = Vec::new();
    for (lanes, count) in [(3, budget::HARD_LIMIT / data.len()), (1, 2)] {
        let mut pair = Pair::new(lanes);
        budget.cover(&pair.gateway);
        for _ in 0..count {
            let near = pair.gateway.open(b"", &budget).unwrap();
            let mut far = pair.accepted.recv().await.unwrap();
            far.write_all(&data).await.unwrap();
            far.shutdown().await.unwrap();
            let has_arrived = |lane: &Arc<Mutex<Lane>>| {
                (lock(lane).slots.iter()).all(|(id, it)| *id == CONTROL || it.end.is_some())
            };
            while !pair.gateway.lanes.iter().all(has_arrived) {
                tokio::task::yield_now().await;
            }
            streams.push((near, far));
        }
        for driver in pair.drivers {
            driver.abort();
            _ = driver.await;
        }
    }
    let mut reset = Vec::new();
    for (number, (near, _)) in streams.iter_mut().enumerate() {
        reset.extend(near.read_u8().await.is_err().then_some(number));
    }
    assert_eq!(reset, [0, 1]);
}

#[tokio::test]
async fn an_idle_stream_gives_back_its_growth_and_can_grow_again() {
    let (mut pair, budget) = (Pair::new(1), Arc::<Budget>::default());
    let mut near = pair.gateway.open(b"", &budget).unwrap();
    let mut far = pair.accepted.recv().await.unwrap();
    let (data, mut copy) = (vec![0; 8 << 20], vec![0; 8 << 20]);
    let growth = || budget.growth.load(Ordering::Relaxed);
    tokio::try_join!(far.write_all(&data), near.read_exact(&mut copy)).unwrap();
    assert!(growth() > 1 << 20);

    let deadline = Instant::now() + 10 * PING_INTERVAL;
    while growth() > 0 {
        assert!(Instant::now() < deadline, "it keeps {}", growth());
        sleep(PING_INTERVAL / 30).await;
    }
    tokio::try_join!(far.write_all(&data), near.read_exact(&mut copy)).unwrap();
    assert!(growth() > 1 << 20);
}

#[tokio::test]
async fn a_failure_never_looks_like_a_clean_end() {
    let mut pair = Pair::new(1);
    for is_session_lost in [false, true] {
        let (mut near, mut far) = pair.open().await;
        far.write_all(b"half").await.unwrap();
        near.read_exact(&mut [0; 4]).await.unwrap();
        if is_session_lost {
            pair.drivers[1].abort();
        } else {
            smartnat_edge::TunnelStream::abort(&mut far);
            drop(far);
        }
        assert_eq!(
            near.read(&mut [0; 4]).await.unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }
}

#[tokio::test]
async fn a_connector_that_breaks_the_rules_is_hung_up_on() {
    let too_much = vec![0; inbox::FIRST_WINDOW + 1];
    for (frames, expected) in [
        (vec![(Kind::Open, 9, &b""[..])], "has opened a stream"),
        (vec![(Kind::Data, CONTROL, &too_much)], "more than it may"),
        (
            vec![(Kind::Finish, CONTROL, b""), (Kind::Data, CONTROL, b"a")],
            "after its end",
        ),
        (vec![(Kind::Credit, CONTROL, b"")], "an empty credit"),
    ] {
        let ((near, mut far), mut bytes) = (duplex(1 << 20), Vec::new());
        let (_, _control, driver) = Mux::new(vec![Box::new(near)], None);
        frames.iter().for_each(|(kind, id, payload)| {
            bytes.extend([&frame::header(*kind, *id, payload.len()), &payload[..]].concat())
        });
        far.write_all(&bytes).await.unwrap();
        let error = driver.await.to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn what_is_delivered_outlasts_the_session() {
    let mut pair = Pair::new(3);
    let (mut near, mut far) = pair.open().await;
    let sent = Bytes::from(vec![7; 100_000]);
    let mut rest = sent.clone();
    while !rest.is_empty() {
        let write =
            poll_fn(|cx| smartnat_edge::TunnelStream::poll_write_shared(&mut near, cx, &rest));
        rest = rest.slice(write.await.unwrap()..);
    }
    drop(near);
    pair.gateway.deliver().await;
    pair.drivers[0].abort();
    let mut received = Vec::new();
    far.read_to_end(&mut received).await.unwrap();
    assert!(received == sent);
}

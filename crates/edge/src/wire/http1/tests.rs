//! Messages survive any division into reads, and damaged ones are refused or read one way.

use std::future::poll_fn;

use bytes::BytesMut;
use fastrand::Rng;
use http::{Method, request};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::{Connection, Extra};
use crate::wire::channel::{Channel, Error, Frame, Length};
use crate::wire::socket::Socket;

type Message = (request::Parts, Length, Vec<u8>);

/// The requests in `text`, which arrives `step` bytes at a time, and what ended them.
async fn read_all(text: &[u8], step: usize) -> (Vec<Message>, Error) {
    let (mut near, far) = duplex(step);
    let text = text.to_vec();
    tokio::spawn(async move { near.write_all(&text).await });
    let mut connection = Connection::new(Socket::other(far), BytesMut::new());
    let mut messages = Vec::new();
    loop {
        let message = async {
            let request = poll_fn(|cx| connection.poll_request(cx)).await?;
            let mut body = Vec::new();
            loop {
                let frame = poll_fn(|cx| connection.poll_recv(cx)).await?;
                body.extend(frame.data());
                if frame.is_end() {
                    return Ok((request.head, request.length, body));
                }
            }
        };
        match message.await {
            Ok(message) => messages.push(message),
            Err(error) => return (messages, error),
        }
    }
}

/// As the edge would send them on, in frames of random sizes.
async fn write_all(messages: &[Message], random: &mut Rng) -> Vec<u8> {
    let (near, mut far) = duplex(random.usize(1000..20_000));
    let reader = tokio::spawn(async move {
        let mut text = Vec::new();
        far.read_to_end(&mut text).await.map(|_| text).unwrap()
    });
    let mut connection = Connection::new(Socket::other(near), BytesMut::new());
    for (head, length, body) in messages {
        connection.send_request(head, *length, &Extra::default());
        let mut rest = &body[..];
        loop {
            let part = rest
                .split_off(..random.usize(..=rest.len()))
                .unwrap()
                .to_vec();
            let is_last = rest.is_empty() && random.bool();
            poll_fn(|cx| connection.poll_ready(cx)).await.unwrap();
            let frame = if is_last { Frame::Last } else { Frame::Data };
            connection.send(frame(part.into())).unwrap();
            if is_last {
                break;
            }
        }
        poll_fn(|cx| connection.poll_flush(cx)).await.unwrap();
    }
    drop(connection);
    reader.await.unwrap()
}

fn essence(messages: &[Message]) -> Vec<(Method, String, Vec<u8>)> {
    let essence =
        |(head, _, body): &Message| (head.method.clone(), head.uri.to_string(), body.clone());
    messages.iter().map(essence).collect()
}

#[tokio::test]
async fn what_is_written_is_read_back_however_it_is_divided() {
    let mut random = Rng::with_seed(1);
    for _ in 0..100 {
        let message = |index| {
            let most = random.choice([1, 100, 30_000]).unwrap();
            let body: Vec<_> = (0..random.usize(..most))
                .map(|_| b"0\r\nab"[random.usize(..5)])
                .collect();
            let length = match random.bool() {
                true => Length::Known(body.len() as u64),
                false => Length::Unknown,
            };
            let request = http::Request::post(format!("/{index}")).header("host", "a");
            (request.body(()).unwrap().into_parts().0, length, body)
        };
        let messages: Vec<_> = (0..3).map(message).collect();
        let text = write_all(&messages, &mut random).await;
        let step = if text.len() < 1000 {
            1
        } else {
            random.usize(100..50_000)
        };
        let (read, end) = read_all(&text, step).await;
        assert_eq!(essence(&read), essence(&messages));
        assert!(matches!(end, Error::Closed), "{end}");
    }
}

#[tokio::test]
async fn a_damaged_stream_is_refused_or_forwarded_as_the_same_requests() {
    let sound = b"POST /a HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3;x\r\nabc\r\n0\r\nT: 1\r\n\r\n\
        PUT /b HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nwxyzGET /c HTTP/1.1\r\nHost: a\r\n\r\n";
    let pieces: [&[u8]; 9] = [
        b"\r",
        b"\n",
        b" ",
        b"\t",
        b"\0",
        b"0",
        b"f",
        b"Content-Length: 1\r\n",
        b"Transfer-Encoding: chunked\r\n",
    ];
    let mut random = Rng::with_seed(2);
    for _ in 0..2000 {
        let mut text = sound.to_vec();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..text.len());
            text.splice(
                at..at + random.usize(..2),
                random.choice(pieces).unwrap().to_vec(),
            );
        }
        let (whole, _) = read_all(&text, text.len()).await;
        let (divided, _) = read_all(&text, random.usize(1..20)).await;
        assert_eq!(
            essence(&divided),
            essence(&whole),
            "{}",
            text.escape_ascii()
        );
        let (again, _) = read_all(&write_all(&whole, &mut random).await, 1000).await;
        // The proxy refuses the others before it writes anything.
        let is_forwarded = |(head, ..): &Message| {
            head.headers.contains_key("host") && head.uri.path().starts_with('/')
        };
        if whole.iter().all(is_forwarded) {
            assert_eq!(essence(&again), essence(&whole), "{}", text.escape_ascii());
        }
    }
}

#[tokio::test]
async fn framing_that_two_servers_could_read_differently_is_refused() {
    let ambiguous = [
        "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n0\r\n\r\n",
        "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "Content-Length: +1\r\n\r\na",
        "Content-Length: 1, 1\r\n\r\na",
        "Content-Length : 1\r\n\r\na",
        "Connection: content-length\r\nContent-Length: 1\r\n\r\na",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        "A: 1\nContent-Length: 1\r\n\r\na",
        "Transfer-Encoding: chunked\r\n\r\n1\na\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1;\rx\r\na\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n0x1\r\na\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n10000000000000001\r\na\r\n0\r\n\r\n",
    ];
    for rest in ambiguous {
        let text = format!("POST / HTTP/1.1\r\nHost: a\r\n{rest}");
        let (messages, end) = read_all(text.as_bytes(), 1000).await;
        assert!(
            messages.is_empty() && matches!(end, Error::Malformed(_)),
            "{rest:?}: {end}"
        );
    }
}

#[tokio::test]
async fn a_reset_that_a_write_has_met_is_no_clean_end_for_the_reader() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = tokio::net::TcpStream::connect(listener.local_addr().unwrap());
    let mut connection = Connection::new(Socket::Tcp(near.await.unwrap()), BytesMut::new());
    connection.become_tunnel();
    Socket::Tcp(listener.accept().await.unwrap().0).abort();
    loop {
        connection.send(Frame::Data("upload".into())).unwrap();
        if poll_fn(|cx| connection.poll_flush(cx)).await.is_err() {
            break;
        }
    }
    assert!(poll_fn(|cx| connection.poll_recv(cx)).await.is_err());
}

//! Just enough HTTP for the lab and its test doubles: one request on each connection.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::{Netns, scaled};

pub struct Message {
    /// The words of the first line.
    pub start: Vec<String>,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
}

pub fn read(stream: impl Read) -> io::Result<Message> {
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (first, headers) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let headers = headers.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let length = headers.get("content-length").and_then(|it| it.parse().ok());
    let mut body = String::new();
    stream.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    let start = first.split(' ').map(str::to_owned).collect();
    Ok(Message {
        start,
        headers,
        body,
    })
}

pub fn write(mut stream: impl Write, first_line: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    let head = format!("{first_line}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.write_all((head + body).as_bytes())
}

pub fn respond(stream: impl Write, status: u16, body: &str) -> io::Result<()> {
    write(stream, &format!("HTTP/1.1 {status} Status"), body)
}

/// Returns the status code and the body. It speaks HTTP/1.0, so the answer is never chunked.
pub fn call(
    netns: &Netns,
    server: SocketAddr,
    method: &str,
    path: &str,
    body: &str,
) -> io::Result<(u16, String)> {
    let mut stream = netns.enter(|| TcpStream::connect(server))?;
    stream.set_read_timeout(Some(scaled(Duration::from_secs(10))))?;
    let head = format!("{method} {path} HTTP/1.0\r\nHost: {server}");
    write(&stream, &head, body)?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let parsed = response
        .split_once("\r\n\r\n")
        .and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP response: {response:?}")))
}

//! The demo's hostname: a web server in the pod, behind a real edge.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;

use anyhow::Result;
use socket2::Type;

use super::network::{ALLOWED, DENIED, Namespace, POD};
use super::traffic;

pub const MANIFESTS: &str = include_str!("site.yaml");
pub const HOST: &str = "app.example.com";
const PORT: u16 = 80;

/// What was asked, what came of it, and whether that is right.
pub type Check = (String, String, bool);

/// Answers each request with the client's address, as the edge reports it. Its thread ends with the
/// process.
pub fn serve(pod: &Namespace) -> io::Result<()> {
    let listener = pod.enter(|| TcpListener::bind((POD, PORT)))?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            drop(answer(&stream));
        }
    });
    Ok(())
}

pub fn visit(client: &Namespace) -> Result<[Check; 3]> {
    let (served, other) = (
        get(client, ALLOWED, HOST)?,
        get(client, ALLOWED, "example.org")?,
    );
    let is_ignored = get(client, DENIED, HOST).is_err_and(|error| traffic::is_silence(&error));
    let denied = if is_ignored {
        "no answer: the kernel dropped it"
    } else {
        "it was not ignored"
    };
    Ok([
        (
            format!("GET {HOST}"),
            format!("{}, and the pod saw {}", served.0, served.1),
            served == ("200".to_owned(), ALLOWED.to_string()),
        ),
        (
            "GET example.org".to_owned(),
            format!("{} from the edge", other.0),
            other.0 == "404",
        ),
        (format!("GET from {DENIED}"), denied.to_owned(), is_ignored),
    ])
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(io::Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut fields = head.iter().filter_map(|line| line.split_once(": "));
    let client = fields.find(|(name, _)| name.eq_ignore_ascii_case("x-forwarded-for"));
    let client = client.map_or("nobody", |(_, value)| value);
    let head = format!("Connection: close\r\nContent-Length: {}", client.len());
    stream.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{client}").as_bytes())
}

/// The status code and the body.
pub fn get(client: &Namespace, source: Ipv4Addr, host: &str) -> io::Result<(String, String)> {
    let mut socket = traffic::connect(client, Type::STREAM, source, PORT)?;
    let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    socket.write_all(request.as_bytes())?;
    let mut response = String::new();
    socket.read_to_string(&mut response)?;
    let code = response.split(' ').nth(1).unwrap_or("no answer");
    let (_, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    Ok((code.to_owned(), body.to_owned()))
}

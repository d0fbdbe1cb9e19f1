//! One probe of one backend.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use smartnat_api::mapping::HealthCheck;
use smartnat_core::health::Failure;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::http;

/// The most that is read of an answer before its status line ends.
const MAX_HEAD_BYTES: u64 = 8 << 10;
/// The most reads until then, and again after that. An answer that comes byte by byte would else
/// keep the thread busy.
const MAX_READS: usize = 32;
/// How long a server gets to finish its answer, so that it logs no broken connection.
const FAREWELL: Duration = Duration::from_millis(100);
const MAX_BINDS: usize = 16;

/// The outer error is this node's own, and says nothing about the backend.
pub type Outcome = io::Result<Result<(), Failure>>;

pub async fn run(
    backend: SocketAddr,
    check: &HealthCheck,
    snat_ports: &[RangeInclusive<u16>],
) -> Outcome {
    let socket = open(backend, snat_ports)?;
    let exchange = async {
        let mut stream = socket.connect(backend).await?;
        let Some(path) = &check.path else {
            return Ok((Ok(()), None));
        };
        (stream.write_all(http::request(backend, path).as_bytes())).await?;
        Ok((read_verdict(&mut stream).await?, Some(stream)))
    };
    match timeout(check.timeout, exchange).await {
        Ok(Ok((verdict, stream))) => {
            if let Some(stream) = stream {
                let _ = timeout(FAREWELL, discard(stream)).await;
            }
            Ok(verdict)
        }
        Ok(Err(error)) => blame(error).map(Err),
        Err(_) => Ok(Err(Failure::TimedOut)),
    }
}

/// The kernel does not know the ports of source NAT. If a probe had the port of a translated flow to
/// the same backend, its answers would go to that flow's client. So such a port is given back.
fn open(backend: SocketAddr, snat_ports: &[RangeInclusive<u16>]) -> io::Result<TcpSocket> {
    let mut binds = 0;
    loop {
        let (socket, any) = match backend {
            SocketAddr::V4(_) => (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (TcpSocket::new_v6()?, Ipv6Addr::UNSPECIFIED.into()),
        };
        // Closing then sends a reset, which leaves neither end in TIME_WAIT.
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        // If the host has hardly any other ports, a small risk is better than no probe.
        if snat_ports.is_empty() || binds == MAX_BINDS {
            return Ok(socket);
        }
        binds += 1;
        socket.bind(SocketAddr::new(any, 0))?;
        let port = socket.local_addr()?.port();
        if !snat_ports.iter().any(|it| it.contains(&port)) {
            return Ok(socket);
        }
    }
}

pub async fn read_verdict(stream: impl AsyncRead + Unpin) -> io::Result<Result<(), Failure>> {
    let mut answer = Vec::with_capacity(512);
    let mut stream = stream.take(MAX_HEAD_BYTES);
    for _ in 0..MAX_READS {
        if stream.read_buf(&mut answer).await? == 0 {
            break;
        }
        if let Some(verdict) = http::judge(&answer) {
            return Ok(verdict);
        }
    }
    Ok(Err(match answer.is_empty() {
        true => Failure::Closed,
        false => Failure::NotHttp,
    }))
}

async fn discard(mut stream: TcpStream) {
    let mut buffer = [0; 512];
    for _ in 0..MAX_READS {
        if !matches!(stream.read(&mut buffer).await, Ok(1..)) {
            break;
        }
    }
}

/// Only the errors that come from the network or the backend count against it.
fn blame(error: io::Error) -> io::Result<Failure> {
    match error.raw_os_error() {
        Some(libc::ECONNREFUSED) => Ok(Failure::Refused),
        Some(libc::ETIMEDOUT) => Ok(Failure::TimedOut),
        Some(libc::ECONNRESET | libc::ECONNABORTED | libc::EPIPE) => Ok(Failure::Closed),
        // A `prohibit` route and ICMPv6's "prohibited" give EACCES, and a `blackhole` route EINVAL.
        Some(
            libc::EHOSTUNREACH
            | libc::ENETUNREACH
            | libc::EHOSTDOWN
            | libc::ENONET
            | libc::ENOPROTOOPT
            | libc::EACCES
            | libc::EINVAL,
        ) => Ok(Failure::Unreachable),
        _ => Err(error),
    }
}

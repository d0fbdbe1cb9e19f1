//! Reaches the gateway through the HTTP proxy that the environment names.

use std::io;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::key::Address;

const MAX_ANSWER_BYTES: usize = 16 << 10;

/// By `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.
pub fn find(gateway: &Address) -> Option<Intercept> {
    Matcher::from_env().intercept(&format!("https://{gateway}").parse().ok()?)
}

/// No error has the proxy's password.
pub async fn connect(proxy: &Intercept, gateway: &Address) -> io::Result<TcpStream> {
    let url = proxy.uri();
    let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(80));
    let blame =
        |why: &dyn std::fmt::Display| io::Error::other(format!("the proxy {host}:{port}: {why}"));
    if url.scheme_str() != Some("http") {
        return Err(blame(
            &"only http:// proxies are supported; change HTTPS_PROXY",
        ));
    }
    let mut request = format!("CONNECT {gateway} HTTP/1.1\r\nHost: {gateway}\r\n").into_bytes();
    if let Some(credentials) = proxy.basic_auth() {
        request.extend([b"Proxy-Authorization: ", credentials.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    let steps = async {
        let mut stream = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
        stream.write_all(&request).await?;
        match status(&mut stream).await? {
            200..300 => Ok(stream),
            407 => Err(io::Error::other(
                "it wants a user and a password; put them in HTTPS_PROXY",
            )),
            status => Err(io::Error::other(format!("it answers {status}"))),
        }
    };
    steps.await.map_err(|it| blame(&it))
}

/// The gateway says nothing before the ClientHello, so nothing follows the head.
async fn status(stream: &mut TcpStream) -> io::Result<u16> {
    let mut head = Vec::new();
    while head.len() < MAX_ANSWER_BYTES && stream.read_buf(&mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        if response
            .parse(&head)
            .map_err(io::Error::other)?
            .is_complete()
        {
            return Ok(response.code.unwrap_or_default());
        }
    }
    Err(io::Error::other("it gives no answer in HTTP"))
}

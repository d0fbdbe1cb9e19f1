//! A hook that is a sidecar's URL, which gets a JSON POST.

use std::error::Error;
use std::fmt;
use std::future::pending;
use std::net::IpAddr;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;

use super::{Call, MAX_OUTPUT, with_output};

#[derive(Clone, Debug)]
pub(super) struct Url {
    /// As written, for the Host header.
    authority: String,
    host: String,
    port: u16,
    path_and_query: String,
}

impl Url {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let wrong = |why: &str| format!("{why}; write it like http://127.0.0.1:8081/announce");
        let uri: Uri = (text.parse()).map_err(|error| wrong(&format!("not a URL: {error}")))?;
        let authority = uri.authority().map_or("", |it| it.as_str());
        if authority.contains('@') {
            return Err(wrong("the URL may not have a user or a password"));
        }
        let written = uri.host().unwrap_or_default();
        let host = written.trim_start_matches('[').trim_end_matches(']');
        if host.is_empty() {
            return Err(wrong("the URL has no host"));
        }
        let port = match uri.port_u16() {
            Some(port @ 1..) => port,
            None if authority == written => 80,
            _ => return Err(wrong("the URL's port is not between 1 and 65535")),
        };
        let query = uri.query().map(|it| format!("?{it}")).unwrap_or_default();
        Ok(Self {
            authority: authority.into(),
            host: host.into(),
            port,
            path_and_query: format!("{}{query}", uri.path()),
        })
    }

    /// The error completes a sentence whose subject is the hook.
    pub(super) async fn post(&self, address: IpAddr, call: &Call) -> Result<(), String> {
        let body = json!({
            "address": address,
            "node": call.node,
            "interface": call.interface,
            "term": call.term,
            "kind": call.kind(),
        });
        let request = Request::post(&self.path_and_query)
            .header(HOST, &self.authority)
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(Bytes::from(body.to_string())))
            .map_err(|error| format!("cannot be asked: {error}"))?;
        let stream = (TcpStream::connect((self.host.as_str(), self.port)).await)
            .map_err(|error| format!("cannot be reached: {error}; is its server running?"))?;
        let (mut sender, connection) =
            (http1::handshake(TokioIo::new(stream)).await).map_err(broken)?;
        let exchange = async {
            let answer = sender.send_request(request).await.map_err(broken)?;
            let status = answer.status();
            if status.is_success() {
                return Ok(());
            }
            let text = beginning(answer.into_body()).await;
            Err(with_output(format!("answered {status}"), &text))
        };
        // The exchange learns how the connection ended.
        let driven = async {
            let _ = connection.await;
            pending().await
        };
        tokio::select! {
            outcome = exchange => outcome,
            never = driven => never,
        }
    }
}

async fn beginning(mut body: Incoming) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < MAX_OUTPUT
        && let Some(Ok(frame)) = body.frame().await
    {
        text.extend(frame.data_ref().into_iter().flatten());
    }
    text.truncate(MAX_OUTPUT);
    text
}

fn broken(error: hyper::Error) -> String {
    let cause = error.source().map(|it| format!(": {it}"));
    format!("gave no HTTP answer: {error}{}", cause.unwrap_or_default())
}

/// Without the query, which may hold a token and would reach statuses.
impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let path = self.path_and_query.split('?').next().unwrap_or_default();
        write!(formatter, "http://{}{path}", self.authority)
    }
}

//! Counts and logs how a request or a connection has ended.

use std::borrow::Cow;

use http::header::{REFERER, USER_AGENT};
use http::{StatusCode, Uri, Version, request};

use super::client::Client;
use super::transfer::Transfer;
use crate::observe::Entry;
use crate::reason::{Reason, Refusal};
use crate::shared::Shared;

#[derive(Default)]
pub struct Outcome {
    /// What the client was told.
    pub status: Option<StatusCode>,
    /// Empty if a pod served it to the end.
    pub reason: &'static str,
    pub is_refusal: bool,
    pub detail: Cow<'static, str>,
}

/// What the access log says of a request.
pub struct Asked<'a> {
    pub head: &'a request::Parts,
    pub host: &'a str,
    /// Before any rewrite.
    pub uri: &'a Uri,
}

impl Outcome {
    pub fn refuse(&mut self, refusal: Refusal) {
        (self.reason, self.detail) = (refusal.reason.name(), refusal.detail);
        self.is_refusal = refusal.reason != Reason::ClientLeft;
    }

    /// For what has ended before it had a route: a connection, a handshake or a malformed head.
    pub fn record_unrouted(shared: &Shared, client: &Client, refusal: Refusal, is_answered: bool) {
        let status = is_answered.then(|| refusal.reason.status());
        shared.stats.unrouted.add_refusal(refusal.reason.name());
        if let Some(status) = status {
            shared
                .stats
                .unrouted
                .add_response(status, Default::default());
        }
        if let Some(log) = &shared.access_log {
            log.write(&Entry {
                status: status.map(|it| it.as_u16()),
                reason: refusal.reason.name(),
                detail: &refusal.detail,
                ..client.entry()
            });
        }
    }

    pub fn record(&self, transfer: &mut Transfer, asked: Option<Asked>) {
        transfer.count_bytes();
        let (shared, route) = (transfer.shared, transfer.hops.first().map(|it| it.route()));
        if self.is_refusal {
            transfer.stats().add_refusal(self.reason);
        }
        let Some(log) = &shared.access_log else {
            return;
        };
        let mut entry = Entry {
            protocol: match transfer.client.port.relay {
                None => "TLS",
                Some(_) if transfer.client.is_udp => "UDP",
                Some(_) => "TCP",
            },
            status: self.status.map(|it| it.as_u16()),
            bytes_in: transfer.upload.received,
            bytes_out: transfer.receiving.bytes,
            duration_ms: transfer.watchdog.started.elapsed().as_micros() as f64 / 1e3,
            object: route.map_or("", |it| &it.endpoint.id),
            upstream: transfer.upstream.filter(|it| it.port() != 0),
            reason: self.reason,
            detail: &self.detail,
            log: transfer.hops.iter().flat_map(|it| &it.state.log).collect(),
            ..transfer.client.entry()
        };
        if let Some(Asked { head, host, uri }) = asked {
            let text = |name| Some(String::from_utf8_lossy(head.headers.get(name)?.as_bytes()));
            entry.protocol = match head.version {
                Version::HTTP_2 => "HTTP/2",
                Version::HTTP_10 => "HTTP/1.0",
                _ => "HTTP/1.1",
            };
            (entry.method, entry.host, entry.path) = (head.method.as_str(), host, uri.path());
            (entry.user_agent, entry.referer) = (text(USER_AGENT), text(REFERER));
        }
        log.write(&entry);
    }
}

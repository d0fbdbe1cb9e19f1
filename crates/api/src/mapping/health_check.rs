//! A Mapping's `healthCheck`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::values;

const MAX_PATH_CHARS: usize = 1024;
const MAX_THRESHOLD: u32 = 1000;
const NOT_A_PATH: &str =
    "is not a path; write one like /healthz, and percent-encode spaces and non-ASCII letters";
const NEEDS_HTTP: &str = "is only for type http; set that type, or remove the path";

declare! {
    /// Each NAT node probes the backends of every TCP port. One that fails takes no new flows
    /// there, unless all fail.
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
    pub struct HealthCheck {
        /// tcp opens a connection. http also sends a GET, and wants a status from 200 to 399. The
        /// default is tcp, or http if there is a path.
        pub probe_type as "type": ProbeType = ProbeType::format(),
        /// What an http probe asks for. The default is /.
        pub path: Option<String> = path_format().optional(),
        /// The time from one probe of a backend to the next. The default is 10s.
        pub interval: Duration = values::bounded_duration_format(
            ["100ms", "1h"],
            "is not a duration from 100ms to 1h; write one like 10s",
        )
        .or(Duration::from_secs(10)),
        /// How long a probe may take. The default is 2s.
        pub timeout: Duration = values::bounded_duration_format(
            ["100ms", "1m"],
            "is not a duration from 100ms to 1m; write one like 2s",
        )
        .or(Duration::from_secs(2)),
        /// How many probes in a row must fail. The default is 3.
        pub failure_threshold: u32 = format::integer("in range", 1..=MAX_THRESHOLD, threshold).or(3),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ProbeType {
    Tcp,
    Http,
}

impl HealthCheck {
    pub(super) fn checked_format() -> Format<Self> {
        Self::format().and_then(settle_path).rule(
            "!has(self.path) || !has(self.type) || self.type.trim().lowerAscii() == 'http'",
            &format!("path {NEEDS_HTTP}"),
        )
    }
}

impl ProbeType {
    fn format() -> Format<Self> {
        let words = &[("tcp", Self::Tcp), ("http", Self::Http)];
        format::choice(words, "is not a type of probe; write tcp or http").or_else(|field| {
            Some(match field.sibling("path").is_null() {
                true => Self::Tcp,
                false => Self::Http,
            })
        })
    }
}

/// Afterwards a check has a path exactly if its type is http.
fn settle_path(mut check: HealthCheck, field: &Field) -> Option<HealthCheck> {
    match (check.probe_type, &check.path) {
        (ProbeType::Http, None) => check.path = Some("/".into()),
        (ProbeType::Tcp, Some(_)) => field.get("path").reject_value(NEEDS_HTTP),
        _ => {}
    }
    Some(check)
}

/// Only visible ASCII, so that a path cannot end the request line or add a header.
fn path_format() -> Format<String> {
    let parser = |text: &str| {
        if !text.starts_with('/') || !text.bytes().all(|it| it.is_ascii_graphic()) {
            return Err(NOT_A_PATH.into());
        }
        match text.len() {
            ..=MAX_PATH_CHARS => Ok(text.to_owned()),
            _ => Err(format!(
                "is too long; use up to {MAX_PATH_CHARS} characters"
            )),
        }
    };
    format::string(parser)
        .cel("self.trim().matches('^/[!-~]*$')", NOT_A_PATH)
        .with("maxLength", MAX_PATH_CHARS)
}

fn threshold(text: &str) -> Result<u32, String> {
    let count = values::count(text).ok();
    (count.filter(|it| (1..=MAX_THRESHOLD).contains(it)))
        .ok_or_else(|| format!("is not in range; write a number from 1 to {MAX_THRESHOLD}"))
}

//! A Mapping's `servicePort`: a port of the Service, by number or by name.

use std::fmt;

use serde_json::json;

use crate::format::{self, Format};
use crate::forwarding::Protocol;
use crate::service::Service;
use crate::values;

const MAX_NAME_CHARS: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServicePort {
    Number(u16),
    /// In lower case, and with at least one letter.
    Name(Box<str>),
}

impl ServicePort {
    /// A Go client writes 0 for a number that was not set.
    pub(super) const UNSET: Self = Self::Number(0);

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Number(_) => None,
            Self::Name(name) => Some(name),
        }
    }

    /// `None` for a name that the Service does not give to a port of this protocol.
    pub fn number(&self, service: Option<&Service>, protocol: Protocol) -> Option<u16> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(name) => (service?.ports.iter())
                .find(|it| it.protocol == protocol && it.name.eq_ignore_ascii_case(name))
                .map(|it| it.port),
        }
    }

    /// It has no CEL rule: on 1,024 values that may be strings, any rule is over the server's budget.
    pub(super) fn format() -> Format<Self> {
        let write = |port: &Self| match port {
            Self::Number(number) => json!(number),
            Self::Name(name) => json!(name),
        };
        format::int_or_string(Self::parse, write)
            .with("minimum", 0)
            .with("maximum", u16::MAX)
            .with("pattern", "^ *[-0-9]*[a-zA-Z][-a-zA-Z0-9]* *$")
            .cluster_needs(has_letter, "write the number without quotes")
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if matches!(text, "0" | "0.0") {
            return Ok(Self::UNSET);
        }
        if !has_letter(text) {
            return values::port(text).map(Self::Number);
        }
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        match text.len() <= MAX_NAME_CHARS && text.bytes().all(is_allowed) {
            true => Ok(Self::Name(text.to_ascii_lowercase().into())),
            false => Err(format!(
                "is not a port; write its number, or its name of up to {MAX_NAME_CHARS} letters, \
                 digits and hyphens"
            )),
        }
    }
}

impl fmt::Display for ServicePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

fn has_letter(text: &str) -> bool {
    text.bytes().any(|it| it.is_ascii_alphabetic())
}

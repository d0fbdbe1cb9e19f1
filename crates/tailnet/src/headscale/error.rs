//! The errors of Headscale's API, with keys redacted.

use std::fmt;
use std::sync::LazyLock;

use hyper::StatusCode;
use regex::Regex;
use serde_json::Value;

use super::token::Token;
use crate::text::excerpt;

static KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"hskey-[-\w]*").expect("it is valid"));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    Unreachable(String),
    Unauthorized,
    Refused {
        status: StatusCode,
        message: String,
    },
    /// The path whose answer is not what Headscale sends.
    Unexpected(String),
}

impl Error {
    /// Reads both `{code, message}` and RFC 7807. Headscale 0.29 gives most errors status 500.
    pub(super) fn of(status: StatusCode, body: &[u8], key: &Token) -> Self {
        if status == StatusCode::UNAUTHORIZED {
            return Self::Unauthorized;
        }
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let summary = ["message", "detail", "title"].map(|name| json[name].as_str());
        let causes = json["errors"].as_array().into_iter().flatten();
        let parts: Vec<_> = (summary.into_iter().flatten().take(1))
            .chain(causes.filter_map(|cause| cause["message"].as_str()))
            .collect();
        if parts.is_empty() {
            return match status.is_server_error() {
                true => Self::Unreachable(format!("something in front of it answers {status}")),
                false => Self::Refused {
                    status,
                    message: "the answer is not Headscale's; check the URL".into(),
                },
            };
        }
        let mut message = parts.join(": ");
        if !key.reveal().is_empty() {
            message = message.replace(key.reveal(), "[key]");
        }
        // The rest of that message has the users' names and addresses.
        const AMBIGUOUS: &str = "multiple users found";
        if let Some(at) = message.find(AMBIGUOUS) {
            message.truncate(at + AMBIGUOUS.len());
        }
        let message = excerpt(&KEY.replace_all(&message, "[key]"));
        Self::Refused { status, message }
    }

    /// Whether the request itself is wrong. Any other refusal may pass.
    pub fn is_bad_request(&self) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == StatusCode::BAD_REQUEST)
    }

    pub fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains(words))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(why) => write!(f, "cannot reach Headscale: {why}"),
            Self::Unauthorized => f.write_str("Headscale rejects the API key"),
            Self::Refused { status, message } => {
                write!(f, "Headscale answers {}: {message}", status.as_u16())
            }
            Self::Unexpected(path) => write!(f, "the answer to {path} is not Headscale 0.29's"),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: u16, body: &str) -> String {
        let status = StatusCode::from_u16(status).unwrap();
        Error::of(status, body.as_bytes(), &Token::new("old.style")).to_string()
    }

    #[test]
    fn every_form_of_error_is_read() {
        for (status, body, expected) in [
            (
                500,
                r#"{"code": 2, "message": "no", "details": []}"#,
                "Headscale answers 500: no",
            ),
            (
                400,
                r#"{"title": "Bad Request", "detail": "setting policy", "errors": [{"message": "no"}]}"#,
                "Headscale answers 400: setting policy: no",
            ),
            (401, "Unauthorized", "Headscale rejects the API key"),
            (
                502,
                "<html>",
                "cannot reach Headscale: something in front of it answers 502 Bad Gateway",
            ),
            (
                301,
                "",
                "Headscale answers 301: the answer is not Headscale's; check the URL",
            ),
        ] {
            assert_eq!(read(status, body), expected);
        }
    }

    #[test]
    fn keys_and_users_are_left_out() {
        assert_eq!(
            read(
                500,
                r#"{"message": "hskey-auth-a-b_c and old.style: multiple users found: ann@"}"#
            ),
            "Headscale answers 500: [key] and [key]: multiple users found"
        );
        let key = Token::new("hskey-api-ab-defghijk--rest\n");
        assert_eq!(key.prefix(), Some("ab-defghijk-"));
        assert_eq!(format!("{key:?}"), "Token");
    }
}

//! Why a probe failed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// It holds no text from the backend, so that a status cannot be used to read one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    Refused,
    Unreachable,
    TimedOut,
    Closed,
    NotHttp,
    Status(u16),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused => f.write_str("connection refused"),
            Self::Unreachable => f.write_str("unreachable"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Closed => f.write_str("closed without an answer"),
            Self::NotHttp => f.write_str("the answer is not HTTP"),
            Self::Status(code) => write!(f, "HTTP status {code}"),
        }
    }
}

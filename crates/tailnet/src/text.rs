//! Hashes and excerpts of text.

use std::fmt::Write;

use ring::digest::{SHA256, digest};

/// In hexadecimal.
pub fn sha256(text: &str) -> String {
    let sum = digest(&SHA256, text.as_bytes());
    sum.as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Another program's message, on one line and short enough for a condition.
pub fn excerpt(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.chars()
        .filter(|it| !it.is_control())
        .take(300)
        .collect()
}

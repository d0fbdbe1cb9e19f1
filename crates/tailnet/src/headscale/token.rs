//! A key of Headscale's, which must not reach a log or a status.

use std::fmt;

use serde::Deserialize;

use crate::text::sha256;

const API_KEY_MARK: &str = "hskey-api-";
const PREFIX_LENGTH: usize = 12;

/// An API key or a pre-auth key. It has no `Display`, and `Debug` hides it.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Token(String);

impl Token {
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// The part that identifies a key in Headscale's lists, which mask the rest. It may contain
    /// hyphens.
    pub fn prefix(&self) -> Option<&str> {
        let mut marks = [API_KEY_MARK, "hskey-auth-"].into_iter();
        marks.find_map(|mark| self.0.strip_prefix(mark)?.get(..PREFIX_LENGTH))
    }

    /// Identifies a key on record. Its id would not do: a restored or different server may have
    /// given that to another key.
    pub fn fingerprint(&self) -> Option<String> {
        Some(sha256(self.prefix()?)[..16].to_owned())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}

//! When a key was minted, and when it expires.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;

use super::store::secret_entry;

#[derive(Clone, Copy)]
pub struct Lifetime {
    issued: Timestamp,
    pub expires: Timestamp,
}

impl Lifetime {
    pub fn starting_now(length: Duration) -> Self {
        let issued = Timestamp::now();
        let expires = issued.checked_add(length).unwrap_or(Timestamp::MAX);
        Self { issued, expires }
    }

    pub fn read(secret: &Secret) -> Option<Self> {
        let time = |key| secret_entry(secret, key)?.parse().ok();
        let (issued, expires) = (time("issued")?, time("expires")?);
        Some(Self { issued, expires })
    }

    pub fn entries(self) -> [(&'static str, String); 2] {
        [("issued", self.issued), ("expires", self.expires)].map(|(key, it)| (key, it.to_string()))
    }

    /// Whether to rotate the key: half of its lifetime has passed, or half of `length` if that is
    /// shorter.
    pub fn is_due(self, length: Duration) -> bool {
        let length = SignedDuration::try_from(length).unwrap_or(SignedDuration::MAX);
        let length = length.min(self.expires.duration_since(self.issued));
        Timestamp::now().duration_since(self.issued) >= length / 2
    }

    pub fn shown_expiry(self) -> String {
        format!("{:.0}", self.expires)
    }
}

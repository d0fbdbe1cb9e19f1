//! API keys and pre-auth keys.

use jiff::Timestamp;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Key {
    pub id: usize,
    pub secret: String,
    pub expires: Timestamp,
    /// Only a key that is not reusable is ever marked.
    pub is_used: bool,
    /// The server no longer knows it.
    pub is_deleted: bool,
    /// The body of the request that made it.
    pub request: Value,
}

impl Key {
    /// A key without an expiration has already expired. Its prefix has hyphens, as a real one may.
    pub(super) fn new(kind: &str, id: usize, request: &Value) -> Self {
        let random = |length| {
            (0..length)
                .map(|_| fastrand::alphanumeric())
                .collect::<String>()
        };
        let expires = request["expiration"]
            .as_str()
            .and_then(|it| it.parse().ok());
        Self {
            id,
            secret: format!("hskey-{kind}-{}-{}--{}", random(3), random(7), random(64)),
            expires: expires.unwrap_or(Timestamp::UNIX_EPOCH),
            is_used: false,
            is_deleted: false,
            request: request.clone(),
        }
    }

    pub fn is_alive(&self) -> bool {
        self.expires > Timestamp::now()
    }

    pub fn expire(&mut self) {
        self.expires = Timestamp::now();
    }

    pub(super) fn masked(&self) -> String {
        format!("{}***", &self.secret[..self.secret.len() - 64])
    }
}

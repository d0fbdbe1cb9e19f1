//! What is stored for one host at one CA, and when to order for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use smartnat_api::secret::{TLS_CERTIFICATE, TLS_KEY};

use super::store::{Data, digest};
use crate::inputs::SecretData;

const PREFIX: &str = "host-";
const MAX_HOST_IN_KEY: usize = 160;
const STATE: &str = "state.json";
/// How long a record stays after its last use, unless its host is still served.
const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);
const RATE_LIMIT_PAUSE: SignedDuration = SignedDuration::from_mins(10);
pub const INTERRUPTED: &str = "the edge that ordered was stopped";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub host: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(skip)]
    pub certificate: Option<Certificate>,
}

/// The lock of the replica that orders. Its expiry frees the host if that replica dies.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub replica: String,
    pub expires_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Challenge>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    pub token: String,
    pub answer: String,
    /// The replicas that would answer it now.
    pub served_by: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// Failures in a row.
    pub count: u32,
    pub retry_at: Timestamp,
    /// After a rate limit: until when its namespace orders no first certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pauses_until: Option<Timestamp>,
    pub message: String,
}

/// What a failed order may have cost at the CA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// It failed before any validation.
    Nothing,
    /// CAs limit these. Let's Encrypt allows five failures an hour for a name.
    Validation,
    RateLimited,
}

#[derive(Clone)]
pub struct Certificate {
    pub pair: Arc<SecretData>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// From 0 to 1, and the same on every replica.
    jitter: f64,
}

/// The directory is part of the key, so that replicas with different ones do not undo each other's work.
pub fn key(directory: &str, host: &str) -> String {
    let name: String = host.chars().take(MAX_HOST_IN_KEY).collect();
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let digest = digest(format!("{directory} {host}").as_bytes());
    format!("{PREFIX}{name}-{digest:016x}")
}

pub fn is_key(key: &str) -> bool {
    key.starts_with(PREFIX)
}

impl Record {
    /// A certificate that cannot be used is left out, and so is ordered again.
    pub fn decode(data: &Data) -> Option<Self> {
        let mut record: Self = serde_json::from_str(data.get(STATE)?).ok()?;
        let pair = data.get(TLS_CERTIFICATE).zip(data.get(TLS_KEY));
        record.certificate = pair.and_then(|(chain, key)| Certificate::read(chain, key));
        Some(record)
    }

    pub fn encode(&self) -> Data {
        let pair = self.certificate.iter().flat_map(|it| it.pair.iter());
        let pair = pair.map(|(name, pem)| (name.clone(), String::from_utf8_lossy(pem).into()));
        let state = serde_json::to_string(self).unwrap_or_default();
        pair.chain([(STATE.to_owned(), state)]).collect()
    }

    pub fn running_order(&self, now: Timestamp) -> Option<&Order> {
        self.order.as_ref().filter(|it| now < it.expires_at)
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.running_order(now).is_none()
            && self.failure.as_ref().is_none_or(|it| it.retry_at <= now)
            && self.needs_certificate(now)
    }

    /// After two thirds of the lifetime, give or take a sixtieth. The time by which a CA backdates
    /// does not count, or a short-lived certificate would be due at once.
    pub fn needs_certificate(&self, now: Timestamp) -> bool {
        self.certificate.as_ref().is_none_or(|it| {
            let start = it.not_before.max(self.issued_at.unwrap_or(it.not_before));
            let lifetime = it.not_after.duration_since(start).as_secs_f64();
            let share = 2.0 / 3.0 + (it.jitter - 0.5) / 30.0;
            now.duration_since(start).as_secs_f64() >= lifetime * share
        })
    }

    /// Call it when the record is due. Returns whether the replica has the lock. An expired order that
    /// had a challenge counts as failed instead, or a crash loop would use up the CA's validations.
    pub fn lock(&mut self, replica: &str, expires_at: Timestamp, now: Timestamp) -> bool {
        if self.order.as_ref().is_some_and(|it| it.challenge.is_some()) {
            self.fail(Cost::Validation, INTERRUPTED, now);
            return false;
        }
        self.order = Some(Order {
            replica: replica.to_owned(),
            expires_at,
            challenge: None,
        });
        true
    }

    pub fn succeed(&mut self, certificate: Certificate, now: Timestamp) {
        (self.order, self.failure) = (None, None);
        (self.certificate, self.issued_at) = (Some(certificate), Some(now));
    }

    pub fn fail(&mut self, cost: Cost, message: &str, now: Timestamp) {
        let earlier = self.failure.as_ref().map_or(0, |it| it.count);
        let (first, longest) = match cost {
            Cost::Nothing => (10, 15 * 60),
            Cost::Validation => (5 * 60, 6 * 3600),
            Cost::RateLimited => (3600, 6 * 3600),
        };
        let seconds = i64::min(first << earlier.min(16), longest);
        self.order = None;
        self.failure = Some(Failure {
            count: earlier.saturating_add(1),
            retry_at: Timestamp::from_second(now.as_second() + seconds).unwrap_or(now),
            pauses_until: (cost == Cost::RateLimited).then(|| now + RATE_LIMIT_PAUSE),
            message: message.to_owned(),
        });
    }

    pub fn is_abandoned(&self, now: Timestamp) -> bool {
        let uses = [
            self.certificate.as_ref().map(|it| it.not_after),
            self.order.as_ref().map(|it| it.expires_at),
            self.failure.as_ref().map(|it| it.retry_at),
        ];
        (uses.into_iter().flatten()).all(|last| now.duration_since(last) > RETENTION)
    }
}

impl Certificate {
    pub fn read(chain: &str, key: &str) -> Option<Self> {
        let leaf = CertificateDer::from_pem_slice(chain.as_bytes()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&leaf).ok()?;
        let validity = parsed.validity();
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?;
        let signer = rustls::crypto::ring::sign::any_supported_type(&private).ok()?;
        (CertifiedKey::new(vec![leaf.clone()], signer).keys_match()).ok()?;
        let pair = [(TLS_CERTIFICATE, chain), (TLS_KEY, key)];
        Some(Self {
            pair: Arc::new(pair.map(|(name, pem)| (name.into(), pem.into())).into()),
            not_before: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(validity.not_after.timestamp()).ok()?,
            jitter: digest(&leaf) as f64 / u64::MAX as f64,
        })
    }
}

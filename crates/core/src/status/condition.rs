//! Builds the conditions of every kind, for both controllers.

use std::fmt::Display;

use jiff::Timestamp;
use smartnat_api::balancer::TRANSLATED;
use smartnat_api::kind::Kind;
use smartnat_api::status::{Condition, READY};

pub const ANNOUNCED: &str = "Announced";
pub const REDUNDANT: &str = "Redundant";
pub const KEEPS_CONNECTIONS: &str = "KeepsConnections";
pub const CLIENT_IP_PRESERVED: &str = "smartnat.aureacentral.com/ClientIPPreserved";
pub const ESTABLISHED: &str = "Established";
pub const EDGE_RUNNING: &str = "EdgeRunning";
pub const DNS_READY: &str = "DNSReady";
pub const CERTIFICATE_READY: &str = "CertificateReady";

/// What a controller has found out about one condition.
pub struct Observation<Reason> {
    /// `None` is `Unknown`.
    pub is_true: Option<bool>,
    pub reason: Reason,
    pub message: String,
}

impl Observation<String> {
    pub(super) fn yes(reason: impl Display, message: String) -> Self {
        Self::of(Some(true), reason, message)
    }

    pub(super) fn no(reason: impl Display, message: String) -> Self {
        Self::of(Some(false), reason, message)
    }

    pub(super) fn pending(message: &str) -> Self {
        Self::of(None, "Pending", message.into())
    }

    fn of(is_true: Option<bool>, reason: impl Display, message: String) -> Self {
        let reason = reason.to_string();
        Self {
            is_true,
            reason,
            message,
        }
    }
}

/// The types that smartnat may write on a kind. Others are left to whoever wrote them.
pub fn types(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::AddressPool => &[READY, ANNOUNCED, REDUNDANT, KEEPS_CONNECTIONS, EDGE_RUNNING],
        Kind::Domain => &[READY, DNS_READY, CERTIFICATE_READY],
        Kind::BgpPeer => &[READY, ESTABLISHED],
        Kind::Service => &[READY, TRANSLATED, CLIENT_IP_PRESERVED],
        _ => &[READY],
    }
}

/// The Ready condition among an object's.
pub fn ready(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|it| it.r#type == READY)
}

/// `earlier` holds the object's stored conditions. The transition time is `now` only if the status
/// differs from the stored one, so an unchanged condition compares equal and is not written again.
pub fn new<'a>(
    r#type: &str,
    observation: Observation<impl Display>,
    generation: i64,
    earlier: impl IntoIterator<Item = &'a Condition>,
    now: Timestamp,
) -> Condition {
    let status = match observation.is_true {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    let same = (earlier.into_iter()).find(|it| it.r#type == r#type && it.status == status);
    Condition {
        r#type: r#type.into(),
        status: status.into(),
        reason: observation.reason.to_string(),
        message: observation.message,
        observed_generation: generation,
        last_transition_time: match same {
            Some(same) => same.last_transition_time.clone(),
            None => format!("{now:.0}"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second, r#type, is_true, earlier: Option<&Condition>| {
            let observation = Observation {
                is_true,
                reason: second,
                message: String::new(),
            };
            new(
                r#type,
                observation,
                1,
                earlier,
                Timestamp::from_second(second).unwrap(),
            )
        };
        let first = at(0, "Ready", Some(true), None);
        let time = |r#type, is_true| at(60, r#type, is_true, Some(&first)).last_transition_time;
        assert_eq!(time("Ready", Some(true)), "1970-01-01T00:00:00Z");
        assert_eq!(time("Ready", Some(false)), "1970-01-01T00:01:00Z");
        assert_eq!(time("Ready", None), "1970-01-01T00:01:00Z");
        assert_eq!(time("Other", Some(true)), "1970-01-01T00:01:00Z");
    }
}

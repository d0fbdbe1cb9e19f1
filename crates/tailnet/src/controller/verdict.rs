//! Conditions, before they have a type and a time.

use jiff::Timestamp;

use crate::headscale;
use smartnat_api::status::Condition;

const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// `None` is unknown.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Some(true), reason, message.into())
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Some(false), reason, message.into())
    }

    pub fn unknown(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(None, reason, message.into())
    }

    pub fn is_yes(&self) -> bool {
        self.holds == Some(true)
    }

    fn new(holds: Option<bool>, reason: &'static str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self {
            holds,
            reason,
            message,
        }
    }
}

impl From<headscale::Error> for Verdict {
    fn from(error: headscale::Error) -> Self {
        let (reason, remedy) = match error {
            headscale::Error::Unreachable(_) => {
                ("Unreachable", "; check spec.server and spec.apiUrl")
            }
            headscale::Error::Unauthorized => (
                "Unauthorized",
                "; put a key from `headscale apikeys create` into the Secret of spec.apiSecretRef",
            ),
            headscale::Error::Refused { .. } => ("Refused", ""),
            headscale::Error::Unexpected(_) => ("Incompatible", "; smartnat needs 0.29 or later"),
        };
        Self::no(reason, format!("{error}{remedy}"))
    }
}

/// A condition keeps its time for as long as it keeps its status.
pub fn conditions(
    verdicts: Vec<(&str, Verdict)>,
    generation: i64,
    earlier: &[Condition],
) -> Vec<Condition> {
    let condition = |(kind, verdict): (&str, Verdict)| {
        let status = match verdict.holds {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let same = (earlier.iter()).find(|it| it.r#type == kind && it.status == status);
        let since = same.map(|it| it.last_transition_time.clone());
        Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: verdict.reason.into(),
            message: verdict.message,
            observed_generation: generation,
            last_transition_time: since.unwrap_or_else(|| format!("{:.0}", Timestamp::now())),
        }
    };
    verdicts.into_iter().map(condition).collect()
}

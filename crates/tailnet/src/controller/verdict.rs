//! The status, reason and message of a condition.

use jiff::Timestamp;
use smartnat_api::status::Condition;
use smartnat_core::status::condition::{self, Observation};

use super::reason::{ConditionType, Reason};
use crate::headscale;

const MAX_MESSAGE_BYTES: usize = 4096;

pub type Verdicts = Vec<(ConditionType, Verdict)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// `None` is unknown.
    pub status: Option<bool>,
    pub reason: Reason,
    pub message: String,
}

impl Verdict {
    pub fn yes(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Some(true), reason, message.into())
    }

    pub fn no(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Some(false), reason, message.into())
    }

    pub fn unknown(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(None, reason, message.into())
    }

    pub fn is_true(&self) -> bool {
        self.status == Some(true)
    }

    pub fn is_false(&self) -> bool {
        self.status == Some(false)
    }

    /// Says which part of an object it is about.
    pub fn about(self, part: &str) -> Self {
        Self::new(
            self.status,
            self.reason,
            format!("{part}: {}", self.message),
        )
    }

    /// The condition Ready: false with the first step that is not true.
    pub fn ready(steps: impl IntoIterator<Item = Option<Self>>, served: &str) -> Self {
        match steps.into_iter().flatten().find(|it| !it.is_true()) {
            Some(step) => Self::no(step.reason, step.message),
            None => Self::yes(Reason::Programmed, served),
        }
    }

    fn new(status: Option<bool>, reason: Reason, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self {
            status,
            reason,
            message,
        }
    }
}

impl From<headscale::Error> for Verdict {
    fn from(error: headscale::Error) -> Self {
        let (reason, remedy) = match error {
            headscale::Error::Unreachable(_) => {
                (Reason::Unreachable, "; check spec.server and spec.apiUrl")
            }
            headscale::Error::Unauthorized => (
                Reason::Unauthorized,
                "; put a key from `headscale apikeys create` into the Secret of spec.apiSecretRef",
            ),
            headscale::Error::Refused { .. } => (Reason::Refused, ""),
            headscale::Error::Unexpected(_) => {
                (Reason::Incompatible, "; smartnat needs 0.29 or later")
            }
        };
        Self::no(reason, format!("{error}{remedy}"))
    }
}

/// `earlier` gives the transition times.
pub fn conditions(verdicts: Verdicts, generation: i64, earlier: &[Condition]) -> Vec<Condition> {
    let now = Timestamp::now();
    let condition = |(kind, verdict): (ConditionType, Verdict)| {
        let observation = Observation {
            is_true: verdict.status,
            reason: verdict.reason,
            message: verdict.message,
        };
        condition::new(&kind.to_string(), observation, generation, earlier, now)
    };
    verdicts.into_iter().map(condition).collect()
}

/// Checks the value of `field`, which may have come from one of the Tailnet's templates.
pub fn from_template(
    field: &str,
    text: &str,
    check: fn(&str) -> Result<String, String>,
) -> Result<String, Verdict> {
    check(text).map_err(|why| {
        let message = format!("the Tailnet's template gives \"{text}\", which {why}; set {field}");
        Verdict::no(Reason::Invalid, message)
    })
}

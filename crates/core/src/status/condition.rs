//! Builds the conditions of every kind, for both controllers.

use std::fmt::Display;

use jiff::Timestamp;
use smartnat_api::status::Condition;

/// What a controller has found out about one condition.
pub struct Observation<Reason> {
    /// `None` is `Unknown`.
    pub is_true: Option<bool>,
    pub reason: Reason,
    pub message: String,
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

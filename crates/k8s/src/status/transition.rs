//! Which changes of a Ready condition are reported, and their line in the log.

use std::fmt::Display;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::Condition;
use tracing::{info, warn};

/// The new condition, if its reason differs from the old one's.
pub fn with_new_reason<'a>(
    old: Option<&Condition>,
    new: Option<&'a Condition>,
) -> Option<&'a Condition> {
    new.filter(|new| old.is_none_or(|old| old.reason != new.reason))
}

/// A ready PortReservation is not reported, since that would only repeat its owner's report.
pub fn is_reported(id: &Id, ready: &Condition) -> bool {
    id.kind != Kind::PortReservation || ready.status != "True"
}

pub fn log(object: &impl Display, ready: &Condition) {
    let Condition {
        reason, message, ..
    } = ready;
    if ready.status == "True" {
        info!("{object} is ready: {message}");
    } else {
        warn!("{object} is not ready ({reason}): {message}");
    }
}

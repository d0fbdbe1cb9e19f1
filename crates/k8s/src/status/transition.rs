//! Which changes of a condition are reported, and their line in the log.

use std::fmt::Display;

use smartnat_api::balancer::TRANSLATED;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::{Condition, READY};
use tracing::{info, warn};

/// The new condition, if its reason differs from the old one's.
pub fn with_new_reason<'a>(
    old: Option<&Condition>,
    new: Option<&'a Condition>,
) -> Option<&'a Condition> {
    new.filter(|new| old.is_none_or(|old| old.reason != new.reason))
}

/// The conditions beside Ready that have a new reason. One that is unknown is no news, nor is a
/// Service's record of its address.
pub fn others<'a>(
    old: &'a [Condition],
    new: &'a [Condition],
) -> impl Iterator<Item = &'a Condition> {
    let news = (new.iter())
        .filter(|it| ![READY, TRANSLATED].contains(&&*it.r#type) && it.status != "Unknown");
    news.filter_map(|new| with_new_reason(old.iter().find(|it| it.r#type == new.r#type), Some(new)))
}

/// A ready reservation is not reported, since that would only repeat its owner's report.
pub fn is_reported(id: &Id, ready: &Condition) -> bool {
    !matches!(id.kind, Kind::PortReservation | Kind::DomainReservation) || ready.status != "True"
}

pub fn log(object: &impl Display, condition: &Condition) {
    let Condition {
        r#type: name,
        reason,
        message,
        ..
    } = condition;
    match (name == READY, condition.status == "True") {
        (true, true) => info!("{object} is ready: {message}"),
        (true, false) => warn!("{object} is not ready ({reason}): {message}"),
        // An Event of an Ingress.
        (false, true) if name == reason => info!("{object}: {reason}: {message}"),
        (false, false) if name == reason => warn!("{object}: {reason}: {message}"),
        (false, true) => info!("{object}: {name} is true: {message}"),
        (false, false) => warn!("{object}: {name} is false ({reason}): {message}"),
    }
}

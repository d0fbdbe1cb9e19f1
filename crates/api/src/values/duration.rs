//! Durations and times.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde_json::json;

use crate::format::{self, Format};

/// The longest time that the dataplane's clock can measure.
pub const MAX_DURATION: Duration = Duration::from_secs(720 * 3600);

const NOT_A_DURATION: &str = "is not a duration from 1s to 720h; write one like 30s, 5m or 2h4m";
/// What the CRD lets through to CEL's `duration()`. Files also take forms such as `5 minutes`.
const GO_DURATION: &str = "^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$";

pub fn duration(text: &str) -> Result<Duration, String> {
    let range = Duration::from_secs(1)..=MAX_DURATION;
    duration_in(range, text).ok_or_else(|| NOT_A_DURATION.into())
}

pub fn duration_in(range: RangeInclusive<Duration>, text: &str) -> Option<Duration> {
    let signed = text.parse::<SignedDuration>().ok()?;
    (Duration::try_from(signed).ok()).filter(|duration| range.contains(duration))
}

/// A duration that only `parser` checks, and the CRD does not.
pub(crate) fn duration_format(
    parser: impl Fn(&str) -> Result<Duration, String> + Send + Sync + 'static,
) -> Format<Duration> {
    format::scalar(json!({"type": "string"}), parser, |duration| {
        let signed = SignedDuration::try_from(*duration).ok();
        json!(signed.map(|signed| format!("{signed:#}").replace(' ', "")))
    })
}

pub(crate) fn timeout_format() -> Format<Duration> {
    bounded_duration_format(["1s", "720h"], NOT_A_DURATION)
}

/// The least and the most are written as CEL reads them.
pub(crate) fn bounded_duration_format(
    [least, most]: [&str; 2],
    complaint: &'static str,
) -> Format<Duration> {
    let rule = format!(
        "self.matches('{GO_DURATION}') && duration(self) >= duration('{least}') \
         && duration(self) <= duration('{most}')"
    );
    let bound = |text| duration_in(Duration::ZERO..=MAX_DURATION, text).expect("it is a constant");
    let range = bound(least)..=bound(most);
    let pattern = Regex::new(GO_DURATION).expect("the pattern is a constant");
    duration_format(move |text| duration_in(range.clone(), text).ok_or_else(|| complaint.into()))
        .cel(&rule, complaint)
        .cluster_needs(
            move |text| pattern.is_match(text),
            "write it like 30s, 5m or 2h4m",
        )
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    (text.parse()).map_err(|_| "is not a time; write one like 2025-01-31T12:00:00Z".into())
}

pub(crate) fn time_format() -> Format<Timestamp> {
    format::string(time)
}

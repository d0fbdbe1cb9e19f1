//! Short phrases that several commands print.

use std::ops::RangeInclusive;

/// An object's label without `Mapping/`, the usual kind, for narrow columns.
pub fn brief(label: &str) -> &str {
    label.strip_prefix("Mapping/").unwrap_or(label)
}

pub fn show_ranges(ranges: &[RangeInclusive<u16>]) -> String {
    let show = |range: &RangeInclusive<u16>| match range.len() {
        1 => range.start().to_string(),
        _ => format!("{}-{}", range.start(), range.end()),
    };
    ranges.iter().map(show).collect::<Vec<_>>().join(", ")
}

/// Lists the first few items, and counts the rest.
pub fn show_some<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 4;
    let mut items = items.into_iter();
    let first = items.by_ref().take(SHOWN).map(|item| item.to_string());
    let first = first.collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// `1 flow` or `2 flows`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// A duration in one unit, such as `90s` or `3h`. Below 1,000 days it has at most four characters.
pub fn show_seconds(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

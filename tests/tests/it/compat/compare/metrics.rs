//! Pages in Prometheus's text format.

use std::collections::BTreeMap;

use super::Facts;

/// Each metric's type, and each series' label names and values.
pub fn facts(page: &str) -> Facts {
    let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let mut facts: Facts = types.map(|it| it.replace(' ', " is a ")).collect();
    for series in samples(page).into_keys() {
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        facts.insert(format!("{name} has a sample"));
        for label in labels.trim_end_matches('}').split_terminator(',') {
            // Only this label's value belongs to the build.
            let is_version = label.starts_with("version=");
            let label = if is_version { "version" } else { label };
            facts.insert(format!("{name} has the label {label}"));
        }
    }
    facts
}

/// The objects' counters that are lower on the later page. These live in the kernel, unlike the
/// process's own.
#[track_caller]
pub fn fallen(earlier: &str, later: &str) -> Vec<String> {
    let (mut counters, later) = (samples(earlier), samples(later));
    counters.retain(|series, _| series.contains("_total{") && series.contains("kind="));
    assert!(counters.values().any(|&n| n > 0.0), "nothing was counted");
    let check = |(series, before)| {
        let after = later.get(series).copied();
        (after < Some(before)).then(|| format!("{series} fell from {before} to {after:?}"))
    };
    counters.into_iter().filter_map(check).collect()
}

fn samples(page: &str) -> BTreeMap<&str, f64> {
    let lines = page.lines().filter(|line| !line.starts_with('#'));
    let samples = lines.filter_map(|line| line.rsplit_once(' '));
    let parsed = samples.map(|(series, value)| (series, value.parse().unwrap()));
    parsed.collect()
}

#[cfg(test)]
mod tests {
    use super::super::lost;
    use super::*;

    const PAGE: &str = r#"# TYPE a_total counter
a_total{direction="in",kind="Mapping"} 7
# TYPE info gauge
info{version="1"} 1
"#;

    #[test]
    fn a_removed_metric_type_or_label_is_a_break() {
        let breaks = |from, to| lost(&facts(PAGE), &facts(&PAGE.replace(from, to)));
        assert_eq!(breaks(r#"version="1""#, r#"more="x",version="2""#), [""; 0]);
        assert_eq!(breaks("gauge", "counter"), ["no longer: info is a gauge"]);
        assert_eq!(
            breaks("direction", "way"),
            [r#"no longer: a_total has the label direction="in""#]
        );
        assert_eq!(breaks("info", "about").len(), 3);
    }

    #[test]
    fn a_counter_may_only_rise() {
        let breaks = |from, to| fallen(PAGE, &PAGE.replace(from, to)).len();
        assert_eq!(breaks(" 7", " 8"), 0);
        assert_eq!(breaks(" 7", " 6"), 1);
        assert_eq!(breaks("a_total", "b_total"), 1);
    }
}

//! Comparisons of what a release offers with what a later build does. None runs a program.
//!
//! Each returns the breaks that it found, one sentence for each. A later build may always add.

mod cel;
pub mod crd;
pub mod help;
pub mod json;
pub mod metrics;
pub mod schema;

use std::collections::BTreeSet;

/// Statements that are true of one build, such as `run --mode defaults to auto`.
pub type Facts = BTreeSet<String>;

/// The release's facts that no longer hold.
#[track_caller]
pub fn lost(released: &Facts, current: &Facts) -> Vec<String> {
    assert!(!released.is_empty(), "nothing was read from the release");
    let lost = released.difference(current);
    lost.map(|fact| format!("no longer: {fact}")).collect()
}

#[track_caller]
pub fn assert_compatible(what: &str, breaks: &[String]) {
    assert!(breaks.is_empty(), "{what}:\n  {}", breaks.join("\n  "));
}

#[test]
#[should_panic = "nothing was read"]
fn an_empty_comparison_does_not_pass() {
    lost(&Facts::new(), &Facts::new());
}

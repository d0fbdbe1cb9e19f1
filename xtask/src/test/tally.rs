//! Counts outcomes and times, and reads them from the test harness.

use std::cmp::Reverse;
use std::env;
use std::fmt;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};

use super::panics::Panics;

const SLOWEST_SHOWN: usize = 10;

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
    /// Repeated at the end, where they are not lost in the output.
    remarks: Vec<String>,
    test_times: Vec<(Duration, String)>,
    step_times: Vec<(Duration, String)>,
}

impl Tally {
    /// Counts a check that is one test.
    pub fn record(&mut self, name: &str, outcome: Result<()>) {
        match outcome {
            Ok(()) => {
                println!("test {name} ... ok");
                self.passed += 1;
            }
            Err(error) => self.fail(name, 1, &error),
        }
    }

    /// Counts `tests` that this machine cannot run. CI must run everything.
    pub fn cannot_run(&mut self, suite: &str, tests: usize, reason: &Error) {
        if env::var("CI").is_ok_and(|value| value == "true") {
            self.fail(&format!("{suite} cannot run"), tests, reason);
        } else {
            self.skipped += tests;
            self.remarks.push(format!("skipped {suite}: {reason:#}"));
        }
    }

    pub fn skip(&mut self, test: &str, reason: &str) {
        self.skipped += 1;
        self.remarks.push(format!("skipped {test}: {reason}"));
    }

    /// Shows and counts one run of a test harness.
    pub fn harness(&mut self, suite: &str, command: &mut Command) {
        self.count(suite, command, |line| println!("{line}"));
    }

    fn count(&mut self, suite: &str, command: &mut Command, show: fn(&str)) {
        let failed_before = self.failed;
        match self.follow(suite, command, show) {
            Err(error) if self.failed == failed_before => self.fail(suite, 1, &error),
            _ => {}
        }
    }

    pub fn fail(&mut self, name: &str, tests: usize, error: &Error) {
        self.failed += tests;
        self.remarks.push(format!("failed {name}: {error:#}"));
    }

    /// Records how long the build or a suite took.
    pub fn spent(&mut self, step: &str, time: Duration) {
        self.step_times.push((time, step.to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.passed + self.failed + self.skipped == 0
    }

    pub fn has_failures(&self) -> bool {
        self.failed > 0
    }

    fn follow(&mut self, suite: &str, command: &mut Command, show: fn(&str)) -> Result<()> {
        let mut child = command
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start it")?;
        let output = BufReader::new(child.stdout.take().expect("it was piped"));
        let (mut finished, mut panics) = (false, Panics::default());
        for line in output.split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_end();
            show(line);
            panics.read(line);
            if let Some((passed, failed)) = summary(line) {
                self.passed += passed;
                self.failed += failed;
                finished = true;
            } else if let Some((name, outcome)) = test_result(line) {
                if outcome.starts_with("FAILED") {
                    panics.note_failure(name);
                }
                let timed = reported_time(outcome).map(|time| (time, format!("{suite}: {name}")));
                self.test_times.extend(timed);
            }
        }
        let failures = panics.by_test().map(|it| format!("failed {suite}: {it}"));
        self.remarks.extend(failures);
        let status = child.wait()?;
        ensure!(status.success(), "it ended with {status}");
        ensure!(finished, "it ended before its tests did");
        Ok(())
    }
}

/// The passed and failed counts in the harness's closing line.
fn summary(line: &str) -> Option<(usize, usize)> {
    let (_, counts) = line.strip_prefix("test result: ")?.split_once(". ")?;
    let (passed, rest) = counts.split_once(" passed; ")?;
    let (failed, _) = rest.split_once(" failed")?;
    Some((passed.parse().ok()?, failed.parse().ok()?))
}

/// The name and the outcome in a line such as `test NAME ... ok <1.500s>`.
fn test_result(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix("test ")?.split_once(" ... ")
}

fn reported_time(outcome: &str) -> Option<Duration> {
    let (_, seconds) = outcome.strip_suffix("s>")?.rsplit_once('<')?;
    Duration::try_from_secs_f64(seconds.parse().ok()?).ok()
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut slowest = self.test_times.clone();
        slowest.sort_by_key(|(time, _)| Reverse(*time));
        slowest.truncate(SLOWEST_SHOWN);
        for (title, rows) in [("Slowest tests", &slowest), ("Suites", &self.step_times)] {
            if !rows.is_empty() {
                writeln!(f, "{title}:")?;
                for (time, name) in rows {
                    writeln!(f, "{:8.1} s  {name}", time.as_secs_f64())?;
                }
                writeln!(f)?;
            }
        }
        for remark in &self.remarks {
            writeln!(f, "{remark}")?;
        }
        write!(
            f,
            "{} passed, {} failed, {} skipped",
            self.passed, self.failed, self.skipped
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(script: &str) -> (usize, usize) {
        let mut tally = Tally::default();
        tally.count("suite", Command::new("sh").args(["-c", script]), |_| ());
        (tally.passed, tally.failed)
    }

    #[test]
    fn failures_are_counted_once() {
        assert_eq!(
            counts("echo 'test result: FAILED. 3 passed; 2 failed; 0'; exit 101"),
            (3, 2)
        );
    }

    #[test]
    fn the_report_shows_the_slowest_tests_and_ends_with_the_counts() {
        let script = "for n in $(seq 11); do echo \"test t$n ... ok <$n.000s>\"; done
            echo 'test bad ... FAILED <4.500s>'
            echo '---- bad stdout ----'; echo \"thread 'bad' panicked at a.rs:1:1:\"; echo
            echo 'test result: FAILED. 11 passed; 1 failed; 0'";
        let mut tally = Tally::default();
        tally.count("unit", Command::new("sh").args(["-c", script]), |_| ());
        tally.spent("unit", Duration::from_secs(40));
        let report = tally.to_string();
        assert!(report.starts_with("Slowest tests:\n    11.0 s  unit: t11\n"));
        let end = "     4.5 s  unit: bad\n     4.0 s  unit: t4\n     3.0 s  unit: t3\n\n\
            Suites:\n    40.0 s  unit\n\n\
            failed unit: bad\n    thread 'bad' panicked at a.rs:1:1:\n\
            11 passed, 1 failed, 0 skipped";
        assert!(report.ends_with(end), "{report}");
    }

    #[test]
    fn a_harness_that_dies_or_never_reports_has_failed() {
        assert_eq!(
            counts("echo 'test result: ok. 3 passed; 0 failed; 0'; exit 1"),
            (3, 1)
        );
        assert_eq!(counts("echo 'running 3 tests'"), (0, 1));
    }
}

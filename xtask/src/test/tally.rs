//! Counts outcomes, and reads them from the test harness.

use std::env;
use std::fmt;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Error, Result, ensure};

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
    /// Repeated at the end, where they are not lost in the output.
    remarks: Vec<String>,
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
        let mut finished = false;
        for line in output.split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_end();
            show(line);
            if let Some((passed, failed)) = summary(line) {
                self.passed += passed;
                self.failed += failed;
                finished = true;
            } else if let Some(test) = line.strip_prefix("test ")
                && let Some(name) = test.strip_suffix(" ... FAILED")
            {
                self.remarks.push(format!("failed {suite}: {name}"));
            }
        }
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

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
    fn a_harness_that_dies_or_never_reports_has_failed() {
        assert_eq!(
            counts("echo 'test result: ok. 3 passed; 0 failed; 0'; exit 1"),
            (3, 1)
        );
        assert_eq!(counts("echo 'running 3 tests'"), (0, 1));
    }
}
